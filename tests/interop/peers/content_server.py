"""A stdio MCP server with the conformance suite's prompts and resources: `content_server.py PNG_BASE64`."""

import json
import sys

IMAGE = {"type": "image", "mimeType": "image/png", "data": sys.argv[1]}
PROMPTS = {
    "test_simple_prompt": [],
    "test_prompt_with_arguments": ["arg1", "arg2"],
    "test_prompt_with_embedded_resource": ["resourceUri"],
    "test_prompt_with_image": [],
}


def get_prompt(params):
    arguments = params.get("arguments", {})
    blocks = [{"type": "text", "text": f"A prompt with {arguments}."}]
    if params["name"].endswith("image"):
        blocks.append(IMAGE)
    if uri := arguments.get("resourceUri"):
        blocks.append({"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Inside."}})
    return {"messages": [{"role": "user", "content": block} for block in blocks]}


def read_resource(params):
    uri = params["uri"]
    is_binary = uri.endswith("binary")
    content = {"mimeType": "image/png", "blob": IMAGE["data"]} if is_binary else {"mimeType": "text/plain", "text": uri}
    return {"contents": [{"uri": uri, **content}]}


def describe_item(name, **fields):
    return {"name": name, "description": "For tests.", **fields}


RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"prompts": {}, "resources": {}, "completions": {}},
        "serverInfo": {"name": "content", "version": "1"},
    },
    "prompts/list": {
        "prompts": [describe_item(name, arguments=[*map(describe_item, names)]) for name, names in PROMPTS.items()]
    },
    "resources/list": {"resources": [describe_item(kind, uri=f"test://static-{kind}") for kind in ("text", "binary")]},
    "resources/templates/list": {"resourceTemplates": [describe_item("data", uriTemplate="test://template/{id}/data")]},
    "completion/complete": {"completion": {"values": ["paris"]}},
}
HANDLERS = {"prompts/get": get_prompt, "resources/read": read_resource}

for request in map(json.loads, sys.stdin):
    if "id" in request:
        handler = HANDLERS.get(request["method"])
        result = handler(request["params"]) if handler else RESULTS.get(request["method"])
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
