"""The rules and the state that the gateway and the worker agree on."""

__version__ = "0.2.0"
