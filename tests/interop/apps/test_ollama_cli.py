"""Tests the `ollama` CLI, which sends no API key."""

import os
import pty
import subprocess

import pytest
from harness import MODEL, ROOT, build_environment, run_command, wait_until


@pytest.fixture
def ollama(make_app_env):
    app_env = make_app_env(API_KEY="none")
    program = run_command(ROOT / "scripts/local-models", "cli", timeout=900).stdout.strip()
    settings = build_environment(HOME=app_env.home, OLLAMA_HOST=app_env.bridge.url, OLLAMA_NO_CLOUD=1)

    def run_ollama(*arguments):
        return run_command(program, *arguments, env=settings).stdout

    run_ollama.app_env, run_ollama.program, run_ollama.settings = app_env, program, settings
    return run_ollama


def test_run_supports_tool_calls_and_images(ollama):
    assert "R17" in ollama("run", MODEL, "use add_row {}")
    assert ollama.app_env.list_tool_runs() == ["add_row"]
    assert "blue in the middle" in ollama("run", MODEL, f"What is {ollama.app_env.image}")


def test_list_ps_show_and_stop_succeed(ollama):
    assert f"{MODEL}-no-tools" in ollama("list")
    assert MODEL in ollama("ps")
    assert "tools" in ollama("show", MODEL)
    ollama("stop", MODEL)


def test_interactive_follow_up_includes_tool_history(ollama):
    master_fd, slave_fd = pty.openpty()
    os.set_blocking(master_fd, False)
    output = bytearray()

    def has_output(text, count=1):
        try:
            output.extend(os.read(master_fd, 65536))
        except BlockingIOError:
            return output.count(text) >= count
        return False

    command = [ollama.program, "run", MODEL]
    with subprocess.Popen(command, env=ollama.settings, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd) as process:
        try:
            for count, line in enumerate([b"use add_row {}\r", b"recall\r"], 1):
                wait_until(lambda count=count: has_output(b"Send a message", count), "the prompt")
                os.write(master_fd, line)
            wait_until(lambda: has_output(b"R17", 2), "the second response")
        finally:
            process.kill()
    assert ollama.app_env.list_tool_runs() == ["add_row"]
