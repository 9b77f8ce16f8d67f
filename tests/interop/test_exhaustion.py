"""Tests recovery from the exhaustion of file descriptors or threads."""

import contextlib
import os
import re
import resource
import socket
from pathlib import Path
from urllib.parse import urlsplit

import openai
import pytest
from harness import wait_until

REQUEST = b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: 900\r\n\r\n"


def send_concurrent_requests(bridge, count):
    """Opens `count` concurrent connections. Returns the status codes of the responses received."""
    statuses = []
    with contextlib.ExitStack() as stack:
        address = ("127.0.0.1", urlsplit(bridge.url).port)
        clients = [stack.enter_context(socket.create_connection(address, timeout=0.1)) for _ in range(count)]
        for client in clients:
            with contextlib.suppress(OSError):
                client.sendall(REQUEST)
        for client in clients:
            with contextlib.suppress(OSError):
                statuses.append(client.recv(12)[9:])
    return statuses


def is_serving(bridge):
    with contextlib.suppress(openai.APIError):
        return bridge.send_prompt("Hello").choices[0].message.content == "You said: Hello"


def test_bridge_recovers_from_descriptor_exhaustion(bridge):
    instance = bridge()
    pid = instance.process.popen.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (len(os.listdir(f"/proc/{pid}/fd")) + 6, limits[1]))
    assert len(send_concurrent_requests(instance, 12)) < 12
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    wait_until(lambda: is_serving(instance), "the bridge to recover")


def test_bridge_recovers_from_thread_exhaustion(bridge):
    instance = bridge()
    pid = instance.process.popen.pid
    # Nested in the current cgroup, so that the parent's limits still apply.
    current_group = re.search(r":pids:(.*)", Path("/proc/self/cgroup").read_text())
    if not current_group:
        pytest.skip("needs a version 1 pids cgroup")
    group = Path(f"/sys/fs/cgroup/pids{current_group[1]}/flybridge-test-{pid}")
    try:
        group.mkdir()
    except OSError:
        pytest.skip("requires permission to create a pids cgroup")
    try:
        (group / "cgroup.procs").write_text(str(pid))
        statuses = set()
        for spare in range(6):
            (group / "pids.max").write_text(str(len(os.listdir(f"/proc/{pid}/task")) + spare))
            statuses.update(send_concurrent_requests(instance, 12))
            (group / "pids.max").write_text("max")
            wait_until(lambda: is_serving(instance), "the bridge to recover")
        assert b"503" in statuses
    finally:
        instance.process.stop()
        group.rmdir()
