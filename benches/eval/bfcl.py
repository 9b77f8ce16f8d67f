"""Runs a sample of BFCL through a plain tool loop and through flybridge, on one model."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from random import Random

from bfcl_cases import Case, cases
from loops import LOOPS, Refused, Setup
from models import add_model_options, open_model
from server import Json

CONTEXT = 8192

# The `live_*` sets are left alone, so that others can check with them.
SAMPLES = {"simple_python": 40, "multiple": 20, "irrelevance": 30, "multi_turn_base": 2}


def attempt(case: Case, loop: str, upstream: str, model: str) -> Json:
    chat: list[Json] = []
    refusal = None
    with tempfile.TemporaryDirectory() as directory:
        servers = {"fixture": ["bfcl_cases.py", case.entry["id"]]}
        setup = Setup(upstream, model, CONTEXT, servers, Path(directory, "calls.jsonl"))
        setup.record.touch()
        with LOOPS[loop](setup) as answer:
            try:
                for turn in case.turns():
                    chat += turn
                    chat.append({"role": "assistant", "content": answer(chat)})
            except Refused:
                refusal = "an HTTP error"
        calls = [json.loads(line) for line in setup.record.read_text().splitlines()]
    return {"fault": refusal or case.fault(calls), "tokens": sum(setup.prompt_tokens)}


def summary(results: list[Json]) -> str:
    error_count = sum(bool(result["fault"]) for result in results)
    return f"{error_count} | {sum(result['tokens'] for result in results) / len(results):.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_options(parser)
    parser.add_argument("--limit", type=int, help="the most cases of each set")
    parser.add_argument("--sets", nargs="+", choices=SAMPLES, default=list(SAMPLES), help="default: all")
    parser.add_argument("--half", choices=("seen", "unseen"), default="unseen", help="default: %(default)s")
    args = parser.parse_args()
    print("| set | cases |", *(f"{loop}: errors | prompt tokens |" for loop in LOOPS))
    print("|---" * 6 + "|")
    with open_model(args, CONTEXT) as (upstream, model):
        for category in args.sets:
            count = min(SAMPLES[category], args.limit or sys.maxsize)
            sample = cases(category)[args.half == "unseen" :: 2]
            Random(1).shuffle(sample)
            results: dict[str, list[Json]] = {loop: [] for loop in LOOPS}
            for case in sample[:count]:
                for loop in LOOPS:
                    results[loop].append(attempt(case, loop, upstream, model))
                    print(case.entry["id"], loop, results[loop][-1], file=sys.stderr)
            print(f"| {category} | {count} | {' | '.join(map(summary, results.values()))} |", flush=True)


if __name__ == "__main__":
    main()
