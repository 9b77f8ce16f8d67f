//! Client-defined tools, combined with bridge tools.

use crate::harness::*;

fn build_tools_field(name: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer", "minimum": 0}}});
    json!({
        "tools": [{
            "type": "function",
            "function": {"name": name, "strict": false, "parameters": schema},
        }],
    })
}

#[test]
fn model_receives_bridge_tools_and_unmodified_client_tools() {
    for bridge in start_in_both_modes(|| TestEnv::new().with_tools([build_tool("echo")])) {
        bridge.send_chat(build_tools_field("mine"));
        let model_request = bridge.model.get_last_request();
        assert!(model_request.has_tool("echo"));
        assert!(
            model_request["tools"]
                .get_items()
                .contains(&build_tools_field("mine")["tools"][0]),
            "{model_request}"
        );
    }
}

#[test]
fn client_tool_calls_are_returned_with_zero_based_indexes() {
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge.model.enqueue_responses([
            call_echo("ours"),
            call_tool("mine", r#"{"n":1}"#).with_tool_call("mine", r#"{"n":2}"#),
        ]);
        let response = bridge.send_chat(build_tools_field("mine"));
        assert_eq!(
            response.format_calls(),
            [r#"mine({"n":1})"#, r#"mine({"n":2})"#]
        );
        assert_eq!(response.finish, "tool_calls");
        assert_eq!(bridge.model.get_request_count(), 2);
    }
}

#[test]
fn mixed_response_executes_bridge_calls_and_returns_client_calls() {
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge
            .model
            .enqueue_responses([call_echo("ours").with_tool_call("mine", "{}")]);
        let response = bridge.send_chat(build_tools_field("mine"));
        assert_eq!(response.format_calls(), ["mine({})"]);
        let follow_up = json!({"messages": response.build_follow_up("Go.", "42")});
        assert_eq!(
            bridge
                .send_chat(merge_json(build_tools_field("mine"), follow_up))
                .text,
            "Done."
        );
        assert_eq!(
            bridge.model.get_last_request().get_tool_results(),
            ["ours", "42"]
        );
        assert_eq!(bridge.server.get_called_tools(), ["echo"]);
    }
}

#[test]
fn tool_history_is_restored_with_client_tool_result() {
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge
            .model
            .enqueue_responses([call_echo("ours"), call_tool("mine", "{}")]);
        let follow_up = json!({
            "messages": bridge.send_chat(build_tools_field("mine")).build_follow_up("Go.", "42"),
        });
        bridge.send_chat(merge_json(build_tools_field("mine"), follow_up));
        assert_eq!(
            bridge.model.get_last_request().get_tool_results(),
            ["ours", "42"]
        );
    }
}

#[test]
fn client_tool_takes_precedence_on_name_collision() {
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge.model.enqueue_responses([call_tool("fetch", "{}")]);
        assert_eq!(
            bridge.send_chat(build_tools_field("fetch")).format_calls(),
            ["fetch({})"]
        );
        assert_contains(
            bridge.model.get_last_request().get_schema("fetch"),
            "minimum",
        );
        assert!(bridge.server.get_called_tools().is_empty());
    }
}

#[test]
fn client_tools_work_with_prompt_based_tool_calling() {
    for bridge in start_in_both_modes(|| TestEnv::new().with_env("TOOL_MODE", "prompt")) {
        bridge.model.enqueue_responses([respond_text(
            r#"{"say": "", "use": {"tool": "mine", "params": {"n": 1}}}"#,
        )]);
        let response = bridge.send_chat(build_tools_field("mine"));
        assert_eq!(response.format_calls(), [r#"mine({"n":1})"#]);
        bridge.send_chat(merge_json(
            build_tools_field("mine"),
            json!({"messages": response.build_follow_up("Go.", "4242")}),
        ));
        let model_request = bridge.model.get_last_request();
        assert_contains(model_request.get_prompt_text(), "4242");
        assert!(
            model_request.get_tool_calls().is_empty()
                && model_request.get_tool_results().is_empty(),
            "{model_request}"
        );
    }
}
