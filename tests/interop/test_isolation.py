"""Tests the static binary in Linux namespaces: an air gap, a network with a proxy and a private CA, an empty root."""

import concurrent.futures
import contextlib
import os
import re
import select
import shutil
import signal
import socket
import socketserver
import ssl
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import openai
import pytest
import trustme
from harness import (
    BIN,
    FLYBRIDGE,
    KEY,
    build_mock_server_entry,
    build_stdio_entry,
    draw_circles,
    encode_data_url,
    is_port_open,
    run_command,
    wait_until,
    write_config,
)
from scripted_model import ScriptedModel

UNSHARE = ("unshare", "--map-root-user")


def without_network(test):
    """Runs `test` and its peers in a pytest subprocess, in a network namespace that has only loopback."""
    if os.environ.get("INTEROP_IN_NAMESPACE"):
        assert [name for _, name in socket.if_nameindex()] == ["lo"]
        return test

    def run_in_namespace(request, tmp_path):
        inner = [sys.executable, "-m", "pytest", "--basetemp", tmp_path, f"{__file__}::{request.node.name}"]
        script = 'PATH=$PATH:/usr/sbin ip link set lo up && INTEROP_IN_NAMESPACE=1 exec "$@"'
        assert "1 passed" in run_command(*UNSHARE, "--net", "sh", "-c", script, "sh", *inner).stdout

    return run_in_namespace


@without_network
def test_offline_connects_only_to_the_configured_models(bridge, model, tmp_path):
    trace = tmp_path / "trace"
    strace = ["strace", "--follow-forks", "--interruptible=never", "--trace=connect,sendto,sendmsg", "--output", trace]
    with ScriptedModel() as vision_model:
        instance = bridge(
            {"time": build_stdio_entry(BIN / "mcp-server-time")},
            command=[*strace, FLYBRIDGE],
            OFFLINE=1,
            VISION_API_BASE_URL=vision_model.url,
        )
        assert '"Japan"' in instance.call_through_model("get_current_time", timezone="Japan")
        right_half = {"x": 0.5, "y": 0, "width": 0.5, "height": 1}
        description = instance.call_through_model(
            "see", source=encode_data_url(draw_circles("red", "blue")), crop=right_half
        )
        assert "128x128 pixels, blue in the middle" in description
        instance.process.stop()

    addresses = set(re.findall(r'sa_family=AF_INET6?, \w+=htons\((\d+)\)[^"]*"([^"]+)"', trace.read_text()))
    assert addresses == {(str(peer.server_port), "127.0.0.1") for peer in (model, vision_model)}


@pytest.fixture
def private_ca(tmp_path):
    """Yields a mock model that uses TLS, and the path of the CA certificate that signed its certificate."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "model.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with ScriptedModel(tls) as model:
        yield model, tmp_path / "ca.pem"


class Proxy(socketserver.BaseRequestHandler):
    """An HTTP proxy that resolves every host to loopback, so a .test host is reachable only through the proxy."""

    def handle(self):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := self.request.recv(1)):
            head += byte
        method, target, rest = head.decode().split(" ", 2)
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        self.server.requested_hosts.add(url.netloc)
        with socket.create_connection(("127.0.0.1", url.port)) as origin, contextlib.suppress(ConnectionError):
            if method == "CONNECT":
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                origin.sendall(f"{method} {url.path} {rest}".encode())
            other = {origin: self.request, self.request: origin}
            while (ready := select.select(other, [], [], 30)[0]) and (data := ready[0].recv(65536)):
                other[ready[0]].sendall(data)


@pytest.fixture
def proxy():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as server:
        server.requested_hosts, server.url = set(), f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def echoes_greeting(bridge):
    return bridge.send_prompt("Hello").choices[0].message.content == "You said: Hello"


def test_private_ca_is_trusted_only_with_ssl_cert_file(bridge, private_ca):
    model, ca_file = private_ca
    with pytest.raises(openai.InternalServerError, match="SSL_CERT_FILE") as error:
        bridge(MODEL_API_BASE=model.url).send_prompt("Hello")
    assert (error.value.status_code, model.requests) == (502, [])
    assert echoes_greeting(bridge(MODEL_API_BASE=model.url, SSL_CERT_FILE=ca_file))


@without_network
def test_proxy_is_used_except_for_loopback(bridge, model, private_ca, proxy):
    secure, ca_file = private_ca
    proxies = {"HTTP_PROXY": proxy.url, "HTTPS_PROXY": proxy.url}
    assert echoes_greeting(bridge(**proxies))
    assert not proxy.requested_hosts, "loopback is never proxied"

    plain_host, secure_host = (f"model.test:{peer.server_port}" for peer in (model, secure))
    assert echoes_greeting(bridge(MODEL_API_BASE=f"http://{plain_host}/v1", **proxies))
    assert echoes_greeting(bridge(MODEL_API_BASE=f"https://{secure_host}/v1", SSL_CERT_FILE=ca_file, **proxies))
    assert proxy.requested_hosts == {plain_host, secure_host}


def test_bridge_runs_as_pid_1_in_an_empty_read_only_root(bridge, model, tmp_path):
    remote = bridge({"weather": build_mock_server_entry(tmp_path, {"weather": "light rain"})})
    root = tmp_path / "root"
    root.mkdir()
    shutil.copy(FLYBRIDGE, root / "flybridge")
    write_config(root, {"remote": {"url": f"{remote.url}/mcp", "headers": {"X-API-Key": KEY}}})
    script = "mount --bind -o ro root root && ! touch root/probe 2>/dev/null && exec unshare --root=root /flybridge"
    namespace = [*UNSHARE, "--mount", "--pid", "--kill-child", "sh", "-c", script]
    instance = bridge(command=namespace, DATA_DIR=None, VISION_API_BASE_URL=model.url)
    instance.wait_until_ready("remote")
    assert instance.call_through_model("weather") == "light rain"
    assert "red in the middle" in instance.call_through_model("see", source=encode_data_url(draw_circles("red")))

    (pid,) = instance.process.list_children()
    assert re.search(r"^NSpid:.*\s1$", Path(f"/proc/{pid}/status").read_text(), re.M)
    model.response_enabled.clear()
    request_count = len(model.requests)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        in_flight = pool.submit(echoes_greeting, instance)
        wait_until(lambda: len(model.requests) > request_count, "the chat to reach the model")
        os.kill(pid, signal.SIGTERM)
        wait_until(lambda: not is_port_open(urlsplit(instance.url).port), "the port to close")
        model.response_enabled.set()
        assert in_flight.result()
    assert instance.process.popen.wait(30) == 0
