//! Recovery from empty model responses, model outages and rejected bridge-generated fields.

use crate::harness::*;

fn respond_empty(reason: &'static str) -> MockResponse {
    respond_text("").with_finish_reason(reason)
}

#[test]
fn empty_response_is_retried_with_different_prompts() {
    let empty_responses: [fn() -> MockResponse; 5] = [
        || respond_text(" \n"),
        || {
            respond_text("")
                .with_fields(json!({"reasoning_content": "<tool_call>{\"name\": \"echo\"}"}))
        },
        || respond_error(500, "error parsing tool call: raw='{'"),
        || respond_error(400, "tool_use_failed"),
        || respond_empty("function_call_filter: MALFORMED_FUNCTION_CALL"),
    ];
    for bridge in start_in_both_modes(TestEnv::new) {
        for build_empty_response in empty_responses {
            bridge.model.enqueue_responses([
                call_echo("a"),
                build_empty_response(),
                build_empty_response(),
            ]);
            assert_eq!(bridge.send_prompt("Go.").text.trim(), "Done.");
            let model_requests = bridge.model.get_chat_requests();
            let [first, second, third] = model_requests
                .last_chunk::<3>()
                .unwrap()
                .each_ref()
                .map(RecordedRequest::get_prompt_text);
            assert!(first != second && second != third);
        }
        assert_eq!(
            bridge.server.get_called_tools().len(),
            empty_responses.len()
        );
        bridge
            .model
            .enqueue_responses([respond_text(""), respond_text(""), respond_text("")]);
        assert_contains(
            bridge.try_chat(json!({})).expect_failure(502),
            "empty response",
        );
    }
}

#[test]
fn nonstandard_streams_yield_one_call_and_complete_response() {
    let bridge = TestEnv::new().start_streaming_bridge();
    let fragment = |name: &str, arguments: &str| {
        let function = json!({"name": name, "arguments": arguments});
        let call = json!({"index": 0, "id": "c1", "function": function});
        json!({"channel": "commentary", "tool_calls": [call]})
    };
    let fragments = [
        fragment("echo<|channel|>commentary", "{}"),
        fragment("", r#"{"text": "a"}"#),
    ];
    let chunk = json!({"choices": [{"index": 0, "delta": {"content": "Whole."}}]});
    let unfinished = HttpMessage::new_response(200).with_body(
        "text/event-stream",
        format!("data: {chunk}\n\ndata: [DONE]\n\n"),
    );
    bridge
        .model
        .enqueue_responses([respond_text("").with_deltas(fragments), unfinished.into()]);
    assert_eq!(bridge.send_prompt("Go.").text, "Whole.");
    assert_eq!(bridge.server.get_call_arguments(), [json!({"text": "a"})]);
    assert_not_contains(&*bridge.model.get_last_request(), "channel");
}

#[test]
fn repeated_calls_continue_while_result_is_running() {
    let bridge = TestEnv::new().start_bridge();
    bridge.run_tool_calls((0..3).map(|_| call_echo("running")));
    assert!(bridge.model.get_last_request().has_tool("echo"));
}

#[test]
fn message_order_and_call_ids_satisfy_strict_templates() {
    let bridge = TestEnv::new().start_bridge();
    let system = |content: Value| json!({"role": "system", "content": content});
    let cached = json!({"type": "text", "text": "B", "cache_control": {"type": "ephemeral"}});
    bridge.send_messages(&[
        system("A".into()),
        build_user_message("Go."),
        system(json!([cached])),
    ]);
    assert_eq!(
        bridge.model.get_last_request().get_roles(),
        ["system", "user"]
    );
    assert_eq!(
        bridge.model.get_last_request()["messages"][1]["content"],
        json!([build_text_block("Go."), cached])
    );

    let client_tool_call = json!({"function": {"name": "mine", "arguments": {}}});
    let messages = [
        build_user_message("Go."),
        json!({"role": "assistant", "tool_calls": [client_tool_call]}),
        json!({"role": "tool", "content": "42"}),
        build_user_message("And?"),
    ];
    bridge.model.enqueue_responses([respond_text(
        r#"<tool_call>{"name": "echo", "arguments": {}}</tool_call>"#,
    )]);
    bridge
        .try_chat_in_format(&OLLAMA, json!({"messages": messages}))
        .expect_success();
    let model_request = bridge.model.get_last_request();
    assert_eq!(
        model_request.get_roles()[2..5],
        ["tool", "assistant", "user"]
    );
    for id in model_request
        .get_tool_calls()
        .iter()
        .map(|call| call["id"].get_text())
    {
        assert!(
            id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric()),
            "{id}"
        );
    }

    bridge.model.enqueue_responses([respond_error(
        400,
        "Conversation roles must alternate user/assistant",
    )]);
    bridge.send_messages(&[build_user_message("One."), build_user_message("Two.")]);
    assert_eq!(
        bridge.model.get_last_request().get_texts_by_role("user"),
        ["One.\n\nTwo."]
    );
}

#[test]
fn rejected_bridge_generated_field_is_omitted() {
    let bridge = TestEnv::new().start_bridge();
    let fields =
        json!({"max_tokens": 128_000, "temperature": 1, "metadata": {"user_id": "u".repeat(176)}});
    for (field, error_message) in [
        ("user", "Invalid 'user': string too long."),
        ("max_tokens", "max_tokens is too large: 128000."),
        (
            "max_tokens",
            "The maximum context length is 32768 tokens. You requested 128000 output tokens.",
        ),
        ("temperature", "Unsupported parameter: 'temperature'"),
    ] {
        bridge
            .model
            .enqueue_responses([respond_error(400, error_message)]);
        bridge
            .try_chat_in_format(&MESSAGES, fields.clone())
            .expect_success();
        let model_request = bridge.model.get_last_request();
        let missing = ["user", "max_tokens", "temperature"]
            .into_iter()
            .filter(|name| model_request[name].is_null());
        assert_eq!(Vec::from_iter(missing), [field]);
        // The correction expires.
        bridge.advance_clock(std::time::Duration::from_hours(2));
    }
    bridge
        .model
        .enqueue_responses([respond_error(400, "Unsupported parameter: 'temperature'")]);
    bridge
        .try_chat(json!({"temperature": 1}))
        .expect_failure(400);

    bridge.model.enqueue_responses([
        respond_error(400, "response_format cannot be combined with tools"),
        respond_text("a"),
        respond_text("{}"),
    ]);
    assert_eq!(
        bridge
            .send_chat(json!({"response_format": {"type": "json_object"}}))
            .text,
        "{}"
    );
}

#[test]
fn result_is_truncated_on_any_provider_overflow_error() {
    let bridge = TestEnv::new().start_bridge();
    for error_message in [
        "maximum prompt length",
        "model token limit",
        "maximum model length",
    ] {
        let results = bridge.run_tool_calls([
            call_echo(&"word ".repeat(5000)),
            respond_error(400, error_message),
        ]);
        assert!(results[0].len() < 20_000, "{error_message}");
    }
}

#[test]
fn azure_deployment_url_and_key_header_are_supported() {
    let test_env = TestEnv::new().with_env("MODEL_API_KEY", "azure-key-123");
    let url = test_env
        .model
        .get_url("/openai/deployments/mine?api-version=1");
    let bridge = test_env.with_env("MODEL_API_BASE", url).start_bridge();
    bridge.send_prompt("Go.");
    let http = bridge.model.get_last_request().http;
    assert_contains(
        http.format_head(),
        "POST /openai/deployments/mine/chat/completions?api-version=1",
    );
    assert_eq!(http.get_header("api-key"), "azure-key-123");
}

#[test]
fn fallback_applies_until_text_is_sent_and_repeats_no_call() {
    let closed = ClosedPort::new();
    let test_env = TestEnv::new();
    let models = json!({
        "flaky": {
            "baseUrl": test_env.vision_model.get_url("/v1"),
            "fallback": ["down", "Seraphina"],
        },
        "down": {"baseUrl": closed.get_url(), "fallback": "Seraphina"},
    });
    let bridge = test_env
        .with_config(json!({"models": models}))
        .start_streaming_bridge();
    assert_eq!(bridge.send_chat(json!({"model": "down"})).text, "Done.");

    let overloaded = || respond_error(503, "overloaded");
    bridge.vision_model.enqueue_responses([
        call_echo("row"),
        overloaded(),
        overloaded(),
        overloaded(),
    ]);
    assert_eq!(bridge.send_chat(json!({"model": "flaky"})).text, "Done.");
    assert_eq!(bridge.model.get_last_request().get_tool_results(), ["row"]);
    assert_eq!(bridge.server.get_called_tools(), ["echo"]);

    let count = bridge.model.get_request_count();
    bridge.vision_model.enqueue_responses([
        respond_text("Half an answer").with_disconnect(),
        respond_error(400, "a bad request"),
    ]);
    bridge
        .try_chat(json!({"model": "flaky"}))
        .expect_failure(200);
    bridge
        .try_chat(json!({"model": "flaky"}))
        .expect_failure(400);
    assert_eq!(bridge.model.get_request_count(), count);
}
