//! The tool calls of one model response run in order, except that consecutive reads run
//! concurrently.

use crate::harness::*;

#[test]
fn read_call_waits_for_preceding_pending_approval() {
    let tools = ["list_files", "write_file", "read_file"];
    let bridge = TestEnv::new()
        .with_tools(tools.map(build_tool))
        .start_bridge();
    bridge
        .model
        .enqueue_responses([call_tool(tools[0], json!({}))
            .with_tool_call(tools[1], json!({}))
            .with_tool_call(tools[2], json!({}))]);
    let approval_request = bridge.send_prompt("Go.").text;
    assert_eq!(bridge.server.get_called_tools(), ["list_files"]);

    bridge.send_messages(&[
        build_user_message("Go."),
        build_assistant_message(&approval_request),
        build_user_message("yes"),
    ]);
    assert_eq!(bridge.server.get_called_tools(), tools);
}

#[test]
fn read_call_waits_for_preceding_mutating_call() {
    let mutating = merge_json(
        build_tool("wait"),
        json!({"annotations": {"destructiveHint": false}}),
    );
    let bridge = TestEnv::new()
        .with_tools([mutating, build_tool("read_file")])
        .start_streaming_bridge();
    bridge
        .model
        .enqueue_responses([call_tool("wait", json!({})).with_tool_call("read_file", json!({}))]);
    let mut connection = bridge.start_chat(&OPENAI, json!({}));
    bridge.server.wait_for_calls(1);
    let is_read_started = || bridge.server.get_called_tools().len() > 1;
    assert_stays_false("call to `read_file`", is_read_started);

    bridge.server.release_calls();
    connection.read_response();
    assert_eq!(bridge.server.get_called_tools(), ["wait", "read_file"]);
}
