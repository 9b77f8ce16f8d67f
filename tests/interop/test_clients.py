"""Tests a streamed tool round through each unmodified official SDK."""

import json

import anthropic
import anyio
import httpx2
import ollama
import pytest
from harness import KEY, MODEL, PEERS, build_environment, build_mock_server_entry, get_pinned_bin, run_command
from langchain_openai import ChatOpenAI
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

PROMPT = "call weather {}"
MESSAGES = [{"role": "user", "content": PROMPT}]
WEATHER = "18 °C, 小雨 ☔"


@pytest.fixture
def instance(bridge, tmp_path):
    return bridge({"weather": build_mock_server_entry(tmp_path, {"weather": WEATHER})})


def stream_openai_chat(instance):
    options = {"stream_options": {"include_usage": True}}
    with instance.openai.chat.completions.stream(model=MODEL, messages=MESSAGES, **options) as stream:
        chunks = [event.delta for event in stream if event.type == "content.delta"]
        final = stream.get_final_completion()
    message = final.choices[0].message
    assert (message.role, message.content, message.tool_calls) == ("assistant", "".join(chunks), None)
    return chunks, final.choices[0].finish_reason, final.usage.total_tokens


def stream_openai_responses(instance):
    with instance.openai.responses.stream(model=MODEL, input=PROMPT) as stream:
        chunks = [event.delta for event in stream if event.type == "response.output_text.delta"]
        final = stream.get_final_response()
    assert final.output_text == "".join(chunks)
    return chunks, final.status, final.usage.total_tokens


def stream_anthropic_messages(instance):
    client = anthropic.Anthropic(base_url=instance.url, api_key=KEY, max_retries=0)
    with client.messages.stream(model=MODEL, messages=MESSAGES, max_tokens=100) as stream:
        chunks = list(stream.text_stream)
        final = stream.get_final_message()
    assert "".join(block.text for block in final.content if block.type == "text") == "".join(chunks)
    return chunks, final.stop_reason, final.usage.input_tokens + final.usage.output_tokens


def create_ollama_client(instance):
    return ollama.Client(instance.url, headers={"Authorization": f"Bearer {KEY}"})


def stream_ollama_chat(instance):
    lines = list(create_ollama_client(instance).chat(MODEL, MESSAGES, stream=True))
    last = lines[-1]
    return [line.message.content for line in lines], last.done_reason, last.prompt_eval_count + last.eval_count


def stream_langchain(instance):
    llm = ChatOpenAI(model=MODEL, base_url=f"{instance.url}/v1", api_key=KEY, max_retries=0, stream_usage=True)
    chunks = list(llm.stream(PROMPT))
    merged = sum(chunks[1:], chunks[0])
    texts = [chunk.content for chunk in chunks]
    return texts, merged.response_metadata["finish_reason"], merged.usage_metadata["total_tokens"]


def check_round(name, model, chunks, finish, tokens, expected_finish):
    # Agents trigger compaction on input tokens, so their API formats report only the last round's input tokens.
    expected_tokens = 20 if name.endswith(("responses", "messages")) else 30
    assert "".join(chunks) == f"Let me look.\nThe tool said: {WEATHER}"
    assert len([chunk for chunk in chunks if chunk]) >= 2
    assert (finish, tokens, len(model.requests)) == (expected_finish, expected_tokens, 2)


@pytest.mark.parametrize(
    ("client", "finish"),
    [
        (stream_openai_chat, "stop"),
        (stream_openai_responses, "completed"),
        (stream_anthropic_messages, "end_turn"),
        (stream_ollama_chat, "stop"),
        (stream_langchain, "stop"),
    ],
)
def test_python_sdk_streams_a_tool_round(instance, model, client, finish):
    check_round(client.__name__, model, *client(instance), finish)


@pytest.mark.parametrize(
    ("client", "finish"),
    [
        ("openai-node-chat", "stop"),
        ("openai-node-responses", "completed"),
        ("vercel-responses", "stop"),
        ("vercel-chat", "stop"),
        ("vercel-compatible", "stop"),
    ],
)
def test_javascript_sdk_streams_a_tool_round(instance, model, client, finish):
    node = get_pinned_bin("node")
    command = [node / "node", PEERS / "node_clients.mjs", client, f"{instance.url}/v1", KEY, MODEL, PROMPT]
    stdout = run_command(*command, env=build_environment(NODE_PATH=node.parent / "node_modules")).stdout
    check_round(client, model, *json.loads(stdout), finish)


def test_sdks_list_the_model(instance):
    assert [listed.id for listed in instance.openai.models.list()] == [MODEL, f"{MODEL}-no-tools"]
    client = create_ollama_client(instance)
    listed, _ = client.list().models
    assert listed.model.removesuffix(":latest") == MODEL
    assert {"completion", "tools"} <= set(client.show(listed.model).capabilities)


@pytest.mark.parametrize(("mode", "revision"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_mcp_sdk_lists_and_calls_tools(instance, mode, revision):
    async def run_session():
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {KEY}"}) as http,
            Client(streamable_http_client(f"{instance.url}/mcp", http_client=http), mode=mode) as client,
        ):
            assert client.protocol_version == revision
            assert [tool.name for tool in (await client.list_tools()).tools] == ["weather"]
            assert (await client.call_tool("weather", {})).content[0].text == WEATHER

    anyio.run(run_session)
