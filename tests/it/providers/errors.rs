//! Upstream failures produce an explicit error, never a partial response reported as complete.

use crate::harness::*;

#[test]
fn upstream_status_is_forwarded_except_for_auth_errors() {
    for bridge in start_in_both_modes(TestEnv::new) {
        for (upstream_status, expected_status) in
            [(400, 400), (404, 404), (413, 413), (401, 502), (403, 502)]
        {
            bridge
                .model
                .enqueue_responses([respond_error(upstream_status, "not today")]);
            assert_contains(
                bridge.try_chat(json!({})).expect_failure(expected_status),
                "not today",
            );
        }
    }
}

#[test]
fn retry_after_header_is_forwarded() {
    for bridge in start_in_both_modes(TestEnv::new) {
        let busy = HttpMessage::new_response(429)
            .with_header("Retry-After", 120)
            .with_json_body(json!({"error": "slow down"}));
        bridge.model.set_handler(move |_| Some(busy.clone().into()));
        let response = bridge.try_chat(json!({}));
        assert_contains(response.expect_failure(429), "slow down");
        assert_eq!(response.http.get_header("Retry-After"), "120");
    }
}

#[test]
fn unreachable_upstream_returns_502_and_allows_startup() {
    let port = ClosedPort::new();
    for bridge in start_in_both_modes(|| TestEnv::new().with_env("MODEL_API_BASE", port.get_url()))
    {
        assert_contains(
            bridge.try_chat(json!({})).expect_failure(502),
            port.get_url().trim_start_matches("http://"),
        );
        assert_eq!(
            bridge.send_request(build_get("/v1/models")).parse_json()["data"].collect_field("id"),
            ["Seraphina", "Seraphina-no-tools"]
        );
    }
}

#[test]
fn model_timeout_returns_504_and_closes_connection() {
    // A heartbeat would send status 200 before the timeout expires.
    let create_env = || {
        TestEnv::new()
            .with_env("MODEL_TIMEOUT", TEST_TIMEOUT.as_secs())
            .with_env("HEARTBEAT", 3600)
            .with_env("MODEL", "scripted")
    };
    for bridge in start_in_both_modes(create_env) {
        bridge
            .model
            .enqueue_responses([respond_text("Hi.").with_delay()]);
        let mut chat = bridge.start_chat(&OPENAI, json!({}));
        bridge.model.wait_for_requests(1);
        bridge.expire_timeout(TEST_TIMEOUT, || bridge.model.get_disconnect_count() == 1);
        assert_contains(
            OPENAI
                .parse_response(chat.read_response())
                .expect_failure(504),
            "MODEL_TIMEOUT",
        );
    }
}

#[test]
fn stalled_response_returns_timeout_error() {
    for bridge in
        start_in_both_modes(|| TestEnv::new().with_env("MODEL_TIMEOUT", TEST_TIMEOUT.as_secs()))
    {
        bridge
            .model
            .enqueue_responses([respond_text("Half").with_stall()]);
        let mut chat = bridge.start_chat(&OPENAI, json!({}));
        bridge.model.wait_for_requests(1);
        bridge.expire_timeout(TEST_TIMEOUT, || bridge.model.get_disconnect_count() == 1);
        assert_contains(
            OPENAI.parse_response(chat.read_response()).error.unwrap(),
            "MODEL_TIMEOUT",
        );
    }
}

#[test]
fn truncated_response_returns_error_and_executes_no_call() {
    for upstream in [Upstream::OpenAi, Upstream::OLLAMA] {
        for bridge in start_in_both_modes(|| TestEnv::new().with_upstream(upstream)) {
            bridge.model.set_handler(|_| {
                Some(respond_text("Half").with_echo_call("one").with_disconnect())
            });
            let response = bridge.try_chat(json!({}));
            response.expect_failure(if bridge.stream { 200 } else { 502 });
            assert_eq!(response.text, if bridge.stream { "Half" } else { "" });
            assert!(bridge.server.get_called_tools().is_empty());
        }
    }
}

#[test]
fn malformed_upstream_response_returns_502() {
    let page = |status| {
        HttpMessage::new_response(status)
            .with_body("text/html", "<html><h1>Sign in</h1></html>")
            .into()
    };
    let empty = HttpMessage::new_response(200).with_json_body("{}").into();
    for mock_response in [
        page(200),
        page(502),
        empty,
        respond_raw("SSH-2.0-OpenSSH\r\n"),
        respond_raw(""),
    ] {
        for bridge in start_in_both_modes(TestEnv::new) {
            let mock_response = mock_response.clone();
            bridge
                .model
                .set_handler(move |_| Some(mock_response.clone()));
            bridge.try_chat(json!({})).expect_failure(502);
        }
    }
}

#[test]
fn unbounded_sse_line_returns_error() {
    let unbounded_server = MockHttpServer::start(|request, socket| {
        use std::io::Write;
        if request.get_method() == "GET" {
            return socket.write_all(&HttpMessage::new_response(404).to_bytes());
        }
        socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: ")?;
        // The connection stays open afterwards, so only the line length limit can end the request.
        (0..200).try_for_each(|_| socket.write_all(&[b'x'; 1 << 20]))
    });
    let bridge = TestEnv::new()
        .with_env("MODEL_API_BASE", unbounded_server.get_url(""))
        .with_env("MODEL", "any")
        .start_streaming_bridge();
    assert!(bridge.try_chat(json!({})).error.is_some());
}

#[test]
fn request_on_closed_pooled_connection_is_retried() {
    for bridge in start_in_both_modes(TestEnv::new) {
        assert_eq!(
            bridge.run_tool_calls([call_echo("one"), respond_raw("")]),
            ["one"]
        );
        assert_eq!(bridge.server.get_called_tools(), ["echo"]);
    }
}

#[test]
fn failure_after_tool_call_disables_client_retries() {
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge.model.enqueue_responses([
            respond_text("A").with_echo_call("one"),
            respond_error(400, "gave up"),
        ]);
        let response = bridge.try_chat(json!({}));
        assert_contains(
            response.expect_failure(if bridge.stream { 200 } else { 424 }),
            "gave up",
        );
        assert!(bridge.stream || response.http.get_header("x-should-retry") == "false");
        assert_eq!(bridge.server.get_called_tools(), ["echo"]);
    }
}

#[test]
fn round_is_not_retried_after_reasoning_is_streamed() {
    let bridge = TestEnv::new().start_streaming_bridge();
    bridge.server.set_text_result(&"word ".repeat(4000));
    let reasoning_chunk = json!({"choices": [{"delta": {"reasoning_content": "Hm."}}]});
    let overflow = json!({"error": {"message": "the context size has been exceeded"}});
    let events = format!("data: {reasoning_chunk}\n\ndata: {overflow}\n\n");
    let broken = HttpMessage::new_response(200).with_body("text/event-stream", events);
    bridge
        .model
        .enqueue_responses([call_tool("fetch", "{}"), broken.into()]);
    assert_contains(
        bridge.try_chat(json!({})).expect_failure(200),
        "context size",
    );
    assert_eq!(bridge.model.get_request_count(), 2);
}
