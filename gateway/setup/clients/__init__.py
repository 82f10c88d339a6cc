"""Registering Solar's MCP server in the user-level settings of the clients."""
