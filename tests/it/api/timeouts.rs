//! The bridge's fixed timeouts, tested with the injected clock.

use std::time::Duration;

use crate::harness::*;

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);
const START_TIMEOUT: Duration = Duration::from_secs(30);

#[test]
fn idle_connection_times_out_but_pending_response_does_not() {
    let bridge = TestEnv::new()
        .with_env("MODEL_TIMEOUT", 3600)
        .start_bridge();
    bridge
        .model
        .enqueue_responses([respond_text("At last.").with_delay()]);
    let mut waiting = bridge.start_chat(&OPENAI, json!({}));
    bridge.model.wait_for_requests(1);
    let mut idle = bridge.send_bytes(build_get("/health").to_bytes());
    idle.read_response();
    bridge.expire_timeout(IDLE_TIMEOUT, || idle.is_closed());
    assert_eq!(idle.read_until_closed(), "");
    bridge.model.resume_responses();
    assert_eq!(
        OPENAI.parse_response(waiting.read_response()).text,
        "At last."
    );
}

#[test]
fn slow_head_and_stalled_body_return_408() {
    let bridge = TestEnv::new().start_bridge();
    let mut stalled = bridge.send_bytes(build_post(OPENAI.path, "{}").format_head() + "{");
    let mut slow = bridge.send_bytes("GET /health HTTP/1.1\r\nX-Slow: ");
    bridge.expire_timeout(READ_TIMEOUT, || {
        !slow.peek_received().is_empty() || !slow.write("x")
    });
    assert_eq!(slow.read_response().get_status(), 408);
    bridge.expire_timeout(READ_TIMEOUT, || !stalled.peek_received().is_empty());
    assert_eq!(stalled.read_response().get_status(), 408);
}

#[test]
fn write_timeout_releases_chat_slot() {
    let bridge = TestEnv::new()
        .with_env("MAX_CHATS", 1)
        .start_streaming_bridge();
    // The response exceeds the combined size of all socket buffers.
    let event = format!(
        "data: {}\n\n",
        json!({"choices": [{"delta": {"content": "x".repeat(1 << 16)}}]})
    );
    bridge
        .model
        .enqueue_responses([HttpMessage::new_response(200)
            .with_body("text/event-stream", event.repeat(240))
            .into()]);
    let unread = bridge.start_chat(&OPENAI, json!({}));
    unread.wait_for_text("xxx");
    let is_served = || bridge.try_chat(json!({})).error.is_none();
    assert!(!is_served());
    bridge.expire_timeout(WRITE_TIMEOUT, is_served);
}

#[test]
fn sigterm_cancels_requests_after_shutdown_timeout() {
    let mut bridge = TestEnv::new().start_streaming_bridge();
    bridge
        .model
        .enqueue_responses([respond_text("Zq.").with_stall()]);
    let mut chat = bridge.start_chat(&OPENAI, json!({}));
    chat.wait_for_text("Zq.");
    bridge.process.send_signal("TERM");
    bridge.expire_timeout(SHUTDOWN_TIMEOUT, || {
        bridge.model.get_disconnect_count() == 1
    });
    assert_eq!(bridge.process.wait_for_exit(), Some(0));
    assert_not_contains(chat.read_until_closed(), r#""finish_reason":"stop""#);
}

#[test]
fn shutdown_timeout_after_tool_call_returns_424() {
    let mut bridge = TestEnv::new().start_bridge();
    bridge
        .model
        .enqueue_responses([call_echo("written"), respond_text("Done.").with_delay()]);
    let mut chat = bridge.start_chat(&OPENAI, json!({}));
    bridge.model.wait_for_requests(2);
    bridge.process.send_signal("TERM");
    bridge.expire_timeout(SHUTDOWN_TIMEOUT, || {
        bridge.model.get_disconnect_count() == 1
    });
    assert_eq!(bridge.process.wait_for_exit(), Some(0));
    assert_contains(
        OPENAI
            .parse_response(chat.read_response())
            .expect_failure(424),
        "shutting down",
    );
}

#[test]
fn start_timeout_changes_status_to_degraded() {
    let bridge = TestEnv::new()
        .with_shell_server("silent", "cat >/dev/null")
        .spawn_bridge(&[]);
    wait_until("the server `main` to start", || {
        bridge.get_server_status("main")["state"] == "ready"
    });
    bridge.expire_timeout(START_TIMEOUT, || {
        bridge.get_server_status("silent")["state"] != "starting"
    });
    wait_until("the status `degraded`", || {
        bridge.get_status()["status"] == "degraded"
    });
}
