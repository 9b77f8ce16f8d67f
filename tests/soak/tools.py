"""An MCP server with one tool, which logs each run to DIRECTORY/runs.

    tools.py DIRECTORY NAME [PORT]

NAME is the tool name. With PORT it is also the transport: http, sse, or modern (HTTP without a handshake). While
DIRECTORY/inject-faults exists, the server crashes at random times, including between a tool run and its response.
"""

import json
import os
import queue
import random
import resource
import signal
import sys
import threading
import time
from pathlib import Path

from web import Handler, Json, Server

DIRECTORY, NAME = Path(sys.argv[1]), sys.argv[2]
MEAN_UPTIME_SECONDS = 40


def crash_randomly(probability: float) -> None:
    if random.random() < probability and (DIRECTORY / "inject-faults").exists():
        append_line("crashes", NAME)
        os.kill(os.getpid(), signal.SIGKILL)


def append_line(file: str, line: str) -> None:
    with (DIRECTORY / file).open("a") as lines:
        lines.write(line + "\n")


def handle_message(message: Json) -> Json | None:
    if "id" not in message:
        return None
    result: Json
    match message["method"]:
        case "server/discover" if NAME == "modern":
            result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        case "initialize" if NAME != "modern":
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": NAME}}
        case "tools/list":
            result = {"tools": [{"name": NAME, "inputSchema": {"type": "object"}}]}
        case "tools/call":
            arguments = message["params"]["arguments"]
            append_line("runs", arguments["run"])
            time.sleep(arguments["seconds"])
            crash_randomly(0.003)
            text = f"ran:{arguments['run']}\n" + "filler\n" * arguments["lines"]
            result = {"content": [{"type": "text", "text": text}]}
            if rows := arguments.get("rows"):
                result["structuredContent"] = {"rows": [{"n": 1}] * rows}
        case _:
            return {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "unknown"}}
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


class Streamable(Handler):
    def do_POST(self) -> None:
        message = json.loads(self.read_body())
        session = {} if NAME == "modern" else {"Mcp-Session-Id": str(os.getpid())}
        if self.headers.get("Mcp-Session-Id", str(os.getpid())) != str(os.getpid()):
            self.send_body(404, "")
        elif (response := handle_message(message)) is None:
            self.send_body(202, "")
        elif message["method"] == "tools/call" and random.random() < 0.5:
            self.begin_stream()
            self.send_chunk(f"data: {json.dumps(response)}\n\n")
            self.send_chunk("")
        else:
            self.send_body(200, response, session)

    def do_GET(self) -> None:
        self.send_body(405, "")

    do_DELETE = do_GET


class EventStream(Handler):
    sessions: dict[str, queue.SimpleQueue[Json]] = {}

    def do_GET(self) -> None:
        path = f"/{random.getrandbits(64)}"
        responses = self.sessions[path] = queue.SimpleQueue()
        self.begin_stream()
        self.send_chunk(f"event: endpoint\ndata: {path}\n\n")
        while True:
            self.send_chunk(f"data: {json.dumps(responses.get())}\n\n")

    def do_POST(self) -> None:
        message, responses = json.loads(self.read_body()), self.sessions.get(self.path)
        self.send_body(202 if responses else 404, "")
        if responses:
            handle_in_background(message, responses)


def handle_in_background(message: Json, responses: queue.SimpleQueue[Json]) -> None:
    def enqueue_response() -> None:
        if response := handle_message(message):
            responses.put(response)

    threading.Thread(target=enqueue_response, daemon=True).start()


def serve_stdio() -> None:
    responses: queue.SimpleQueue[Json] = queue.SimpleQueue()

    def write_responses() -> None:
        while True:
            print(json.dumps(responses.get()), flush=True)

    threading.Thread(target=write_responses, daemon=True).start()
    for line in sys.stdin:
        handle_in_background(json.loads(line), responses)
    os._exit(0)


def serve_http() -> None:
    Server(("127.0.0.1", int(sys.argv[3])), EventStream if NAME == "sse" else Streamable).serve_forever()


if __name__ == "__main__":
    # The inherited RLIMIT_DATA is intended only for the bridge.
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (hard, hard))
    threading.Thread(target=serve_http if sys.argv[3:] else serve_stdio, daemon=True).start()
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(0.25)
        crash_randomly(0.25 / MEAN_UPTIME_SECONDS)
