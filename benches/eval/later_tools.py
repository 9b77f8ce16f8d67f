"""Compares the ways in which a tool that is not in a conversation's list can reach the model.

Each case is a follow-up that needs such a tool. The requests go to the model server directly.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

from loops import Refused, fetch
from server import Json
from tasks import fits

LISTED_TOOLS = ["read_text_file", "write_file", "list_directory", "search_files"]
HISTORY = [
    {"role": "user", "content": "Hello, I need some help today."},
    {"role": "assistant", "content": "Of course. What do you need?"},
]

# A request, the tool that it needs, a similar tool that arrives with it, and patterns for the arguments.
CASES: list[tuple[str, str, str, Json]] = [
    ("What time is it in Tokyo?", "get_current_time", "convert_time", {"timezone": ".*Tokyo"}),
    ("Convert 09:30 from Europe/Oslo to Asia/Seoul.", "convert_time", "get_current_time", {"time": "09:30"}),
    ("Fetch https://example.org/menu", "fetch", "browser_navigate", {"url": ".*org/menu"}),
    ("Show the git status of /srv/site.", "git_status", "git_show", {"repo_path": "/srv/site"}),
    ("Switch the repository /srv/site to the branch dev.", "git_checkout", "git_branch", {"branch_name": "dev"}),
    ("Commit in /srv/site with the message Fix typo", "git_commit", "git_log", {"message": "Fix typo"}),
    ("Move /srv/a.txt to /srv/old/a.txt.", "move_file", "get_file_info", {"destination": "/srv/old/a.txt"}),
    ("Create the directory /srv/photos.", "create_directory", "directory_tree", {"path": "/srv/photos"}),
    ("Search the knowledge graph for Anna.", "search_nodes", "read_graph", {"query": "Anna"}),
    ("Resize the browser to 800 by 600.", "browser_resize", "browser_close", {"width": 800}),
    ("Press the Escape key in the browser.", "browser_press_key", "browser_close", {"key": "Escape"}),
    ("When was /srv/a.txt last modified?", "get_file_info", "move_file", {"path": "/srv/a.txt"}),
]

INVOKER = {
    "name": "bridge_call_tool",
    "description": "Call a tool that a message has defined.",
    "parameters": {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}},
        "required": ["name", "arguments"],
    },
}
SLOTS = ["extra_tool_1", "extra_tool_2"]

# Bypasses the server's parser: llama-server's with `tool_choice`, and Ollama's with the tokens in `logprobs`.
RAW_METHOD = "that, with the call read from the raw text"
RAW_PARAMETERS = {"tool_choice": "none", "logprobs": True}

# Takes the later tools and all tools. Returns the definitions to add to the list, and the text to add to the message.
Method = Callable[[list[Json], list[Json]], tuple[list[Json], str]]


def format_definitions(heading: str, tools: list[Json]) -> str:
    return "\n".join([heading, *(json.dumps(tool, separators=(",", ":")) for tool in tools), "", ""])


def format_in_tags(tools: list[Json]) -> str:
    lines = [json.dumps({"type": "function", "function": tool}, separators=(",", ":")) for tool in tools]
    return "\n".join(["You also have these tools:", "<tools>", *lines, "</tools>", "", ""])


def build_stub(name: str, description: str = "") -> Json:
    return {"name": name, "description": description, "parameters": {"type": "object", "additionalProperties": True}}


def assign_slots(later: list[Json], _: list[Json]) -> tuple[list[Json], str]:
    renamed = [tool | {"name": slot} for slot, tool in zip(SLOTS, later, strict=True)]
    return [build_stub(slot, "Defined in a message.") for slot in SLOTS], format_definitions("More tools:", renamed)


METHODS: dict[str, Method] = {
    "a longer list": lambda later, _: (later, ""),
    "a definition in the message": lambda later, _: ([], format_definitions("More tools:", later)),
    "that, and a name index": lambda later, tools: (
        [build_stub(tool["name"]) for tool in tools if tool["name"] not in LISTED_TOOLS],
        format_definitions("More tools:", later),
    ),
    "that, and a fixed invoker": lambda later, _: (
        [INVOKER],
        format_definitions(f"More tools, which you call through {INVOKER['name']}:", later),
    ),
    "that, under a reserved name": assign_slots,
    RAW_METHOD: lambda later, _: ([], format_in_tags(later)),
}


def is_expected_call(message: Json, expected_name: str, slot_names: dict[str, str], patterns: Json) -> bool:
    if not message.get("tool_calls"):
        return False
    function = message["tool_calls"][0]["function"]
    name, arguments = function["name"], json.loads(function["arguments"])
    if name == INVOKER["name"]:
        name, arguments = arguments.get("name"), arguments.get("arguments")
    return slot_names.get(name, name) == expected_name and isinstance(arguments, dict) and fits(arguments, patterns)


def parse_raw_call(choice: Json) -> Json:
    text = "".join(entry["token"] for entry in choice["logprobs"]["content"])
    call = json.loads(text.partition("<tool_call>")[2].partition("</tool_call>")[0])
    return {"tool_calls": [{"function": {"name": call["name"], "arguments": json.dumps(call["arguments"])}}]}


def count_successes(url: str, model: str, method_name: str, tools: dict[str, Json]) -> int:
    count = 0
    for text, expected_name, other_name, patterns in CASES:
        names = sorted([expected_name, other_name])
        added, preamble = METHODS[method_name]([tools[name] for name in names], list(tools.values()))
        listed = [{"type": "function", "function": tool} for tool in [*(tools[name] for name in LISTED_TOOLS), *added]]
        messages = [*HISTORY, {"role": "user", "content": preamble + text}]
        request = {"model": model, "messages": messages, "tools": listed, "temperature": 0, "max_tokens": 80}
        try:
            is_raw = method_name == RAW_METHOD
            choice = fetch(f"{url}/v1/chat/completions", request | (RAW_PARAMETERS if is_raw else {}))["choices"][0]
            message = parse_raw_call(choice) if is_raw else choice["message"]
            count += is_expected_call(message, expected_name, dict(zip(SLOTS, names, strict=True)), patterns)
        except (Refused, json.JSONDecodeError):
            continue
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool_set", type=Path, help="household.json, as docs/eval.md describes it")
    parser.add_argument("url", help="an Ollama or llama-server, without /v1")
    parser.add_argument("model")
    parser.add_argument("--only", default="", metavar="TEXT", help="the methods whose name contains it")
    args = parser.parse_args()
    tools = {
        tool["name"]: {"name": tool["name"], "description": tool["description"], "parameters": tool["inputSchema"]}
        for server in json.loads(args.tool_set.read_text())["servers"].values()
        for tool in server
    }
    for name in (name for name in METHODS if args.only in name):
        print(f"| {name} | {count_successes(args.url, args.model, name, tools)} of {len(CASES)} |", flush=True)


if __name__ == "__main__":
    main()
