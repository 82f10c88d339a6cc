"""The peer: the official SDK's high-level server, with one tool that does nothing."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("echo", log_level="WARNING")


@server.tool()
async def echo(text: str) -> str:
    return text


server.run()
