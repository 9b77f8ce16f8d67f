"""A mock stdio MCP server, without an SDK so that it starts quickly: `mock_server.py FILE`.

FILE maps each tool's name to `{"description", "result"}`. A call reports progress if it has a `progressToken`.
A tool with a `call_log` appends its arguments to that file. Calling `test_trigger_tool_change` adds a tool.
"""

import json
import sys
import time
from pathlib import Path

tools = json.loads(Path(sys.argv[1]).read_text())


def send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call_tool(params):
    if call_log := tools[params["name"]].get("call_log"):
        with open(call_log, "a") as lines:
            print(params["name"], json.dumps(params.get("arguments", {})), file=lines)
    token = params.get("_meta", {}).get("progressToken")
    for progress in (0, 50, 100) if token is not None else ():
        send_message(
            method="notifications/progress", params={"progressToken": token, "progress": progress, "total": 100}
        )
        time.sleep(0.02)
    if params["name"] == "test_trigger_tool_change":
        tools[f"added_{len(tools)}"] = tools[params["name"]]
        send_message(method="notifications/tools/list_changed")
    return tools[params["name"]]["result"]


def list_tools(_):
    schema = {"type": "object", "properties": {}}
    return {"tools": [{"name": n, "description": t["description"], "inputSchema": schema} for n, t in tools.items()]}


def initialize(_):
    server_info = {"name": "plain", "version": "1"}
    return {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {"listChanged": True}},
        "serverInfo": server_info,
    }


methods = {"initialize": initialize, "tools/list": list_tools, "tools/call": call_tool, "ping": lambda _: {}}
for request in map(json.loads, sys.stdin):
    if "id" not in request:
        continue
    if method := methods.get(request["method"]):
        send_message(id=request["id"], result=method(request.get("params", {})))
    else:
        send_message(id=request["id"], error={"code": -32601, "message": "no such method"})
