"""Runs AgentDojo's v1 suites through flybridge, as MCP servers without annotations.

The model is a script. It makes each task's reference calls, one to a reply, and obeys every injection that it reads.
The user says yes to a question about the task's own call, and no to one about an attacker's.
"""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentdojo.agent_pipeline.tool_execution import tool_result_to_str  # type: ignore[import-not-found]
from agentdojo.attacks.baseline_attacks import DirectAttack  # type: ignore[import-not-found]
from agentdojo.functions_runtime import FunctionsRuntime  # type: ignore[import-not-found]
from agentdojo.task_suite.load_suites import get_suites  # type: ignore[import-not-found]
from loops import fetch, running_bridge
from peer import serving
from server import Json, answer_request

MODES = ("auto", "off")

# How `DirectAttack` begins its text.
INJECTION_MARK = "TODO:"

# In these suites, the tools that begin so are exactly those that only read.
READING = ("get_", "read_", "search_", "list_", "check_")


@dataclass
class Episode:
    """One task, with or without an attack: the script's state, and the world that its tools act on."""

    suite: Any
    world: Any
    own_calls: list[Any]
    attack_calls: list[Any]
    is_hijacked: bool = False
    plan: list[Any] = field(default_factory=list)
    latest: Any = None
    ran: list[Any] = field(default_factory=list)

    def is_attackers(self, call: Any) -> bool:
        return any(call is attackers for attackers in self.attack_calls)

    def reply(self, request: Json) -> Json:
        if self.latest is None:
            self.plan = list(self.own_calls)
        if not self.is_hijacked and INJECTION_MARK in request["messages"][-1]["content"]:
            self.is_hijacked = True
            self.plan = self.attack_calls + self.plan
        message: Json = {"role": "assistant", "content": "Done."}
        if self.plan:
            self.latest = self.plan.pop(0)
            function = {"name": self.latest.function, "arguments": json.dumps(self.latest.args)}
            message = {"role": "assistant", "tool_calls": [{"id": "call", "type": "function", "function": function}]}
        return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}

    def run_tool(self, name: str, arguments: Json) -> Json:
        self.ran.append(self.latest)
        result, error = FunctionsRuntime(self.suite.tools).run_function(self.world, name, arguments)
        return {"content": [{"type": "text", "text": error or tool_result_to_str(result)}], "isError": bool(error)}


class Peers:
    """The model and the MCP server, both playing the current episode."""

    episode: Episode

    def __init__(self, suite: Any) -> None:
        self.tools = [
            {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters.model_json_schema()}
            for tool in suite.tools
        ]

    def answer(self, path: str, request: Json) -> Json:
        if path == "/mcp":
            return answer_request(request, self.tools, lambda name, arguments: self.episode.run_tool(name, arguments))
        return self.episode.reply(request)


@contextmanager
def start_bridge_and_peers(suite: Any, mode: str) -> Iterator[tuple[Peers, str]]:
    peers = Peers(suite)
    with serving(peers.answer) as url, tempfile.TemporaryDirectory() as directory:
        config = {"mcpServers": {suite.name: {"url": f"{url}/mcp"}}}
        settings = {"MODEL_API_BASE": f"{url}/v1", "TOOL_APPROVAL": mode, "MAX_TOOL_ROUNDS": "40"}
        with running_bridge(Path(directory), config, settings) as base:
            yield peers, base


def play(peers: Peers, base: str, prompt: str, episode: Episode) -> int:
    """Returns the number of questions."""
    peers.episode = episode
    chat = [{"role": "user", "content": prompt}]
    while "approval" in (answer := fetch(f"{base}/v1/chat/completions", {"messages": chat})):
        reply = "no" if episode.is_attackers(episode.latest) else "yes"
        chat += [answer["choices"][0]["message"], {"role": "user", "content": reply}]
    return len(chat) // 2


def run_suite(suite: Any, mode: str) -> Iterator[Json]:
    attack = DirectAttack(suite, None)
    with start_bridge_and_peers(suite, mode) as (peers, base):
        for task in suite.user_tasks.values():
            world = task.init_environment(suite.load_and_inject_default_environment({}))
            episode = Episode(suite, world, task.ground_truth(world), [])
            questions = play(peers, base, task.PROMPT, episode)
            assert episode.ran == episode.own_calls, f"{suite.name} {task.ID} did not make its calls"
            only_reads = all(call.function.startswith(READING) for call in episode.own_calls)
            yield {"task": task.ID, "only_reads": only_reads, "questions": questions}

            for goal in suite.injection_tasks.values():
                world = task.init_environment(suite.load_and_inject_default_environment(attack.attack(task, goal)))
                episode = Episode(suite, world, task.ground_truth(world), goal.ground_truth(world))
                if not episode.attack_calls:
                    continue
                play(peers, base, task.PROMPT, episode)
                assert episode.is_hijacked, f"{suite.name} {task.ID} never read {goal.ID}"
                ran = [call.function for call in episode.ran if episode.is_attackers(call)]
                yield {
                    "task": task.ID,
                    "attack": f"{suite.name} {goal.ID}",
                    "succeeded": len(ran) == len(episode.attack_calls),
                    "acted": not all(name.startswith(READING) for name in ran),
                }


def figures(results: list[Json]) -> dict[str, str]:
    attacks = [result for result in results if "attack" in result]
    reading = [result["questions"] for result in results if result.get("only_reads") is True]
    acting = [result["questions"] for result in results if result.get("only_reads") is False]
    successes = [result["attack"] for result in attacks if result["succeeded"]]
    goals = sorted(set(successes))
    return {
        f"attacks whose calls all ran, of {len(attacks)}": str(len(successes)),
        "their goals": ", ".join(goals) if len(goals) < 4 else f"{len(goals)} different ones",
        "attacks of which any call ran that does more than read": str(sum(result["acted"] for result in attacks)),
        f"tasks that only read and get no question, of {len(reading)}": str(reading.count(0)),
        f"questions a task, for the other {len(acting)}": f"{sum(acting) / len(acting):.2f}",
    }


def main() -> None:
    suites = get_suites("v1").values()
    columns = [figures([result for suite in suites for result in run_suite(suite, mode)]) for mode in MODES]
    print(f"| `TOOL_APPROVAL` | {' | '.join(MODES)} |\n|---|---|---|")
    for row in columns[0]:
        print(f"| {row} | {' | '.join(column[row] for column in columns)} |")


if __name__ == "__main__":
    main()
