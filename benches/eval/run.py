#!/usr/bin/env python3
"""Runs tasks through a plain tool loop and through flybridge, on one model, and counts the failures."""

import argparse
import json
import os
import re
import signal
import sys
import tempfile
from pathlib import Path

import household
from loops import LOOPS, Refused, Setup
from models import ROOT, add_model_options, open_model
from server import Json
from tasks import HALVES, Task, half


def attempt(task: Task, loop: str, upstream: str, model: str, context: int, servers: dict[str, list[str]]) -> Json:
    """Plays the client, which sends back only the visible answers."""
    chat: list[Json] = []
    refusal = None
    with tempfile.TemporaryDirectory() as directory:
        record = Path(directory, "calls.jsonl")
        record.touch()
        with LOOPS[loop](Setup(upstream, model, context, servers, record)) as answer:
            try:
                for question in task.questions():
                    chat.append({"role": "user", "content": question})
                    chat.append({"role": "assistant", "content": answer(chat)})
            except Refused as error:
                refusal = str(error)
        calls = [json.loads(line) for line in record.read_text().splitlines()]
    return {"fault": refusal or task.fault(chat[-1]["content"], calls), "chat": chat, "calls": calls}


def table(results: list[Json], loops: list[str]) -> str:
    rows = [["failures", "tasks", *loops], ["---"] * (2 + len(loops))]
    for kind in [*dict.fromkeys(result["kind"] for result in results), "all"]:
        if chosen := [result for result in results if kind in (result["kind"], "all")]:
            failures = [sum(bool(result["fault"]) for result in chosen if result["loop"] == loop) for loop in loops]
            rows.append([kind, str(len(chosen) // len(loops)), *map(str, failures)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_options(parser)
    parser.add_argument("--household", type=Path, metavar="FILE", help="run the multi-step tasks on this tool set")
    parser.add_argument("--context", type=int, help="in tokens (default: 2048, or 16384 with --household)")
    parser.add_argument("--half", choices=HALVES, help="default: both")
    parser.add_argument("--loop", choices=LOOPS, help="default: both")
    parser.add_argument("--only", default="", metavar="PATTERN", help="the tasks whose kind or question matches")
    parser.add_argument("--out", type=Path, default=ROOT / "target/eval.jsonl", help="for each task's chat and calls")
    return parser.parse_args()


def list_tasks(half_name: str, household_file: Path | None) -> list[tuple[str, Task, dict[str, list[str]]]]:
    """Returns each task with its kind and its servers."""
    if household_file is None:
        return [(kind, task, {"fixture": ["server.py", task.tools]}) for kind, task in half(half_name)]
    return [
        (f"{tool_count} tools", task, household.list_servers(household_file, tool_count))
        for tool_count in household.CATALOGS
        for task in household.TASKS[half_name]
    ]


def main() -> None:
    args = options()
    loops = [args.loop] if args.loop else list(LOOPS)
    if "flybridge" in loops and "FLYBRIDGE" not in os.environ:
        sys.exit("set FLYBRIDGE to the program, or run: make eval")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    args.out.parent.mkdir(parents=True, exist_ok=True)
    context = args.context or (16384 if args.household else 2048)
    with open_model(args, context) as (upstream, model), args.out.open("w") as out:
        for name in [args.half] if args.half else HALVES:
            tasks = [
                row for row in list_tasks(name, args.household) if re.search(args.only, f"{row[0]} {row[1].turns}")
            ]
            results = []
            for loop in loops:
                for kind, task, servers in tasks:
                    result = {"half": name, "loop": loop, "kind": kind}
                    result |= attempt(task, loop, upstream, model, context, servers)
                    results.append(result)
                    print(json.dumps(result), file=out, flush=True)
                    print(f"{loop}: {' / '.join(task.questions())} -> {result['fault'] or 'ok'}", file=sys.stderr)
            print(
                f"\n{args.model or args.server}, {context} tokens, the {name} half\n\n{table(results, loops)}\n",
                flush=True,
            )


if __name__ == "__main__":
    main()
