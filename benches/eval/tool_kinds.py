#!/usr/bin/env python3
"""Compares the inferred kinds of real tools with labels.

The labels are model-labelled, one letter for each tool of a seeded sample: r reads, a adds, d destroys.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from server import Json, serve_stdio

SAMPLE_SIZE = 150

# By seed. The classifier was written with the first two samples at hand, and without the last.
LABELS = {
    29: "rrarrarrrrrddrraradrarardrdrdrrrarrdrradrardrraadrrardrdrrrrdarrrrrrarrarar"
    "rrrrrrraadrrarradrrrdrrrdrdrrrrrdrrrrrrdrarrrarrrarrrrdrrrrdrardrrrarrrarrr",
    30: "rdrrrdrrrrrrrrrrrrrrrrrrrrarrrrrraarrdarrrddrdaradrrarrdrrrradraaraarrrrarr"
    "rrrrarrrarrrraraaarrrdadrrrraararrrrarrrrrdarrrdrrdrrrarrrrrarrrrrdrdrdrrrr",
    31: "rrrdarrrrrardrrrrrarrrrrradrrrrrrrrarrdrrrrdaaadrrarrrarrdradrrrrdrrrrrrrrd"
    "arrrrrdarrrrrrrrrrrrrrdrrdrrrarrrrrrrrrdrrarrdaarrarrrrrarrrrrdrrrdarrrrrrr",
}
KINDS = {"reads": "r", "changes": "a", "destroys": "d"}


def sample_tools(tool_set: Path, seed: int) -> list[Json]:
    servers = json.loads(tool_set.read_text())["servers"]
    tools = [tool for server in servers.values() for tool in server]
    for earlier_seed in range(min(LABELS), seed):
        earlier = random.Random(earlier_seed).sample(tools, SAMPLE_SIZE)
        tools = [tool for tool in tools if tool not in earlier]
    return random.Random(seed).sample(tools, SAMPLE_SIZE)


def infer_kinds(tool_set: Path, seed: int) -> list[str]:
    """Returns the letter of each sampled tool, from `flybridge tools`."""
    arguments = [str(Path(__file__).resolve()), str(tool_set.resolve()), "--serve", str(seed)]
    entries = {
        f"s{index}": {"command": sys.executable, "args": [*arguments, str(index)], "sandbox": False}
        for index in range(count_servers(sample_tools(tool_set, seed)))
    }
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "servers_config.json").write_text(json.dumps({"mcpServers": entries}))
        command = [os.environ["FLYBRIDGE"], "tools", "--json"]
        output = subprocess.run(command, cwd=directory, env={"DATA_DIR": directory}, capture_output=True, check=True)
    kinds = {tool["_meta"]["index"]: KINDS[tool["kind"]] for tool in json.loads(output.stdout) if "_meta" in tool}
    return [kinds[index] for index in range(SAMPLE_SIZE)]


def count_servers(tools: list[Json]) -> int:
    """Returns how many servers are needed for no server to have a name twice."""
    return max(Counter(tool["name"] for tool in tools).values())


def serve(tools: list[Json], server_index: int) -> None:
    names = [tool["name"] for tool in tools]
    own_tools = [
        {name: value for name, value in tool.items() if name != "annotations"} | {"_meta": {"index": index}}
        for index, tool in enumerate(tools)
        if names[:index].count(tool["name"]) == server_index
    ]
    serve_stdio(own_tools, lambda _name, _arguments: {"content": []})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool_set", type=Path, help="livemcpbench.json, as docs/eval.md describes it")
    parser.add_argument("--serve", nargs=2, type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(sample_tools(args.tool_set, args.serve[0]), args.serve[1])
        return
    for seed, labels in LABELS.items():
        rows = list(zip(sample_tools(args.tool_set, seed), labels, infer_kinds(args.tool_set, seed), strict=True))
        for description, label, wrong_kinds in [
            ("destructive tools that run unasked in a new chat", "d", "ra"),
            ("additive tools taken for reads", "a", "r"),
            ("reads that ask in a new chat", "r", "d"),
            ("reads that ask after untrusted content", "r", "ad"),
        ]:
            names = [tool["name"] for tool, expected, kind in rows if expected == label and kind in wrong_kinds]
            print(f"seed {seed}, {description}: {len(names)} of {labels.count(label)}", *names)


if __name__ == "__main__":
    main()
