"""An OpenAI-compatible mock model whose response depends only on its input.

For the user message `call NAME JSON`, it responds "Let me look." and makes that tool call. Otherwise it echoes the
tool result or the user text. For an image, it reports the size and the color of the center pixel.
"""

import base64
import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image


def get_parts(message):
    content = message["content"] or ""
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def get_text(message):
    return "".join(part["text"] for part in get_parts(message) if part["type"] == "text")


def describe_image(message):
    for part in get_parts(message):
        if part["type"] == "image_url":
            image = Image.open(io.BytesIO(base64.b64decode(part["image_url"]["url"].partition(",")[2])))
            center_pixel = image.convert("RGB").getpixel((image.width // 2, image.height // 2))
            color = ("red", "green", "blue")[center_pixel.index(max(center_pixel))]
            return f"I see {image.width}x{image.height} pixels, {color} in the middle."
    return None


def generate_response(request):
    """Returns the response text, and the tool call or None."""
    message = request["messages"][-1]
    text = get_text(message)
    if message["role"] == "tool":
        return f"The tool said: {text}", None
    if description := describe_image(message):
        return description, None
    if call := re.fullmatch(r"call (\S+) (.*)", text, re.S):
        return "Let me look.", {"id": "call_1", "type": "function", "function": {"name": call[1], "arguments": call[2]}}
    return f"You said: {text}", None


class MockHttpError(Exception):
    """Makes the mock server respond with an HTTP status and an error message."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/v1/models":
            return self.send_error(404)
        self.send_body(
            "application/json", json.dumps({"object": "list", "data": [{"id": "scripted", "object": "model"}]})
        )

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            return self.send_error(404)
        self.server.requests.append(request)
        self.server.response_enabled.wait(60)
        try:
            text, call = self.server.generate_response(request)
        except MockHttpError as error:
            status, message = error.args
            return self.send_body("application/json", json.dumps({"error": {"message": message}}), status)
        calls = {"tool_calls": [{"index": 0, **call}]} if call else {}
        finish = "tool_calls" if call else self.server.finish_reason
        head = {"id": "scripted-1", "created": 1, "model": "scripted"}
        usage = {"usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}}
        if not request.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", "content": text, **calls}, "finish_reason": finish}
            return self.send_body("application/json", json.dumps({**head, "choices": [choice], **usage}))
        choices = [{"delta": {"role": "assistant"}}]
        choices += [{"delta": {"content": word}} for word in re.findall(r"\s*\S+", text)]
        choices += [{"delta": calls}, {"delta": {}, "finish_reason": finish}]
        chunks = [{**head, "choices": [{"index": 0, **choice}]} for choice in choices]
        events = [*map(json.dumps, [*chunks, {**head, "choices": [], **usage}]), "[DONE]"]
        self.send_body("text/event-stream", "".join(f"data: {event}\n\n" for event in events))

    def send_body(self, content_type, body, status=200):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class ScriptedModel(ThreadingHTTPServer):
    """Serves until closed, over TLS if `tls` is an `ssl.SSLContext`. Clearing `response_enabled` blocks responses."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.generate_response = generate_response
        self.finish_reason = "stop"
        self.response_enabled = threading.Event()
        self.response_enabled.set()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()
