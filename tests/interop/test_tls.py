"""Tests HTTPS on the listening port, with real clients."""

import socket
import ssl
import time

import httpx
import openai
import pytest
from harness import FLYBRIDGE, KEY, MODEL, build_environment, create_certificate, run_command, wait_until


@pytest.fixture
def certificate(tmp_path):
    return create_certificate(tmp_path / "tls.pem")


@pytest.fixture
def secure_bridge(bridge, certificate):
    return bridge(TLS_CERT_FILE=certificate, TLS_KEY_FILE=certificate, HEARTBEAT=1)


def create_client(instance, certificate):
    http_client = httpx.Client(verify=ssl.create_default_context(cafile=certificate))
    return openai.OpenAI(base_url=f"{instance.url}/v1", api_key=KEY, http_client=http_client, max_retries=0)


def test_openai_sdk_sends_and_receives_large_and_streamed_messages(secure_bridge, certificate, model):
    chat, text = create_client(secure_bridge, certificate).chat.completions, "x" * 3_000_000
    response = chat.create(model=MODEL, messages=[{"role": "user", "content": text}])
    assert response.choices[0].message.content == f"You said: {text}"

    # The response head then arrives with a keep-alive ping.
    model.response_enabled.clear()
    stream = chat.create(model=MODEL, messages=[{"role": "user", "content": "a b"}], stream=True)
    model.response_enabled.set()
    assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == "You said: a b"


def test_chromium_chats_over_https(secure_bridge, browser):
    page = browser.new_page(ignore_https_errors=True)
    page.goto(secure_bridge.url)
    page.fill("#key", KEY)
    page.keyboard.press("Enter")
    page.fill("#prompt", "Hello")
    page.keyboard.press("Enter")
    page.get_by_text("You said: Hello").wait_for()
    page.close()


def test_renewed_certificate_is_used_and_an_invalid_one_is_not(secure_bridge, certificate):
    address = ("127.0.0.1", httpx.URL(secure_bridge.url).port)
    first = ssl.get_server_certificate(address)
    certificate.write_text("half written")
    wait_until(
        lambda: ssl.get_server_certificate(address) and "stays in use" in secure_bridge.process.read_log(), "a warning"
    )
    assert ssl.get_server_certificate(address) == first
    create_certificate(certificate)
    wait_until(lambda: ssl.get_server_certificate(address) != first, "the new certificate")
    assert create_client(secure_bridge, certificate).models.list().data


def test_plain_request_and_slow_handshake_are_rejected(secure_bridge):
    assert "https://" in httpx.get(secure_bridge.url.replace("https", "http")).json()["error"]["message"]
    with socket.create_connection(("127.0.0.1", httpx.URL(secure_bridge.url).port), timeout=1) as client:
        client.sendall(b"\x16\x03\x01\x02\x00")
        with pytest.raises(ConnectionError):
            for _ in range(60):
                client.sendall(b"\x01")
                time.sleep(0.5)


def test_mismatched_key_is_reported(certificate, tmp_path):
    settings = {"TLS_CERT_FILE": certificate, "TLS_KEY_FILE": create_certificate(tmp_path / "other.pem")}
    result = run_command(FLYBRIDGE, status=1, env=build_environment(API_KEY=KEY, **settings), cwd=tmp_path)
    assert "TLS_KEY_FILE cannot be used" in result.stderr
