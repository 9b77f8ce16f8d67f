//! Minimal versions of the requests that real applications send. `make apps` runs the applications.

use crate::harness::*;

const TASK: &str = "### Task:\nName this chat.\n<chat_history>\nUSER: add a row\n</chat_history>";

fn get_exposed_tools(bridge: &Bridge, request: HttpMessage) -> Vec<String> {
    assert_eq!(bridge.send_request(request).get_status(), 200);
    bridge.model.get_last_request().get_tool_names()
}

#[test]
fn background_requests_expose_no_bridge_tools() {
    let test_env = TestEnv::new().with_tools([build_tool("echo")]);
    test_env
        .server
        .update_script(|script| script.instructions = Some("Use echo."));
    let bridge = test_env.start_bridge();
    let chat = |messages: Value| OPENAI.build_request(false, json!({"messages": messages}));
    let codex = |kind| {
        RESPONSES
            .build_request(true, json!({}))
            .with_header("x-codex-turn-metadata", json!({"request_kind": kind}))
    };
    let titles = json!({"role": "system", "content": "You are a title generator."});
    for request in [
        chat(json!([build_user_message(TASK)])),
        chat(json!([titles, build_user_message("add a row")])),
        codex("compaction"),
        MESSAGES
            .build_request(true, json!({}))
            .with_header("User-Agent", "claude-cli/2"),
        OPENAI.build_request(false, json!({"model": "Seraphina-no-tools"})),
    ] {
        assert_eq!(get_exposed_tools(&bridge, request), [""; 0]);
        assert_not_contains(
            bridge.model.get_last_request().get_prompt_text(),
            "Use echo.",
        );
    }
    let retrieved = "### Task:\nAnswer from <context>a <chat_history></context>\nadd a row";
    for request in [chat(json!([build_user_message(retrieved)])), codex("turn")] {
        assert_eq!(get_exposed_tools(&bridge, request), ["echo"]);
    }
}

#[test]
fn client_tools_do_not_evict_bridge_tools() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .start_bridge();
    let build_function = |n| {
        let function = json!({"name": format!("own{n}"), "description": "word ".repeat(180)});
        json!({"type": "function", "function": function})
    };
    bridge.send_chat(json!({"tools": (0..36).map(build_function).collect::<Value>()}));
    assert_eq!(
        bridge.model.get_last_request().get_tool_names().len(),
        36 + 4
    );
}

#[test]
fn context_overflow_returns_error_that_triggers_compaction() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::LLAMA_CPP)
        .start_streaming_bridge();
    let long = "word ".repeat(9000);
    let response =
        bridge.try_chat_in_format(&MESSAGES, json!({"messages": [build_user_message(&*long)]}));
    assert!(
        response
            .expect_failure(400)
            .starts_with("prompt is too long")
    );
    assert_contains(response.expect_failure(400), "MODEL_CONTEXT");

    let request = RESPONSES.build_request(true, json!({"input": long}));
    RESPONSES
        .parse_response(bridge.send_request(request.clone()))
        .expect_failure(400);
    let events = bridge
        .send_request(request.with_header("x-codex-turn-metadata", r#"{"request_kind":"turn"}"#));
    assert_contains(events.get_text(), "event: response.failed");
    assert_contains(events.get_text(), "context_length_exceeded");
}

#[test]
fn unsupported_blocks_in_history_are_accepted() {
    let bridge = TestEnv::new().start_bridge();
    let pdf = json!({"type": "document", "source": {"type": "base64", "data": "AAAA"}});
    let reference = json!({"type": "tool_reference", "tool_name": "Grep"});
    let messages = json!([
        build_user_message(json!([{"type": "audio"}])),
        {"role": "assistant", "content": [
            {"type": "server_tool_use"},
            {"type": "tool_use", "id": "c1", "name": "mine", "input": {}},
        ]},
        build_user_message(json!([
            {"type": "tool_result", "tool_use_id": "c1", "content": [pdf, reference]}
        ])),
    ]);
    bridge
        .try_chat_in_format(&MESSAGES, json!({"messages": messages}))
        .expect_success();
    assert_contains(
        bridge.model.get_last_request().get_prompt_text(),
        "audio block was left out",
    );
    assert_contains(
        &bridge.model.get_last_request().get_tool_results()[0],
        "Grep",
    );

    let fresh = json!({"messages": [build_user_message(json!([{"type": "audio"}]))]});
    assert_contains(
        bridge
            .try_chat_in_format(&MESSAGES, fresh)
            .expect_failure(400),
        "audio",
    );
}

#[test]
fn provider_hosted_tool_is_ignored_or_rejected() {
    let bridge = TestEnv::new().start_bridge();
    let search = json!({"type": "web_search_20250305", "name": "web_search"});
    let alone = bridge.try_chat_in_format(&MESSAGES, json!({"tools": [search]}));
    assert_contains(alone.expect_failure(400), "web_search");
    assert_eq!(bridge.model.get_request_count(), 0);

    for (api_format, search) in [
        (MESSAGES, search),
        (RESPONSES, json!({"type": "web_search"})),
    ] {
        let tools = json!([
            search,
            (api_format.build_client_tool)(json!({"type": "object", "properties": {}}))
        ]);
        let response = bridge
            .try_chat_in_format(&api_format, json!({"tools": tools}))
            .expect_success();
        assert_eq!(
            response.http.parse_json()["ignored_tools"],
            json!(["web_search"])
        );
    }
}

#[test]
fn claude_code_billing_header_is_removed_from_system_prompt() {
    let bridge = TestEnv::new().start_bridge();
    let system = json!([
        build_text_block("x-anthropic-billing-header: v=1;"),
        build_text_block("Be brief.")
    ]);
    bridge
        .try_chat_in_format(&MESSAGES, json!({"system": system}))
        .expect_success();
    assert_eq!(
        bridge.model.get_last_request().get_texts_by_role("system"),
        ["Be brief."]
    );
}

#[test]
fn ollama_generate_runs_tool_loop_and_loads_models() {
    let bridge = TestEnv::new().start_bridge();
    let generate = |fields| {
        bridge.send_request(build_post(
            "/api/generate",
            merge_json(json!({"model": "Seraphina", "stream": false}), fields),
        ))
    };
    bridge
        .model
        .enqueue_responses([call_echo("one"), respond_text("Hi.")]);
    let response = generate(json!({"prompt": "Go.", "system": "Be brief.", "suffix": ""}));
    assert_json_subset(
        &response.parse_json(),
        &json!({"response": "Hi.", "done": true, "tool_used": true}),
    );
    assert_eq!(
        bridge.model.get_last_request().get_texts_by_role("system"),
        ["Be brief."]
    );

    assert_eq!(
        generate(json!({"prompt": ""})).parse_json()["done_reason"],
        "load"
    );
    assert_eq!(
        generate(json!({"keep_alive": 0})).parse_json()["done_reason"],
        "unload"
    );
    assert_eq!(
        generate(json!({"prompt": "a", "raw": true})).get_status(),
        400
    );
    assert_eq!(bridge.model.get_request_count(), 2);
}

#[test]
fn ollama_tool_calls_have_index() {
    let bridge = TestEnv::new().start_bridge();
    bridge
        .model
        .enqueue_responses([call_tool("mine", "{}").with_tool_call("mine", "{}")]);
    let response = bridge.try_chat_in_format(
        &OLLAMA,
        json!({"tools": [(OLLAMA.build_client_tool)(json!({"type": "object", "properties": {}}))]}),
    );
    assert_eq!(
        response.http.parse_json()["message"]["tool_calls"][1]["function"]["index"],
        1
    );
}
