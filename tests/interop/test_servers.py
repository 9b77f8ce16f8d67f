"""Tests real MCP servers behind the bridge, over each transport, including timeouts and restarts."""

import json
import os
import re
import signal

import httpx
import pytest
from harness import (
    BIN,
    FLYBRIDGE,
    PEERS,
    build_stdio_entry,
    find_free_port,
    get_node_settings,
    get_pinned_bin,
    list_child_processes,
    wait_until,
)

PATHS = {"sse": "sse", "streamable-http": "mcp", "streamableHttp": "mcp"}


def build_url_entry(transport, port):
    """Returns an entry without a transport type, so that the bridge must detect the transport."""
    return {"url": f"http://127.0.0.1:{port}/{PATHS[transport]}"}


class Everything:
    """Runs server-everything as a child process of the bridge, or on a port."""

    def __init__(self, spawn, transport):
        self.spawn, self.transport, self.port = spawn, transport, find_free_port()
        script = (get_pinned_bin("node") / "mcp-server-everything").resolve()
        self.command = [get_pinned_bin("node") / "node", script, transport]
        self.entry = build_stdio_entry(*self.command) if transport == "stdio" else self.start_listener()

    def start_listener(self):
        self.process = self.spawn(*self.command, PORT=self.port, **get_node_settings())
        self.process.wait_for_port(self.port)
        return build_url_entry(self.transport, self.port)

    def kill_server(self, bridge):
        if self.transport == "stdio":
            (reaper_pid,) = bridge.process.list_children()
            ((pid, command),) = list_child_processes(reaper_pid).items()
            assert "server-everything" in command
            os.kill(pid, signal.SIGKILL)
        else:
            self.process.stop(signal.SIGKILL)
            self.start_listener()


@pytest.fixture(params=["stdio", "sse", "streamableHttp"])
def everything(request, spawn):
    return Everything(spawn, request.param)


def test_everything_server_returns_each_result_type(bridge, everything):
    instance = bridge({"everything": everything.entry}, MODEL_VISION="yes")
    assert instance.call_through_model("get-sum", a=17, b=25) == "The sum of 17 and 25 is 42."
    assert instance.call_through_model("echo", message="小雨 ☔") == "Echo: 小雨 ☔"
    assert "humidity" in instance.call_through_model("get-structured-content", location="Chicago")
    assert instance.call_through_model("get-resource-links", count=2).count("demo://resource/") == 2
    assert "This is a plaintext resource" in instance.call_through_model("get-resource-reference")
    assert "completed" in instance.call_through_model("trigger-long-running-operation", duration=1, steps=3)
    # The 20x20 image is padded to 32x32.
    assert "I see 32x32 pixels" in instance.send_prompt("call get-tiny-image {}").choices[0].message.content


def test_everything_server_asks_the_user(bridge, everything):
    instance, messages = bridge({"everything": everything.entry}), []
    assert "- name: text (required)" in instance.continue_chat(messages, "call trigger-elicitation-request {}")
    assert "email must be an email address" in instance.continue_chat(messages, "name: Ada, email: none")
    result = instance.continue_chat(messages, "name: Ada, email: ada@example.org, birthdate: 1815-12-10")
    assert "Name: Ada" in result
    assert "1815-12-10" in result

    for error_path in ("false", "true"):
        messages, arguments = [], f'{{"url": "https://example.org/login", "errorPath": {error_path}}}'
        response = instance.continue_chat(messages, f"call trigger-url-elicitation {arguments}")
        assert "A page on the host" in response
        while "A page on the host" in response and len(messages) < 8:
            response = instance.continue_chat(messages, "yes")
        assert '"accept"' in response


def test_everything_server_recovers_after_a_crash(bridge, everything):
    instance = bridge({"everything": everything.entry})
    assert instance.call_through_model("echo", message="before") == "Echo: before"
    everything.kill_server(instance)
    wait_until(lambda: instance.call_through_model("echo", message="after") == "Echo: after", "a call to succeed again")
    assert instance.get_server("everything")["state"] == "ready"


def test_node_runs_a_script_through_a_symlink_without_an_extension(bridge):
    entry = build_stdio_entry(get_pinned_bin("node") / "node", get_pinned_bin("node") / "mcp-server-everything")
    instance = bridge({"everything": entry}, wait=False)
    wait_until(lambda: instance.get_server("everything")["state"] != "starting", "the server to start or fail")
    assert instance.get_server("everything")["error"] is None
    assert instance.call_through_model("echo", message="hello") == "Echo: hello"


def test_child_process_does_not_inherit_api_keys(bridge, spawn):
    entry = Everything(spawn, "stdio").entry | {"env": {"OWN": "its-own-value"}}
    child_environment = bridge({"everything": entry}, MODEL_API_KEY="upstream-key").call_through_model("get-env")
    assert "its-own-value" in child_environment
    assert "API_KEY" not in child_environment


@pytest.mark.parametrize(
    ("sdk", "transport"),
    [
        ("mcp-1.6", "stdio"),
        ("mcp-1.6", "sse"),
        *((sdk, transport) for sdk in ("mcp-1.30", "python") for transport in ("stdio", "sse", "streamable-http")),
    ],
    ids=lambda name: name.replace("python", "mcp-2.4"),
)
def test_python_sdk_server_handles_calls_errors_and_timeouts(bridge, spawn, sdk, transport):
    command = [get_pinned_bin(sdk) / "python", PEERS / "python_server.py"]
    if transport == "stdio":
        entry = build_stdio_entry(*command)
    else:
        port = find_free_port()
        spawn(*command, transport, str(port)).wait_for_port(port)
        entry = build_url_entry(transport, port)
    instance = bridge({"python": entry}, TOOL_TIMEOUT=3)

    assert instance.list_tools() == {"add", "refuse", "hang"}
    assert instance.call_through_model("add", a=17, b=25) == "42"
    assert "Error executing tool refuse" in instance.call_through_model("refuse")
    # The oldest SDK ends its session when a running call is cancelled.
    assert "timed out" in instance.call_through_model("hang")
    wait_until(lambda: instance.call_through_model("add", a=1, b=2) == "3", "a call to succeed after the cancelled one")


def test_time_server_returns_results_and_errors(bridge):
    instance = bridge({"time": build_stdio_entry(BIN / "mcp-server-time")})
    assert instance.list_tools() == {"get_current_time", "convert_time"}
    assert "T21:00:00+09:00" in instance.call_through_model(
        "convert_time", source_timezone="UTC", time="12:00", target_timezone="Japan"
    )
    assert "Nowhere" in instance.call_through_model("get_current_time", timezone="Nowhere")


@pytest.fixture
def oauth_example(spawn):
    """Returns the config entry of the TypeScript SDK's example server, which requires a login."""
    examples = get_pinned_bin("node").parent / "node_modules/@modelcontextprotocol/sdk/dist/esm/examples"
    ports = {"MCP_PORT": find_free_port(), "MCP_AUTH_PORT": find_free_port()}
    command = [
        get_pinned_bin("node") / "node",
        examples / "server/simpleStreamableHttp.js",
        "--oauth",
        "--oauth-strict",
    ]
    server = spawn(*command, **ports, **get_node_settings())
    for port in ports.values():
        server.wait_for_port(port)
    return {"url": f"http://localhost:{ports['MCP_PORT']}/mcp"}


def test_two_users_log_in_to_the_typescript_sdk_example(bridge, oauth_example, browser, tmp_path):
    instance = bridge({"example": oauth_example | {"oauth": {"perUser": True}}}, wait=False)
    wait_until(lambda: instance.list_tools() == {"log_in"}, "the login tool")

    def log_in_and_call(user, prompt):
        messages, page = [], browser.new_page()
        page.goto(re.search(r"http\S+", instance.continue_chat(messages, prompt, user=user))[0])
        assert f"user {user}," in page.inner_text("body")
        page.get_by_role("link", name="Allow").click()
        page.get_by_text("You are logged in").wait_for()
        page.close()
        return instance.continue_chat(messages, "yes", user=user)

    assert "is logged in" in log_in_and_call("anna", "call log_in {}")
    assert "Hello, Bob!" in log_in_and_call("bob", 'call greet {"name": "Bob"}')
    assert "Hello, Anna!" in instance.continue_chat([], 'call greet {"name": "Anna"}', user="anna")
    logins = [json.loads(path.read_text()) for path in (tmp_path / "data/oauth").glob("*.json")]
    assert len({login["access_token"] for login in logins} - {""}) == instance.get_server("example")["users"] == 2


def test_login_succeeds_with_the_typescript_sdk_example(bridge, oauth_example, spawn, tmp_path):
    instance = bridge({"example": oauth_example}, wait=False)
    wait_until(lambda: instance.get_server("example")["state"] == "needs_login", "the needs_login state")

    login = spawn(FLYBRIDGE, "login", "example", DATA_DIR=tmp_path / "data")
    authorization_url = login.wait_until(
        lambda: re.search(r"^http\S+", login.read_log(), re.MULTILINE), "the authorization URL"
    )[0]
    assert "Logged in" in httpx.get(authorization_url, follow_redirects=True).text
    instance.wait_until_ready("example")
    assert instance.call_through_model("greet", name="Ada") == "Hello, Ada!"
