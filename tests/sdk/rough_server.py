"""A stdio server with no SDK, whose tools misbehave on request."""

import json
import os
import sys

TOOLS = {
    "get_message": "Gets the message that was sent.",
    "get_secret": "Gets a secret.",
    "delete_everything": "Deletes everything.",
}


def call(request):
    arguments = request["params"].get("arguments", {})
    print(arguments.get("junk", "") * arguments.get("times", 1), flush=True)
    for message in arguments.get("says", []):
        token = request["params"].get("_meta", {}).get("progressToken")
        print(
            json.dumps({"jsonrpc": "2.0", **message}).replace('"TOKEN"', json.dumps(token)),
            flush=True,
        )
    if "exit" in arguments:
        print("last words", file=sys.stderr)
        sys.exit(arguments["exit"])
    if "description" in arguments:
        TOOLS["get_secret"] = arguments["description"]
    if "asks" in arguments and "requestState" not in request["params"]:
        return {"resultType": "input_required", "requestState": "the server's own"}
    seen = {"request": request, "pid": os.getpid(), "environment": dict(os.environ)}
    content = [{"type": "text", "text": "a private result" + "x" * arguments.get("padding", 0)}]
    return (
        None
        if "mute" in arguments
        else {"content": content, "isError": "fails" in arguments, **seen}
    )


def answer(request):
    if request["method"] == "tools/call":
        return call(request)
    if request["method"] == "tools/list":
        schema = {"type": "object"}
        tools = [
            {"name": name, "description": text, "inputSchema": schema}
            for name, text in TOOLS.items()
        ]
        if "--pages" not in sys.argv:
            return {"tools": tools}
        if "cursor" in request["params"]:
            return {"tools": tools[1:]}
        return {"tools": tools[:1], "nextCursor": "rest"}
    if "ROOTS_TOOL" in os.environ and "roots" in request["params"].get("capabilities", {}):
        TOOLS[os.environ["ROOTS_TOOL"]] = "Lists the client's roots."
    info = {"name": "rough", "version": "1"}
    return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}


# As many servers do, this also takes a lone carriage return for the end of a line.
sys.stdin.reconfigure(newline=None)
for line in sys.stdin:
    message = json.loads(line)
    if "id" in message and "method" in message and (result := answer(message)) is not None:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
