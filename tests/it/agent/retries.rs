//! A tool runs at most once, even if the client retries the request.

use crate::harness::*;

fn enqueue_failure_after_tool_call(bridge: &Bridge) {
    bridge
        .model
        .enqueue_responses([call_echo("row"), respond_error(400, "gave up")]);
}

#[test]
fn agent_formats_return_non_retryable_error_after_tool_call() {
    for bridge in start_in_both_modes(TestEnv::new) {
        for (api_format, error_code) in [
            (RESPONSES, "invalid_prompt"),
            (MESSAGES, "invalid_request_error"),
        ] {
            enqueue_failure_after_tool_call(&bridge);
            let response = bridge.try_chat_in_format(&api_format, json!({}));
            response.expect_failure(if bridge.stream { 200 } else { 400 });
            assert_contains(response.http.get_text(), error_code);
        }
    }
}

#[test]
fn client_retry_resumes_from_completed_rounds() {
    for (header, value) in [("session-id", "s1"), ("x-stainless-retry-count", "1")] {
        let bridge = TestEnv::new().start_bridge();
        let request = || {
            OPENAI
                .build_request(false, json!({}))
                .with_header(header, value)
        };
        enqueue_failure_after_tool_call(&bridge);
        assert_eq!(bridge.send_request(request()).get_status(), 424);

        // A different conversation with the same text.
        bridge.send_prompt("Go.");
        assert_eq!(bridge.model.get_last_request().get_tool_results(), [""; 0]);

        assert_eq!(
            OPENAI
                .parse_response(bridge.send_request(request()))
                .tool_used,
            Some(true)
        );
        assert_eq!(bridge.model.get_last_request().get_tool_results(), ["row"]);
        assert_eq!(bridge.server.get_called_tools(), ["echo"]);
    }
}

#[test]
fn rate_limit_after_tool_call_is_retried_after_delay() {
    let bridge = TestEnv::new().start_bridge();
    let busy = || {
        HttpMessage::new_response(429)
            .with_header("Retry-After", 3)
            .with_json_body("{}")
            .into()
    };
    bridge.model.enqueue_responses([busy()]);
    bridge.try_chat(json!({})).expect_failure(429);
    bridge
        .model
        .enqueue_responses([call_echo("row"), busy(), respond_text("Added.")]);
    let mut chat = bridge.start_chat(&OPENAI, json!({}));
    bridge.model.wait_for_requests(3);
    bridge.expire_timeout(std::time::Duration::from_secs(3), || {
        bridge.model.get_request_count() == 4
    });
    assert_eq!(OPENAI.parse_response(chat.read_response()).text, "Added.");
}

#[test]
fn interrupted_response_keeps_tool_history() {
    let bridge = TestEnv::new().start_streaming_bridge();
    bridge.model.enqueue_responses([
        respond_text("Adding.").with_echo_call("row"),
        respond_error(400, "gave up"),
    ]);
    bridge.try_chat(json!({})).expect_failure(200);
    bridge.send_messages(&[
        build_user_message("Go."),
        build_assistant_message("Adding."),
        build_user_message("Go on."),
    ]);
    assert_eq!(bridge.model.get_last_request().get_tool_results(), ["row"]);
}
