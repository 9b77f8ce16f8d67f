"""Starts the programs that a benchmark needs, each on a free loopback port, and stops them again."""

import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
RIG = str(ROOT / "target/rig/release/rig")
Json = dict[str, Any]

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr warn;
events {{ worker_connections 8192; }}
http {{
    access_log off; client_body_buffer_size 1m; client_max_body_size 0; keepalive_requests 10000000;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
    upstream model {{ server 127.0.0.1:{model}; keepalive 256; keepalive_requests 10000000; }}
    server {{
        listen 127.0.0.1:{port} backlog=4096 {tls};
        location / {{
            proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
        }}
    }}
}}
"""


@dataclass
class Server:
    port: int
    pid: int
    started: float

    def status(self, name: str) -> int:
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))

    def cpu_seconds(self) -> float:
        return (
            sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{self.pid}/task").glob("*/schedstat")) / 1e9
        )

    def ask(self, path: str, body: Json | None = None) -> Json:
        data = json.dumps(body).encode() if body else None
        headers = {"Authorization": "Bearer rig", "Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", data, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
            answer: Json = json.load(response)
        return answer


def wait_until(ready: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while True:
        try:
            if ready():
                return
        except OSError:
            pass
        if time.monotonic() > deadline:
            raise SystemExit("a program of the benchmark did not start")
        time.sleep(0.0005)


def accepts(port: int) -> bool:
    with socket.create_connection(("127.0.0.1", port)):
        return True


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Launcher(ExitStack):
    def create_directory(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory()))

    def start(self, port: int, command: Sequence[object], directory: Path | None = None, **env: str) -> Server:
        started = time.monotonic()
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=directory,
            env={"PATH": os.environ["PATH"], **env},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.callback(process.wait)
        self.callback(process.kill)
        wait_until(lambda: accepts(port))
        return Server(port, process.pid, started)

    def rig(self, role: str, *options: object) -> Server:
        port = free_port()
        return self.start(port, [RIG, role, "--port", port, *options])

    def nginx(self, model: Server, certificate: Path | None = None) -> Server:
        port, directory = free_port(), self.create_directory()
        tls = f"ssl; ssl_certificate {certificate}; ssl_certificate_key {certificate}" if certificate else ""
        (directory / "nginx.conf").write_text(NGINX.format(port=port, model=model.port, tls=tls))
        return self.start(port, ["nginx", "-e", "stderr", "-p", directory, "-c", directory / "nginx.conf"])

    def smg(self, model: Server) -> Server:
        port = free_port()
        options = ["--backend", "openai", "--worker-urls", f"http://127.0.0.1:{model.port}", "--log-level", "error"]
        where = [
            "--host",
            "127.0.0.1",
            "--port",
            port,
            "--prometheus-host",
            "127.0.0.1",
            "--prometheus-port",
            free_port(),
        ]
        server = self.start(port, [f"{pinned('smg')}/bin/smg", "launch", *options, *where], self.create_directory())
        wait_until(
            lambda: server.ask(
                "/v1/chat/completions", {"model": "rig", "messages": [{"role": "user", "content": "Hi"}]}
            )
        )
        return server

    def bridge(
        self, model: Server, servers: Sequence[Json] | None = None, config: Json | None = None, **settings: str
    ) -> Server:
        """With default settings but for the log, and by default with ten tools."""
        port, directory = free_port(), self.create_directory()
        entries = {f"s{n}": entry for n, entry in enumerate([stdio()] if servers is None else servers)}
        (directory / "servers_config.json").write_text(json.dumps({"mcpServers": entries} | (config or {})))
        base = {
            "API_PORT": str(port),
            "API_KEY": "rig",
            "DATA_DIR": str(directory),
            "LOG_LEVEL": "warn",
            "MODEL_API_BASE": f"http://127.0.0.1:{model.port}/v1",
        }
        server = self.start(port, [os.environ["FLYBRIDGE"]], directory, **(base | settings))
        if entries:
            wait_until(lambda: server.ask("/status")["status"] == "ready")
        return server

    def certificate(self) -> Path:
        """A file with a key and its self-signed certificate, for 127.0.0.1."""
        path = self.create_directory() / "tls.pem"
        extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
        command = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            "/CN=rig",
            "-keyout",
            "-",
            *extensions,
        ]
        path.write_bytes(subprocess.check_output(command, stderr=subprocess.DEVNULL))
        return path


def pinned(name: str) -> str:
    return subprocess.check_output([ROOT / "scripts/pinned", name], text=True).strip()


def stdio(*options: object) -> Json:
    return {"command": RIG, "args": ["mcp", *map(str, options)]}


def load(server: Server, job: str, clients: int, seconds: int, body: Json | None = None, *options: str) -> Json:
    """The load generator's report. A wrong answer makes the figures worthless, so it stops the run."""
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(body, file)
        file.flush()
        command = [RIG, "load", "--port", server.port, "--pid", server.pid, "--job", job, "--model", "rig"]
        command += ["--clients", clients, "--seconds", seconds, *options, *(["--body", file.name] if body else [])]
        report: Json = json.loads(subprocess.check_output([str(word) for word in command]))
    if report["failed"] or not report["ok"]:
        raise SystemExit(f"{job}: {report['failed']} answers were wrong or missing")
    return report
