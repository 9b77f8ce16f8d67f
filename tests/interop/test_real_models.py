"""Tests small real models on Ollama and llama.cpp. Prompts are short and few, because CPU inference is slow."""

import datetime
import io
import re
import sys

import anyio
import openai
import pytest
from harness import (
    BIN,
    FLYBRIDGE,
    PEERS,
    ROOT,
    build_environment,
    build_image_content,
    build_stdio_entry,
    draw_circles,
    run_command,
)
from mcp import Client, StdioServerParameters
from PIL import Image, ImageDraw, ImageFont
from sample_files import build_file_content, build_workbook, convert_markdown
from text_pdf import build_statement, text_pdf

STATEMENT_PROMPT = "Is the transfer of 4 May a debit or a credit?"
SHORT_COMPLETION = {"temperature": 0, "max_tokens": 100}
WEATHER = {"weather": build_stdio_entry(sys.executable, PEERS / "weather_server.py")}

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(params=["ollama", "llama.cpp"])
def urls(request, real_models):
    return real_models[request.param]


def build_scanned_pdf(line):
    page = Image.new("RGB", (1024, 256), "white")
    ImageDraw.Draw(page).text((60, 90), line, "black", ImageFont.load_default(64))
    page.save(file := io.BytesIO(), "PDF")
    return file.getvalue()


def stream_response(bridge, prompt):
    """Returns the streamed response text, and the chunk with the finish reason."""
    chunks = [chunk for chunk in bridge.send_prompt(prompt, stream=True, **SHORT_COMPLETION) if chunk.choices]
    (finish,) = [chunk for chunk in chunks if chunk.choices[0].finish_reason]
    assert not any(chunk.choices[0].delta.tool_calls for chunk in chunks)
    deltas = [chunk.choices[0].delta.content for chunk in chunks if chunk.choices[0].delta.content]
    assert len(deltas) > 3, deltas
    return "".join(deltas), finish


def test_native_tool_calls_run_in_parallel(bridge, urls):
    instance = bridge(WEATHER, MODEL_API_BASE=urls["tools"], MODEL="tools")
    response, finish = stream_response(instance, "What is the weather in Paris and in Tokyo?")
    assert "18" in response
    assert "27" in response
    assert finish.tool_used


def test_model_without_native_tools_uses_prompt_based_tool_calling(bridge, urls):
    instance = bridge(WEATHER, MODEL_API_BASE=urls["plain"], MODEL="plain")
    response, finish = stream_response(instance, "Use get_weather for Paris.")
    assert "18" in response
    assert "{" not in response
    assert finish.tool_used


@pytest.mark.usefixtures("real_models")
def test_router_model_is_discovered(bridge):
    url = re.search(r"http://[\d.:]+", run_command(ROOT / "scripts/local-models", "router").stdout)[0]
    instance = bridge(WEATHER, MODEL_API_BASE=url)
    response, finish = stream_response(instance, "What is the weather in Paris?")
    assert "18" in response
    assert finish.tool_used
    assert "takes tools, text only, context up to 4096" in instance.process.read_log()


def test_default_ollama_model_calls_the_time_server(bridge, real_models):
    time_server = build_stdio_entry(BIN / "mcp-server-time") | {"allowTools": ["get_current_time"]}
    instance = bridge({"time": time_server}, MODEL_API_BASE=real_models["ollama"]["tools"])
    before = datetime.datetime.now(datetime.UTC)
    response = instance.send_prompt("What is the current date and time in UTC?", **SHORT_COMPLETION)
    assert response.tool_used
    years = {str(before.year), str(datetime.datetime.now(datetime.UTC).year)}
    assert any(year in response.choices[0].message.content for year in years)
    assert response.usage.prompt_tokens > response.usage.completion_tokens > 0


def test_text_only_model_receives_an_image_description(bridge, urls):
    instance = bridge(
        MODEL_API_BASE=urls["tools"],
        MODEL="tools",
        VISION_API_BASE_URL=urls["vision"],
        VISION_API_MODEL="vision",
        VISION_API_MAX_TOKENS=40,
    )
    response = instance.send_prompt(
        build_image_content("What color is the circle?", draw_circles("red")), **SHORT_COMPLETION
    )
    assert re.search(r"\bred\b", response.choices[0].message.content, re.I)


@pytest.mark.parametrize(
    "pdf",
    [
        text_pdf("Dear tenant, welcome to your new flat.", "The code of the front door is 4729."),
        build_scanned_pdf("The door code is 4729"),
    ],
    ids=["text", "scan"],
)
def test_text_only_model_receives_pdf_content(bridge, real_models, pdf):
    instance = bridge(MODEL_API_BASE=real_models["ollama"]["tools"], MODEL="tools", VISION_API_MAX_TOKENS=40)
    assert (
        "4729"
        in instance.send_prompt(build_file_content("What is the door code?", pdf), **SHORT_COMPLETION)
        .choices[0]
        .message.content
    )


@pytest.mark.parametrize(
    ("build_file", "prompt", "expected", "unexpected"),
    [
        (lambda: build_statement("250.00", ""), STATEMENT_PROMPT, "debit", "is a credit"),
        (lambda: build_statement("", "250.00"), STATEMENT_PROMPT, "credit", "is a debit"),
        (
            lambda: convert_markdown("# Lease\n\nThe deposit is 1840 euros.", "docx"),
            "What is the deposit?",
            "1840",
            "?",
        ),
        (build_workbook, "What is the price of the kettle?", "37", "900"),
    ],
    ids=["debit", "credit", "docx", "second-sheet"],
)
def test_text_only_model_answers_about_a_file(bridge, real_models, build_file, prompt, expected, unexpected):
    instance = bridge(MODEL_API_BASE=real_models["ollama"]["tools"], MODEL="tools")
    response = instance.send_prompt(build_file_content(prompt, build_file()), **SHORT_COMPLETION)
    answer = response.choices[0].message.content.lower().replace(",", "")
    assert expected in answer
    assert unexpected not in answer


def test_context_overflow_is_rejected_without_truncation(bridge, urls):
    instance = bridge(MODEL_API_BASE=urls["tools"], MODEL="tools", MODEL_CONTEXT=4096)
    with pytest.raises(openai.BadRequestError) as error:
        instance.send_prompt("7 " * 5000, **SHORT_COMPLETION)
    assert error.value.code == "context_length_exceeded"


def test_missing_model_error_lists_the_installed_models(bridge, real_models):
    instance = bridge(MODEL_API_BASE=real_models["ollama"]["tools"], MODEL="absent")
    with pytest.raises(openai.APIStatusError, match=r"absent.*\bplain\b"):
        instance.send_prompt("Hello!", **SHORT_COMPLETION)


@pytest.mark.parametrize(
    ("server", "mode", "revision"), [("ollama", "auto", "2026-07-28"), ("llama.cpp", "legacy", "2025-11-25")]
)
def test_vision_mcp_describes_a_crop_for_an_mcp_host(real_models, tmp_path, server, mode, revision):
    image = tmp_path / "three circles.png"
    image.write_bytes(draw_circles("red", "red", "blue"))
    env = build_environment(VISION_API_BASE_URL=real_models[server]["vision"], VISION_API_MODEL="vision")
    host = Client(StdioServerParameters(command=str(FLYBRIDGE.with_name("vision-mcp")), env=env), mode=mode)

    async def run_session():
        async with host:
            assert host.protocol_version == revision
            assert [tool.name for tool in (await host.list_tools()).tools] == ["see"]
            missing = await host.call_tool("see", {"source": str(tmp_path / "missing.png")})
            assert missing.is_error
            assert "missing.png" in missing.content[0].text
            last_third = {"x": 2 / 3, "y": 0, "width": 1 / 3, "height": 1}
            arguments = {"question": "What color is the circle?", "max_tokens": 12, "crop": last_third}
            return await host.call_tool("see", {"source": str(image), **arguments})

    description = anyio.run(run_session).structured_content
    assert "blue" in description["text"].lower()
    assert description["model"].startswith("vision")
    assert description["prompt_tokens"] > 0
    assert 0 < description["completion_tokens"] <= 12
