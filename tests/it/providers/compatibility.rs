//! Provider differences: stream deltas, reasoning fields, unsupported parameters and error formats.

use crate::harness::*;

fn respond_json(status: u16, body: Value) -> MockResponse {
    HttpMessage::new_response(status)
        .with_json_body(body)
        .into()
}

#[test]
fn tool_call_with_finish_reason_stop_is_executed() {
    for bridge in start_in_both_modes(TestEnv::new) {
        assert_eq!(
            bridge.run_tool_calls([call_echo("one").with_finish_reason("stop")]),
            ["one"]
        );
    }
}

#[test]
fn tool_calls_are_assembled_from_provider_specific_deltas() {
    let (a, b) = (r#"{"text":"a"}"#, r#"{"text":"b"}"#);
    let build_function = |arguments: &str| json!({"name": "echo", "arguments": arguments});
    let build_continuation = |arguments: &str| json!({"arguments": arguments});
    let bridge = TestEnv::new().start_streaming_bridge();
    for (case_name, fragments) in [
        (
            "no index",
            json!([
                {
                    "id": "x",
                    "function": build_function(&a[..5]),
                }, {"function": build_continuation(&a[5..])},
                {"id": "y", "function": build_function(b)},
            ]),
        ),
        (
            "no arguments at first",
            json!([
                {"index": 0, "id": "x", "function": {"name": "echo"}},
                {"index": 0, "function": build_continuation(a)},
                {"index": 1, "id": "y", "function": {"name": "echo"}},
                {"index": 1, "function": build_continuation(b)},
            ]),
        ),
        (
            "one index for all",
            json!([
                {"index": 0, "id": "x", "function": build_function(a)},
                {"index": 0, "id": "y", "function": build_function(b)},
            ]),
        ),
        (
            "empty ids",
            json!([
                {"id": "", "function": build_function(a)},
                {"id": "", "function": build_function(b)},
            ]),
        ),
        (
            "interleaved, from 1",
            json!([
                {"index": 1, "id": "x", "function": build_function("")},
                {"index": 2, "id": "y", "function": build_function("")},
                {
                    "index": 1,
                    "function": build_continuation(a),
                }, {"index": 2, "function": build_continuation(b)},
            ]),
        ),
        (
            "id and name repeated, or empty",
            json!([
                {"index": 0, "id": "x", "function": build_function(&a[..5])},
                {"index": 0, "id": "x", "function": build_function(&a[5..])},
                {"index": 1, "id": "y", "function": build_function("")},
                {"index": 1, "id": null, "function": {"name": "", "arguments": b}},
            ]),
        ),
    ] {
        let deltas = fragments
            .get_items()
            .iter()
            .map(|fragment| json!({"tool_calls": [fragment]}));
        assert_eq!(
            bridge.run_tool_calls([respond_text("").with_deltas(deltas)]),
            ["a", "b"],
            "{case_name}"
        );
    }
}

#[test]
fn thought_signature_is_replayed_unchanged() {
    let signature = json!({"google": {"thought_signature": "c2ln=="}});
    let signed = json!({
        "id": "x",
        "function": {"name": "echo", "arguments": "{}"},
        "extra_content": signature,
    });
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge.run_tool_calls([respond_text("").with_fields(json!({"tool_calls": [signed]}))]);
        assert_eq!(
            bridge.model.get_last_request().get_tool_calls()[0]["extra_content"],
            signature
        );
    }
}

#[test]
fn reasoning_is_returned_and_replayed_in_original_field() {
    for (upstream, field) in [
        (Upstream::OpenAi, "reasoning_content"),
        (Upstream::OpenAi, "reasoning"),
        (Upstream::OLLAMA, "thinking"),
    ] {
        for bridge in start_in_both_modes(|| TestEnv::new().with_upstream(upstream)) {
            bridge.model.enqueue_responses([
                call_echo("one").with_fields(json!({field: "I should look."}))
            ]);
            let response = bridge.send_prompt("Go.");
            assert_contains(response.reasoning, "I should look.");
            assert_eq!(response.text, "Done.");
            assert_eq!(
                bridge.model.get_last_request().get_messages()[1][field],
                "I should look."
            );
        }
    }
}

#[test]
fn streamed_reasoning_is_concatenated_for_replay() {
    let bridge = TestEnv::new().start_streaming_bridge();
    let detail = |text| json!([{"type": "reasoning.text", "index": 0, "text": text}]);
    bridge.run_tool_calls([respond_text("").with_deltas([
        json!({"reasoning_content": "First ", "reasoning_details": detail("First ")}),
        json!({"reasoning_content": "look.", "reasoning_details": detail("look.")}),
        json!({
            "tool_calls": [{
                "index": 0,
                "id": "x",
                "function": {"name": "echo", "arguments": "{}"},
            }],
        }),
    ])]);
    let replayed = &bridge.model.get_last_request()["messages"][1];
    assert_eq!(replayed["reasoning_content"], "First look.");
    assert_eq!(
        replayed["reasoning_details"].collect_field("text").concat(),
        "First look."
    );
}

#[test]
fn upstream_keep_alives_and_crlf_are_accepted() {
    let choice = json!({
        "choices": [{
            "index": 0,
            "delta": {"content": "Hi"},
            "message": {"content": "Hi"},
            "finish_reason": "stop",
        }],
    })
    .to_string();
    for bridge in start_in_both_modes(TestEnv::new) {
        let (content_type, body) = if bridge.stream {
            (
                "text/event-stream",
                format!(": OPENROUTER PROCESSING\r\n\r\ndata:{choice}\r\n\r\n"),
            )
        } else {
            ("application/json", format!("\n\n\n{choice}"))
        };
        bridge
            .model
            .enqueue_responses([HttpMessage::new_response(200)
                .with_body(content_type, body)
                .into()]);
        assert_eq!(bridge.send_prompt("Go.").text, "Hi");
    }
}

/// Makes the model reject requests that match `is_invalid`, and asserts that two runs of `action`
/// send only one.
#[track_caller]
fn assert_corrected_once(
    bridge: &Bridge,
    is_invalid: fn(&RecordedRequest) -> bool,
    error: Value,
    action: impl Fn(),
) {
    bridge.model.set_handler(move |model_request| {
        is_invalid(model_request).then(|| respond_json(400, json!({"error": error})))
    });
    action();
    action();
    assert_eq!(
        bridge
            .model
            .get_chat_requests()
            .into_iter()
            .filter(is_invalid)
            .count(),
        1
    );
}

#[test]
fn rejected_stream_options_are_omitted_from_later_requests() {
    let bridge = TestEnv::new().start_streaming_bridge();
    let error = json!({"message": "Unrecognized request argument supplied: stream_options"});
    let send_chat = || {
        assert_eq!(
            bridge
                .try_chat_in_format(&MESSAGES, json!({}))
                .expect_success()
                .text,
            "Done."
        );
    };
    assert_corrected_once(
        &bridge,
        |model_request| model_request.get("stream_options").is_some(),
        error,
        send_chat,
    );
}

#[test]
fn rejected_max_tokens_is_renamed_in_later_requests() {
    let bridge = TestEnv::new().start_bridge();
    let message = "Unsupported parameter: 'max_tokens' is not supported with this model. \
                   Use 'max_completion_tokens' instead.";
    let error = json!({"message": message, "param": "max_tokens", "code": "unsupported_parameter"});
    let send_chat = || {
        assert_eq!(
            bridge
                .try_chat_in_format(&MESSAGES, json!({}))
                .expect_success()
                .text,
            "Done."
        );
    };
    assert_corrected_once(
        &bridge,
        |model_request| model_request.get("max_tokens").is_some(),
        error,
        send_chat,
    );
    assert_eq!(
        bridge.model.get_last_request()["max_completion_tokens"],
        500
    );
}

#[test]
fn reasoning_effort_is_disabled_when_incompatible_with_tools() {
    let bridge = TestEnv::new().start_bridge();
    let message = "Function tools with reasoning_effort are not supported for gpt-5.6 in \
                   /v1/chat/completions. To use function tools, use /v1/responses or set \
                   reasoning_effort to 'none'.";
    let error = json!({"message": message, "param": "reasoning_effort"});
    let is_invalid = |model_request: &RecordedRequest| {
        model_request.has_tool("echo") && model_request["reasoning_effort"] != "none"
    };
    assert_corrected_once(&bridge, is_invalid, error, || {
        assert_eq!(bridge.run_tool_calls([call_echo("one")]), ["one"]);
    });
}

#[test]
fn error_message_is_extracted_from_every_error_format() {
    for bridge in start_in_both_modes(TestEnv::new) {
        for body in [
            json!({"error": {"message": "no credit", "code": 402}}),
            json!([{"error": {"message": "no credit", "status": "FAILED_PRECONDITION"}}]),
            json!({"error": "no credit"}),
            json!({"object": "error", "message": "no credit"}),
            json!({"detail": "no credit"}),
        ] {
            bridge.model.enqueue_responses([respond_json(402, body)]);
            assert_contains(bridge.try_chat(json!({})).expect_failure(402), "no credit");
        }
    }
}

#[test]
fn error_body_with_status_200_is_reported() {
    let error = json!({
        "error": {"message": "provider fell over"},
        "choices": [{"delta": {}, "finish_reason": "error"}],
    });
    let event =
        HttpMessage::new_response(200).with_body("text/event-stream", format!("data: {error}\n\n"));
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge.model.enqueue_responses([if bridge.stream {
            event.clone().into()
        } else {
            respond_json(200, error.clone())
        }]);
        assert_contains(
            bridge.try_chat(json!({})).error.unwrap(),
            "provider fell over",
        );
    }
}

#[test]
fn transient_errors_are_retried_without_duplicate_calls_or_text() {
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge.model.enqueue_responses([
            respond_error(429, "busy"),
            respond_text("A").with_echo_call("one"),
            respond_error(503, "loading"),
            respond_text("B"),
        ]);
        assert_eq!(bridge.send_prompt("Go.").text, "A\nB");
        assert_eq!(bridge.server.get_called_tools(), ["echo"]);
    }
}

#[test]
fn retries_are_limited_to_two_and_skipped_for_quota_errors() {
    let bridge = TestEnv::new().start_bridge();
    bridge
        .model
        .set_handler(|_| Some(respond_error(503, "loading")));
    assert_contains(bridge.try_chat(json!({})).expect_failure(503), "loading");
    assert_eq!(bridge.model.get_request_count(), 3);
    let quota_error = json!({
        "error": {"message": "pay up", "type": "insufficient_quota", "code": "insufficient_quota"},
    });
    bridge
        .model
        .set_handler(move |_| Some(respond_json(429, quota_error.clone())));
    assert_contains(bridge.try_chat(json!({})).expect_failure(429), "pay up");
    assert_eq!(bridge.model.get_request_count(), 4);
}

#[test]
fn duplicate_streamed_call_is_executed_once() {
    let bridge = TestEnv::new().start_streaming_bridge();
    let call = json!({
        "tool_calls": [{
            "index": 0,
            "id": "x",
            "function": {"name": "echo", "arguments": r#"{"text":"a"}"#},
        }],
    });
    assert_eq!(
        bridge.run_tool_calls([respond_text("").with_deltas([call.clone(), call])]),
        ["a"]
    );
}

#[test]
fn non_streaming_response_ignores_empty_delta() {
    let bridge = TestEnv::new().start_bridge();
    let choice = json!({
        "message": {"content": "Paris."},
        "delta": {"content": ""},
        "finish_reason": "stop",
    });
    bridge
        .model
        .enqueue_responses([respond_json(200, json!({"choices": [choice]}))]);
    assert_eq!(bridge.send_prompt("Go.").text, "Paris.");
}

#[test]
fn refusal_field_becomes_text_in_other_api_formats() {
    let bridge = TestEnv::new().start_bridge();
    for api_format in &API_FORMATS[1..] {
        bridge
            .model
            .enqueue_responses([respond_text("").with_fields(json!({"refusal": "I cannot."}))]);
        assert_eq!(
            bridge.try_chat_in_format(api_format, json!({})).text,
            "I cannot."
        );
    }
}

#[test]
fn request_specific_error_sets_no_compatibility_flag() {
    let bridge = TestEnv::new().start_bridge();
    let image = json!({"messages": [build_image_message(&build_data_url(&encode_small_png()))]});
    for message in [
        "Your image is not allowed by our safety system.",
        "Bad value, 'input': 'it does not support tools'",
    ] {
        bridge
            .model
            .enqueue_responses([respond_error(400, message)]);
        assert_contains(bridge.try_chat(image.clone()).expect_failure(400), message);
        bridge.send_chat(image.clone());
        assert!(
            bridge.model.get_last_request().has_tool("echo")
                && bridge.model.get_last_request().get_images().len() == 1
        );
    }
}

#[test]
fn rejected_tool_choice_is_downgraded_incrementally() {
    let bridge = TestEnv::new().start_bridge();
    bridge.model.enqueue_responses([
        respond_error(
            400,
            "Invalid tool_choice; supported string values: auto, required",
        ),
        respond_error(400, "No tool_choice now"),
        call_echo("a"),
    ]);
    bridge.send_chat(json!({"tool_choice": {"type": "function", "function": {"name": "echo"}}}));
    let model_request = bridge.model.get_chat_requests();
    assert_eq!(
        [
            &model_request[1]["tool_choice"],
            &model_request[2]["tool_choice"]
        ],
        [&json!("required"), &Value::Null]
    );
    assert_contains(
        model_request[2].get_texts_by_role("user").concat(),
        "calling a tool",
    );
}
