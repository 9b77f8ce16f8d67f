"""Measures the prompt that flybridge and ollama-mcp-bridge make a model compute while the user waits."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from chats import CHATS, WARM_UP
from household import CATALOGS, list_servers
from loops import build_entries, fetch, find_free_port, running_bridge, wait_for_response
from models import LOCAL_SERVERS, open_local_server
from peer import serving
from scripted_ollama import MODEL_NAME, ScriptedOllama, Turn
from server import Json

PEER = "ollama-mcp-bridge"

# The peer sets no `num_ctx`, so its Ollama is configured for 63 tools. Ours has the default.
CONTEXT_LENGTHS = {"flybridge": 4096, PEER: 16384}

# Runs the peer without its update check.
PEER_PROGRAM = """
import ollama_mcp_bridge.utils as utils
async def skip_check(version, print_message=False): return version
utils.check_for_updates = skip_check
from ollama_mcp_bridge.main import main
main()
"""


@contextmanager
def run_bridge(name: str, upstream: str, model: str, servers: dict[str, list[str]]) -> Iterator[str]:
    """Yields the URL of flybridge or the peer, once it has its tools."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        config = {"mcpServers": build_entries(servers, directory / "calls.jsonl")}
        if name != PEER:
            settings = {"MODEL_API_BASE": upstream, "MODEL": model, "TOOL_APPROVAL": "off"}
            with running_bridge(directory, config | {"models": {model: {"servers": list(servers)}}}, settings) as url:
                yield url
            return
        (directory / "mcp-config.json").write_text(json.dumps(config))
        port = find_free_port()
        command = [sys.executable, "-c", PEER_PROGRAM, "--host=127.0.0.1", f"--port={port}", f"--ollama-url={upstream}"]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                assert wait_for_response(f"http://127.0.0.1:{port}/health", "healthy"), f"{PEER} did not start"
                yield f"http://127.0.0.1:{port}"
            finally:
                process.terminate()


def build_background_requests(messages: list[Json]) -> list[list[Json]]:
    """As Open WebUI sends them: follow-ups after each response, and a title and tags after the first."""
    tasks = [("Suggest three follow-up questions", 6), ("Generate a title", 2), ("Generate one to three tags", 6)]
    requests = []
    for task, message_count in tasks[: 3 if len(messages) == 2 else 1]:
        history = "\n".join(f"{message['role'].upper()}: {message['content']}" for message in messages[-message_count:])
        text = f"### Task:\n{task} for this chat, as a JSON object.\n<chat_history>\n{history}\n</chat_history>"
        requests.append([{"role": "user", "content": text}])
    return requests


def run_chat(chat: list[Turn], send: Callable[[list[Json], Turn | None], str], has_background: bool) -> None:
    messages: list[Json] = []
    for turn in chat:
        messages.append({"role": "user", "content": turn.user_text})
        messages.append({"role": "assistant", "content": send(messages, turn)})
        for request in build_background_requests(messages) if has_background else []:
            send(request, None)


def send_chat(url: str, model: str, messages: list[Json]) -> str:
    request = {"model": model, "messages": messages, "stream": False, "options": {"temperature": 0, "num_predict": 80}}
    return str(fetch(f"{url}/api/chat", request)["message"]["content"])


@dataclass
class TokenCounts:
    all_turns: int = 0
    follow_ups: int = 0
    """Of the later turns that make no call."""
    mean_length: float = 0


def count_tokens(
    name: str, servers: dict[str, list[str]], half: str, is_cold: bool, has_background: bool
) -> TokenCounts:
    ollama = ScriptedOllama(CONTEXT_LENGTHS[name])
    counts = TokenCounts()
    lengths: list[int] = []

    def send(messages: list[Json], turn: Turn | None) -> str:
        ollama.turn, ollama.requests = turn, []
        text = send_chat(url, MODEL_NAME, messages)
        if turn and turn not in WARM_UP:
            assert text == turn.response_text, f"{name} returned {text!r} for {turn.user_text!r}"
            computed_count = sum(count for _, count in ollama.requests)
            counts.all_turns += computed_count
            counts.follow_ups += computed_count if len(messages) > 1 and not turn.call else 0
            lengths.extend(length for length, _ in ollama.requests)
        return text

    with (
        serving(ollama.handle_request, is_ollama=True) as upstream,
        run_bridge(name, upstream, MODEL_NAME, servers) as url,
    ):
        for chat in [WARM_UP, *CHATS[half]]:
            if is_cold:
                ollama.unload_model()
                # flybridge caches `/api/ps` for 100 ms.
                time.sleep(0.15)
            run_chat(chat, send, has_background)
    assert not ollama.reload_count, f"{name} reloaded the model with a prompt in its cache"
    counts.mean_length = mean(lengths)
    return counts


def print_token_table(tool_set: Path, half: str) -> None:
    rows = [
        ("all turns, each chat finds the model unloaded", (True, False), "all_turns"),
        ("follow-ups without a call", (False, False), "follow_ups"),
        ("the same, with background requests", (False, True), "follow_ups"),
        ("all turns, the model always loaded", (False, False), "all_turns"),
        ("the same, with background requests", (False, True), "all_turns"),
        ("mean prompt length, the model always loaded", (False, False), "mean_length"),
    ]
    results = {
        (name, tool_count, scenario): count_tokens(name, list_servers(tool_set, tool_count), half, *scenario)
        for name in CONTEXT_LENGTHS
        for tool_count in CATALOGS
        for scenario in {scenario for _, scenario, _ in rows}
    }
    print("| computed prompt tokens |", *(f"{count} tools: flybridge | peer | ratio |" for count in CATALOGS))
    print("|---" * 7 + "|")
    for title, scenario, field in rows:
        pairs = [[getattr(results[name, count, scenario], field) for name in CONTEXT_LENGTHS] for count in CATALOGS]
        print(f"| {title} |", *(f"{ours:,.0f} | {peer:,.0f} | {ours / peer:.2f} |" for ours, peer in pairs), flush=True)


def translate_to_llama(url: str) -> Callable[[str, Json], Json]:
    """The peer speaks only Ollama's API."""

    def handle_request(path: str, request: Json) -> Json:
        if path != "/api/chat":
            return {"models": []}
        for call in (call for message in request["messages"] for call in message.get("tool_calls") or []):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
        options = {"temperature": 0, "max_tokens": request["options"]["num_predict"]}
        body = {"messages": request["messages"], "tools": request.get("tools"), **options}
        message = fetch(f"{url}/v1/chat/completions", body)["choices"][0]["message"]
        for call in message.get("tool_calls") or []:
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        return {"message": message, "done": True}

    return handle_request


def time_chat(name: str, server_name: str, servers: dict[str, list[str]], chat: list[Turn]) -> list[float]:
    """Returns the seconds of each turn of `chat`, on a new server and with background requests."""
    seconds: list[float] = []

    def send(messages: list[Json], turn: Turn | None) -> str:
        start = time.monotonic()
        text = send_chat(url, model, messages)
        seconds.extend([time.monotonic() - start] if turn else [])
        return text

    with open_local_server(server_name, CONTEXT_LENGTHS[name]) as (server_url, model):
        needs_translation = name == PEER and server_name != "ollama"
        with (
            serving(translate_to_llama(server_url), is_ollama=True)
            if needs_translation
            else nullcontext(server_url) as upstream,
            run_bridge(name, upstream, model, servers) as url,
        ):
            run_chat(chat, send, has_background=True)
    return seconds


def print_time_table(tool_set: Path, half: str, server_names: list[str]) -> None:
    print("| seconds | first turn: flybridge | peer | two follow-ups: flybridge | peer | all, as a ratio |")
    print("|---" * 6 + "|")
    for server_name in server_names:
        for tool_count in CATALOGS:
            servers = list_servers(tool_set, tool_count)
            ours, peer = (time_chat(name, server_name, servers, CHATS[half][2]) for name in CONTEXT_LENGTHS)
            cells = [f"{seconds:.1f}" for seconds in (ours[0], peer[0], sum(ours[1:]), sum(peer[1:]))]
            print(
                f"| {server_name}, {tool_count} tools | {' | '.join(cells)} | {sum(ours) / sum(peer):.2f} |", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool_set", type=Path, help="household.json, as docs/eval.md describes it")
    parser.add_argument("--half", choices=CHATS, default="unseen", help="default: %(default)s")
    parser.add_argument("--time", nargs="+", choices=LOCAL_SERVERS, help="time real servers instead of counting tokens")
    args = parser.parse_args()
    if args.time:
        print_time_table(args.tool_set, args.half, args.time)
    else:
        print_token_table(args.tool_set, args.half)


if __name__ == "__main__":
    main()
