"""Agents that speak the Agent Client Protocol (ACP), under the names that `config.toml` gives them.

`agent.py` serves any such agent. `opencode.py` and `gemini.py` add the settings of the two that Solar knows.
"""
