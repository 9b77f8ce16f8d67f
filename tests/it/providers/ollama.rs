//! Ollama as the upstream: native API, model selection and context length.

use crate::harness::*;

fn create_ollama_env() -> TestEnv {
    TestEnv::new().with_upstream(Upstream::OLLAMA)
}

/// Sends a prompt of about `token_count` tokens, and returns the `num_ctx` that the model received.
#[track_caller]
fn get_context_length(bridge: &Bridge, token_count: usize) -> u64 {
    bridge.send_prompt(&"the ".repeat(token_count));
    bridge.model.get_last_request()["options"]["num_ctx"]
        .as_u64()
        .unwrap_or(4096)
}

#[test]
fn native_api_is_used_with_truncation_disabled() {
    for bridge in start_in_both_modes(create_ollama_env) {
        bridge.model.enqueue_responses([call_echo("one")]);
        let messages = json!([
            {"role": "developer", "content": "Be brief."},
            build_user_message(json!([build_text_block("Go.")])),
        ]);
        bridge.send_chat(json!({
            "messages": messages,
            "max_completion_tokens": 50,
            "temperature": 0,
            "stop": "END",
        }));
        let model_request = bridge.model.get_last_request();
        assert!(model_request.is_native());
        assert_eq!(
            model_request.get_roles(),
            ["system", "user", "assistant", "tool"]
        );
        assert_eq!(model_request.get_messages()[1]["content"], "Go.");
        assert_eq!(model_request.get_messages()[3]["tool_name"], "echo");
        let options = json!({"num_predict": 50, "temperature": 0, "stop": ["END"]});
        assert_json_subset(
            &model_request,
            &json!({"truncate": false, "shift": false, "options": options}),
        );
    }
}

#[test]
fn response_format_maps_to_format_field() {
    let bridge = create_ollama_env().with_tools([]).start_bridge();
    let schema = json!({"type": "object", "required": ["a"]});
    bridge.send_chat(json!({
        "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}},
    }));
    assert_eq!(bridge.model.get_last_request()["format"], schema);
}

#[test]
fn default_model_is_first_chat_model_with_tool_support() {
    let models = &[
        ("embedder", "embedding"),
        ("plain", "completion"),
        ("able", "completion tools"),
    ];
    for (installed, expected) in [(&models[..], "able"), (&models[..2], "plain")] {
        let bridge = TestEnv::new()
            .with_upstream(Upstream::Ollama(installed))
            .start_bridge();
        bridge.send_prompt("Go.");
        assert_eq!(bridge.model.get_last_request()["model"], expected);
    }
}

#[test]
fn missing_model_error_lists_installed_models() {
    for bridge in start_in_both_modes(|| create_ollama_env().with_env("MODEL", "absent")) {
        let error = bridge.try_chat(json!({})).error.unwrap();
        assert_contains(&error, "absent");
        assert_contains(&error, "small");
    }
}

#[test]
fn model_pulled_after_startup_is_detected() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::Ollama(&[]))
        .start_bridge();
    assert_contains(bridge.try_chat(json!({})).error.unwrap(), "ollama pull");
    bridge.model.set_upstream(Upstream::OLLAMA);
    wait_until("a successful response", || {
        bridge.try_chat(json!({})).text == "Done."
    });
}

#[test]
fn context_length_without_tools_doubles_on_demand_and_never_shrinks() {
    for bridge in start_in_both_modes(|| create_ollama_env().with_tools([])) {
        let contexts =
            [10, 5000, 10, 10_000, 10].map(|token_count| get_context_length(&bridge, token_count));
        assert_eq!(contexts, [4096, 8192, 8192, 16384, 16384]);
    }
}

fn list_context_lengths(bridge: &Bridge) -> Vec<Value> {
    let requests = bridge.model.get_chat_requests();
    requests
        .iter()
        .map(|request| request["options"]["num_ctx"].clone())
        .collect()
}

#[test]
fn model_with_tools_is_loaded_with_capacity_for_their_results() {
    let bridge = create_ollama_env().start_bridge();
    bridge.server.set_text_result(&"word ".repeat(3000));
    bridge.run_tool_calls([call_tool("fetch", "{}")]);
    assert_eq!(list_context_lengths(&bridge), [8192, 8192]);
}

#[test]
fn spare_capacity_is_given_up_if_memory_is_short() {
    let bridge = create_ollama_env().start_bridge();
    let error = respond_error(
        500,
        "model requires more system memory (5.1 GiB) than is available",
    );
    bridge.model.enqueue_responses([error]);
    bridge.send_prompt("Go.");
    assert_eq!(list_context_lengths(&bridge), [8192, 4096]);
}

/// Ollama 0.30, with a model that another client has loaded at 4,096 tokens.
fn respond_as_recent_ollama(request: &HttpMessage) -> Option<Vec<u8>> {
    let body = match request.get_path() {
        "/api/version" => json!({"version": "0.30.0-rc1"}),
        "/api/show" => json!({"capabilities": ["completion", "tools"]}),
        "/api/chat" => return None,
        _ => json!({"models": [{"name": "small:latest", "context_length": 4096}]}),
    };
    Some(
        HttpMessage::new_response(200)
            .with_json_body(body)
            .to_bytes(),
    )
}

#[test]
fn recent_ollama_is_not_reloaded_and_shifts_no_context_silently() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::Custom(respond_as_recent_ollama))
        .start_bridge();
    let counts = json!({"prompt_eval_count": 600, "eval_count": 3600});
    bridge
        .model
        .enqueue_responses([respond_text("On and on.").with_closing_fields(counts)]);
    assert_eq!(bridge.send_prompt("Go.").finish, "length");
    let request = bridge.model.get_last_request();
    assert_eq!(
        (request.get("shift"), &request["truncate"]),
        (None, &json!(false))
    );
    assert_eq!(request["options"]["num_ctx"], 4096);
    assert!(
        (3500..4096).contains(&request["options"]["num_predict"].as_u64().unwrap()),
        "{request}"
    );
}

#[test]
fn overflow_error_doubles_context_length() {
    for bridge in start_in_both_modes(|| create_ollama_env().with_tools([])) {
        let overflow = || respond_error(400, "the input length exceeds the context length");
        bridge.model.set_handler(move |model_request| {
            (model_request["options"]["num_ctx"] != 8192).then(overflow)
        });
        assert_eq!(get_context_length(&bridge, 10), 8192);
    }
}

#[test]
fn context_length_is_capped_by_setting_or_model_maximum() {
    for (setting, max_context, prompt_tokens) in [
        ("", 32768, 20_000),
        ("6000", 6000, 4200),
        ("100000", 32768, 20_000),
    ] {
        let bridge = create_ollama_env()
            .with_env("MODEL_CONTEXT", setting)
            .start_bridge();
        assert_eq!(get_context_length(&bridge, prompt_tokens), max_context);
        let response = bridge.try_chat(
            json!({"messages": [build_user_message("the ".repeat(max_context as usize + 500))]}),
        );
        response.expect_failure(400);
        assert_eq!(
            response.http.parse_json()["error"]["code"],
            "context_length_exceeded"
        );
    }
}

#[test]
fn response_that_fills_context_doubles_next_context_length() {
    let bridge = create_ollama_env().with_tools([]).start_bridge();
    let full = json!({
        "message": {"content": "On and"},
        "done": true,
        "done_reason": "length",
        "prompt_eval_count": 96,
        "eval_count": 4000,
    });
    bridge
        .model
        .enqueue_responses([HttpMessage::new_response(200).with_json_body(full).into()]);
    assert_eq!(
        [
            get_context_length(&bridge, 10),
            get_context_length(&bridge, 10)
        ],
        [4096, 8192]
    );
}

#[test]
fn ollama_client_can_preload_and_set_num_ctx() {
    let bridge = create_ollama_env().start_bridge();
    assert_eq!(
        bridge
            .send_request(build_post(
                "/api/chat",
                json!({"model": "Seraphina", "messages": []})
            ))
            .parse_json()["done_reason"],
        "load"
    );
    bridge.send_request(build_post(
        "/api/chat",
        json!({
            "messages": [build_user_message("Go.")],
            "stream": false,
            "options": {"num_ctx": 8192},
        }),
    ));
    assert_eq!(bridge.model.get_last_request()["options"]["num_ctx"], 8192);
}

#[test]
fn reference_inlining_is_bounded_per_request() {
    let build_level = |level: usize| {
        let next = json!({"$ref": format!("#/$defs/d{}", level + 1)});
        (format!("d{level}"), json!({"anyOf": vec![next; 4]}))
    };
    let definitions: Value = (0..7).map(build_level).collect();
    let schema = json!({"$defs": definitions, "properties": {"p": {"$ref": "#/$defs/d0"}}});
    let tools: Value = (0..400)
        .map(|index| {
            json!({
                "type": "function",
                "function": {"name": format!("t{index}"), "parameters": schema},
            })
        })
        .collect();
    let bridge = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .start_bridge();
    bridge.model.set_handler(|_| Some(respond_text("Done.")));
    let request_bytes = tools.to_string().len();
    bridge.send_chat(json!({"tools": tools}));
    let upstream_bytes = bridge.model.get_last_request()["tools"].to_string().len();
    assert!(
        upstream_bytes < 8 * request_bytes,
        "{upstream_bytes} bytes from {request_bytes}"
    );
}
