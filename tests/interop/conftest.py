import os
import re
import shutil
import sys

import pytest
from harness import FLYBRIDGE, KEY, ROOT, Bridge, Process, build_environment, run_command, write_config
from playwright.sync_api import sync_playwright
from scripted_model import ScriptedModel


@pytest.fixture
def spawn(tmp_path):
    """Starts background processes in the test directory, and stops them at teardown. A failure prints their logs."""
    started = []

    def start_process(*command, **settings):
        started.append(Process(command, tmp_path / f"process-{len(started)}.log", build_environment(**settings)))
        return started[-1]

    yield start_process
    for process in reversed(started):
        process.stop()
        print(f"--- {process.popen.args}\n{process.read_log()[-4000:]}", file=sys.stderr)


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def bridge(spawn, model, tmp_path):
    """Starts flybridge, by default with the scripted model, and waits until its servers are ready."""

    def start_bridge(servers=None, *, command=(FLYBRIDGE,), wait=True, **settings):
        if servers:
            write_config(tmp_path, servers)
        defaults = {"API_PORT": 0, "API_KEY": KEY, "DATA_DIR": tmp_path / "data", "MODEL_API_BASE": model.url}
        instance = Bridge(spawn(*command, **defaults | settings))
        for name in servers if servers and wait else ():
            instance.wait_until_ready(name)
        return instance

    return start_bridge


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "install chromium, or set CHROMIUM to the path of a compatible browser"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture(scope="session")
def real_models():
    """Yields the base URL of each real model, by server and name. Servers that were already running are not stopped."""
    script, names = ROOT / "scripts/local-models", ("tools", "plain", "vision")

    def start_servers(action):
        return [f"{url}/v1" for url in re.findall(r"http://[\d.:]+", run_command(script, action, timeout=1800).stdout)]

    was_running = "pid" in run_command(script, "status").stdout
    try:
        (ollama,) = start_servers("up")
        yield {
            "ollama": dict.fromkeys(names, ollama),
            "llama.cpp": dict(zip(names, start_servers("llama"), strict=True)),
        }
    finally:
        if not was_running:
            run_command(script, "down")
