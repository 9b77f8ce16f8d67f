//! Cache hints for hosted providers, cached tokens in the usage, and the progress of a long prompt.

use crate::harness::*;

/// Returns the index and the marker of each message whose last part has one.
fn list_markers(request: &RecordedRequest) -> Vec<(usize, Value)> {
    let markers = request.get_messages().iter().map(|message| {
        assert!(message.get("cache_control").is_none(), "{request}");
        message["content"]
            .get_items_or_empty()
            .last()
            .and_then(|part| part.get("cache_control"))
    });
    markers
        .enumerate()
        .filter_map(|(index, marker)| Some((index, marker?.clone())))
        .collect()
}

fn build_marked_request() -> Value {
    let marker = json!({"type": "ephemeral", "ttl": "1h"});
    let build_content = |text| json!([{"type": "text", "text": text, "cache_control": marker}]);
    json!({
        "system": build_content("Be brief."),
        "messages": [
            build_user_message(build_content("Hi.")),
            {"role": "assistant", "content": build_content("Hello.")},
            build_user_message(build_content("Go.")),
        ],
    })
}

#[test]
fn anthropic_model_gets_client_markers_and_one_for_each_round() {
    let bridge = TestEnv::new()
        .with_env("MODEL", "anthropic/claude-sonnet-5")
        .with_env("TOOL_APPROVAL", "off")
        .start_bridge();
    bridge.model.enqueue_responses([call_echo("a")]);
    bridge
        .try_chat_in_format(&MESSAGES, build_marked_request())
        .expect_success();
    let (own, client) = (
        json!({"type": "ephemeral"}),
        json!({"type": "ephemeral", "ttl": "1h"}),
    );
    let requests = bridge.model.get_chat_requests();
    assert_eq!(
        list_markers(&requests[0]),
        [0, 1, 2, 3].map(|index| (index, client.clone()))
    );
    assert_eq!(
        list_markers(&requests[1]),
        [
            (0, client.clone()),
            (2, client.clone()),
            (3, client),
            (5, own.clone())
        ]
    );

    bridge.send_messages(&[
        json!({"role": "system", "content": "Be brief."}),
        build_user_message("Go."),
    ]);
    assert_eq!(
        list_markers(&bridge.model.get_last_request()),
        [(0, own.clone()), (1, own)]
    );

    bridge
        .model
        .enqueue_responses([respond_error(400, "unknown field cache_control")]);
    bridge.send_prompt("Go.");
    assert_not_contains(bridge.model.get_last_request(), "cache_control");
}

#[test]
fn other_models_get_no_markers() {
    for upstream in [Upstream::OpenAi, Upstream::OLLAMA] {
        let bridge = TestEnv::new().with_upstream(upstream).start_bridge();
        bridge
            .try_chat_in_format(&MESSAGES, build_marked_request())
            .expect_success();
        assert_not_contains(bridge.model.get_last_request(), "cache");
    }
}

#[test]
fn openai_model_gets_the_clients_cache_key_or_one_for_the_conversation() {
    let bridge = TestEnv::new().with_env("MODEL", "gpt-5.2").start_bridge();
    let get_key = || {
        bridge.model.get_last_request()["prompt_cache_key"]
            .get_text()
            .to_owned()
    };
    bridge
        .try_chat_in_format(&RESPONSES, json!({"prompt_cache_key": "thread-1"}))
        .expect_success();
    assert_eq!(get_key(), "thread-1");
    bridge
        .model
        .enqueue_responses([respond_error(400, "unknown field prompt_cache_key")]);
    bridge
        .try_chat_in_format(&RESPONSES, json!({"prompt_cache_key": "thread-1"}))
        .expect_success();
    assert_not_contains(bridge.model.get_last_request(), "prompt_cache_key");

    let mut chat = Chat::new(&bridge);
    chat.send_message("First.", []);
    let key = get_key();
    chat.send_message("Second.", [call_echo("a")]);
    assert_eq!(get_key(), key);
    bridge.send_prompt("Another chat.");
    assert_ne!(get_key(), key);
}

#[test]
fn cached_tokens_are_reported_in_every_api_and_in_telemetry() {
    let usage = json!({"prompt_tokens": 1000});
    let details = json!({"prompt_tokens_details": {"cached_tokens": 900}});
    for (upstream, fields) in [
        (
            Upstream::OpenAi,
            json!({"usage": merge_json(usage.clone(), details)}),
        ),
        (
            Upstream::OpenAi,
            json!({"usage": merge_json(usage.clone(), json!({"prompt_cache_hit_tokens": 900}))}),
        ),
        (
            Upstream::LLAMA_CPP,
            json!({"usage": usage, "timings": {"cache_n": 900}}),
        ),
        (
            Upstream::OLLAMA,
            json!({"prompt_eval_count": 1000, "prompt_eval_cached_count": 900}),
        ),
    ] {
        for bridge in start_in_both_modes(|| TestEnv::new().with_upstream(upstream)) {
            for (api_format, expected) in [
                (&OPENAI, r#""prompt_tokens_details":{"cached_tokens":900}"#),
                (&OLLAMA, r#""prompt_eval_cached_count":900"#),
                (
                    &RESPONSES,
                    r#""input_tokens":1000,"input_tokens_details":{"cached_tokens":900}"#,
                ),
                (
                    &MESSAGES,
                    r#""input_tokens":100,"cache_read_input_tokens":900"#,
                ),
            ] {
                bridge
                    .model
                    .enqueue_responses([respond_text("Hi.").with_closing_fields(fields.clone())]);
                let options = bridge.stream.then(|| json!({"include_usage": true}));
                let options = json!({"stream_options": options});
                assert_contains(
                    bridge
                        .try_chat_in_format(api_format, options)
                        .http
                        .get_text(),
                    expected,
                );
                assert_json_subset(
                    &bridge.get_last_activity(),
                    &json!({"tokens": {"prompt": 1000, "cached": 900}}),
                );
            }
            let metrics = bridge.send_request(build_get("/metrics"));
            assert_contains(
                metrics.get_text(),
                r#"flybridge_tokens_total{kind="cached"} 3600"#,
            );
        }
    }
}

#[test]
fn llama_server_progress_is_traced_once_the_prompt_is_slow() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::LLAMA_CPP)
        .start_streaming_bridge();
    let events = [(0, 0), (2048, 30_000), (3000, 44_000)].map(|(processed, milliseconds)| {
        let progress = json!({"total": 3000, "processed": processed, "time_ms": milliseconds});
        json!({"choices": [{"delta": {"content": null}}], "prompt_progress": progress})
    });
    let last = json!({"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]});
    let body = String::from_iter(
        events
            .iter()
            .chain([&last])
            .map(|event| format!("data: {event}\n\n")),
    );
    bridge
        .model
        .enqueue_responses([HttpMessage::new_response(200)
            .with_body("text/event-stream", body)
            .into()]);
    let response = bridge.send_prompt("Go.");
    assert_eq!(
        response.reasoning,
        "[model] prompt: at 2048 of 3000 tokens, 30000 ms\n"
    );
    assert_eq!(bridge.model.get_last_request()["return_progress"], true);
}

#[test]
fn long_prompt_is_announced_once_ollama_is_known_to_be_slow() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .start_streaming_bridge();
    let timing = json!({"prompt_eval_count": 500, "prompt_eval_duration": 10_000_000_000_u64});
    bridge
        .model
        .enqueue_responses([respond_text("Hi.").with_closing_fields(timing)]);
    assert_eq!(bridge.send_prompt("Go.").reasoning, "");
    assert_contains(
        bridge.send_prompt(&"word ".repeat(1500)).reasoning,
        "[model] prompt: at 505 of 2",
    );
    assert_eq!(bridge.send_prompt("Go.").reasoning, "");
}
