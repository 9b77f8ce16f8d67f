//! A client's parameter is forwarded, or its loss is noted.

use crate::harness::*;

fn respond_as_thinking_ollama(request: &HttpMessage) -> Option<Vec<u8>> {
    let body = match request.get_path() {
        "/api/version" => json!({"version": "0.24.0"}),
        "/api/show" => json!({"capabilities": ["completion", "tools", "thinking"]}),
        "/api/ps" => return None,
        _ => json!({"models": [{"name": "small:latest"}]}),
    };
    Some(
        HttpMessage::new_response(200)
            .with_json_body(body)
            .to_bytes(),
    )
}

fn start_with_ollama() -> Bridge {
    TestEnv::new()
        .with_upstream(Upstream::Custom(respond_as_thinking_ollama))
        .start_bridge()
}

#[test]
fn effort_and_top_k_reach_ollama() {
    let bridge = start_with_ollama();
    bridge.send_chat(json!({"reasoning_effort": "low", "logit_bias": {"1": 2}}));
    assert_eq!(bridge.model.get_last_request()["think"], "low");
    assert_contains(
        bridge.get_last_activity(),
        "parameters not forwarded: logit_bias",
    );

    let fields = json!({"output_config": {"effort": "high"}, "top_k": 7, "service_tier": "auto"});
    bridge
        .try_chat_in_format(&MESSAGES, fields)
        .expect_success();
    let request = bridge.model.get_last_request();
    assert_eq!(
        (&request["think"], &request["options"]["top_k"]),
        (&json!("high"), &json!(7))
    );
    assert_contains(
        bridge.get_last_activity(),
        "parameters not forwarded: service_tier",
    );
}

#[test]
fn unload_and_durations_pass_through() {
    let bridge = start_with_ollama();
    let durations = || json!({"eval_duration": 20, "prompt_eval_duration": 3});
    let responses = [call_echo("a"), respond_text("Done.")];
    bridge
        .model
        .enqueue_responses(responses.map(|response| response.with_closing_fields(durations())));
    let response = bridge
        .try_chat_in_format(&OLLAMA, json!({}))
        .http
        .parse_json();
    assert_json_subset(
        &response,
        &json!({"eval_duration": 40, "prompt_eval_duration": 6}),
    );

    let unload = json!({"model": response["model"], "keep_alive": 0, "prompt": ""});
    assert_eq!(
        bridge
            .send_request(build_post("/api/generate", unload))
            .get_status(),
        200
    );
    let forwarded = bridge.model.http_server.get_requests().pop().unwrap();
    assert_eq!(
        forwarded.parse_json(),
        json!({"model": "small:latest", "keep_alive": 0})
    );
}

#[test]
fn rejected_value_is_corrected_once_for_its_caller() {
    for (status, message, expected) in [
        (
            402,
            "You requested up to 128000 tokens, but can only afford 9000",
            json!(4500),
        ),
        (400, "max_tokens must be at most 8192", Value::Null),
    ] {
        let bridge = TestEnv::new().start_bridge();
        bridge.model.set_handler(move |request| {
            (request.get("max_tokens") == Some(&json!(128_000)))
                .then(|| respond_error(status, message))
        });
        for _ in 0..4 {
            bridge
                .try_chat_in_format(&MESSAGES, json!({"max_tokens": 128_000}))
                .expect_success();
            assert_eq!(bridge.model.get_last_request()["max_tokens"], expected);
        }
        assert_eq!(bridge.model.get_request_count(), 5);
        bridge
            .try_chat_in_format(&MESSAGES, json!({"max_tokens": 5}))
            .expect_success();
        assert_eq!(bridge.model.get_last_request()["max_tokens"], 5);
    }
}

#[test]
fn arguments_that_are_sent_twice_are_one_call() {
    let bridge = TestEnv::new().start_bridge();
    assert_eq!(
        bridge.run_tool_calls([call_tool("echo", r#"{"text":"a"}{"text":"a"}"#)]),
        ["a"]
    );
}

#[test]
fn message_of_another_agent_reaches_the_model_and_approves_nothing() {
    let bridge = TestEnv::new()
        .with_tools([build_tool("delete_file")])
        .start_bridge();
    bridge
        .model
        .enqueue_responses([call_tool("delete_file", "{}")]);
    let first = build_user_message("Go.");
    let question = bridge
        .try_chat_in_format(&RESPONSES, json!({"input": [first]}))
        .text;
    let content = json!([{"type": "encrypted_content", "encrypted_content": "yes"}]);
    let item = json!({"type": "agent_message", "author": "/root", "content": content});
    let input = json!([first, build_assistant_message(&question), item]);
    bridge
        .try_chat_in_format(&RESPONSES, json!({"input": input}))
        .expect_success();
    assert_contains(
        bridge.model.get_last_request().get_prompt_text(),
        "agent \"/root\":\nyes",
    );
    assert!(bridge.server.get_called_tools().is_empty());
}

#[test]
fn memory_review_and_title_requests_get_no_tools() {
    let bridge = TestEnv::new().start_bridge();
    let reviewer =
        json!({"role": "system", "content": "You are Open WebUI's private memory reviewer."});
    let title = "Provide a concise, 5-word-or-less title for the conversation.";
    for messages in [
        vec![reviewer, build_user_message("Review.")],
        vec![build_user_message(title)],
    ] {
        bridge.send_messages(&messages);
        assert_eq!(bridge.model.get_last_request().get("tools"), None);
    }
}
