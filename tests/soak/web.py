"""The HTTP server base classes for the mock model and the remote MCP servers."""

import contextlib
import json
import socket
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def use_tls(self, certificate: Path) -> None:
        """Enables TLS, and writes a new key and its self-signed certificate to the file `certificate`."""
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=soak", "-keyout", "-"]
        command += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
        certificate.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def log_message(self, *_: object) -> None:
        pass

    def read_body(self) -> str:
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionError
        return body.decode()

    def send_head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def send_body(self, status: int, content: Json | str, headers: dict[str, str] | None = None) -> None:
        text, content_type = (
            (content, "text/html") if isinstance(content, str) else (json.dumps(content), "application/json")
        )
        self.send_head(status, {"Content-Type": content_type, "Content-Length": str(len(text)), **(headers or {})})
        self.wfile.write(text.encode())

    def begin_stream(self, content_type: str = "text/event-stream") -> None:
        self.send_head(200, {"Content-Type": content_type, "Transfer-Encoding": "chunked"})

    def send_chunk(self, text: str) -> None:
        """Writes `text` as one HTTP chunk. An empty `text` ends the body."""
        self.wfile.write(f"{len(text):x}\r\n{text}\r\n".encode())

    def abort_connection(self) -> None:
        self.close_connection = True
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
