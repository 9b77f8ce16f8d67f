"""A mock OpenAI and Ollama model that executes the plan in a request, then reports the inputs that it received."""

import base64
import json
import re
import select
import struct
import time
import zlib

from web import Handler, Json

TOKEN = re.compile(r"tok[0-9a-f]{16}")
TIMEOUT = 10  # the bridge's MODEL_TIMEOUT
NO_TOOLS_MODEL = "toolless:latest"
failures: list[str] = []


def format_image_size(image: bytes) -> str:
    """Identifies a small PNG `image` by its dimensions. Large images are downscaled, so they share one label."""
    width, height = struct.unpack(">II", image[16:24])
    return f"picture:{width}x{height}" if image.startswith(b"\x89PNG") and width < 2000 else "picture:large"


def get_text(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def list_image_sizes(message: Json) -> list[str]:
    parts = message["content"] if isinstance(message["content"], list) else []
    urls = [part["image_url"]["url"] for part in parts if "image_url" in part]
    sizes = [format_image_size(base64.b64decode(url.partition(",")[2][:32])) for url in urls]
    return sizes + re.findall(r"picture:\w+", get_text(message))


def to_native_messages(messages: list[Json]) -> list[Json]:
    """Converts the tool results of prompt-based tool calling, which share one user message, to tool messages."""
    native: list[Json] = []
    for message in messages:
        before, *results = re.split(r"(?:^|\n)Result of \w+: ", get_text(message))
        native += [message] if before or not results else [{"role": "tool", "content": text} for text in results]
    return native


def encode_prompted_calls(text: str, calls: list[Json]) -> str:
    uses = [{"tool": call["name"], "params": call["arguments"]} for call in calls]
    return json.dumps({"say": text, "use": uses or None})


def plan_next_step(body: str, messages: list[Json]) -> tuple[str, list[Json], str]:
    """Returns the response text, the tool calls and the fault to inject."""
    user_index = max(index for index, message in enumerate(messages) if message["role"] == "user")
    if not (plan_match := re.match(r"plan (.*)\n(\w*)", get_text(messages[user_index]))):
        # The first response to a heavy request is blank, which forces a retry.
        is_retry = not get_text(messages[user_index]).endswith((" ", "hi"))
        return " ".join(list_image_sizes(messages[user_index])) or "Fine." * is_retry, [], ""
    plan, turn_messages = json.loads(plan_match[1]), messages[user_index:]
    step = sum(message["role"] == "assistant" for message in turn_messages)
    if step < len(plan["rounds"]):
        return f"{plan['token']} step {step}", plan["rounds"][step], ""
    results = [get_text(message) for message in turn_messages if message["role"] == "tool"]
    inputs = [
        *sorted(set(TOKEN.findall(body))),
        str(zlib.crc32(plan_match[2].encode())),
        *list_image_sizes(turn_messages[0]),
    ]
    return " ".join([*inputs, *(result.split()[0] for result in results), "天😀 end"]), [], plan["fault"]


class Model(Handler):
    def do_GET(self) -> None:
        match self.path:
            case "/ollama/api/tags" | "/ollama/api/ps":
                self.send_body(
                    200, {"models": [{"name": name, "digest": name} for name in ("m:latest", NO_TOOLS_MODEL)]}
                )
            case "/v1/models":
                self.send_body(200, {"data": [{"id": "m"}]})
            case _:
                self.send_body(404, "")

    def do_POST(self) -> None:
        request = json.loads(body := self.read_body())
        has_tools = request["model"] != NO_TOOLS_MODEL
        if self.path == "/ollama/api/show":
            return self.send_body(200, {"capabilities": ["completion", "tools"] if has_tools else ["completion"]})
        if "messages" not in request:
            return self.send_body(404, "")
        text, calls, fault = plan_next_step(body, to_native_messages(request["messages"]))
        if not has_tools:
            text, calls = encode_prompted_calls(text, calls), []
        if fault == "html":
            return self.send_body(502, "<html><title>Bad Gateway</title></html>")
        if fault == "reset":
            return self.abort_connection()
        native, streamed = self.path.startswith("/ollama"), request["stream"]
        self.begin_stream(
            ("application/x-ndjson" if native else "text/event-stream") if streamed else "application/json"
        )
        *chunks, last = (encode_ollama_response if native else encode_openai_response)(text, calls, streamed)
        for chunk in chunks:
            self.send_chunk(chunk)
            time.sleep(0.01)
        if fault in ("stall", "abandon"):
            timeout = TIMEOUT / 2 if fault == "abandon" else 2 * TIMEOUT
            # select() rejects descriptors above 1023, which the heavy client's connections cause.
            poller = select.poll()
            poller.register(self.connection, select.POLLIN)
            if not poller.poll(timeout * 1000):
                failures.append(f"{text}: the model request was still open after {timeout} s ({fault})")
        if fault in ("stall", "abandon", "cut"):
            return self.abort_connection()
        if fault != "unfinished":
            self.send_chunk(last)
        self.send_chunk("")


def split_in_half(text: str) -> list[str]:
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def encode_openai_response(text: str, calls: list[Json], streamed: bool) -> list[str]:
    functions = [{**call, "arguments": json.dumps(call["arguments"])} for call in calls]
    tool_calls = [{"index": index, "id": f"c{index}", "function": function} for index, function in enumerate(functions)]
    finish = {"finish_reason": "tool_calls" if calls else "stop"}
    if not streamed:
        return split_in_half(
            json.dumps({"choices": [{"message": {"content": text, "tool_calls": tool_calls}, **finish}]})
        )
    deltas = [{"content": word} for word in re.split("(?= )", text)] + [{"tool_calls": [call]} for call in tool_calls]
    choices = [*({"delta": delta} for delta in deltas), finish]
    *events, last = (f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    return [*events, last + "data: [DONE]\n\n"]


def encode_ollama_response(text: str, calls: list[Json], streamed: bool) -> list[str]:
    tool_calls = [{"function": call} for call in calls]
    if not streamed:
        return split_in_half(json.dumps({"message": {"content": text, "tool_calls": tool_calls}, "done": True}))
    messages = [*({"content": word} for word in re.split("(?= )", text)), {"tool_calls": tool_calls}]
    return [json.dumps(line) + "\n" for line in [*({"message": message} for message in messages), {"done": True}]]
