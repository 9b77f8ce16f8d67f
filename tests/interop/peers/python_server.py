"""An MCP server that uses the installed version of the official SDK: `python_server.py [TRANSPORT PORT]`."""

import sys

import anyio

try:
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("python")
    run_options = {"port": int(sys.argv[2])} if sys.argv[1:] else {}
except ImportError:
    from mcp.server.fastmcp import FastMCP

    server = FastMCP("python", host="127.0.0.1", port=int(sys.argv[2]) if sys.argv[1:] else 0)
    run_options = {}


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def refuse() -> str:
    """Always fail."""
    raise ValueError("not today")


@server.tool()
async def hang() -> str:
    """Take ten minutes."""
    await anyio.sleep(600)
    return "at last"


server.run(*sys.argv[1:2], **run_options)
