"""A client whose inputs are within each documented limit, but together far exceed MEMORY_LIMIT.

Each request must succeed, or be rejected with its cause. The other clients' small requests must still succeed.
"""

import contextlib
import json
import random
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from client import API_PATHS, KEY, TOOLS, Client, UnexpectedResponseError, build_user_message
from images import encode_data_url, make_large_image, make_noise_image, make_palette_image
from web import Json

HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nHost: soak\r\n"


class HeavyClient(Client):
    def run(self, should_continue: Callable[[], bool], mean_delay: float) -> None:
        actions = [
            self.send_decompression_bomb,
            self.send_many_images,
            self.call_see_concurrently,
            self.request_many_results,
            self.request_structured_results,
            self.send_nested_tool_schema,
            self.send_large_bodies,
            self.send_incomplete_heads,
            self.send_heads_without_bodies,
        ]
        while should_continue():
            for action in random.sample(actions, len(actions)):
                if should_continue():
                    self.stats.counts[f"heavy: {action.__name__.replace('_', ' ')}"] += 1
                    self.run_action(action)
                    time.sleep(mean_delay)

    def send_decompression_bomb(self) -> None:
        self.post_concurrently(
            3,
            API_PATHS[0],
            build_chat_request(
                [build_user_message(API_PATHS[0], "what?", make_palette_image(random.choice([4000, 8366])))]
            ),
        )

    def send_many_images(self) -> None:
        messages = [build_user_message(API_PATHS[0], "what?", make_large_image(gray_level)) for gray_level in range(40)]
        self.post_concurrently(1, API_PATHS[0], build_chat_request(messages))

    def call_see_concurrently(self) -> None:
        arguments = {"source": encode_data_url(make_noise_image(2000, 2000))}
        self.post_concurrently(20, "/mcp", build_tool_call_request({"name": "see", "arguments": arguments}))

    def request_many_results(self) -> None:
        self.run_tools([self.generate_large_call(lines=1_250_000) for _ in range(40)])

    def request_structured_results(self) -> None:
        self.run_tools([self.generate_large_call(rows=900_000) for _ in range(3)])

    def send_nested_tool_schema(self) -> None:
        schema = {"type": "object", "default": [[[[]]]] * 80_000}
        tools = [{"type": "function", "function": {"name": "nested", "parameters": schema}}]
        self.post_concurrently(
            8, API_PATHS[0], {**build_chat_request([build_user_message(API_PATHS[0], "hi", b"")]), "tools": tools}
        )

    def send_large_bodies(self) -> None:
        api_path = random.choice(API_PATHS[::3])
        self.post_concurrently(
            6, api_path, build_chat_request([build_user_message(api_path, "word " * 6_000_000, b"")])
        )

    def send_incomplete_heads(self) -> None:
        self.open_stalled_connections(4000, HEAD + b"X-Padding: " + b"x" * 65_000)

    def send_heads_without_bodies(self) -> None:
        self.open_stalled_connections(
            2, HEAD + f"Authorization: Bearer {KEY}\r\nContent-Length: {64 << 20}\r\n\r\n".encode()
        )

    def generate_large_call(self, **sizes: int) -> Json:
        call = self.generate_call()
        return {"name": random.choice(TOOLS), "arguments": {**call["arguments"], **sizes}}

    def run_tools(self, calls: list[Json]) -> None:
        plan = {"token": self.token, "rounds": [calls], "fault": ""}
        self.post_concurrently(
            1, API_PATHS[0], build_chat_request([build_user_message(API_PATHS[0], f"plan {json.dumps(plan)}\n", b"")])
        )

    def post_concurrently(self, count: int, path: str, request: Json) -> None:
        body = json.dumps(request).encode()

        def send_request(_: int) -> str:
            with contextlib.closing(Client(self.port, injects_faults=False, timeout=300).connection) as connection:
                headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
                # After an early rejection the bridge discards input for only 3 s. The response is still readable.
                with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                    connection.request("POST", path, body, headers)
                response = connection.getresponse()
                return classify_response(response.status, json.loads(response.read()))

        with ThreadPoolExecutor(count) as pool:
            self.stats.counts.update(pool.map(send_request, range(count)))

    def open_stalled_connections(self, count: int, prefix: bytes) -> None:
        with contextlib.ExitStack() as connections:
            for _ in range(count):
                connection = connections.enter_context(socket.create_connection(("127.0.0.1", self.port), 30))
                # The bridge may close a stalled connection that uses memory.
                with contextlib.suppress(ConnectionError):
                    connection.sendall(prefix)
            time.sleep(3)


def build_chat_request(messages: list[Json]) -> Json:
    return {"model": "hosted", "messages": messages}


def build_tool_call_request(call: Json) -> Json:
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}


def classify_response(status: int, body: Json) -> str:
    if status == 200 and "error" not in body and not body.get("result", {}).get("isError"):
        return "heavy responses"
    if any(cause in json.dumps(body) for cause in ("MEMORY_LIMIT", "values")):
        return "heavy rejections"
    raise UnexpectedResponseError(f"expected a success or a rejection with its cause, got {status} {body}")
