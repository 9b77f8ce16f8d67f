#!/usr/bin/env python3
"""Run $FLYBRIDGE under mixed load and faults, then verify its responses and check for resource leaks. Linux only.

A fault-free phase runs before and after fault injection. Idle resource usage is measured after each fault-free phase.
"""

import argparse
import contextlib
import json
import os
import random
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import model
from client import KEY, Client, ClientStats
from heavy import HeavyClient
from web import Json, Server

TOOL_SERVER = [sys.executable, "-S", str(Path(__file__).resolve().with_name("tools.py"))]
# A subdirectory, because a sandboxed server cannot create files in DATA_DIR or beside the config.
TOOL_STATE_DIRECTORY = "tool-state"
REMOTE_SERVERS = ("http", "sse", "modern")
CLIENT_COUNT, MEAN_DELAY = 16, 0.25
FAULT_FREE_SECONDS = 10  # seconds of load before and after fault injection
IDLE_SECONDS = 40  # until idle threads and connections have ended, and the last decoded image is freed
# The image description cache (2 MB) is not full at the baseline, and the allocator retains partly used pages.
TOLERANCE_MB = 6
# With --short the baseline precedes the first request, so every cache counts as growth.
COLD_TOLERANCE_MB = 12
FAULT_SECONDS_SHORT = 60
# The threads with the default name: the main thread and the tiny_http parser thread.
UNNAMED_THREADS = Counter(flybridge=2)
# The file and its WAL for each of two connections, and the WAL index. A cold baseline lacks the writer.
LAZY_DESCRIPTORS = Counter({"state store": 5})
# The ping of each Streamable HTTP server leaves a connection in the pool for half of the time.
PING_DESCRIPTORS = Counter(socket=2)


def classify_descriptor(target: str) -> str:
    """Returns the kind of descriptor that links to `target`, without the parts that change when a server restarts."""
    if re.search(r"/flybridge-[0-9a-f]{10}$", target):
        return "server TMPDIR lock"
    return "state store" if "/state.db" in target else target.partition(":")[0]


@dataclass
class ResourceUsage:
    megabytes: float
    threads: Counter[str]
    descriptors: Counter[str]
    children: int

    def __str__(self) -> str:
        counts = f"{self.threads.total()} threads, {self.descriptors.total()} descriptors, {self.children} children"
        return f"{self.megabytes:.1f} MB, {counts}"

    def find_leaks(self, baseline: "ResourceUsage", tolerance_megabytes: int) -> Iterator[str]:
        if self.megabytes > baseline.megabytes + tolerance_megabytes:
            yield f"memory grew by {self.megabytes - baseline.megabytes:.1f} MB"
        if leaked := self.threads - (baseline.threads | UNNAMED_THREADS):
            yield f"leaked threads: {dict(leaked)}"
        if leaked := self.descriptors - (baseline.descriptors | LAZY_DESCRIPTORS) - PING_DESCRIPTORS:
            yield f"leaked file descriptors: {dict(leaked)}"
        if self.children != baseline.children:
            yield f"the child process count changed from {baseline.children} to {self.children}"


class Bridge:
    def __init__(self, directory: Path, ports: dict[str, int], limit: int) -> None:
        self.directory, self.ports, self.base = directory, ports, f"http://127.0.0.1:{ports['model']}"
        self.write_config(0)
        settings = {"API_PORT": "0", "API_KEY": KEY, "DATA_DIR": str(directory), "OFFLINE": "1", "HEARTBEAT": "1"}
        settings |= {"REQUEST_MODEL_ID": "hosted", "MODEL_API_BASE": self.base, "MODEL_TIMEOUT": str(model.TIMEOUT)}
        settings |= {"VISION_API_BASE_URL": self.base, "PATH": os.environ["PATH"]}
        settings |= {"MEMORY_LIMIT": str(limit * 200 // 256), "SSL_CERT_FILE": str(directory / "tls.pem")}
        with (directory / "log").open("w") as log:
            program = Path(os.environ["FLYBRIDGE"]).resolve()
            # Above this limit an allocation fails, and the bridge aborts.
            command = ["prlimit", f"--data={limit << 20}:", str(program)]
            self.process = subprocess.Popen(command, cwd=directory, env=settings, stderr=log)
        self.proc = Path(f"/proc/{self.process.pid}")

    def write_config(self, version: int) -> None:
        """Writes the config. A new `version` restarts the server `changing`."""
        command, *arguments = [*TOOL_SERVER, str(self.directory / TOOL_STATE_DIRECTORY)]
        servers: Json = {name: {"command": command, "args": [*arguments, name]} for name in ("steady", "changing")}
        servers["changing"]["env"] = {"VERSION": str(version)}
        for name in REMOTE_SERVERS:
            servers[name] = {"url": f"http://127.0.0.1:{self.ports[name]}/{name}"}
        models = {
            "local": {"model": "m", "baseUrl": f"{self.base}/ollama"},
            "prompted": {"model": model.NO_TOOLS_MODEL, "baseUrl": f"{self.base}/ollama"},
            "secure": {"model": "m", "baseUrl": f"https://127.0.0.1:{self.ports['secure']}"},
        }
        # No user is present to respond to approval requests.
        config = {"mcpServers": servers, "models": models, "autoApprove": True}
        (self.directory / "servers_config.json").write_text(json.dumps(config))

    def is_running(self) -> bool:
        return self.process.poll() is None

    def read_log(self) -> str:
        return (self.directory / "log").read_text()

    def wait_for_port(self) -> int:
        for _ in range(300):
            if match := re.search(r"listening on \S+:(\d+)", self.read_log()):
                return int(match[1])
            time.sleep(0.1)
        sys.exit(f"the bridge did not start:\n{self.read_log()}")

    def read_megabytes(self, field: str) -> float:
        with contextlib.suppress(OSError):
            if match := re.search(rf"{field}:\s*(\d+)", (self.proc / "status").read_text()):
                return int(match[1]) / 1024
        return 0

    def measure_usage(self) -> ResourceUsage:
        usage = ResourceUsage(self.read_megabytes("RssAnon"), Counter(), Counter(), 0)
        for task in self.proc.glob("task/*"):
            with contextlib.suppress(OSError):
                usage.threads[(task / "comm").read_text().strip()] += 1
        for descriptor in self.proc.glob("fd/*"):
            with contextlib.suppress(OSError):
                usage.descriptors[classify_descriptor(os.readlink(descriptor))] += 1
        for status in Path("/proc").glob("[0-9]*/status"):
            with contextlib.suppress(OSError):
                usage.children += f"\nPPid:\t{self.process.pid}\n" in status.read_text()
        return usage

    def measure_idle_usage(self) -> ResourceUsage:
        # A reload clears the tool history and the converted images, which have long TTLs.
        self.process.send_signal(signal.SIGHUP)
        time.sleep(IDLE_SECONDS if self.is_running() else 0)
        return self.measure_usage()


@contextlib.contextmanager
def run_periodically(action: Callable[[], object], interval: float) -> Iterator[None]:
    stopped = threading.Event()

    def run_loop() -> None:
        while not stopped.wait(interval):
            action()

    with ThreadPoolExecutor() as pool:
        job = pool.submit(run_loop)
        try:
            yield
        finally:
            stopped.set()
            job.result()


@contextlib.contextmanager
def run_remote_server(directory: Path, name: str) -> Iterator[int]:
    """Runs an MCP server, and restarts it whenever it exits. Its port stays reserved between restarts."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        process = subprocess.Popen(command := [*TOOL_SERVER, str(directory / TOOL_STATE_DIRECTORY), name, str(port)])

        def restart_if_exited() -> None:
            nonlocal process
            if process.poll() is not None:
                process = subprocess.Popen(command)

        try:
            with run_periodically(restart_if_exited, 0.5):
                yield port
        finally:
            process.kill()
            process.wait()


class Soak:
    def __init__(self, bridge: Bridge, limit: int) -> None:
        self.bridge, self.limit, self.port = bridge, limit, bridge.wait_for_port()
        self.clients: list[Client] = []
        self.failures = model.failures
        self.peak, self.reloads = 0.0, 0

    def generate_load(self, seconds: float, injects_faults: bool) -> None:
        deadline = time.monotonic() + seconds
        clients = [Client(self.port, injects_faults) for _ in range(CLIENT_COUNT)]
        if injects_faults:
            clients.append(HeavyClient(self.port, injects_faults))
        self.clients += clients

        def should_continue() -> bool:
            return time.monotonic() < deadline and self.bridge.is_running()

        with ThreadPoolExecutor(len(clients)) as pool:
            list(pool.map(lambda client: client.run(should_continue, MEAN_DELAY), clients))

    def enforce_memory_limit(self) -> None:
        """Enforces the memory limit like a cgroup, without privileges. VmHWM records every peak."""
        if self.bridge.is_running():
            self.peak = max(self.peak, self.bridge.read_megabytes("VmHWM"))
            if self.peak > self.limit:
                self.failures.append(f"killed at {self.peak:.0f} MB, over the limit of {self.limit}")
                self.bridge.process.kill()
                self.bridge.process.wait()

    def reload_config(self) -> None:
        self.reloads += 1
        if random.random() < 0.2:
            (self.bridge.directory / "servers_config.json").write_text("{broken")
        else:
            self.bridge.write_config(self.reloads)
        if random.random() < 0.5:
            self.bridge.process.send_signal(signal.SIGHUP)

    def run(self, seconds: float, *, is_short: bool) -> None:
        bridge, fault_flag_file = self.bridge, self.bridge.directory / TOOL_STATE_DIRECTORY / "inject-faults"
        time.sleep(3)
        print(f"cold:   {(baseline := bridge.measure_usage())}", flush=True)
        if not is_short:
            self.generate_load(FAULT_FREE_SECONDS, injects_faults=False)
            print(f"before: {(baseline := bridge.measure_idle_usage())}", flush=True)
        fault_flag_file.touch()
        with run_periodically(self.reload_config, 5):
            self.generate_load(seconds, injects_faults=True)
        fault_flag_file.unlink()
        bridge.write_config(0)
        if bridge.is_running():
            time.sleep(5)
            self.generate_load(FAULT_FREE_SECONDS, injects_faults=False)
            print(f"after:  {(final := bridge.measure_idle_usage())}")
            self.failures += final.find_leaks(baseline, COLD_TOLERANCE_MB if is_short else TOLERANCE_MB)
        print(f"peak:   {self.peak:.1f} MB resident, of {self.limit}")

    def verify_results(self) -> None:
        self.bridge.process.terminate()
        if status := self.bridge.process.wait(30):
            self.failures.append(f"the bridge exited with status {status}")
        self.failures += [line for line in self.bridge.read_log().splitlines() if "panic" in line]
        total = ClientStats()
        for stats in (client.stats for client in self.clients):
            total.counts += stats.counts
            total.requested_runs |= stats.requested_runs
            total.completed_runs |= stats.completed_runs
            self.failures += stats.failures
        state_directory = self.bridge.directory / TOOL_STATE_DIRECTORY
        runs, crashes = (Counter((state_directory / name).read_text().split()) for name in ("runs", "crashes"))
        self.failures += [f"{run} ran {count} times" for run, count in runs.items() if count > 1]
        self.failures += [f"{run} ran without being requested" for run in runs.keys() - total.requested_runs]
        self.failures += [f"{run} has a result, but never ran" for run in total.completed_runs - runs.keys()]
        if total.counts["tool errors"] > len(total.completed_runs) / 5:
            self.failures.append("more tool calls failed than the servers' crashes explain")
        total.counts.update({"tool runs": runs.total(), "servers killed": crashes.total(), "reloads": self.reloads})
        print("\n".join(f"{count:8} {label}" for label, count in sorted(total.counts.items())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", nargs="?", type=float, default=600, help="fault injection time (600), plus 2 min")
    parser.add_argument("--limit", type=int, default=256, help="the bridge's memory limit, in MB (256)")
    parser.add_argument("--short", action="store_true", help="2 min in total: 60 s of faults, with a cold baseline")
    options = parser.parse_args()
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    directory = Path(tempfile.mkdtemp(prefix="flybridge-soak-"))
    (directory / TOOL_STATE_DIRECTORY).mkdir()
    for name in ("runs", "crashes"):
        (directory / TOOL_STATE_DIRECTORY / name).touch()
    with contextlib.ExitStack() as stack:
        upstreams = {name: Server(("127.0.0.1", 0), model.Model) for name in ("model", "secure")}
        upstreams["secure"].use_tls(directory / "tls.pem")
        ports = {name: stack.enter_context(run_remote_server(directory, name)) for name in REMOTE_SERVERS}
        for name, upstream in upstreams.items():
            threading.Thread(target=upstream.serve_forever, daemon=True).start()
            ports[name] = upstream.server_port
        bridge = Bridge(directory, ports, options.limit)
        stack.callback(bridge.process.kill)
        soak = Soak(bridge, options.limit)
        with run_periodically(soak.enforce_memory_limit, 0.1):
            soak.run(FAULT_SECONDS_SHORT if options.short else options.seconds, is_short=options.short)
        soak.verify_results()
    if soak.failures:
        (directory / "failures").write_text("\n".join(soak.failures))
        sys.exit("\n".join([*soak.failures[:20], f"FAILED: {len(soak.failures)} failures; see {directory}"]))
    shutil.rmtree(directory)
    print("passed")


if __name__ == "__main__":
    main()
