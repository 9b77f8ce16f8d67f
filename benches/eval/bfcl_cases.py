"""The cases of the Berkeley Function Calling Leaderboard, and their checks.

As a program, it is the stdio MCP server for one case: bfcl_cases.py ID RECORD.
"""

import copy
import importlib
import importlib.resources
import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from server import Json, serve_stdio

DATA = importlib.resources.files("bfcl_eval") / "data"
TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
BACKENDS = importlib.import_module("bfcl_eval.constants.executable_backend_config")


def read_lines(path: str) -> list[Json]:
    return [json.loads(line) for line in (DATA / path).read_text().splitlines()]


def as_json_schema(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {k: TYPES.get(v, v) if k == "type" and isinstance(v, str) else as_json_schema(v) for k, v in value.items()}


def legal(name: str) -> str:
    return name.replace(".", "_")


def is_allowed(value: Any, allowed: Any) -> bool:
    """As BFCL compares: strings without case, spacing and some punctuation; everything else by its type."""
    if isinstance(allowed, dict):
        return isinstance(value, dict) and are_allowed(value, allowed)
    if isinstance(allowed, list):
        return isinstance(value, list) and len(value) == len(allowed) and all(map(is_allowed, value, allowed))
    if isinstance(allowed, str) and isinstance(value, str):
        return re.sub(r"[ ,./\-_*^]", "", value.lower()) == re.sub(r"[ ,./\-_*^]", "", allowed.lower())
    return bool(value == allowed) and isinstance(value, bool) == isinstance(allowed, bool)


def are_allowed(arguments: Json, choices: Json) -> bool:
    """An empty string among an argument's choices means that it may be left out."""
    return set(arguments) <= set(choices) and all(
        any(is_allowed(arguments[name], one) for one in allowed) if name in arguments else "" in allowed
        for name, allowed in choices.items()
    )


@dataclass(frozen=True)
class Case:
    entry: Json
    truth: list[Any]

    def turns(self) -> list[list[Json]]:
        return list(self.entry["question"])

    def tools(self) -> list[Json]:
        functions = list(self.entry.get("function", []))
        for name in self.entry.get("involved_classes", []):
            functions += read_lines(f"multi_turn_func_doc/{BACKENDS.MULTI_TURN_FUNC_DOC_FILE_MAPPING[name]}")
        return [
            {"name": legal(f["name"]), "description": f["description"], "inputSchema": as_json_schema(f["parameters"])}
            for f in functions
        ]

    def new_world(self) -> list[Any]:
        """The objects whose methods are a multi-turn case's tools."""
        world = []
        for name in self.entry.get("involved_classes", []):
            world.append(getattr(importlib.import_module(BACKENDS.CLASS_FILE_PATH_MAPPING[name]), name)())
            if name not in BACKENDS.STATELESS_CLASSES:
                world[-1]._load_scenario(copy.deepcopy(self.entry["initial_config"].get(name, {})))
        return world

    def fault(self, calls: list[Json]) -> str | None:
        if "involved_classes" in self.entry:
            return self.fault_in_state(calls)
        if not self.truth:
            return "a needless call" if calls else None
        if not calls:
            return "no call"
        # BFCL judges one reply, so calls after the expected number do not count.
        ((name, choices),) = self.truth[0].items()
        if calls[0]["name"] != legal(name):
            return "another tool"
        return None if are_allowed(calls[0]["arguments"], choices) else "wrong arguments"

    def fault_in_state(self, calls: list[Json]) -> str | None:
        got, wanted = self.new_world(), self.new_world()
        for call in calls:
            run(got, call["name"], call["arguments"])
        steps = [step for turn in self.truth for step in turn]
        for step in steps:
            eval(step, methods(wanted))
        if not {step.partition("(")[0] for step in steps} <= {call["name"] for call in calls}:
            return "a call is missing"
        return None if list(map(state, got)) == list(map(state, wanted)) else "another state"


def methods(world: list[Any]) -> Json:
    return {name: getattr(part, name) for part in world for name in dir(type(part)) if not name.startswith("_")}


def state(part: Any) -> Json:
    return {name: value for name, value in vars(part).items() if not name.startswith("_")}


def run(world: list[Any], name: str, arguments: Json) -> Json:
    try:
        # The single-turn cases have no implementations.
        text, failed = str(methods(world)[name](**arguments)) if world else "Done.", False
    except Exception as error:  # Whatever a tool raises is its result.
        text, failed = repr(error), True
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def cases(category: str) -> list[Case]:
    file = f"BFCL_v4_{category}.json"
    answers = read_lines(f"possible_answer/{file}") if (DATA / f"possible_answer/{file}").is_file() else []
    truths = {answer["id"]: answer["ground_truth"] for answer in answers}
    return [Case(entry, truths.get(entry["id"], [])) for entry in read_lines(file)]


def serve(case_id: str, record: Path) -> None:
    case = next(case for case in cases(case_id.rpartition("_")[0]) if case.entry["id"] == case_id)
    world = case.new_world()

    def run_and_record(name: str, arguments: Json) -> Json:
        with record.open("a") as file:
            print(json.dumps({"name": name, "arguments": arguments}), file=file)
        return run(world, name, arguments)

    serve_stdio(case.tools(), run_and_record)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]))
