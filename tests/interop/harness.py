"""Helpers that run the program under test and its peers."""

import base64
import contextlib
import functools
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import openai
from PIL import Image, ImageDraw

ROOT = Path(__file__).resolve().parents[2]
PEERS = Path(__file__).resolve().parent / "peers"
BIN = Path(sys.executable).parent
FLYBRIDGE = Path(os.environ["FLYBRIDGE"])
KEY = "interop-key"
MODEL = "Seraphina"


def build_environment(**settings):
    """Returns a child's environment: PATH, HOME and `settings`. A value of None leaves the variable unset."""
    variables = {"PATH": os.environ["PATH"], "HOME": Path.home()} | settings
    return {name: str(value) for name, value in variables.items() if value is not None}


def run_command(*command, status=0, timeout=200, **options):
    """Runs `command` to completion, and asserts that it exits with `status`."""
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout, **options
    )
    assert result.returncode == status, f"{command} exited {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result


@functools.cache
def get_pinned_bin(name):
    """Returns the bin directory of the pinned package set `name`."""
    return Path(run_command(ROOT / "scripts/pinned", name, timeout=900).stdout.strip()) / "bin"


def get_node_settings():
    """Returns the variables that select the pinned Node.js and restrict its listeners to loopback."""
    return {
        "PATH": f"{get_pinned_bin('node')}:{os.environ['PATH']}",
        "NODE_OPTIONS": f'--require "{ROOT}/scripts/loopback.cjs"',
    }


def build_stdio_entry(command, *arguments):
    """Returns the config entry of a stdio server."""
    return {"command": str(command), "args": [str(argument) for argument in arguments]}


def build_mock_server_entry(directory, results, description="A tool for tests.", call_log=None):
    """Returns the entry of a mock server. `results` maps each tool name to its result, or to a result's text."""
    tools = {
        name: {
            "description": description,
            "result": {"content": [build_text_part(result)]} if isinstance(result, str) else result,
        }
        for name, result in results.items()
    }
    if call_log:
        # The sandbox denies the creation of files in the config's directory, but allows writes to existing ones.
        call_log.touch()
        for tool in tools.values():
            tool["call_log"] = str(call_log)
    file = directory / f"tools-{next(iter(tools))}.json"
    file.write_text(json.dumps(tools))
    return build_stdio_entry(sys.executable, PEERS / "mock_server.py", file)


def build_text_part(text):
    return {"type": "text", "text": text}


def write_config(directory, servers):
    (directory / "servers_config.json").write_text(json.dumps({"mcpServers": servers}))


def wait_until(condition, description, timeout=60):
    """Polls `condition` and returns its first truthy value. Fails after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s waiting for {description}"
        time.sleep(0.05)
    return result


def list_child_processes(parent_pid):
    """Returns the command line of each direct child of `parent_pid`, by process id."""
    result = {}
    for task in Path(f"/proc/{parent_pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for pid in (task / "children").read_text().split():
                result[int(pid)] = Path(f"/proc/{pid}/cmdline").read_text()
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_port_open(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def create_certificate(path):
    """Writes a key and its self-signed certificate for 127.0.0.1 to `path`, and returns that."""
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-keyout", "-"]
    path.write_text(run_command(*request, *extensions).stdout)
    return path


def draw_circles(*colors):
    """Returns a PNG with a row of circles in `colors`, each on a white 128 px square."""
    image = Image.new("RGB", (128 * len(colors), 128), "white")
    for index, color in enumerate(colors):
        ImageDraw.Draw(image).circle((128 * index + 64, 64), 44, fill=color)
    image.save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def encode_data_url(png):
    return "data:image/png;base64," + base64.b64encode(png).decode()


def build_image_content(prompt, png):
    return [build_text_part(prompt), {"type": "image_url", "image_url": {"url": encode_data_url(png)}}]


class Process:
    """A background process in a new process group, with its output redirected to the file `log`."""

    def __init__(self, command, log, env):
        self.log_file = log
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                command,
                cwd=log.parent,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )

    def read_log(self):
        return self.log_file.read_text(errors="replace")

    def wait_until(self, condition, description, timeout=60):
        def check_condition():
            assert self.popen.poll() is None, f"exited {self.popen.returncode} before {description}:\n{self.read_log()}"
            return condition()

        return wait_until(check_condition, description, timeout)

    def wait_for_port(self, port, timeout=60):
        self.wait_until(lambda: is_port_open(port), f"port {port}", timeout)

    def list_children(self):
        return list_child_processes(self.popen.pid)

    def stop(self, first_signal=signal.SIGTERM):
        for number in (first_signal, signal.SIGKILL):
            if self.popen.poll() is None:
                os.killpg(self.popen.pid, number)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.popen.wait(20)


class Bridge:
    """A client for a running `flybridge serve` process."""

    def __init__(self, process):
        self.process = process
        listening = re.compile(r"listening on (https?://127\.0\.0\.1:\d+)\D")
        self.url = process.wait_until(lambda: listening.search(process.read_log()), "the bridge to listen")[1]
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key=KEY, max_retries=0)

    def get_status(self):
        return httpx.get(f"{self.url}/status", headers={"X-API-Key": KEY}, timeout=30).raise_for_status().json()

    def get_server(self, name):
        return next(server for server in self.get_status()["servers"] if server["name"] == name)

    def list_tools(self):
        return {tool["name"] for tool in self.get_status()["available_tools"]}

    def wait_until_ready(self, name, restarts=0):
        def is_ready():
            server = self.get_server(name)
            return server["state"] == "ready" and server["restarts"] >= restarts

        self.process.wait_until(is_ready, f"server {name} to be ready", 200)

    def send_prompt(self, content, **options):
        messages = [{"role": "user", "content": content}]
        return self.openai.chat.completions.create(model=MODEL, messages=messages, **options)

    def continue_chat(self, messages, text, **options):
        """Appends `text` and the response to `messages`, and returns the response's text."""
        messages.append({"role": "user", "content": text})
        completion = self.openai.chat.completions.create(model=MODEL, messages=messages, **options)
        response = completion.choices[0].message.content
        messages.append({"role": "assistant", "content": response})
        return response

    def call_through_model(self, tool, **arguments):
        """Makes the scripted model call `tool`, and returns the tool result that the model received."""
        response = self.send_prompt(f"call {tool} {json.dumps(arguments)}").choices[0].message.content
        return response.split("The tool said: ", 1)[1]
