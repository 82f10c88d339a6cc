"""The MCP front end. This is the only package that loads the SDK."""
