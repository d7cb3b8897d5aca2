"""Drives a proxy URL with the official Python SDK, and prints what happened as JSON.

Usage: client.py (legacy|auto) URL TOKEN CALLS, where CALLS is a JSON list of [tool, arguments].
With the token `oauth` it signs in, and writes the URL for the browser to standard error.
"""

import asyncio
import json
import sys

import httpx2
from mcp import Client, MCPError
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client


async def outcome(client, name, arguments):
    try:
        result = await client.call_tool(name, arguments)
    except MCPError as error:
        return {"error": error.code}
    return {"refused" if result.is_error else "text": result.content[0].text}


async def show(page):
    print(page, file=sys.stderr, flush=True)


async def main(mode, url, token, calls):
    if token == "oauth":
        way_in = {"auth": BrowserAuth("Python SDK", open_url=show)}
    else:
        way_in = {"headers": {"Authorization": f"Bearer {token}"}}
    async with (
        httpx2.AsyncClient(**way_in, timeout=120, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = [await outcome(client, *call) for call in json.loads(calls)]
    print(json.dumps({"tools": tools, "results": results}))


asyncio.run(main(*sys.argv[1:]))
