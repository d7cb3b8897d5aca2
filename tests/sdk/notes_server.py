"""A stdio server on the official Python SDK, which speaks both eras."""

from mcp.server import MCPServer

server = MCPServer("notes")


@server.tool()
def get_note() -> str:
    """Gets a note."""
    return "a note"


server.run()
