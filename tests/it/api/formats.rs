//! The same scenarios in all four API formats, and the related routes.

use crate::harness::*;

/// Runs `scenario` in each API format, streaming and non-streaming.
fn run_in_every_api_format(
    create_env: impl Fn() -> TestEnv,
    scenario: impl Fn(&Bridge, &ApiFormat),
) {
    for api_format in &API_FORMATS {
        eprintln!("API format: {}", api_format.path);
        start_in_both_modes(&create_env).for_each(|bridge| scenario(&bridge, api_format));
    }
}

fn build_tools_field(api_format: &ApiFormat) -> Value {
    json!({
        "tools": [
            (api_format.build_client_tool)(json!({
                "type": "object",
                "properties": {"n": {"type": "integer"}},
            })),
        ],
    })
}

#[test]
fn text_response_is_returned() {
    run_in_every_api_format(TestEnv::new, |bridge, api_format| {
        let response = bridge
            .try_chat_in_format(api_format, json!({}))
            .expect_success();
        assert_eq!(
            [response.text, response.finish],
            ["Done.", api_format.finish_reasons[0]]
        );
        assert_contains(response.model, "Seraphina");
        assert_eq!(
            bridge.model.get_last_request().get_texts_by_role("user"),
            ["Go."]
        );
    });
}

#[test]
fn tool_rounds_report_reasoning_and_usage() {
    run_in_every_api_format(TestEnv::new, |bridge, api_format| {
        let thinking = |reasoning| json!({"reasoning_content": reasoning});
        bridge.model.enqueue_responses([
            respond_text("A")
                .with_echo_call("one")
                .with_fields(thinking("Hmm.")),
            respond_text("B").with_fields(thinking("Aha.")),
        ]);
        let includes_usage = bridge.stream && api_format.path == OPENAI.path;
        let fields = if includes_usage {
            json!({"stream_options": {"include_usage": true}})
        } else {
            json!({})
        };
        let response = bridge
            .try_chat_in_format(api_format, fields)
            .expect_success();
        assert!(response.calls.is_empty());
        assert_eq!(
            [response.text, response.finish],
            ["A\nB", api_format.finish_reasons[0]]
        );
        assert!(
            response.reasoning.starts_with("Hmm.") && response.reasoning.ends_with("Aha."),
            "{}",
            response.reasoning
        );
        if api_format.has_agent_clients {
            assert_eq!(response.usage, Some((10, 10)));
            assert_contains(
                response.http.get_text(),
                r#""total_usage":{"input_tokens":20,"#,
            );
        } else {
            assert_eq!(response.usage, Some((20, 10)));
        }
    });
}

#[test]
fn client_tool_calls_are_returned() {
    run_in_every_api_format(TestEnv::new, |bridge, api_format| {
        bridge.model.enqueue_responses([respond_text("Wait.")
            .with_tool_call("mine", r#"{"n":1}"#)
            .with_tool_call("mine", r#"{"n":2}"#)]);
        let response = bridge
            .try_chat_in_format(api_format, build_tools_field(api_format))
            .expect_success();
        assert_eq!(
            response.format_calls(),
            [r#"mine({"n":1})"#, r#"mine({"n":2})"#]
        );
        assert_eq!(
            [response.text.trim_end(), &response.finish],
            ["Wait.", api_format.finish_reasons[1]]
        );
        assert_eq!(
            bridge.model.get_last_request().get_schema("mine")["properties"]["n"]["type"],
            "integer"
        );
    });
}

#[test]
fn system_prompt_image_and_client_tool_result_are_forwarded() {
    for upstream in [
        Upstream::OpenAi,
        Upstream::Ollama(&[("big", "completion tools vision")]),
    ] {
        run_in_every_api_format(
            || TestEnv::new().with_upstream(upstream),
            |bridge, api_format| {
                bridge
                    .try_chat_in_format(
                        api_format,
                        merge_json(
                            build_tools_field(api_format),
                            (api_format.build_conversation)(&encode_small_png()),
                        ),
                    )
                    .expect_success();
                let model_request = bridge.model.get_last_request();
                assert_eq!(
                    model_request.get_roles(),
                    ["system", "user", "assistant", "tool"]
                );
                assert_contains(&model_request.get_texts_by_role("system")[0], "Be brief.");
                assert_contains(&model_request.get_texts_by_role("user")[0], "What is this?");
                assert_eq!(model_request.get_images(), [encode_small_png()]);
                assert_eq!(
                    model_request.get_tool_calls()[0]["function"]["name"],
                    "mine"
                );
                assert_eq!(model_request.get_tool_results(), ["42"]);
                assert_eq!(
                    *model_request
                        .get("max_tokens")
                        .unwrap_or(&model_request["options"]["num_predict"]),
                    77
                );
            },
        );
    }
}

#[test]
fn format_specific_parameters_are_translated() {
    let bridge = TestEnv::new().start_bridge();
    let schema = json!({"type": "object", "required": ["a"]});
    let format =
        json!({"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}});
    let forced = json!({"tool_choice": {"type": "function", "function": {"name": "echo"}}});
    for (api_format, fields, expected) in [
        (OLLAMA, json!({"format": schema}), format.clone()),
        (
            OLLAMA,
            json!({"options": {"temperature": 0.5, "stop": ["END"]}}),
            json!({"temperature": 0.5, "stop": ["END"]}),
        ),
        (
            OLLAMA,
            json!({"keep_alive": "5m", "options": {"num_ctx": 8192}}),
            json!({"keep_alive": null, "options": null}),
        ),
        (
            RESPONSES,
            json!({"text": {"format": {"type": "json_schema", "name": "x", "schema": schema}}}),
            format,
        ),
        (
            RESPONSES,
            json!({"reasoning": {"effort": "low"}}),
            json!({"reasoning_effort": "low", "reasoning": null}),
        ),
        (
            RESPONSES,
            json!({"tool_choice": {"type": "function", "name": "echo"}}),
            forced.clone(),
        ),
        (
            MESSAGES,
            json!({"tool_choice": {"type": "tool", "name": "echo"}}),
            forced,
        ),
        (
            MESSAGES,
            json!({"tool_choice": {"type": "any"}}),
            json!({"tool_choice": "required"}),
        ),
        (
            MESSAGES,
            json!({"stop_sequences": ["END"]}),
            json!({"stop": ["END"], "stop_sequences": null}),
        ),
    ] {
        bridge
            .try_chat_in_format(&api_format, fields)
            .expect_success();
        assert_json_subset(&bridge.model.get_last_request(), &expected);
    }
}

#[test]
fn tool_history_is_restored_in_next_turn() {
    run_in_every_api_format(TestEnv::new, |bridge, api_format| {
        bridge.model.enqueue_responses([call_echo("4711")]);
        bridge
            .try_chat_in_format(api_format, json!({}))
            .expect_success();
        let field = if api_format.path == RESPONSES.path {
            "input"
        } else {
            "messages"
        };
        bridge
            .try_chat_in_format(
                api_format,
                json!({
                    field: [
                        build_user_message("Go."),
                        build_assistant_message("Done."),
                        build_user_message("And?"),
                    ]
                }),
            )
            .expect_success();
        assert_eq!(bridge.model.get_last_request().get_tool_results(), ["4711"]);
    });
}

#[test]
fn token_limit_sets_finish_reason() {
    run_in_every_api_format(TestEnv::new, |bridge, api_format| {
        bridge
            .model
            .enqueue_responses([respond_text("One, two").with_finish_reason("length")]);
        let response = bridge
            .try_chat_in_format(api_format, json!({}))
            .expect_success();
        assert_eq!(
            [response.text, response.finish],
            ["One, two", api_format.finish_reasons[2]]
        );
    });
}

#[test]
fn error_before_stream_sets_http_status() {
    run_in_every_api_format(TestEnv::new, |bridge, api_format| {
        bridge
            .model
            .enqueue_responses([respond_error(400, "not today")]);
        assert_contains(
            bridge
                .try_chat_in_format(api_format, json!({}))
                .expect_failure(400),
            "not today",
        );
        let request = api_format.build_request(bridge.stream, json!({}));
        api_format
            .parse_response(bridge.send_request(request.clone().without_header("Authorization")))
            .expect_failure(401);
        api_format
            .parse_response(bridge.send_request(request.clone().with_json_body("{oops")))
            .expect_failure(400);
        api_format
            .parse_response(bridge.send_request(request.with_json_body("[]")))
            .expect_failure(400);
    });
}

#[test]
fn error_during_stream_is_reported() {
    run_in_every_api_format(TestEnv::new, |bridge, api_format| {
        bridge.model.enqueue_responses([
            respond_text("A").with_echo_call("one"),
            respond_error(400, "gave up"),
        ]);
        let final_status = if api_format.has_agent_clients {
            400
        } else {
            424
        };
        let status = if bridge.stream { 200 } else { final_status };
        assert_contains(
            bridge
                .try_chat_in_format(api_format, json!({}))
                .expect_failure(status),
            "gave up",
        );
    });
}

#[test]
fn keep_alives_are_valid_in_every_api_format() {
    for api_format in &API_FORMATS {
        let bridge = TestEnv::new()
            .with_env("HEARTBEAT", 0.05)
            .start_streaming_bridge();
        bridge
            .model
            .enqueue_responses([respond_text("Hi.").with_delay()]);
        let mut chat = bridge.start_chat(api_format, json!({}));
        for _ in 0..4 {
            let before = chat.peek_received().len();
            wait_until("a keep-alive", || chat.peek_received().len() > before);
        }
        bridge.model.resume_responses();
        assert_eq!(
            api_format
                .parse_response(chat.read_response())
                .expect_success()
                .text,
            "Hi."
        );
    }
}

#[test]
fn routes_accept_missing_v1_prefix_and_query_string() {
    let bridge = TestEnv::new().start_bridge();
    for api_format in &API_FORMATS {
        let path = api_format.path.trim_start_matches("/v1").to_owned() + "?beta=true";
        let request = build_post(&path, api_format.build_request(false, json!({})).get_text());
        assert_eq!(
            api_format
                .parse_response(bridge.send_request(request))
                .expect_success()
                .text,
            "Done."
        );
    }
    assert_eq!(
        bridge.send_request(build_get("/models")).parse_json()["data"].collect_field("id"),
        ["Seraphina", "Seraphina-no-tools"]
    );
}

#[test]
fn ollama_chat_streams_by_default() {
    let response = TestEnv::new().start_bridge().send_request(build_post(
        "/api/chat",
        json!({"model": "Seraphina:latest", "messages": [build_user_message("Go.")]}),
    ));
    assert_contains(response.get_header("Content-Type"), "ndjson");
}

#[test]
fn ollama_metadata_endpoints_return_required_fields() {
    let bridge = TestEnv::new().with_vision_model().start_bridge();
    assert_eq!(
        bridge
            .send_bytes(HttpMessage::new_request("HEAD", "/").to_bytes())
            .read_response_head()
            .get_status(),
        200
    );
    let version = bridge.send_request(build_get("/api/version")).parse_json();
    assert!(
        version["version"]
            .get_text()
            .split('.')
            .all(|part| part.parse::<u32>().is_ok()),
        "{version}"
    );
    assert!(bridge.send_request(build_get("/api/ps")).parse_json()["models"].is_array());

    let tag = &bridge.send_request(build_get("/api/tags")).parse_json()["models"][0];
    assert_contains(&tag["model"], "Seraphina");
    assert!(
        tag["size"].is_u64()
            && ["name", "digest", "modified_at"]
                .iter()
                .all(|field| tag[field].is_string()),
        "{tag}"
    );
    let details = ["format", "family", "parameter_size", "quantization_level"];
    assert!(
        details
            .iter()
            .all(|field| tag["details"][field].is_string()),
        "{tag}"
    );

    let model_details = bridge
        .send_request(build_post("/api/show", json!({"model": tag["model"]})))
        .parse_json();
    assert!(model_details["model_info"].is_object());
    for capability in ["completion", "tools", "vision"] {
        assert_contains(&model_details["capabilities"], capability);
    }
}

#[test]
fn unknown_response_id_and_model_management_are_rejected() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .start_bridge();
    let response = bridge.try_chat_in_format(&RESPONSES, json!({"previous_response_id": "resp_1"}));
    assert_contains(response.expect_failure(400), "previous_response_id");
    for (method, path) in [
        ("POST", "/api/pull"),
        ("POST", "/api/create"),
        ("DELETE", "/api/delete"),
    ] {
        let response = bridge.send_request(
            HttpMessage::new_request(method, path).with_json_body(json!({"model": "small"})),
        );
        assert!(
            response.get_status() >= 400 && response.parse_json()["error"].is_string(),
            "{response}"
        );
        assert!(
            bridge
                .model
                .get_requests()
                .iter()
                .all(|request| request.get_path() != path)
        );
    }
}

#[test]
fn count_tokens_does_not_call_model() {
    let bridge = TestEnv::new().with_tools([]).start_bridge();
    let request = build_post(
        "/v1/messages/count_tokens",
        json!({"messages": [build_user_message("word ".repeat(1000))]}),
    );
    let count = bridge.send_request(request).parse_json()["input_tokens"]
        .as_u64()
        .unwrap();
    assert!((800..2500).contains(&count), "{count}");
    assert_eq!(bridge.model.get_request_count(), 0);
}

#[test]
fn embedding_requests_are_forwarded() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .start_bridge();
    for path in ["/v1/embeddings", "/api/embed"] {
        let body = json!({"model": "embedder", "input": ["a fly"]});
        assert_contains(
            bridge.send_request(build_post(path, &body)).parse_json(),
            "[0.25,0.5]",
        );
        let forwarded = bridge
            .model
            .get_requests()
            .into_iter()
            .find(|request| request.get_path() == path);
        assert_eq!(forwarded.unwrap().parse_json(), body);
    }
}
