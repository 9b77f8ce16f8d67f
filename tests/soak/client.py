"""A client that generates random requests, each with a unique token, and verifies the responses."""

import http.client
import json
import random
import re
import time
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from images import encode_data_url, make_large_image, make_noise_image
from model import TOKEN, format_image_size
from web import Json

KEY = "the-key-of-the-soak"
TOOLS = ["steady", "changing", "http", "sse", "modern"]
MODELS = ["hosted", "hosted", "secure", "local", "prompted"]
API_PATHS = ["/v1/chat/completions", "/api/chat", "/v1/responses", "/v1/messages"]
FAULTS = ["cut", "reset", "unfinished", "html"] * 4 + ["abandon"] * 4 + ["stall"]


class UnexpectedResponseError(Exception):
    """A response that no injected fault explains."""


@dataclass
class ClientStats:
    counts: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)
    requested_runs: set[str] = field(default_factory=set)  # the ids of the tool runs in request plans
    completed_runs: set[str] = field(default_factory=set)  # the ids of the tool runs with a result


def build_user_message(api_path: str, text: str, image: bytes) -> Json:
    if not image:
        return {"role": "user", "content": text}
    url = encode_data_url(image)
    data = url.partition(",")[2]
    parts: list[Json]
    match api_path:
        case "/api/chat":
            return {"role": "user", "content": text, "images": [data]}
        case "/v1/responses":
            parts = [{"type": "input_text", "text": text}, {"type": "input_image", "image_url": url}]
        case "/v1/messages":
            parts = [{"type": "text", "text": text}, {"type": "image", "source": {"type": "base64", "data": data}}]
        case _:
            parts = [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}]
    return {"role": "user", "content": parts}


def parse_events(body: str) -> list[Json]:
    """Parses an SSE or NDJSON `body`. A non-streaming response is one event."""
    return [json.loads(line) for line in re.findall(r"^(?:data: )?(\{.*)$", body, re.MULTILINE)]


def parse_event(event: Json) -> tuple[str, bool]:
    """Returns the text in `event`, for any API format, and whether `event` completes the response."""
    match event:
        case {"choices": [choice]}:
            return (choice.get("delta") or choice.get("message", {})).get("content", ""), bool(choice["finish_reason"])
        case {"message": {"content": text}, "done": done}:
            return text, done
        case {"type": "response.output_text.delta", "delta": text} | {"delta": {"text": text}}:
            return text, False
        case {"type": "response.completed" | "message_stop"}:
            return "", True
        case {"output": [{"content": [{"text": text}]}], "status": "completed"}:
            return text, True
        case {"content": [{"text": text}], "stop_reason": "end_turn"}:
            return text, True
    return "", False


class Client:
    def __init__(self, port: int, injects_faults: bool, timeout: float = 90) -> None:
        self.port = port
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)
        self.injects_faults, self.stats, self.token = injects_faults, ClientStats(), ""
        self.is_large = False  # if true, a rejection is also valid while the heavy client runs

    def run(self, should_continue: Callable[[], bool], mean_delay: float) -> None:
        while should_continue() and len(self.stats.failures) < 20:
            self.run_action(self.call_mcp_tool if random.random() < 0.2 else self.run_conversation)
            time.sleep(random.uniform(0, 2 * mean_delay))
        self.connection.close()

    def run_action(self, action: Callable[[], object]) -> None:
        self.token = f"tok{random.getrandbits(64):016x}"
        self.is_large = False
        try:
            action()
        except (UnexpectedResponseError, OSError, http.client.HTTPException, ValueError, LookupError) as error:
            self.stats.failures.append(f"{self.token}: {error!r:.600}")
            self.connection.close()
        if random.random() < 0.2:
            self.connection.close()

    def run_conversation(self) -> None:
        api_path, model = random.choice(API_PATHS), random.choice(MODELS)
        history: list[Json] = []
        for _ in range(random.choice([1, 1, 1, 2])):
            image = self.generate_image() if random.random() < 0.05 else b""
            large = model in ("hosted", "secure") and random.random() < 0.01
            self.is_large |= large
            padding = random.randbytes(random.randrange(4 << 20 if large else 1000)).hex()
            if not self.send_chat(api_path, model, history, image, padding):
                break

    def generate_image(self) -> bytes:
        self.stats.counts["images"] += 1
        if random.random() < 0.03:
            self.is_large = True
            return make_large_image(random.randrange(3))
        return make_noise_image(random.randrange(32, 300), random.randrange(32, 300))

    def send_chat(self, api_path: str, model: str, history: list[Json], image: bytes, padding: str) -> bool:
        """Sends one turn and verifies the response. Returns true if the conversation can continue."""
        rounds = [
            [self.generate_call() for _ in range(random.choice([1, 1, 3]))] for _ in range(random.choice([0, 1, 1, 2]))
        ]
        fault = random.choice(FAULTS) if self.injects_faults and random.random() < 0.1 else ""
        plan, streamed = {"token": self.token, "rounds": rounds, "fault": fault}, random.random() < 0.5
        history.append(build_user_message(api_path, f"plan {json.dumps(plan)}\n{padding}", image))
        request = {"model": model, "stream": streamed, "input" if api_path == "/v1/responses" else "messages": history}
        # Rare, because its content stays in memory up to an eighth of the limit, which would hide a leak.
        request |= {"store": False} if api_path == "/v1/responses" and random.random() < 0.02 else {}
        self.stats.counts["bodies over 1 MB"] += len(padding) > 1 << 20
        if not (response := self.post_json(api_path, request, fault == "abandon")):
            return False
        status, events = response
        text, complete = (
            "".join(parse_event(event)[0] for event in events),
            any(parse_event(event)[1] for event in events),
        )
        if fault:
            self.stats.counts["model faults"] += 1
            final = 400 if api_path in ("/v1/responses", "/v1/messages") else 424
            if complete or not any(event.get("error") for event in events) or status not in (200, final, 502, 504):
                raise UnexpectedResponseError(f"{api_path} after the fault {fault}: {status} {events}")
            return False
        expected_inputs = [
            self.token,
            str(zlib.crc32(padding.encode())),
            *([format_image_size(image)] if image else []),
        ]
        results = [self.get_expected_result(call, text) for calls in rounds for call in calls]
        steps = [f"{self.token} step {step}" for step in range(len(rounds))]
        expected = "\n".join([*steps, " ".join([*expected_inputs, *results, "天😀 end"])])
        if (status, text, complete) != (200, expected, True):
            raise UnexpectedResponseError(
                f"{api_path} with {model}: {status} {text or events!r}, expected {expected!r}"
            )
        self.stats.counts["correct responses"] += 1
        history.append({"role": "assistant", "content": text})
        return True

    def call_mcp_tool(self) -> None:
        image = self.generate_image() if random.random() < 0.1 else b""
        call: Json = {"name": "see", "arguments": {"source": encode_data_url(image)}} if image else self.generate_call()
        request = {"jsonrpc": "2.0", "id": self.token, "method": "tools/call", "params": call}
        if not (response := self.post_json("/mcp", request, False)):
            return
        status, [*_, rpc_response] = response
        if image:
            is_correct = rpc_response["result"]["structuredContent"]["text"] == format_image_size(image)
        else:
            failed = "error" in rpc_response or rpc_response["result"].get("isError", False)
            text = "Error:" if failed else rpc_response["result"]["content"][0]["text"]
            is_correct = (
                text.split()
                == [self.get_expected_result(call, text)] + ["filler"] * (not failed) * call["arguments"]["lines"]
            )
        if (status, rpc_response["id"], is_correct) != (200, self.token, True):
            raise UnexpectedResponseError(f"/mcp: {status} {rpc_response}")
        self.stats.counts["correct responses"] += 1

    def generate_call(self) -> Json:
        run_id = f"{self.token}/{len(self.stats.requested_runs)}/"
        self.stats.requested_runs.add(run_id)
        seconds = 1.5 if random.random() < 0.02 else random.uniform(0, 0.05)
        lines = 50_000 if random.random() < 0.01 else random.randrange(50)
        return {"name": random.choice(TOOLS), "arguments": {"run": run_id, "seconds": seconds, "lines": lines}}

    def get_expected_result(self, call: Json, response_text: str) -> str:
        """Returns the text that `response_text` must contain for `call`: an error only during fault injection."""
        run_id = call["arguments"]["run"]
        if run_id not in response_text and self.injects_faults:
            self.stats.counts["tool errors"] += 1
            return "Error:"
        self.stats.completed_runs.add(run_id)
        return f"ran:{run_id}"

    def post_json(self, path: str, request: Json, abandon: bool) -> tuple[int, list[Json]] | None:
        """Returns the status and the events, or None after a memory rejection or a simulated client disconnect."""
        body = json.dumps(request).encode()
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
        headers["Accept"] = random.choice(["application/json", "application/json, text/event-stream"])
        self.stats.counts[path] += 1
        if abandon or (self.injects_faults and random.random() < 0.05):
            sent = body[: random.randrange(len(body))] if random.random() < 0.3 else body
            self.connection.request("POST", path, sent, {**headers, "Content-Length": str(len(body))})
            time.sleep(random.uniform(0, 0.5 if abandon else 0.1))
            self.connection.close()
            self.stats.counts["clients dropped"] += 1
            return None
        chunked = random.random() < 0.1
        self.connection.request("POST", path, iter([body[:100], body[100:]]) if chunked else body, headers)
        response = self.connection.getresponse()
        text = response.read().decode()
        if other_tokens := set(TOKEN.findall(text)) - {self.token}:
            raise UnexpectedResponseError(f"{path}: the response contains the tokens of other requests: {other_tokens}")
        if self.injects_faults and self.is_large and "MEMORY_LIMIT" in text:
            self.stats.counts["large requests rejected"] += 1
            return None
        return response.status, parse_events(text)
