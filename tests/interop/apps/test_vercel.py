"""Tests Vercel's AI SDK with its default settings, which send references to stored items."""

import json

from harness import KEY, MODEL, PEERS, build_environment, get_pinned_bin, run_command


def test_multi_turn_chat_supports_tools_history_and_images(app_env):
    node = get_pinned_bin("node")
    arguments = [f"{app_env.bridge.url}/v1", KEY, MODEL, app_env.image]
    settings = build_environment(NODE_PATH=node.parent / "node_modules")
    bridge_tool_text, client_tool_text, tool_history, image = json.loads(
        run_command(node / "node", PEERS / "vercel_chat.mjs", *arguments, env=settings).stdout
    )
    assert "R17" in bridge_tool_text
    assert "own notes" in client_tool_text
    assert "R17" in tool_history
    assert "own notes" in tool_history
    assert "blue in the middle" in image
    assert app_env.list_tool_runs() == ["add_row"]
