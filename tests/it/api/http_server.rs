//! Unusual and oversized HTTP requests are served or rejected promptly, and the bridge stays
//! available.

use std::time::Duration;

use crate::harness::*;

const MB: usize = 1 << 20;

fn build_chat_request() -> HttpMessage {
    OPENAI.build_request(false, json!({}))
}

/// Builds the head of a chat request with a `Content-Length` of `length`.
fn build_head_with_length(length: usize) -> String {
    build_chat_request()
        .with_header("Content-Length", length)
        .format_head()
}

#[track_caller]
fn assert_serves(bridge: &Bridge) {
    assert_eq!(bridge.send_prompt("Go.").text, "Done.");
}

#[test]
fn unusual_valid_requests_are_served_on_one_connection() {
    let (bridge, body) = (TestEnv::new().start_bridge(), build_chat_request().body);
    let build_chunked_request = |end: &[u8]| {
        [
            build_chat_request()
                .with_chunked_encoding()
                .format_head()
                .as_bytes(),
            &encode_chunk(&body[..9]),
            &encode_chunk(&body[9..]),
            end,
        ]
        .concat()
    };
    let h2c = build_chat_request()
        .with_header("Connection", "Upgrade, HTTP2-Settings")
        .with_header("Upgrade", "h2c")
        .with_header("HTTP2-Settings", "AAMAAABk");
    let mut connection = Connection::open(bridge.port);
    for request in [
        build_chunked_request(b"0\r\n\r\n"),
        build_chunked_request(b"0;note=x\r\nX-Checksum: 1\r\n\r\n"),
        h2c.to_bytes(),
        build_chat_request()
            .with_header("Cookie", "x".repeat(60_000))
            .to_bytes(),
        build_chat_request()
            .with_header("X-Title", "Café 北京")
            .to_bytes(),
        build_chat_request()
            .without_header("Content-Type")
            .to_bytes(),
        [b"\r\n", &build_chat_request().to_bytes()[..]].concat(),
    ] {
        eprintln!("{:.300}", String::from_utf8_lossy(&request));
        connection.write(request);
        assert_eq!(
            OPENAI
                .parse_response(connection.read_response())
                .expect_success()
                .text,
            "Done."
        );
    }
}

#[test]
fn malformed_requests_are_rejected_and_connection_is_closed() {
    let bridge = TestEnv::new().start_bridge();
    let with_line = |line: &str| {
        build_chat_request()
            .format_head()
            .replacen("\r\n", &format!("\r\n{line}\r\n"), 1)
            + build_chat_request().get_text()
    };
    for (request, statuses) in [
        ("GET / HTTP/2.0\r\n\r\n".into(), &[400, 505][..]),
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(), &[400, 505]),
        ("\x16\x03\x01\x02\0\x01\0\x01\x03\x03".into(), &[400]),
        (
            with_line(&format!("Cookie: {}", "x".repeat(70_000))),
            &[431],
        ),
        (with_line(&["A: b"; 20_000].join("\r\n")), &[431]),
        (with_line("Content-Length: 2"), &[400]),
        (with_line("Transfer-Encoding: chunked"), &[400]),
        (with_line("Content-Length : 2"), &[400]),
        (with_line("Expect: miracles"), &[417]),
        (
            build_chat_request()
                .with_header("Content-Length", "-1")
                .format_head(),
            &[400],
        ),
        (
            build_chat_request()
                .with_chunked_encoding()
                .with_header("Transfer-Encoding", "gzip")
                .format_head(),
            &[400, 501],
        ),
        (
            build_chat_request().with_chunked_encoding().format_head() + "zz\r\n",
            &[400],
        ),
        (
            build_chat_request().with_chunked_encoding().format_head() + "ffffffffffffffffff\r\n",
            &[400, 413],
        ),
        (build_head_with_length(64 * MB + 1), &[413]),
    ] {
        eprintln!("{request:.300}");
        let mut connection = bridge.send_bytes(request);
        let response = connection.read_response();
        assert!(statuses.contains(&response.get_status()), "{response}");
        assert_eq!(connection.read_until_closed(), "");
    }
    assert_eq!(bridge.model.get_request_count(), 0);
    assert_serves(&bridge);
}

#[test]
fn body_size_limit_applies_to_chunked_body() {
    let bridge = TestEnv::new().start_bridge();
    let (mut connection, body_chunk) = (
        bridge.send_bytes(build_chat_request().with_chunked_encoding().format_head()),
        encode_chunk(vec![b' '; MB]),
    );
    (0..65).all(|_| connection.write(&body_chunk));
    assert_eq!(connection.read_response().get_status(), 413);
    assert_serves(&bridge);
}

#[test]
fn concurrent_bodies_share_memory_limit() {
    let bridge = TestEnv::new().with_env("MEMORY_LIMIT", 200).start_bridge();
    let mut uploads = [(); 3].map(|()| bridge.send_bytes(build_head_with_length(50 * MB)));
    let is_rejected = |upload: &Connection| upload.peek_received().starts_with("HTTP/1.1 503");
    // Upload all three bodies in parallel, stopping just before they are complete.
    for _ in 1..50 * 16 {
        if uploads.iter().any(is_rejected) {
            break;
        }
        for upload in &mut uploads {
            let _ = upload.write([b' '; MB / 16]);
        }
    }
    wait_until("a 503 response", || uploads.iter().any(is_rejected));
    drop(uploads);
    let padded =
        build_chat_request().with_json_body(" ".repeat(MB) + build_chat_request().get_text());
    wait_until("the memory to be released", || {
        bridge.send_request(padded.clone()).get_status() == 200
    });
}

#[test]
fn json_nesting_depth_is_limited() {
    let bridge = TestEnv::new().start_bridge();
    for (depth, status) in [(90, 200), (101, 400), (100_000, 400)] {
        let body = build_chat_request().get_text().replacen(
            '{',
            &format!(r#"{{"deep":{}{},"#, "[".repeat(depth), "]".repeat(depth)),
            1,
        );
        assert_eq!(
            bridge
                .send_request(build_chat_request().with_json_body(body))
                .get_status(),
            status
        );
    }
}

#[test]
fn api_key_is_checked_before_body_is_read() {
    let bridge = TestEnv::new().start_bridge();
    let unauthenticated = build_chat_request()
        .without_header("Authorization")
        .with_header("Content-Length", 50 * MB);
    for request in [
        unauthenticated.clone(),
        unauthenticated.clone().with_chunked_encoding(),
        unauthenticated.with_header("Expect", "100-continue"),
    ] {
        let mut connection = bridge.send_bytes(request.format_head());
        assert_eq!(connection.read_response().get_status(), 401);
        assert_eq!(connection.read_until_closed(), "");
    }
}

#[test]
fn unread_body_is_not_parsed_as_request() {
    let bridge = TestEnv::new().start_bridge();
    let mut connection = bridge.send_bytes(
        build_post(
            "/nowhere",
            String::from_utf8(build_chat_request().to_bytes()).unwrap(),
        )
        .to_bytes(),
    );
    connection.write(
        build_get("/health")
            .with_header("Connection", "close")
            .to_bytes(),
    );
    assert_eq!(connection.read_response().get_status(), 404);
    assert_not_contains(connection.read_until_closed(), "Done.");
}

#[test]
fn truncated_body_is_not_processed() {
    let bridge = TestEnv::new().start_bridge();
    let mut connection = bridge.send_bytes(
        build_head_with_length(build_chat_request().body.len() + 5)
            + build_chat_request().get_text(),
    );
    connection.finish_writing();
    assert_not_contains(connection.read_until_closed(), "200 OK");
    assert_eq!(bridge.model.get_request_count(), 0);
}

#[test]
fn expect_header_returns_100_continue() {
    let bridge = TestEnv::new().start_bridge();
    let mut connection = bridge.send_bytes(
        build_chat_request()
            .with_header("Expect", "100-continue")
            .format_head(),
    );
    assert_eq!(connection.read_response().get_status(), 100);
    connection.write(build_chat_request().body);
    assert_eq!(
        OPENAI.parse_response(connection.read_response()).text,
        "Done."
    );
}

#[test]
fn pipelined_responses_are_in_request_order() {
    let bridge = TestEnv::new().start_bridge();
    let request = |n: usize| {
        OPENAI
            .build_request(n.is_multiple_of(2), json!({"model": n.to_string()}))
            .to_bytes()
    };
    let mut connection = bridge.send_bytes(Vec::from_iter((0..50).flat_map(request)));
    for n in 0..50 {
        assert_eq!(
            OPENAI.parse_response(connection.read_response()).model,
            n.to_string()
        );
    }
}

#[test]
fn http_1_0_stream_is_not_chunked() {
    let request = OPENAI.build_request(true, json!({}));
    let bridge = TestEnv::new().start_bridge();
    let response = bridge
        .send_bytes(request.format_head().replace("HTTP/1.1", "HTTP/1.0") + request.get_text())
        .read_response();
    assert_eq!(response.get_header("Transfer-Encoding"), "");
    assert_eq!(OPENAI.parse_response(response).text, "Done.");
}

#[test]
fn unknown_path_or_method_returns_json_error() {
    let bridge = TestEnv::new().start_bridge();
    OPENAI
        .parse_response(bridge.send_request(build_get("/v1/nothing")))
        .expect_failure(404);
    OPENAI
        .parse_response(bridge.send_request(build_get("/v1/北京")))
        .expect_failure(404);
    OPENAI
        .parse_response(bridge.send_request(build_get(OPENAI.path)))
        .expect_failure(405);
}

#[test]
fn exceeding_max_chats_returns_429_with_retry_after() {
    let bridge = TestEnv::new().with_env("MAX_CHATS", 1).start_bridge();
    bridge
        .model
        .enqueue_responses([respond_text("Hi.").with_delay()]);
    let first = bridge.start_chat(&OPENAI, json!({}));
    bridge.model.wait_for_requests(1);
    for api_format in &API_FORMATS {
        let response = bridge.try_chat_in_format(api_format, json!({}));
        response.expect_failure(429);
        assert_ne!(response.http.get_header("Retry-After"), "");
    }
    assert_eq!(bridge.send_request(build_get("/health")).get_status(), 200);
    drop(first);
    wait_until("the chat slot to be released", || {
        bridge.try_chat(json!({})).text == "Done."
    });
}

#[test]
fn server_recovers_from_file_descriptor_exhaustion() {
    let bridge = TestEnv::new()
        .with_shell_prelude("ulimit -n 64")
        .start_bridge();
    let connections =
        Vec::from_iter((0..80).map(|_| bridge.send_bytes(build_get("/health").to_bytes())));
    connections[0].wait_for_text("HTTP/1.1");
    drop(connections);
    wait_until("a successful response", || {
        bridge
            .send_bytes(
                build_chat_request()
                    .with_header("Connection", "close")
                    .to_bytes(),
            )
            .read_until_closed()
            .contains("Done.")
    });
}

/// No input makes the bridge panic, so this test starts the HTTP server with a custom handler.
#[test]
fn handler_panic_fails_only_its_request() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = flybridge::http::server::HttpServer::start(
        listener,
        None,
        Duration::from_secs(10),
        |request| {
            assert_ne!(request.url, "/panic");
            request.exchange.write_final_bytes(
                &HttpMessage::new_response(200)
                    .with_json_body("{}")
                    .to_bytes(),
            );
        },
    );
    for (request, status) in [
        (build_get("/panic"), 500),
        (build_post("/panic", "x".repeat(MB)), 500),
        (build_get("/"), 200),
    ] {
        let mut connection = Connection::open(port);
        connection.write(request.to_bytes());
        assert_eq!(connection.read_response().get_status(), status);
    }
    server.unwrap().stop_accepting();
}

#[test]
fn json_value_count_is_limited() {
    let bridge = TestEnv::new().start_bridge();
    assert_contains(
        bridge
            .try_chat(json!({"stop": vec![0; 300_000]}))
            .expect_failure(413),
        "250000 values",
    );
    assert_serves(&bridge);
}
