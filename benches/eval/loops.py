"""The two chat loops: a plain tool loop, and flybridge. Both get the same server and settings."""

import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE

from server import Json

MAX_ROUNDS = 4
MAX_TOKENS = 100
TEXT_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.S)
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

Answerer = Callable[[list[Json]], str]


@dataclass(frozen=True)
class Setup:
    upstream: str
    model: str
    context: int
    servers: dict[str, list[str]]
    """For each MCP server, a script in this directory and its arguments."""
    record: Path
    prompt_tokens: list[int] = field(default_factory=list)

    def complete(self, base: str, **request: object) -> Json:
        reply = fetch(f"{base}/v1/chat/completions", {"temperature": 0, "max_tokens": MAX_TOKENS, **request})
        self.prompt_tokens.append(reply["usage"]["prompt_tokens"])
        return dict(reply["choices"][0]["message"])


def build_command(fixture: list[str], record: Path) -> list[str]:
    script, *arguments = fixture
    return [sys.executable, str(Path(__file__).with_name(script)), *arguments, str(record)]


def build_entries(servers: dict[str, list[str]], record: Path) -> Json:
    commands = {name: build_command(fixture, record) for name, fixture in servers.items()}
    return {name: {"command": command, "args": args} for name, (command, *args) in commands.items()}


class Refused(Exception):
    """An HTTP error, which fails the task. Any other exception ends the run."""


def fetch(url: str, body: Json | None = None, method: str | None = None) -> Json:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
    try:
        with DIRECT.open(request, timeout=1800) as response:
            return dict(json.loads(response.read() or "{}"))
    except urllib.error.HTTPError as error:
        raise Refused(f"HTTP {error.code}: {error.read().decode().strip()}") from error


def parse_text_calls(text: str) -> list[Json]:
    """llama-server leaves SmolLM3's calls in the text, so a plain loop for that model has to parse them."""
    calls = []
    for index, call_text in enumerate(TEXT_CALL.findall(text)):
        with suppress(json.JSONDecodeError, KeyError, TypeError):
            call = json.loads(call_text)
            function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
            calls.append({"id": f"call_{index}", "function": function})
    return calls


@contextmanager
def plain_loop(setup: Setup) -> Iterator[Answerer]:
    """The loop of any tutorial, as a stateless bridge. Errors go to the model, and the last round has no tools."""
    with ExitStack() as stack:

        def send_request(server: subprocess.Popen[str], method: str, params: Json) -> Json:
            assert server.stdin and server.stdout
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            return dict(json.loads(server.stdout.readline())["result"])

        def run(function: Json) -> str:
            try:
                params = {"name": function["name"], "arguments": json.loads(function["arguments"])}
                result = send_request(servers_by_tool[function["name"]], "tools/call", params)
            except (json.JSONDecodeError, KeyError) as error:
                return f"Error: {error!r}"
            return ("Error: " if result["isError"] else "") + str(result["content"][0]["text"])

        def answer(chat: list[Json]) -> str:
            messages, said = list(chat), []
            for offered in [tools] * MAX_ROUNDS + [[]]:
                message = setup.complete(setup.upstream, model=setup.model, messages=messages, tools=offered)
                calls = message.get("tool_calls") or parse_text_calls(message.get("content") or "")
                said.append(TEXT_CALL.sub("", message.get("content") or ""))
                if not (offered and calls):
                    break
                messages.append(message)
                for call in calls:
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": run(call["function"])})
            return "\n".join(filter(None, said))

        tools: list[Json] = []
        servers_by_tool = {}
        for fixture in setup.servers.values():
            command = build_command(fixture, setup.record)
            server = stack.enter_context(subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True))
            for tool in send_request(server, "tools/list", {})["tools"]:
                function = {"name": tool["name"], "description": tool["description"], "parameters": tool["inputSchema"]}
                tools.append({"type": "function", "function": function})
                servers_by_tool[tool["name"]] = server
        yield answer


@contextmanager
def flybridge(setup: Setup) -> Iterator[Answerer]:
    """A new process for each task. The named model has the fixture's tools alone, and so not `see`."""
    directory = setup.record.parent
    config = {
        "mcpServers": build_entries(setup.servers, setup.record),
        "models": {"m": {"servers": list(setup.servers)}},
    }
    settings = {
        # The tasks are about the model's choices, and their checks play no user.
        "TOOL_APPROVAL": "off",
        "MODEL_API_BASE": f"{setup.upstream}/v1",
        "MODEL": setup.model,
        "MODEL_CONTEXT": str(setup.context),
        "MAX_TOOL_ROUNDS": str(MAX_ROUNDS),
    }
    with running_bridge(directory, config, settings) as base:
        yield lambda chat: setup.complete(base, model="m", messages=chat)["content"] or ""


@contextmanager
def running_bridge(directory: Path, config: Json, settings: dict[str, str]) -> Iterator[str]:
    """Gives its URL, once it is ready."""
    (directory / "servers_config.json").write_text(json.dumps(config))
    port = find_free_port()
    # The fixtures write their record in `directory`.
    settings = settings | {"API_PORT": str(port), "API_KEY": "none", "SANDBOX": "off", "DATA_DIR": str(directory)}
    base, log = f"http://127.0.0.1:{port}", directory / "log"
    with (
        log.open("w") as out,
        subprocess.Popen([os.environ["FLYBRIDGE"]], cwd=directory, env=settings, stdout=out, stderr=out) as bridge,
    ):
        try:
            if not wait_for_response(f"{base}/status", "ready"):
                sys.exit(f"flybridge did not become ready:\n{log.read_text()}")
            yield base
        finally:
            bridge.terminate()


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for_response(url: str, expected_status: str) -> bool:
    for _ in range(600):
        with suppress(OSError):
            if fetch(url)["status"] == expected_status:
                return True
        time.sleep(0.1)
    return False


LOOPS = {"plain-loop": plain_loop, "flybridge": flybridge}
