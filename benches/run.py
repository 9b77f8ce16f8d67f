#!/usr/bin/env python3
"""Measures $FLYBRIDGE beside ollama-mcp-bridge, nginx and SMG, and prints the tables of docs/performance.md.

usage: run.py [PART ...]    by default, all of tokens, seconds, jobs, latency, footprint, wide, features, pdf, growth,
state and see. The first two need the directory $SETS.
"""

import base64
import os
import random
import resource
import shutil
import struct
import subprocess
import sys
import time
import zlib
from collections.abc import Callable
from statistics import median

from features import measure_features, measure_pdf
from processes import ROOT, Json, Launcher, Server, load, pinned, stdio
from state import measure_state

CLIENTS = 32
ROUNDS = 7
SECONDS = 2
# Each with the job that the proxies, which run no tools, get in its place.
JOBS = {"plain": "plain", "long": "long", "stream": "stream", "tool": "plain", "tool-stream": "stream"}


def table(title: str, *head: str) -> None:
    print(f"\n{title}\n")
    row(*head)
    print("|---" * len(head) + "|")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def in_turns(runs: list[tuple[Server, str]], clients: int) -> list[Json]:
    """The medians of each server on its job. They take turns, so that a drift of the machine hits all alike."""
    rounds = [[load(server, job, clients, 1) for server, job in runs] for _ in range(ROUNDS)]
    return [{key: median(r[key] for r in reports) for key in reports[0]} for reports in zip(*rounds, strict=True)]


def jobs(launcher: Launcher) -> None:
    model = launcher.rig("model")
    bridge, nginx, smg = launcher.bridge(model), launcher.nginx(model), launcher.smg(model)
    table(f"Requests a second, at {CLIENTS} clients", "job", "flybridge", "CPU each", "SMG", "times SMG", "nginx")
    for job, like in JOBS.items():
        reports = in_turns([(bridge, job), (smg, like), (nginx, like)], CLIENTS)
        ours, theirs, limit = (report["per_second"] for report in reports)
        cpu = f"{reports[0]['cpu_us_per_request']:,.0f} µs"
        row(job, f"{ours:,.0f}", cpu, f"{theirs:,.0f}", f"{ours / theirs:.2f}", f"{limit:,.0f}")


def latency(launcher: Launcher) -> None:
    model = launcher.rig("model")
    servers = [model, launcher.bridge(model), launcher.nginx(model), launcher.smg(model)]
    table("Median time added, at one client", "to", "flybridge", "nginx", "SMG")
    for label, job, key in [("a request", "plain", "p50_us"), ("the first token", "stream", "first_token_p50_us")]:
        direct, *others = in_turns([(server, job) for server in servers], 1)
        row(label, *(f"{other[key] - direct[key]:.0f} µs" for other in others))


def footprint(launcher: Launcher) -> None:
    model = launcher.rig("model")
    table("Footprint", "", "flybridge", "nginx", "SMG")
    servers = [launcher.bridge(model), launcher.nginx(model), launcher.smg(model)]
    for server in servers:
        server.ask("/v1/chat/completions", chat("Say hello."))
    before = [server.cpu_seconds() for server in servers]
    time.sleep(3)
    row("idle: memory", *(f"{server.status('VmRSS') / 1024:.1f} MB" for server in servers))
    row("idle: CPU", *(f"{(server.cpu_seconds() - was) / 3:.2%}" for server, was in zip(servers, before, strict=True)))
    held = [load(server, "hold", 1000, 1) for server in servers]
    row("1,000 streams of 4.5 s: peak memory", *(f"{report['peak_rss_kb'] / 1024:.0f} MB" for report in held))
    row("the same: median, 99th percentile", *(f"{r['p50_us'] / 1e6:.2f} s, {r['p99_us'] / 1e6:.2f} s" for r in held))

    def start() -> float:
        bridge = launcher.bridge(model, [])
        bridge.ask("/v1/chat/completions", chat("Say hello."))
        return time.monotonic() - bridge.started

    row("start to first answer, without servers", f"{median(start() for _ in range(9)) * 1000:.0f} ms", "", "")


def chat(content: object, earlier: int = 0, stream: bool = False) -> Json:
    turns = [
        {"role": ("user", "assistant")[n % 2], "content": f'Turn {n} had a "line".\n' * 90} for n in range(earlier)
    ]
    return {"model": "rig", "stream": stream, "messages": [*turns, {"role": "user", "content": content}]}


def noise_png(megabytes: float) -> list[Json]:
    """A message's parts, with an image that takes about that much as base64."""
    side = int((megabytes * 1e6 / 4) ** 0.5)
    rows = b"".join(b"\0" + random.Random(n).randbytes(3 * side) for n in range(side))
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows, 1), b"IEND"]
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )
    return [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(png).decode()}"}}]


def wide(launcher: Launcher) -> None:
    model, remote, certificate = launcher.rig("model"), launcher.rig("mcp"), launcher.certificate()
    bridge, smg = launcher.bridge(model), launcher.smg(model)
    table(f"Other APIs and upstreams: times SMG's rate, at {CLIENTS} clients", "route", *JOBS)

    def measure_route(label: str, run: Callable[[str], Json], only: str = "") -> None:
        def ratio(job: str) -> float:
            return float(run(job)["per_second"] / load(smg, JOBS[job], CLIENTS, 1)["per_second"])

        row(label, *(f"{ratio(job):.1f}" if job.startswith(only) else "" for job in JOBS))

    def through(server: Server) -> Callable[[str], Json]:
        return lambda job: load(server, job, CLIENTS, 1)

    def responses(job: str) -> Json:
        body = chat("RIG-TOOL" if "tool" in job else "Say hello.", 100 if job == "long" else 0, "stream" in job)
        body["input"] = body.pop("messages")
        return load(bridge, job, CLIENTS, 1, body, "--path", "/v1/responses")

    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo", "arguments": {"text": "hi"}}}
    tls = f"https://127.0.0.1:{launcher.nginx(model, certificate).port}"
    measure_route("chat completions", through(bridge))
    measure_route("Ollama API", lambda job: load(bridge, job, CLIENTS, 1, None, "--path", "/api/chat"))
    measure_route("Responses API", responses)
    measure_route("Messages API", lambda job: load(bridge, job, CLIENTS, 1, None, "--path", "/v1/messages"))
    measure_route(
        "Ollama upstream", through(launcher.bridge(launcher.rig("model", "--ollama"), MODEL_CONTEXT="131072"))
    )
    measure_route("say/use", through(launcher.bridge(model, TOOL_MODE="prompt")))
    measure_route(
        "TLS upstream, ended by nginx",
        through(launcher.bridge(model, MODEL_API_BASE=tls, SSL_CERT_FILE=str(certificate))),
    )
    for label, path, kind in [("Streamable HTTP server", "mcp", "http"), ("HTTP+SSE server", "sse", "sse")]:
        measure_route(
            label,
            through(launcher.bridge(model, [{"url": f"http://127.0.0.1:{remote.port}/{path}", "type": kind}])),
            "tool",
        )
    rate = load(bridge, "tool", CLIENTS, 1, call, "--path", "/mcp", "--expect", "RIG-RESULT")["per_second"]
    row("a call through `/mcp`", "", "", "", f"{rate / load(smg, 'plain', CLIENTS, 1)['per_second']:.1f}", "")


def features(launcher: Launcher) -> None:
    table("Features, at one client", "feature", "usual size", "time", "times a plain chat through SMG", "at ten times")
    for cells in measure_features(launcher):
        row(*cells)


def pdf(launcher: Launcher) -> None:
    table("A new PDF, beside pdftotext", "pages", "a chat with it", "bare pdftotext", "ratio")
    for page_count in (100, 2000):
        row(*measure_pdf(launcher, page_count))


def growth(launcher: Launcher) -> None:
    model = launcher.rig("model")
    table(
        "Cost as the size grows, at one client",
        "of",
        "sizes",
        "CPU each",
        "growth for ten times the size",
        "peak memory",
    )

    def case(label: str, size: int, run: Callable[[Launcher, int], Json]) -> None:
        with Launcher() as own:
            small, large = (run(own, size * times) for times in (1, 10))
        costs = small["cpu_us_per_request"], large["cpu_us_per_request"]
        row(
            label,
            f"{size:,}, {size * 10:,}",
            f"{costs[0]:,.0f} µs, {costs[1]:,.0f} µs",
            f"{costs[1] / costs[0]:.1f}",
            f"{large['peak_rss_kb'] / 1024:.0f} MB",
        )

    def once(bridge: Server, job: str, body: Json | None = None) -> Json:
        return load(bridge, job, 1, SECONDS, body)

    case("messages", 100, lambda own, n: once(own.bridge(model), "plain", chat("Say hello.", n)))
    case("tools", 100, lambda own, n: once(own.bridge(model, [stdio("--tools", n)]), "tool", chat("RIG-TOOL echo")))
    case(
        "servers, of ten tools", 5, lambda own, n: once(own.bridge(model, [stdio()] * n), "tool", chat("RIG-TOOL echo"))
    )
    case("rounds", 2, lambda own, n: once(own.bridge(own.rig("model", "--rounds", n), MAX_TOOL_ROUNDS="20"), "tool"))
    case("MB of result", 1, lambda own, n: once(own.bridge(model, [stdio("--bytes", n * 10**6)]), "tool"))
    case("streamed tokens", 2000, lambda own, n: once(own.bridge(own.rig("model", "--tokens", n)), "stream"))
    case("MB of image, sent again", 1, lambda own, n: once(own.bridge(model), "plain", chat(noise_png(n))))


def state(launcher: Launcher) -> None:
    table("Stored turns, at one client", "turns", "file", "a follow-up request", "start to first answer")
    for cells in measure_state(launcher):
        row(*cells)


def see(_: Launcher) -> None:
    python, node = (pinned(name) for name in ("python", "node"))
    path = {"PATH": f"{node}/bin:{os.environ['PATH']}"}
    npm = [f"{node}/bin/npm", "install", "--silent", "--no-package-lock", "--prefix", "benches/see"]
    subprocess.run(npm, cwd=ROOT, env=os.environ | path, check=True)
    print("\nThe vision tool beside sharp\n", flush=True)
    subprocess.run([f"{python}/bin/python", "benches/see/bench.py"], cwd=ROOT, env=os.environ | path, check=True)


def run_prefill_benchmark(title: str, *options: str) -> None:
    print(f"\n{title}\n", flush=True)
    if not os.environ.get("SETS"):
        print("Skipped: set SETS to a directory with household.json, as docs/eval.md describes it.")
        return
    python = f"{pinned('ollama-mcp-bridge')}/bin/python"
    tool_set = f"{os.environ['SETS']}/household.json"
    subprocess.run([python, ROOT / "benches/eval/prefill.py", tool_set, *options], check=True)


def tokens(_: Launcher) -> None:
    run_prefill_benchmark("Prompt tokens, beside ollama-mcp-bridge")


def seconds(_: Launcher) -> None:
    run_prefill_benchmark("Seconds on real servers, beside ollama-mcp-bridge", "--time", "ollama", "llama-server")


def main() -> None:
    functions = (tokens, seconds, jobs, latency, footprint, wide, features, pdf, growth, state, see)
    parts = {part.__name__: part for part in functions}
    if not set(sys.argv[1:]) <= set(parts) or "FLYBRIDGE" not in os.environ:
        raise SystemExit(__doc__)
    os.environ["PATH"] += ":/usr/sbin"
    if not shutil.which("nginx"):
        raise SystemExit("nginx is missing; on Debian, install nginx-light")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    build = [
        "cargo",
        "build",
        "--quiet",
        "--release",
        "--manifest-path",
        "benches/rig/Cargo.toml",
        "--target-dir",
        "target/rig",
    ]
    subprocess.run(build, cwd=ROOT, check=True)
    for name in sys.argv[1:] or parts:
        with Launcher() as launcher:
            parts[name](launcher)


if __name__ == "__main__":
    main()
