"""A mock model that executes the last command in a user message, and calls only tools that the request exposes.

`use NAME {JSON}` calls the tool whose name ends with NAME. `recall` lists every tool result in the request.
"""

import json
import re
import uuid

from scripted_model import MockHttpError, describe_image, get_text

COMMAND = re.compile(r"\buse ([\w-]+) (\{.*?\})(?! *[,}])")


def generate_response(request):
    messages = [message for message in request["messages"] if message["role"] != "system"]
    last = messages[-1]
    if description := describe_image(last):
        return description, None
    if last["role"] == "tool":
        if "outage" in get_text(last):
            raise MockHttpError(503, "the model is overloaded")
        return f"The tool said: {get_text(last)}", None
    if "recall" in get_text(last)[-200:]:
        results = [get_text(message) for message in messages if message["role"] == "tool"]
        return f"I remember: {' | '.join(results)}", None
    for name, arguments in reversed(COMMAND.findall(get_text(last))):
        tool_names = [tool["function"]["name"] for tool in request.get("tools", [])]
        if tool_name := next((tool for tool in tool_names if tool.endswith(name)), None):
            function = {"name": tool_name, "arguments": json.dumps(json.loads(arguments))}
            return "Let me look.", {"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": function}
        return f"I was not offered {name}.", None
    return "Hello.", None
