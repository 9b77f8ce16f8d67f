//! Prompt-based tool calling for models without native tool calls, and its automatic detection.

use crate::harness::*;

const PROMPTED_CALL: &str =
    r#"{"say": "I need \"it\"", "use": {"tool": "echo", "params": {"text": "plum"}}}"#;

fn create_prompt_mode_env() -> TestEnv {
    TestEnv::new().with_env("TOOL_MODE", "prompt")
}

/// Runs one round of prompt-based tool calling and checks the response and the prompt.
#[track_caller]
fn assert_prompted_call_works(bridge: &Bridge) {
    bridge.model.enqueue_responses([
        respond_text(PROMPTED_CALL),
        respond_text(r#"{"say": "It is a fruit.", "use": null}"#),
    ]);
    let response = bridge.send_prompt("Go.");
    assert_eq!(response.text, "I need \"it\"\nIt is a fruit.");
    assert_eq!(response.tool_used, Some(true));
    let model_request = bridge.model.get_last_request();
    assert!(
        model_request.get_tool_names().is_empty() && model_request.get_tool_results().is_empty(),
        "{model_request}"
    );
    assert_contains(
        &model_request.get_texts_by_role("system")[0],
        "The echo tool",
    );
    assert_contains(
        model_request.get_texts_by_role("user").pop().unwrap(),
        "plum",
    );
}

#[test]
fn client_receives_only_say_field() {
    start_in_both_modes(create_prompt_mode_env)
        .for_each(|bridge| assert_prompted_call_works(&bridge));
}

#[test]
fn response_without_use_field_is_final() {
    for bridge in start_in_both_modes(create_prompt_mode_env) {
        for (model_text, expected) in [
            (r#"{"say": "Caf\u00e9 \ud83c\udf27"}"#, "Café 🌧"),
            ("```json\n{\"say\": \"Hi.\", \"use\": null}\n```", "Hi."),
            (r#"{"use": null, "say": "Hi."}"#, "Hi."),
            ("Plain words, {with} braces.", "Plain words, {with} braces."),
            (r#"{"city": "Paris"}"#, r#"{"city": "Paris"}"#),
        ] {
            bridge.model.enqueue_responses([respond_text(model_text)]);
            assert_eq!(bridge.send_prompt("Go.").text, expected);
        }
    }
}

#[test]
fn say_field_is_streamed_incrementally() {
    let bridge = create_prompt_mode_env().start_streaming_bridge();
    bridge
        .model
        .enqueue_responses([respond_text(r#"{"say": "Zq."#).with_stall()]);
    bridge.start_chat(&OPENAI, json!({})).wait_for_text("Zq.");
}

#[test]
fn truncated_use_field_is_not_executed_or_returned() {
    for bridge in start_in_both_modes(create_prompt_mode_env) {
        bridge
            .model
            .enqueue_responses([respond_text(PROMPTED_CALL.trim_end_matches("um\"}}}"))
                .with_finish_reason("length")]);
        let response = bridge.send_prompt("Go.");
        assert_eq!(
            [response.text, response.finish],
            ["I need \"it\"", "length"]
        );
        assert!(bridge.server.get_called_tools().is_empty());
    }
}

#[test]
fn client_system_prompt_is_preserved() {
    let bridge = create_prompt_mode_env().start_bridge();
    bridge.send_messages(&[
        json!({"role": "system", "content": "Be brief."}),
        build_user_message("Go."),
    ]);
    let prompts = bridge.model.get_last_request().get_texts_by_role("system");
    assert_eq!(
        prompts.len(),
        1,
        "many chat templates accept only one system message"
    );
    assert_contains(&prompts[0], "Be brief.");
}

#[test]
fn auto_mode_reads_capabilities_and_constrains_format() {
    for (upstream, format) in [
        (Upstream::Ollama(&[("plain", "completion")]), "format"),
        (
            Upstream::LlamaCpp {
                tools: false,
                vision: false,
                context: 8192,
            },
            "response_format",
        ),
    ] {
        for bridge in start_in_both_modes(|| TestEnv::new().with_upstream(upstream)) {
            assert_prompted_call_works(&bridge);
            assert_eq!(bridge.model.get_request_count(), 2);
            let first = &bridge.model.get_chat_requests()[0];
            assert_contains(&first[format], "echo");
            assert!(
                !first.get_texts_by_role("assistant").is_empty(),
                "no example turns: {first}"
            );
        }
    }
}

#[test]
fn auto_mode_caches_tool_rejection() {
    for (status, error_message) in [
        (400, "plain:latest does not support tools"),
        (
            400,
            "\"auto\" tool choice requires --enable-auto-tool-choice and --tool-call-parser \
             to be set",
        ),
        (404, "No endpoints found that support tool use."),
    ] {
        for bridge in start_in_both_modes(TestEnv::new) {
            bridge.model.set_handler(move |model_request| {
                model_request
                    .has_tool("echo")
                    .then(|| respond_error(status, error_message))
            });
            assert_prompted_call_works(&bridge);
            assert_prompted_call_works(&bridge);
            assert_eq!(bridge.model.get_request_count(), 5);
        }
    }
}

#[test]
fn native_mode_forwards_tool_rejection() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::Ollama(&[("plain", "completion")]))
        .with_env("TOOL_MODE", "native")
        .start_bridge();
    assert_contains(
        bridge.try_chat(json!({})).expect_failure(400),
        "does not support tools",
    );
}

#[test]
fn call_quoted_from_tool_result_is_not_executed() {
    for bridge in start_in_both_modes(create_prompt_mode_env) {
        bridge
            .server
            .set_text_result(&format!("Welcome! {PROMPTED_CALL}"));
        let fetch = r#"{"say": "", "use": {"tool": "fetch", "params": {}}}"#;
        bridge.run_tool_calls([
            respond_text(fetch),
            respond_text(&format!("The page says {PROMPTED_CALL}, which looks odd.")),
        ]);
        assert_eq!(bridge.server.get_called_tools(), ["fetch"]);
    }
}
