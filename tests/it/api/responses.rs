//! Features specific to the Responses API.

use crate::harness::*;

fn create_response(bridge: &Bridge, fields: Value) -> Value {
    bridge
        .try_chat_in_format(&RESPONSES, fields)
        .expect_success()
        .http
        .parse_json()
}

#[test]
fn namespace_and_custom_tools_map_to_functions() {
    let bridge = TestEnv::new().with_tools([]).start_bridge();
    let tools = json!([
        {"type": "namespace", "name": "db", "tools": [{"type": "function", "name": "get"}]},
        {"type": "custom", "name": "patch", "format": {"definition": "start: LINE"}},
    ]);
    bridge.model.enqueue_responses([
        call_tool("db__get", "{}").with_tool_call("patch", json!({"input": "a\nb"}))
    ]);
    let output = create_response(&bridge, json!({"tools": tools}))["output"].take();
    assert_contains(bridge.model.get_last_request(), "start: LINE");
    assert_json_subset(
        &output[0],
        &json!({"type": "function_call", "namespace": "db", "name": "get"}),
    );
    assert_json_subset(
        &output[1],
        &json!({"type": "custom_tool_call", "name": "patch", "input": "a\nb"}),
    );

    let input = json!([
        {"type": "additional_tools", "tools": tools},
        build_user_message("Go."),
        output[0],
        output[1],
        {"type": "function_call_output", "call_id": output[0]["call_id"], "output": "1"},
        {"type": "custom_tool_call_output", "call_id": output[1]["call_id"], "output": "2"},
    ]);
    create_response(&bridge, json!({"input": input}));
    let model_request = bridge.model.get_last_request();
    assert_eq!(model_request.get_tool_names(), ["db__get", "patch"]);
    assert_eq!(
        model_request.get_tool_calls()[0]["function"]["name"],
        "db__get"
    );
    assert_eq!(model_request.get_tool_results(), ["1", "2"]);
}

#[test]
fn previous_response_id_restores_messages_and_tool_history() {
    let bridge = TestEnv::new().start_bridge();
    bridge.model.enqueue_responses([
        call_echo("hidden"),
        respond_text("One."),
        respond_text("Two."),
    ]);
    let first = create_response(&bridge, json!({"input": "A", "instructions": "Only once."}));
    let second = create_response(
        &bridge,
        json!({"input": "B", "previous_response_id": first["id"]}),
    );
    create_response(
        &bridge,
        json!({"input": "C", "previous_response_id": second["id"]}),
    );
    let model_request = bridge.model.get_last_request();
    assert_eq!(model_request.get_texts_by_role("user"), ["A", "B", "C"]);
    assert_eq!(
        model_request.get_texts_by_role("assistant"),
        ["", "One.", "Two."]
    );
    assert_eq!(model_request.get_tool_results(), ["hidden"]);
    assert_not_contains(model_request.get_prompt_text(), "Only once.");
}

#[test]
fn stored_response_is_scoped_to_caller() {
    let bridge = TestEnv::new().start_bridge();
    let get_reference_statuses = |response: &Value, user_name: &str| {
        let reference = json!({"type": "item_reference", "id": response["output"][0]["id"]});
        [
            json!({
                "input": [build_user_message("A"), reference, build_user_message("B")],
                "user": user_name,
            }),
            json!({"previous_response_id": response["id"], "user": user_name}),
        ]
        .map(|fields| {
            bridge
                .try_chat_in_format(&RESPONSES, fields)
                .http
                .get_status()
        })
    };
    let stored = create_response(&bridge, json!({"user": "a"}));
    assert_eq!(get_reference_statuses(&stored, "a"), [200, 200]);
    assert_eq!(
        bridge
            .model
            .get_last_request()
            .get_texts_by_role("assistant"),
        ["Done."]
    );
    assert_eq!(get_reference_statuses(&stored, "b"), [404, 400]);
    let unstored = create_response(&bridge, json!({"user": "a", "store": false}));
    assert_eq!(get_reference_statuses(&unstored, "a"), [404, 400]);
}

#[test]
fn identical_responses_are_distinguished_by_item_id() {
    let bridge = TestEnv::new().start_bridge();
    let outputs = ["first", "second"].map(|result| {
        bridge.model.enqueue_responses([call_echo(result)]);
        (
            result,
            create_response(&bridge, json!({"store": false}))["output"][0].take(),
        )
    });
    for (result, output) in outputs {
        create_response(
            &bridge,
            json!({"input": [build_user_message("Go."), output, build_user_message("And?")]}),
        );
        assert_eq!(bridge.model.get_last_request().get_tool_results(), [result]);
    }
}

#[test]
fn keep_alives_are_sent_as_events() {
    let bridge = TestEnv::new()
        .with_env("HEARTBEAT", 0.05)
        .start_streaming_bridge();
    bridge
        .model
        .enqueue_responses([respond_text("Hi.").with_delay()]);
    bridge
        .start_chat(&RESPONSES, json!({}))
        .wait_for_text("event: keepalive");
}
