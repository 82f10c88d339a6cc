"""Setting an installation up and checking it: the MCP clients, the worker's service, and `solar doctor`."""
