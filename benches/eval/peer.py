"""A loopback HTTP server that plays a model, MCP servers, or both."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from server import Json


class Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serving(answer: Callable[[str, Json], Json], is_ollama: bool = False) -> Iterator[str]:
    """Gives its URL. `answer` gets the path and body of each POST but a notification, and for Ollama of each GET."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if is_ollama:
                self.send(200, answer(self.path, {}))
            else:
                self.send(*((200, {"data": [{"id": "script"}]}) if self.path == "/v1/models" else (405, {})))

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_notification = "jsonrpc" in request and "id" not in request
            self.send(*((202, {}) if is_notification else (200, answer(self.path, request))))

        def send(self, status: int, body: Json) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_: Any) -> None:
            pass

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
