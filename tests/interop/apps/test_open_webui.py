"""Tests Open WebUI in Chromium, with its OpenAI and Ollama connections."""

import re
import sys

import command_model
import pytest
from harness import MODEL, PEERS, build_stdio_entry, get_node_settings, get_pinned_bin, wait_until
from open_webui import Chat, OpenWebUI
from scripted_model import get_text


@pytest.fixture(scope="module")
def app():
    started = OpenWebUI()
    try:
        started.sign_up()
        yield started
    finally:
        started.stop()


@pytest.fixture(params=["openai", "ollama"])
def chat(request, app, browser, app_env):
    app.connect_bridge(app_env.bridge, request.param)
    opened = Chat(browser, app, MODEL if request.param == "openai" else f"{MODEL}:latest")
    yield opened
    opened.page.close()


def list_background_requests(app_env):
    return [request for request in app_env.model.requests if "<chat_history>" in get_text(request["messages"][-1])]


def test_chat_supports_bridge_tools_client_tools_and_images(chat, app_env):
    assert "R17" in chat.send_prompt("use add_row {}")
    wait_until(lambda: len(list_background_requests(app_env)) >= 3, "the title, the tags and the follow-ups")
    assert "current_timestamp" in chat.send_prompt("use get_current_timestamp {}").split("The tool said")[-1]
    assert "R17" in chat.send_prompt("recall")
    chat.attach_image(app_env.image)
    assert "blue in the middle" in chat.send_prompt("What is this?")
    assert app_env.list_tool_runs() == ["add_row"]


def test_approved_call_runs_once(chat, app_env):
    assert "delete_rows, on the server db" in chat.send_prompt("use delete_rows {}")
    # Background requests quote the approval request, and must neither approve nor cancel it.
    wait_until(lambda: len(list_background_requests(app_env)) >= 3, "the title, the tags and the follow-ups")
    assert app_env.list_tool_runs() == []
    assert "three rows" in chat.send_prompt("yes")
    assert app_env.list_tool_runs() == ["delete_rows"]


def test_server_question_is_answered(app, browser, bridge, model):
    model.generate_response = command_model.generate_response
    server = build_stdio_entry(get_pinned_bin("node") / "mcp-server-everything")
    app.connect_bridge(bridge({"everything": server}, **get_node_settings()), "openai")
    chat = Chat(browser, app, MODEL)
    assert "name: text (required)" in chat.send_prompt("use trigger-elicitation-request {}")
    assert "Name: Ada" in chat.send_prompt("name: Ada, integer: 7")
    chat.page.close()


def test_tool_result_image_is_rendered(app, browser, app_env):
    app.connect_bridge(app_env.bridge, "openai")
    chat = Chat(browser, app, MODEL)
    chat.send_prompt("use get_screenshot {}")
    chat.page.wait_for_function("[...document.images].some(image => image.naturalWidth == 384)")
    assert "R17" in chat.send_prompt("use add_row {}") + chat.send_prompt("yes")
    chat.page.close()


def test_per_user_server_has_one_instance_per_user(app, browser, bridge, model, tmp_path):
    model.generate_response = command_model.generate_response
    server = build_stdio_entry(get_pinned_bin("node") / "mcp-server-everything") | {
        "perUser": True,
        "env": {"WHOSE": "${user}"},
    }
    instance = bridge({"each": server}, wait=False, **get_node_settings())
    wait_until(lambda: instance.get_server("each")["state"] == "asleep", "the list of tools")
    app.connect_bridge(instance, "openai")
    chats = [Chat(browser, app, MODEL, app.add_user(name)) for name in ("first", "second")]
    first, second, first_again = (
        re.search(r"owner-[0-9a-f-]{36}", chat.send_prompt("use env {}"))[0] for chat in (*chats, chats[0])
    )
    assert first == first_again != second
    assert instance.get_server("each")["users"] == 2


@pytest.mark.parametrize("markup", ["<!--", "<details>", "```", "<think>", "<div hidden title='", "$$"])
def test_markup_cannot_hide_the_approval_request(app, browser, app_env, markup):
    app.connect_bridge(app_env.bridge, "openai")
    call = {"id": "call_1", "type": "function", "function": {"name": "delete_rows", "arguments": '{"a": "<think>"}'}}
    app_env.model.generate_response = lambda request: (f"Well.\n\n{markup}", call if request.get("tools") else None)
    chat = Chat(browser, app, MODEL)
    visible_text = chat.send_prompt("Go.")
    chat.page.close()
    assert "asks for your approval" in visible_text
    assert "Reply yes" in visible_text


def test_image_with_a_model_generated_url_is_not_loaded(app, browser, app_env):
    app.connect_bridge(app_env.bridge, "openai")
    chat = Chat(browser, app, MODEL)
    requested_urls = []
    chat.page.on("request", lambda request: requested_urls.append(request.url))
    chat.send_prompt(f"use add_row {{}} for {app_env.model.url}/known.png")
    site = app_env.model.url
    markdown = f"![a]({site}/new.png) ![b][1] ![c]({site}/known.png)\n\n[1]: {site}/new"
    app_env.model.generate_response = lambda _: (markdown, None)
    chat.send_prompt("Show it.")
    wait_until(
        lambda: chat.page.wait_for_timeout(100) or any("known.png" in url for url in requested_urls),
        "the image request",
    )
    chat.page.close()
    assert not [url for url in requested_urls if url.startswith(f"{app_env.model.url}/new")]


@pytest.mark.timeout(900)
def test_real_model_calls_a_bridge_tool(app, browser, bridge, real_models):
    weather = {"weather": build_stdio_entry(sys.executable, PEERS / "weather_server.py")}
    instance = bridge(weather, MODEL_API_BASE=real_models["ollama"]["tools"], MODEL="tools")
    app.connect_bridge(instance, "openai")
    # Processing Open WebUI's 36 built-in tool definitions takes minutes on a CPU.
    meta = {"capabilities": {"builtin_tools": False}}
    app.post_json("/api/v1/models/create", {"id": MODEL, "name": MODEL, "params": {"temperature": 0}, "meta": meta})
    try:
        assert "18" in Chat(browser, app, MODEL).send_prompt("What is the weather in Paris?", 600)
    finally:
        app.post_json("/api/v1/models/model/delete", {"id": MODEL})
