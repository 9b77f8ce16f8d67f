//! MCP servers that hang, run long calls or write invalid JSON.

use std::cell::Cell;
use std::io::Write;
use std::time::Duration;

use crate::api::mcp_endpoint::build_modern_request;
use crate::harness::*;

const PING_TIMEOUT: Duration = Duration::from_secs(5);

#[test]
fn unresponsive_server_is_restarted_after_ping_timeout() {
    let filter = r#"while read -r line; do
        case $line in *freeze*) echo yes >frozen; sleep 60;; esac
        printf '%s\n' "$line"
    done | SERVER"#;
    let bridge = TestEnv::new()
        .with_env("TOOL_TIMEOUT", TEST_TIMEOUT.as_secs())
        .with_server_wrapper(filter)
        .start_bridge();
    bridge.model.enqueue_responses([call_echo("freeze")]);
    let mut chat = bridge.start_chat(&OPENAI, json!({}));
    wait_until("the server to hang", || {
        !bridge.directory.read_file("shared/frozen").is_empty()
    });
    bridge.expire_timeout(TEST_TIMEOUT, || bridge.model.get_request_count() == 2);
    OPENAI.parse_response(chat.read_response()).expect_success();
    assert_contains(
        bridge.model.get_last_request().get_tool_results().concat(),
        "TOOL_TIMEOUT",
    );
    bridge.expire_timeout(PING_TIMEOUT, || {
        bridge.get_server_status("main")["restarts"] == 1
    });
    bridge.wait_for_log("ping");
    wait_until("a successful tool call", || {
        bridge.run_tool_calls([call_echo("hi")]) == ["hi"]
    });
}

#[test]
fn invalid_json_response_is_repaired_or_fails_immediately() {
    let filter = r#"SERVER | while read -r line; do
        printf '%s\n' "$line" | sed 's/"nan"/NaN/; /printed/s/^/Working.../; s/"broken"/{,/'
    done"#;
    let bridge = TestEnv::new().with_server_wrapper(filter).start_bridge();
    assert_eq!(
        bridge.run_tool_calls([call_echo("nan"), call_echo("printed")]),
        ["NaN", "printed"]
    );
    assert_contains(
        bridge.run_tool_calls([call_echo("broken")]).concat(),
        "not valid JSON",
    );
}

#[test]
fn progress_extends_tool_timeout_up_to_limit() {
    let timeout = Duration::from_secs(600);
    let bridge = TestEnv::new()
        .with_env("TOOL_TIMEOUT", timeout.as_secs())
        .start_bridge();
    let params = json!({"name": "wait", "_meta": {"progressToken": "client-token"}});
    let call = bridge.send_bytes(build_modern_request("tools/call", params).to_bytes());
    call.wait_for_text(r#""progress":1"#);
    let token = &bridge.server.get_params("tools/call")[0]["_meta"]["progressToken"];
    // The limit is ten times `timeout`, which is 20 steps.
    for step in 1..20 {
        bridge.advance_clock(timeout / 2);
        let progress = 100 + step;
        let params = json!({"progressToken": token, "progress": progress});
        bridge
            .server
            .send_to_client(json!({"method": "notifications/progress", "params": params}));
        call.wait_for_text(&format!(r#""progress":{progress}"#));
    }
    assert_not_contains(call.peek_received(), "TOOL_TIMEOUT");
    bridge.advance_clock(timeout / 2);
    call.wait_for_text("TOOL_TIMEOUT");
}

#[test]
fn progress_is_included_in_tool_trace() {
    let bridge = TestEnv::new().start_streaming_bridge();
    bridge.model.enqueue_responses([call_tool("wait", "{}")]);
    let mut chat = bridge.start_chat(&OPENAI, json!({}));
    chat.wait_for_text("at 1 of 2");
    bridge.server.release_calls();
    assert_contains(
        OPENAI.parse_response(chat.read_response()).reasoning,
        "wait: at 1 of 2",
    );
}

#[test]
fn entry_timeout_can_only_extend_tool_timeout() {
    for (setting, entry) in [(TEST_TIMEOUT.as_secs(), 600), (600, 1)] {
        let bridge = TestEnv::new()
            .with_env("TOOL_TIMEOUT", setting)
            .with_server_entry("main", json!({"timeout": entry}))
            .start_bridge();
        bridge
            .model
            .enqueue_responses([call_tool("wait", json!({"text": "late"}))]);
        let mut chat = bridge.start_chat(&OPENAI, json!({}));
        bridge.server.wait_for_calls(1);
        bridge.advance_clock(2 * TEST_TIMEOUT);
        assert_stays_false("tool timeout", || bridge.model.get_request_count() > 1);
        bridge.server.release_calls();
        chat.read_response();
        assert_eq!(bridge.model.get_last_request().get_tool_results(), ["late"]);
    }
}

#[test]
fn tool_call_does_not_reuse_stale_connection() {
    thread_local!(static LAST_USE: Cell<Option<Duration>> = const { Cell::new(None) });
    let test_env = TestEnv::new()
        .with_revision(MODERN)
        .with_transport(Transport::Http);
    test_env
        .server
        .update_script(|script| script.plain_json = true);
    let port = test_env.server.http_server.port;
    let clock = test_env.clock.clone();
    // The worst case of `Keep-Alive: timeout=1`: the connection closes as the next request arrives.
    let proxy = MockHttpServer::start(move |request, socket| {
        let now = clock.elapsed();
        let last_use = LAST_USE.replace(Some(now));
        if last_use.is_some_and(|time| now > time + Duration::from_secs(2)) {
            return Err(std::io::ErrorKind::TimedOut.into());
        }
        if request.parse_json()["method"] == "subscriptions/listen" {
            return socket.write_all(&HttpMessage::new_response(404).to_bytes());
        }
        let mut connection = Connection::open(port);
        connection.write(request.to_bytes());
        socket.write_all(&connection.read_response().to_bytes())
    });
    let bridge = test_env
        .with_server_entry("main", json!({"url": proxy.get_url("/rpc")}))
        .start_bridge();
    assert_eq!(bridge.run_tool_calls([call_echo("first")]), ["first"]);
    bridge.advance_clock(Duration::from_millis(2200));
    assert_eq!(bridge.run_tool_calls([call_echo("second")]), ["second"]);
}

#[test]
fn stopped_http_server_is_not_ready() {
    let server = MockMcpServer::with_tools(&["echo"]);
    let entry = server.build_entry(Transport::Http);
    let bridge = TestEnv::new()
        .with_server_entry("other", entry)
        .start_bridge();
    assert_eq!(bridge.get_server_status("other")["state"], "ready");
    drop(server);
    wait_until("the failure", || {
        bridge.advance_clock(Duration::from_secs(10));
        bridge.get_server_status("other")["state"] == "failed"
    });
}

#[test]
fn tool_list_is_refetched_on_use_if_the_subscription_is_rejected() {
    let test_env = TestEnv::new()
        .with_revision(MODERN)
        .with_tools([build_tool("echo")]);
    test_env
        .server
        .update_script(|script| script.rejects_subscriptions = true);
    let bridge = test_env.start_bridge();
    wait_until("the second listing", || {
        bridge.server.get_params("tools/list").len() > 1
    });
    bridge
        .server
        .update_script(|script| script.tools.push(build_tool("fetch")));
    wait_until("the new tool", || {
        bridge.advance_clock(Duration::from_secs(61));
        bridge.run_tool_calls([call_echo("hi")]);
        bridge.get_tool_names().contains(&"fetch".into())
    });
}

#[test]
fn tool_that_a_model_cannot_call_is_not_exposed() {
    let tools = [
        ("for_app", json!({"_meta": {"ui": {"visibility": ["app"]}}})),
        ("as_task", json!({"execution": {"taskSupport": "required"}})),
        (
            "for_both",
            json!({"_meta": {"ui": {"visibility": ["app", "model"]}}}),
        ),
    ];
    let tools = tools.map(|(name, fields)| merge_json(build_tool(name), fields));
    assert_eq!(
        TestEnv::new()
            .with_tools(tools)
            .start_bridge()
            .get_tool_names(),
        ["for_both"]
    );
}
