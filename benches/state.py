"""Measures how the number of stored turns affects a follow-up request and the start of the bridge."""

import http.client
import json
import os
import signal
import time
from collections.abc import Iterator
from statistics import median

from processes import Json, Launcher, Server

TURN_COUNTS = (1_000, 100_000)
SAMPLE_COUNT = 1_000


def send_chat(connection: http.client.HTTPConnection, messages: list[Json]) -> str:
    body = json.dumps({"model": "rig", "messages": messages})
    connection.request("POST", "/v1/chat/completions", body, {"Authorization": "Bearer rig"})
    return str(json.load(connection.getresponse())["choices"][0]["message"]["content"])


def build_first_message(index: int) -> Json:
    return {"role": "user", "content": f"RIG-TOOL echo {index}"}


def stop_bridge(bridge: Server) -> None:
    os.kill(bridge.pid, signal.SIGTERM)
    os.waitid(os.P_PID, bridge.pid, os.WEXITED | os.WNOWAIT)


def measure_state(launcher: Launcher) -> Iterator[list[str]]:
    """Yields a table row for each of TURN_COUNTS. Each turn is its own conversation, with one tool round."""
    model = launcher.rig("model")
    for turn_count in TURN_COUNTS:
        path = launcher.create_directory() / "state.db"
        bridge = launcher.bridge(model, STATE_URL=str(path))
        connection = http.client.HTTPConnection("127.0.0.1", bridge.port)
        responses = [send_chat(connection, [build_first_message(index)]) for index in range(turn_count)]
        stop_bridge(bridge)

        start_times = []
        for _ in range(9):
            bridge = launcher.bridge(model, [], STATE_URL=str(path))
            bridge.ask("/v1/chat/completions", {"model": "rig", "messages": [{"role": "user", "content": "Hi"}]})
            start_times.append(time.monotonic() - bridge.started)
            stop_bridge(bridge)

        bridge = launcher.bridge(model, STATE_URL=str(path))
        connection = http.client.HTTPConnection("127.0.0.1", bridge.port)
        request_times = []
        for index in range(0, turn_count, turn_count // SAMPLE_COUNT):
            response = {"role": "assistant", "content": responses[index]}
            started = time.monotonic()
            send_chat(connection, [build_first_message(index), response, {"role": "user", "content": "And?"}])
            request_times.append(time.monotonic() - started)
        yield [
            f"{turn_count:,}",
            f"{path.stat().st_size / 1e6:.0f} MB",
            f"{median(request_times) * 1e6:.0f} µs",
            f"{median(start_times) * 1000:.0f} ms",
        ]
