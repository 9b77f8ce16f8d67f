"""Tests unmodified Codex, Claude Code and opencode."""

import json

import command_model
import pytest
from agents import ClaudeCode, Codex, Opencode
from scripted_model import MockHttpError, get_text
from text_pdf import text_pdf


@pytest.fixture(params=[Codex, ClaudeCode, Opencode])
def agent(request, app_env):
    return request.param(app_env)


def test_follow_up_includes_bridge_and_client_tool_results(agent, app_env):
    assert "R17" in agent.send_prompt("use add_row {}")
    assert "own notes" in agent.send_prompt("use own_notes {}", resume=True)
    tool_history = agent.send_prompt("recall", resume=True)
    assert "R17" in tool_history
    assert "own notes" in tool_history
    assert app_env.list_tool_runs() == ["add_row"]


def test_approved_call_runs_once(agent, app_env):
    assert "delete_rows, on the server db" in agent.send_prompt("use delete_rows {}")
    assert app_env.list_tool_runs() == []
    assert "three rows" in agent.send_prompt("yes", resume=True)
    assert "three rows" in agent.send_prompt("recall", resume=True)
    assert app_env.list_tool_runs() == ["delete_rows"]


def test_write_requires_approval_only_after_untrusted_content(agent, app_env):
    agent.send_prompt("Hello.")
    assert "R17" in agent.send_prompt("use add_row {}", resume=True)
    assert "asks for your approval" in agent.send_prompt("use add_row {}", resume=True)
    assert app_env.list_tool_runs() == ["add_row"]


def test_read_only_mode_excludes_write_tools_until_disabled(agent, app_env):
    assert "not offered add_row" in agent.send_prompt("use add_row {}", read_only=True)
    assert "not offered add_row" in agent.send_prompt("Now use add_row {}", resume=True, read_only=True)
    assert app_env.list_tool_runs() == []
    assert "R17" in agent.send_prompt("use add_row {}", resume=True)


def test_claude_code_subagent_call_requires_approval(app_env):
    task = {"description": "A row", "prompt": "Please use add_row {} now.", "run_in_background": False}
    # Escaped, so that only the sub-agent parses the prompt as a command.
    command = "use Agent " + json.dumps(task).replace("{}", r"\u007b\u007d")
    assert "add_row, on the server db" in ClaudeCode(app_env).send_prompt(command)
    assert app_env.list_tool_runs() == []


def test_codex_subagent_gets_its_task_and_cannot_approve(app_env):
    task = {"task_name": "worker", "message": "Please use add_row {} now.", "fork_turns": "none"}
    command = "use spawn_agent " + json.dumps(task).replace("{}", r"\u007b\u007d")

    def wait_after_spawning(request):
        last = request["messages"][-1]
        if (
            last["role"] == "tool"
            and "worker" in last["content"]
            and "wait_agent" not in json.dumps(request["messages"][-2])
        ):
            request = request | {"messages": [{"role": "user", "content": "use wait_agent {}"}]}
        return command_model.generate_response(request)

    app_env.model.generate_response = wait_after_spawning
    Codex(app_env).send_prompt(command, "-c", "features.multi_agent_v2=true")
    messages = [json.dumps(message) for request in app_env.model.requests for message in request["messages"]]
    agent_messages = "".join(message for message in messages if "Message from the agent" in message)
    assert "Please use add_row" in agent_messages
    assert "add_row, on the server db" in agent_messages
    assert app_env.list_tool_runs() == []


def test_image_reaches_the_model(agent):
    assert "blue in the middle" in agent.send_image()


def test_claude_code_continues_after_reading_a_pdf(app_env):
    def reject_file_parts(request):
        if '"type": "file"' in json.dumps(request["messages"]):
            raise MockHttpError(400, "Unknown part type: file")
        return command_model.generate_response(request)

    app_env.model.generate_response = reject_file_parts
    (pdf := app_env.work_directory / "lease.pdf").write_bytes(text_pdf("The rent for the flat is 900 euros a month."))
    claude = ClaudeCode(app_env)
    claude.send_prompt("use Read " + json.dumps({"file_path": str(pdf)}))
    assert "Hello." in claude.send_prompt("Thanks.", resume=True)
    assert "900 euros" in json.dumps(app_env.model.requests[-1]["messages"])


@pytest.mark.parametrize("agent_class", [Codex, ClaudeCode])
def test_outage_after_a_tool_call_is_not_retried(agent_class, app_env):
    assert "overloaded" in agent_class(app_env).send_prompt("use add_late {}")
    assert app_env.list_tool_runs() == ["add_late"]


def test_opencode_retry_after_an_outage_resumes_the_turn(app_env):
    def succeed_on_retry(request):
        if ": 424 in" in app_env.bridge.process.read_log():
            return f"Back, with {get_text(request['messages'][-1])}", None
        return command_model.generate_response(request)

    app_env.model.generate_response = succeed_on_retry
    assert "Back, with the row is there" in Opencode(app_env).send_prompt("use add_late {}")
    assert app_env.list_tool_runs() == ["add_late"]


def test_codex_with_an_openai_model_name_supports_apply_patch_and_tool_search(app_env):
    codex = Codex(app_env)
    patch = json.dumps({"input": "*** Begin Patch\n*** Add File: new.txt\n+hello\n*** End Patch\n"})
    codex.send_prompt(f"use apply_patch {patch}", "-m", "gpt-5.5", "-c", "features.use_legacy_landlock=false")
    assert (app_env.work_directory / "new.txt").read_text() == "hello\n"
    assert "own_notes" in codex.send_prompt('use tool_search {"query": "own_notes"}', "-m", "gpt-5.5")
    assert "own notes" in codex.send_prompt("use own_notes {}", "-m", "gpt-5.5", resume=True)


def test_claude_code_web_search_is_rejected(app_env):
    assert "only its provider" in ClaudeCode(app_env).send_prompt('use WebSearch {"query": "weather"}')


@pytest.mark.parametrize("agent_class", [Codex, ClaudeCode])
def test_compaction_request_excludes_bridge_tools(agent_class, app_env):
    agent = agent_class(app_env)
    agent.send_prompt("use add_row {}")
    agent.send_prompt("Thanks.", resume=True)
    pending_errors = [MockHttpError(400, "the request exceeds the context length")] * 2

    def overflow_once(request):
        if pending_errors:
            raise pending_errors.pop()
        return command_model.generate_response(request)

    app_env.model.generate_response = overflow_once
    agent.send_prompt("One more.", resume=True)
    assert "Hello." in agent.send_prompt("And another.", resume=True)
    tool_sets = [{tool["function"]["name"] for tool in request.get("tools", [])} for request in app_env.model.requests]
    assert any("add_row" not in tool_set for tool_set in tool_sets)
    # The provenance of a summary is unknown, so the conversation is tainted.
    assert "asks for your approval" in agent.send_prompt("use add_row {}", resume=True)
    assert app_env.list_tool_runs() == ["add_row"]
