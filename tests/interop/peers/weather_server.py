"""An MCP server with one short tool definition, because prompt processing is slow on a CPU."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("weather")


@server.tool(structured_output=False)
def get_weather(city: str) -> str:
    """Get the current weather for a city."""
    return {"Paris": "18 C, light rain", "Tokyo": "27 C, sunny"}[city]


server.run()
