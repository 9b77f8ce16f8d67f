"""Tests three bridges behind nginx, with the configuration from docs/keys.md, alone and with a shared Redis."""

import json
import re

import openai
import pytest
from harness import MODEL, ROOT, build_mock_server_entry, create_certificate, find_free_port, run_command, wait_until

KEYS = {f"user{number}": {"key": f"a-key-for-tests-{number}", "servers": ["db"]} for number in range(12)}
LIMITED_KEY = "a-key-with-a-rate-limit"


@pytest.fixture
def cluster(bridge, spawn, tmp_path):
    call_log = tmp_path / "calls.log"
    call_log.touch()
    config = {
        "mcpServers": {"db": build_mock_server_entry(tmp_path, {"delete_rows": "gone"}, call_log=call_log)},
        "keys": KEYS | {"limited": {"key": LIMITED_KEY, "servers": [], "requestsPerMinute": 4}},
    }
    (tmp_path / "servers_config.json").write_text(json.dumps(config))
    bridges = []

    def start_nginx(is_sticky, **settings):
        bridges.extend(bridge(DATA_DIR=tmp_path / f"data-{index}", **settings) for index in range(3))
        lines = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/keys.md").read_text(), re.S)[1]
        port = find_free_port()
        lines = lines.replace("8080", f"127.0.0.1:{port}")
        for number, instance in enumerate(bridges, 1):
            instance.wait_until_ready("db")
            lines = lines.replace(f"10.0.0.{number}:55545", instance.url.removeprefix("http://"))
        if not is_sticky:
            lines = re.sub(r"hash .*", "", lines)
        temp_paths = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        head = "daemon off; master_process off; pid nginx.pid; events {}"
        (tmp_path / "nginx.conf").write_text(f"{head} http {{ access_log off; {temp_paths} {lines} }}")
        spawn("nginx", "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf").wait_for_port(port)
        url = f"http://127.0.0.1:{port}/v1"
        return [openai.OpenAI(base_url=url, api_key=entry["key"], max_retries=0) for entry in KEYS.values()]

    return start_nginx, bridges, lambda: len(call_log.read_text().splitlines())


def request_and_approve_call(client):
    messages = [{"role": "user", "content": "call delete_rows {}"}]
    for _ in range(2):
        chunks = client.chat.completions.create(model=MODEL, messages=messages, stream=True)
        response = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        messages += [{"role": "assistant", "content": response}, {"role": "user", "content": "yes"}]
    return response


def send_follow_up(client):
    first = client.responses.create(model=MODEL, input="Hello")
    return client.responses.create(model=MODEL, input="Again", previous_response_id=first.id)


def test_sticky_routing_sends_each_key_to_one_bridge(cluster):
    start_nginx, bridges, count_runs = cluster
    for client in start_nginx(is_sticky=True):
        assert "gone" in request_and_approve_call(client)
        assert "Again" in send_follow_up(client).output_text
    assert count_runs() == len(KEYS)
    keys_by_instance = [set(re.findall(r"key (user\d+)", instance.process.read_log())) for instance in bridges]
    assert sum(map(len, keys_by_instance)) == len(KEYS)


def test_round_robin_routing_without_a_shared_store_fails_without_running_the_tool(cluster, model):
    start_nginx, _, count_runs = cluster
    client = start_nginx(is_sticky=False)[0]
    with pytest.raises(openai.BadRequestError, match="is not found"):
        send_follow_up(client)
    call = {"id": "call_1", "type": "function", "function": {"name": "delete_rows", "arguments": "{}"}}
    model.generate_response = lambda _: ("", call)
    assert "asks for your approval" in request_and_approve_call(client)
    assert count_runs() == 0


@pytest.fixture(scope="module")
def valkey_build():
    """Returns the command of a debug build with the `valkey` feature, which `make test` has compiled already."""
    run_command("cargo", "build", "--locked", "--features", "valkey", "--target-dir", "target", cwd=ROOT, timeout=1800)
    return (ROOT / "target/debug/flybridge",)


def start_redis(spawn, port, *options):
    process = spawn("redis-server", "--bind", "127.0.0.1", "--save", "", *map(str, options or ("--port", port)))
    process.wait_for_port(port)
    return process


def test_round_robin_routing_with_a_shared_store_carries_a_conversation(cluster, spawn, model, valkey_build):
    start_nginx, bridges, count_runs = cluster
    port = find_free_port()
    start_redis(spawn, port)
    client = start_nginx(is_sticky=False, command=valkey_build, STATE_URL=f"redis://127.0.0.1:{port}")[0]
    messages = []
    for text in ("call delete_rows {}", "yes", "Thanks"):
        messages.append({"role": "user", "content": text})
        response = client.chat.completions.create(model=MODEL, messages=messages).choices[0].message.content
        messages.append({"role": "assistant", "content": response})
    assert count_runs() == 1
    assert [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"] == ["gone"]
    wait_until(lambda: all("key user0" in instance.process.read_log() for instance in bridges), "a turn in each log")
    wait_until(lambda: len(client.get("/activity", cast_to=object)["requests"]) == 3, "the shared activity records")
    assert "Again" in send_follow_up(client).output_text

    limited = client.with_options(api_key=LIMITED_KEY)
    for _ in range(4):
        limited.responses.create(model=MODEL, input="Hello")
    with pytest.raises(openai.RateLimitError):
        limited.responses.create(model=MODEL, input="Hello")


def test_shared_store_over_tls_recovers_from_an_outage(cluster, spawn, tmp_path, valkey_build):
    start_nginx, bridges, count_runs = cluster
    port, certificate = find_free_port(), create_certificate(tmp_path / "tls.pem")
    options = ["--port", 0, "--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", certificate]
    options += ["--tls-auth-clients", "no", "--requirepass", "store-password"]
    redis = start_redis(spawn, port, *options)
    url = f"rediss://:store-password@127.0.0.1:{port}"
    client = start_nginx(is_sticky=False, command=valkey_build, STATE_URL=url, SSL_CERT_FILE=certificate)[0]
    assert "gone" in request_and_approve_call(client)

    redis.stop()
    assert "Hello" in client.responses.create(model=MODEL, input="Hello").output_text
    with pytest.raises(openai.APIError, match="state store"):
        request_and_approve_call(client)
    assert "degraded" in [instance.get_status()["status"] for instance in bridges]

    start_redis(spawn, port, *options)
    wait_until(lambda: all(instance.get_status()["status"] == "ready" for instance in bridges), "the recovery")
    assert "gone" in request_and_approve_call(client)
    assert count_runs() == 2
    assert not any("store-password" in instance.process.read_log() for instance in bridges)
