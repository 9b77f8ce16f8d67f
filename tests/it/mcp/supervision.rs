//! Supervision of slow, missing, hung and crashed MCP servers, and shutdown.

use std::io::Read;

use crate::harness::*;

#[test]
fn failing_servers_do_not_block_listener_or_healthy_server() {
    let closed = ClosedPort::new();
    let bridge = TestEnv::new()
        .with_tools([build_tool("echo")])
        .with_server_entry("absent", json!({"command": "no-such-program"}))
        .with_server_entry("unreachable", json!({"url": closed.get_url()}))
        .with_shell_server("crashing", "echo 'cannot open the database' >&2; exit 3")
        .with_shell_server("silent", "cat >/dev/null")
        .spawn_bridge(&[]);
    bridge.wait_for_tools(&["echo"]);
    assert_eq!(bridge.get_status()["status"], "starting");
    assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
    for (server, cause) in [
        ("absent", "no-such-program"),
        ("crashing", "cannot open the database"),
        ("unreachable", "refused"),
    ] {
        wait_until(cause, || {
            bridge.get_server_status(server)["error"]
                .get_text_or_empty()
                .contains(cause)
        });
        bridge.wait_for_log(server);
    }
    assert_eq!(bridge.get_server_status("silent")["state"], "starting");
}

#[test]
fn chat_waits_for_starting_server() {
    let script = "until [ -e go ]; do sleep 0.05; done; SERVER";
    let bridge = TestEnv::new().with_server_wrapper(script).spawn_bridge(&[]);
    bridge.model.enqueue_responses([call_echo("hi")]);
    let mut chat = bridge.start_chat(&OPENAI, json!({}));
    assert_stays_false("model request", || bridge.model.get_request_count() > 0);
    bridge.directory.write_file("shared/go", "");
    OPENAI.parse_response(chat.read_response()).expect_success();
    assert_eq!(bridge.model.get_last_request().get_tool_results(), ["hi"]);
}

#[test]
fn server_crash_fails_call_without_replay_and_next_call_succeeds() {
    for (transport, revision) in TRANSPORT_REVISIONS {
        for bridge in start_in_both_modes(|| {
            TestEnv::new()
                .with_transport(transport)
                .with_revision(revision)
        }) {
            let results = bridge.run_tool_calls([call_tool("crash", "{}"), call_echo("same chat")]);
            assert_contains(&results[0], "Error");
            assert_eq!(results[1], "same chat");
            assert_eq!(
                bridge.run_tool_calls([call_echo("next chat")]),
                ["next chat"]
            );
            assert_eq!(bridge.server.get_called_tools(), ["crash", "echo", "echo"]);
            assert!(
                transport == Transport::Http || bridge.get_server_status("main")["restarts"] == 1
            );
        }
    }
}

#[test]
fn crash_is_detected_while_grandchild_keeps_pipes_open() {
    let bridge = TestEnv::new()
        .with_server_wrapper("sleep 60 & exec SERVER")
        .start_bridge();
    assert_contains(bridge.run_tool_call("crash", json!({})), "Error");
}

#[test]
fn sse_read_timeout_reconnects_event_stream() {
    let bridge = TestEnv::new()
        .with_transport(Transport::Sse)
        .with_server_entry("main", json!({"sse_read_timeout": TEST_TIMEOUT.as_secs()}))
        .start_bridge();
    bridge.expire_timeout(TEST_TIMEOUT, || {
        bridge.server.get_params("initialize").len() > 1
    });
}

#[test]
fn failed_server_start_is_retried() {
    let script = "echo >>tries; test $(wc -l <tries) -gt 3 && SERVER";
    let bridge = TestEnv::new().with_server_wrapper(script).spawn_bridge(&[]);
    wait_until("the status `ready`", || {
        bridge.get_status()["status"] == "ready"
    });
    assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
}

#[test]
fn hung_call_times_out_and_late_response_is_discarded() {
    std::thread::scope(|scope| {
        for transport in TRANSPORTS {
            scope.spawn(move || {
                let bridge = TestEnv::new()
                    .with_transport(transport)
                    .with_env("TOOL_TIMEOUT", TEST_TIMEOUT.as_secs())
                    .start_bridge();
                bridge
                    .model
                    .enqueue_responses([call_tool("wait", json!({"text": "late"}))]);
                let mut chat = bridge.start_chat(&OPENAI, json!({}));
                bridge.server.wait_for_calls(1);
                bridge.expire_timeout(TEST_TIMEOUT, || bridge.model.get_request_count() == 2);
                OPENAI.parse_response(chat.read_response()).expect_success();
                assert_contains(
                    bridge.model.get_last_request().get_tool_results().concat(),
                    "TOOL_TIMEOUT",
                );
                bridge.server.wait_for_cancellations(1);
                bridge.server.release_calls();
                assert_eq!(bridge.run_tool_calls([call_echo("prompt")]), ["prompt"]);
                assert_eq!(bridge.server.get_params("initialize").len(), 1);
            });
        }
    });
}

#[test]
fn blocked_server_stdin_times_out_only_its_call() {
    let blocked_server = MockMcpServer::with_tools(&["blocked"]);
    // The filter forwards the probe, the handshake and `tools/list`, and then stops reading stdin.
    let filter = r#"while read -r line; do
        printf '%s\n' "$line"
        case $line in *tools/list*) sleep 60; exit;; esac
    done"#;
    let bridge = TestEnv::new()
        .with_env("TOOL_TIMEOUT", TEST_TIMEOUT.as_secs())
        .with_shell_server(
            "blocked",
            &format!("{filter} | {}", blocked_server.get_command_line()),
        )
        .start_bridge();
    let calls = call_tool("blocked", json!({"text": "x".repeat(300_000)})).with_echo_call("second");
    bridge.model.enqueue_responses([calls]);
    let mut chat = bridge.start_chat(&OPENAI, json!({}));
    bridge.model.wait_for_requests(1);
    bridge.expire_timeout(TEST_TIMEOUT, || bridge.model.get_request_count() == 2);
    OPENAI.parse_response(chat.read_response()).expect_success();
    let results = bridge.model.get_last_request().get_tool_results();
    assert_contains(&results[0], "TOOL_TIMEOUT");
    assert_eq!(results[1], "second");
}

#[test]
fn large_stderr_output_does_not_block_server() {
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge
            .server
            .update_script(|script| script.stderr = "x".repeat(1 << 20));
        assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
    }
}

#[test]
fn descendant_processes_exit_with_bridge_even_after_setsid() {
    for signal in ["TERM", "INT", "KILL"] {
        let test_env = TestEnv::new();
        // The read returns EOF when the last process that has the pipe open exits.
        let liveness_pipe = test_env.directory.create_pipe("liveness_pipe");
        let reader = std::thread::spawn(|| std::fs::File::open(liveness_pipe)?.read(&mut [0]));
        let mut bridge = test_env
            .with_server_wrapper(
                "trap '' TERM; exec 4>../liveness_pipe; setsid sleep 60 & SERVER; wait",
            )
            .start_bridge();
        assert!(!reader.is_finished());
        bridge.process.send_signal(signal);
        assert_eq!(
            bridge.process.wait_for_exit(),
            (signal != "KILL").then_some(0)
        );
        wait_until("the descendants to end", || reader.is_finished());
    }
}

#[test]
fn sigterm_closes_listener_and_drains_running_request() {
    for mut bridge in start_in_both_modes(TestEnv::new) {
        let _idle = Connection::open(bridge.port);
        bridge
            .model
            .enqueue_responses([call_tool("wait", "{}"), call_echo("one more round")]);
        let mut chat = bridge.start_chat(&OPENAI, json!({}));
        bridge.server.wait_for_calls(1);
        bridge.process.send_signal("TERM");
        wait_until("the port to close", || {
            std::net::TcpStream::connect(("127.0.0.1", bridge.port)).is_err()
        });
        bridge.server.release_calls();
        assert_eq!(OPENAI.parse_response(chat.read_response()).text, "Done.");
        assert_eq!(
            bridge.model.get_last_request().get_tool_results()[1],
            "one more round"
        );
        assert_eq!(bridge.process.wait_for_exit(), Some(0));
    }
}
