//! Streaming behavior. The stream format is validated in every test: see `harness::api_format`.

use crate::harness::*;

#[test]
fn tokens_are_streamed_before_model_finishes() {
    for upstream in [Upstream::OpenAi, Upstream::OLLAMA] {
        for api_format in &API_FORMATS {
            let bridge = TestEnv::new()
                .with_upstream(upstream)
                .start_streaming_bridge();
            bridge
                .model
                .enqueue_responses([respond_text("Zq.").with_stall()]);
            let mut chat = bridge.start_chat(api_format, json!({}));
            chat.wait_for_text("Zq.");
            bridge.model.resume_responses();
            assert_eq!(
                api_format
                    .parse_response(chat.read_response())
                    .expect_success()
                    .text,
                "Zq."
            );
        }
    }
}

#[test]
fn text_before_tool_call_is_streamed_during_call() {
    let bridge = TestEnv::new().start_streaming_bridge();
    bridge
        .model
        .enqueue_responses([respond_text("Zq.").with_tool_call("wait", "{}")]);
    let mut chat = bridge.start_chat(&OPENAI, json!({}));
    chat.wait_for_text("Zq.");
    bridge.server.release_calls();
    assert_eq!(
        OPENAI.parse_response(chat.read_response()).text,
        "Zq.\nDone."
    );
}

#[test]
fn keep_alive_comments_are_sent_during_model_and_tool_waits() {
    for mock_response in [call_echo("one").with_delay(), call_tool("wait", "{}")] {
        let bridge = TestEnv::new()
            .with_env("HEARTBEAT", 0.1)
            .start_streaming_bridge();
        bridge.model.enqueue_responses([mock_response]);
        let mut chat = bridge.start_chat(&OPENAI, json!({}));
        wait_until("three comments", || {
            chat.peek_received().matches("\n:").count() >= 3
        });
        bridge.model.resume_responses();
        bridge.server.release_calls();
        assert_eq!(OPENAI.parse_response(chat.read_response()).text, "Done.");
    }
}

#[test]
fn usage_chunk_is_sent_only_when_requested() {
    let response = TestEnv::new().start_streaming_bridge().send_prompt("Go.");
    assert_eq!(response.usage, None);
    assert_not_contains(response.http.get_text(), r#""choices":[]"#);
}

#[test]
fn multibyte_characters_split_across_reads_are_reassembled() {
    let content = "北京 🌧️ \"é\"\n";
    for upstream in [Upstream::OpenAi, Upstream::OLLAMA] {
        for bridge in start_in_both_modes(|| TestEnv::new().with_upstream(upstream)) {
            bridge.model.enqueue_responses([
                call_echo(content).with_throttling(),
                respond_text(content).with_throttling(),
            ]);
            assert_eq!(bridge.send_prompt("Go.").text, content);
            assert_eq!(
                bridge.server.get_call_arguments(),
                [json!({"text": content})]
            );
        }
    }
}

#[test]
fn tool_trace_is_streamed_as_reasoning_and_stripped_from_history() {
    let bridge = TestEnv::new()
        .with_env("TOOL_MEMORY", "off")
        .start_streaming_bridge();
    bridge.model.enqueue_responses([
        call_echo("one"),
        respond_text("Done.").with_fields(json!({"reasoning_content": "I mused."})),
    ]);
    let response = bridge.send_prompt("Go.");
    assert_contains(&response.reasoning, "echo");
    let assistant_message = merge_json(
        build_assistant_message(&response.text),
        json!({"reasoning_content": response.reasoning}),
    );
    bridge.send_messages(&[
        build_user_message("Go."),
        assistant_message,
        build_user_message("More."),
    ]);
    assert_not_contains(&bridge.model.get_last_request()["messages"], "echo");
}

#[test]
fn tool_trace_is_absent_when_disabled_or_not_streaming() {
    for bridge in [
        TestEnv::new()
            .with_env("TOOL_TRACE", "off")
            .start_streaming_bridge(),
        TestEnv::new().start_bridge(),
    ] {
        bridge.model.enqueue_responses([call_echo("one")]);
        assert_eq!(bridge.send_prompt("Go.").reasoning, "");
    }
}
