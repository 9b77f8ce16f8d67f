//! A failure in one request, or in writing logs and files, affects no other request and repeats no
//! work.

use crate::harness::*;
use crate::vision::sources::start_image_server;

#[test]
fn blocked_log_pipe_drops_and_counts_lines() {
    let test_env = TestEnv::new()
        .with_env("LOG_LEVEL", "debug")
        .without_config();
    test_env.directory.create_pipe("log");
    // The shell forwards the first line and then keeps the pipe open without reading.
    let reader = r#"(read -r line; echo "$line" >&2; exec sleep 30) <log >/dev/null & exec 2>log"#;
    let mut bridge = test_env.with_shell_prelude(reader).spawn_bridge(&[]);
    for _ in 0..40 {
        bridge.send_prompt(&"word ".repeat(10_000));
    }
    assert_not_contains(
        bridge.send_request(build_get("/metrics")).get_text(),
        "log_lines_lost_total 0",
    );
    bridge.process.send_signal("TERM");
    assert_eq!(bridge.process.wait_for_exit(), Some(0));
}

#[test]
fn oversized_model_name_is_truncated() {
    let bridge = TestEnv::new()
        .with_config(json!({"models": {"other": {}}}))
        .start_bridge();
    let response = bridge.try_chat(json!({"model": "m".repeat(3 << 20)}));
    assert!(response.expect_failure(404).len() < 1000);
    bridge.wait_for_log("404");
    assert!(bridge.process.read_log().len() < 5000);
}

#[test]
fn more_than_256_inline_calls_are_rejected() {
    let tagged = r#"<tool_call>{"name": "echo", "arguments": {}}</tool_call>"#.repeat(1000);
    let uses = json!({"say": "", "use": vec![json!({"tool": "echo", "params": {}}); 1000]});
    for (mode, text) in [("native", tagged), ("prompt", uses.to_string())] {
        let bridge = TestEnv::new().with_env("TOOL_MODE", mode).start_bridge();
        bridge.model.enqueue_responses([respond_text(&text)]);
        assert_contains(bridge.try_chat(json!({})).expect_failure(502), "256");
        assert!(bridge.server.get_called_tools().is_empty());
    }
}

/// With quadratic parsing, each input takes minutes and the test client times out.
#[test]
fn long_incomplete_markup_is_parsed_in_linear_time() {
    let whitespace = format!("Hi{}there", " ".repeat(200_000));
    let tags = "<tool_call>".repeat(60_000) + " no call";
    let functions = "<function=x>".repeat(60_000);
    for (mode, text) in [
        ("prompt", whitespace),
        ("native", tags),
        ("native", functions),
    ] {
        let bridge = TestEnv::new()
            .with_env("TOOL_MODE", mode)
            .start_streaming_bridge();
        let tokens = text.as_bytes().chunks(6).map(|token| {
            json!({
                "content": str::from_utf8(token).unwrap(),
            })
        });
        bridge
            .model
            .enqueue_responses([respond_text("").with_deltas(tokens)]);
        assert!(bridge.send_prompt("Go.").text == text);
    }
}

#[test]
fn image_url_is_downloaded_once_per_message() {
    let image_server = start_image_server();
    let bridge = TestEnv::new()
        .with_env("VISION_ALLOW_HOSTS", "127.0.0.1")
        .start_bridge();
    let mut messages = vec![build_image_message(&image_server.get_url("/a.png"))];
    for _ in 0..3 {
        messages.push(build_assistant_message(
            &bridge.send_messages(&messages).text,
        ));
        messages.push(build_user_message("And?"));
        assert_eq!(bridge.model.get_last_request().get_images().len(), 1);
    }
    assert_eq!(image_server.get_requests().len(), 1);
    // The same URL in a new message is downloaded again, because its content may have changed.
    bridge.send_messages(&[build_image_message(&image_server.get_url("/a.png"))]);
    assert_eq!(image_server.get_requests().len(), 2);
}

#[test]
fn dropped_upstream_request_is_retried_once() {
    let bridge = TestEnv::new().start_bridge();
    bridge
        .model
        .enqueue_responses((0..8).map(|_| respond_text("Hi.").with_delay()));
    let chats: Vec<_> = (0..8)
        .map(|_| bridge.start_chat(&OPENAI, json!({})))
        .collect();
    bridge.model.wait_for_requests(8);
    bridge.model.resume_responses();
    for mut chat in chats {
        OPENAI.parse_response(chat.read_response()).expect_success();
    }
    bridge.model.set_handler(|_| Some(respond_raw("")));
    bridge.try_chat(json!({})).expect_failure(502);
    assert_eq!(bridge.model.get_request_count(), 8 + 2);
}

#[test]
fn ollama_is_detected_after_initial_503() {
    let busy = Upstream::Custom(|request| {
        (request.get_path() == "/api/tags").then(|| HttpMessage::new_response(503).to_bytes())
    });
    let bridge = TestEnv::new()
        .with_env("MODEL", "small")
        .with_upstream(busy)
        .start_bridge();
    assert_contains(bridge.try_chat(json!({})).expect_failure(503), "/api/tags");
    bridge.model.set_upstream(Upstream::OLLAMA);
    bridge.send_prompt("Go.");
    assert!(
        bridge
            .model
            .get_chat_requests()
            .iter()
            .all(RecordedRequest::is_native)
    );
}

#[test]
fn concurrent_bridges_generate_one_shared_key() {
    let shared = TempDirectory::new();
    shared.write_file("data/api-key", "");
    let data_dir = shared.get_path("data");
    let start = || {
        TestEnv::new()
            .with_env("API_KEY", "")
            .with_env("DATA_DIR", &data_dir)
            .start_bridge()
    };
    let bridges: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|_| scope.spawn(start)).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    let key = shared.read_file("data/api-key");
    for bridge in bridges {
        let request =
            build_get("/v1/models").with_header("Authorization", format!("Bearer {}", key.trim()));
        assert_eq!(bridge.send_request(request).get_status(), 200);
    }
}

#[test]
fn failed_key_write_leaves_no_file() {
    // A file size limit of 0 makes every write fail, as a full disk does.
    let test_env = TestEnv::new()
        .with_env("API_KEY", "")
        .with_shell_prelude("trap '' XFSZ; ulimit -f 0");
    assert_eq!(test_env.run_command(&[]).code, Some(1));
    assert_eq!(
        std::fs::read_dir(test_env.directory.get_path("data"))
            .unwrap()
            .count(),
        0
    );
}
