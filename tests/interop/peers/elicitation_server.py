"""A stdio MCP server whose tools ask the conformance suite's questions: `elicitation_server.py REVISION`."""

import json
import sys

revision = sys.argv[1]
is_modern = revision >= "2026"
TEXT = {"type": "string"}
OPTIONS = ["option1", "option2", "option3"]
CHOICES = [{"const": f"value{index}", "title": f"Choice {index}"} for index in (1, 2, 3)]
DEFAULTS = {
    "name": TEXT | {"default": "John Doe"},
    "age": {"type": "integer", "default": 30},
    "score": {"type": "number", "default": 95.5},
    "status": TEXT | {"enum": ["active", "inactive", "pending"], "default": "active"},
    "verified": {"type": "boolean", "default": True},
}
ENUMS = {
    "untitledSingle": TEXT | {"enum": OPTIONS},
    "titledSingle": TEXT | {"oneOf": CHOICES},
    "legacyEnum": TEXT | {"enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
    "untitledMulti": {"type": "array", "items": TEXT | {"enum": OPTIONS}},
    "titledMulti": {"type": "array", "items": {"anyOf": CHOICES}},
}

# For each tool, the fields of each of its questions, by the question's key.
TOOLS = {
    "test_elicitation": {"user": {"username": TEXT, "email": TEXT}},
    "test_elicitation_sep1034_defaults": {"defaults": DEFAULTS},
    "test_elicitation_sep1330_enums": {"enums": ENUMS},
    "test_input_required_result_elicitation": {"user_name": {"name": TEXT}},
    "test_input_required_result_request_state": {"confirm": {"ok": {"type": "boolean"}}},
    "test_input_required_result_tampered_state": {"confirm": {"ok": {"type": "boolean"}}},
    "test_input_required_result_multi_round": {"step1": {"name": TEXT}, "step2": {"color": TEXT}},
}


def send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call_tool(params):
    answers = json.loads(params.get("requestState", "{}")) | params.get("inputResponses", {})
    for key, fields in TOOLS[params["name"]].items():
        schema = {"type": "object", "properties": fields}
        request = {"method": "elicitation/create", "params": {"message": "Please.", "requestedSchema": schema}}
        if not is_modern:
            send_message(id=key, **request)
            answers[key] = json.loads(sys.stdin.readline())["result"]
        elif key not in answers:
            state = json.dumps(answers)
            return {"resultType": "input_required", "inputRequests": {key: request}, "requestState": state}
    return {"content": [{"type": "text", "text": f"state-ok: {json.dumps(answers)}"}]}


server_info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "questions", "version": "1"}}
methods = {
    "server/discover" if is_modern else "initialize": lambda _: (
        server_info | {"protocolVersion": revision, "supportedVersions": [revision]}
    ),
    "tools/list": lambda _: {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]},
    "tools/call": call_tool,
}
while line := sys.stdin.readline():
    request = json.loads(line)
    if method := methods.get(request["method"]):
        send_message(id=request["id"], result=method(request.get("params", {})))
    elif "id" in request:
        send_message(id=request["id"], error={"code": -32601, "message": "no such method"})
