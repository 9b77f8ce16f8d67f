//! Authentication, CORS, and where the bridge may send secrets.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

fn build_chat_request() -> HttpMessage {
    OPENAI.build_request(false, json!({}))
}

#[test]
fn protected_routes_require_api_key() {
    let bridge = TestEnv::new().start_bridge();
    let reads = ["/v1/models", "/models", "/api/tags", "/metrics"].map(build_get);
    let others = [
        "/mcp",
        "/v1/embeddings",
        "/api/embed",
        "/api/show",
        "/v1/messages/count_tokens",
    ];
    let writes = API_FORMATS
        .map(|api_format| api_format.path)
        .into_iter()
        .chain(others)
        .map(|path| build_post(path, build_chat_request().get_text()));
    for request in reads.into_iter().chain(writes) {
        let unauthenticated = request.without_header("Authorization");
        assert_eq!(
            bridge.send_request(unauthenticated.clone()).get_status(),
            401,
            "{unauthenticated}"
        );
        for wrong_key in [&KEY[1..], &KEY[..KEY.len() - 1], &format!("{KEY}0"), "none"] {
            assert_eq!(
                bridge
                    .send_request(unauthenticated.clone().with_header("X-API-Key", wrong_key))
                    .get_status(),
                403,
                "{unauthenticated}"
            );
        }
    }
    assert_eq!(bridge.model.get_request_count(), 0);
}

#[test]
fn api_key_is_accepted_in_either_header() {
    let bridge = TestEnv::new().start_bridge();
    for (name, value) in [
        ("x-api-key", KEY.into()),
        ("authorization", format!("bearer {KEY}")),
    ] {
        assert_eq!(
            bridge
                .send_request(
                    build_chat_request()
                        .without_header("Authorization")
                        .with_header(name, value)
                )
                .get_status(),
            200
        );
    }
}

#[test]
fn generated_key_is_private_persistent_and_not_logged() {
    let bridge = TestEnv::new().with_env("API_KEY", "").start_bridge();
    let key = bridge.directory.read_file("data/api-key").trim().to_owned();
    assert!(key.len() >= 20, "{key}");
    let mode = std::fs::metadata(bridge.directory.get_path("data/api-key"))
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);
    assert_not_contains(bridge.process.read_log(), &key);
    let bridge = bridge.stop_process().start_bridge();
    assert_eq!(bridge.send_request(build_chat_request()).get_status(), 403);
    assert_eq!(
        bridge
            .send_request(
                build_chat_request().with_header("Authorization", format!("Bearer {key}"))
            )
            .get_status(),
        200
    );
}

#[test]
fn cross_origin_requests_are_rejected_without_real_key() {
    for key in ["none", "your_api_key_here"] {
        let bridge = TestEnv::new().with_env("API_KEY", key).start_bridge();
        let bridge_origin = format!("http://localhost:{}", bridge.port);
        for request in [
            build_chat_request(),
            build_get("/status"),
            build_post("/mcp", build_rpc_request(1, "ping", json!({}))),
        ] {
            let request = request
                .with_header("Authorization", format!("Bearer {key}"))
                .with_header("Host", &bridge_origin[7..]);
            for (name, value, status) in [
                ("Origin", &*bridge_origin, 200),
                ("Host", "[::1]:55545", 200),
                ("Host", "127.0.0.1", 200),
                ("Origin", "https://pages.example", 403),
                ("Origin", "http://localhost.pages.example", 403),
                ("Origin", "null", 403),
                ("Host", "rebound.example:55545", 403),
                ("Host", "127.0.0.1.rebound.example", 403),
            ] {
                let response = bridge.send_request(request.clone().with_header(name, value));
                assert_eq!(
                    response.get_status(),
                    status,
                    "{} with {name}: {value}",
                    request.get_path()
                );
                assert_eq!(response.get_header("Access-Control-Allow-Origin"), "");
            }
        }
    }
}

#[test]
fn cors_is_enabled_on_protected_routes_with_real_key() {
    let bridge = TestEnv::new().start_bridge();
    let send_cross_origin = |request: HttpMessage| {
        bridge.send_request(
            request
                .with_header("Origin", "https://ui.example")
                .with_header("Host", "bridge.example"),
        )
    };
    let preflight = HttpMessage::new_request("OPTIONS", OPENAI.path)
        .without_header("Authorization")
        .with_header("Access-Control-Request-Method", "POST")
        .with_header(
            "Access-Control-Request-Headers",
            "authorization, x-stainless-os",
        );
    assert_contains(
        send_cross_origin(preflight.clone())
            .get_header("Access-Control-Allow-Headers")
            .to_lowercase(),
        "authorization",
    );
    for request in [
        preflight,
        build_chat_request(),
        OPENAI.build_request(true, json!({})),
    ] {
        let response = send_cross_origin(request);
        assert!(
            response.get_status() < 300
                && !response
                    .get_header("Access-Control-Allow-Origin")
                    .is_empty(),
            "{response}"
        );
    }
    assert_eq!(
        send_cross_origin(build_get("/status").without_header("Authorization"))
            .get_header("Access-Control-Allow-Origin"),
        ""
    );
}

#[test]
fn child_environment_excludes_bridge_keys() {
    let test_env = TestEnv::new()
        .with_env("MODEL_API_KEY", "s3cret-model")
        .with_env("VISION_API_KEY", "s3cret-eye");
    test_env
        .directory
        .write_file(".env", "FILED_TOKEN=s3cret-file");
    let bridge = test_env
        .with_env("CLOUD_TOKEN", "s3cret-cloud")
        .with_env("LANG", "C")
        .with_server_entry("main", json!({"env": {"OWN": "mine"}}))
        .start_bridge();
    let environment = bridge.server.read_environment();
    for inherited in ["OWN=mine", "LANG=C", "HOME=", "PATH="] {
        assert_contains(&environment, inherited);
    }
    assert_not_contains(&environment, "s3cret");
    assert_not_contains(&environment, KEY);
}

#[test]
fn client_headers_are_not_forwarded_upstream() {
    let bridge = TestEnv::new().start_bridge();
    bridge.send_request(
        build_chat_request()
            .with_header("X-API-Key", KEY)
            .with_header("Cookie", "crumb")
            .with_header("Origin", "https://ui.example"),
    );
    for private in [KEY, "crumb", "ui.example"] {
        assert_not_contains(bridge.model.get_last_request().http, private);
    }
}

#[test]
fn echoed_secrets_are_redacted_in_log_error_and_status() {
    let closed = ClosedPort::new();
    let bridge = TestEnv::new()
        .with_env("LOG_LEVEL", "debug")
        .with_env("MODEL_API_KEY", "s3cret-model-key")
        .with_env("TOKEN", "s3cret-token-0123")
        .with_server_entry(
            "remote",
            json!({
                "url": closed.get_url() + "/mcp?key=${TOKEN}",
                "headers": {"X-Key": "s3cret-header-0123"},
            }),
        )
        .with_shell_server("loud", r#"echo "bad token $TOKEN" >&2; exit 1"#)
        .with_server_entry("loud", json!({"env": {"TOKEN": "${TOKEN}"}}))
        .start_bridge();
    bridge.model.enqueue_responses([respond_error(
        401,
        "Incorrect API key provided: s3cret-model-key",
    )]);
    let response = bridge.try_chat(json!({}));
    assert_contains(response.expect_failure(502), "Incorrect API key");
    for output in [
        response.http.to_string(),
        bridge.get_status().to_string(),
        bridge.process.read_log(),
    ] {
        assert_not_contains(&output, "s3cret");
        assert_not_contains(&output, KEY);
    }
}

#[test]
fn secrets_are_not_sent_to_cross_origin_redirect_or_endpoint() {
    let other_origin = MockHttpServer::from_handler(|_| HttpMessage::new_response(404));
    let (url, event) = (
        other_origin.get_url("/"),
        format!("event: endpoint\ndata: {}\n\n", other_origin.get_url("/")),
    );
    let redirector = MockHttpServer::from_handler(move |request| match request.get_path() {
        "/sse" => HttpMessage::new_response(200).with_body("text/event-stream", &*event),
        _ => HttpMessage::new_response(307).with_header("Location", &url),
    });
    let entry = |path, kind| {
        json!({
            "url": redirector.get_url(path),
            "type": kind,
            "headers": {"X-Api-Key": "s3cret"},
        })
    };
    let test_env = TestEnv::new()
        .with_server_entry("moved", entry("/mcp", "http"))
        .with_server_entry("pointing", entry("/sse", "sse"));
    let bridge = test_env
        .with_env("MODEL_API_BASE", redirector.get_url(""))
        .with_env("MODEL_API_KEY", "s3cret")
        .with_env("MODEL", "any")
        .start_bridge();
    bridge.try_chat(json!({})).expect_failure(502);
    other_origin
        .get_requests()
        .iter()
        .for_each(|request| assert_not_contains(request, "s3cret"));
}

#[test]
fn prompts_and_results_are_logged_only_at_debug_level() {
    for level in ["info", "debug"] {
        let bridge = TestEnv::new().with_env("LOG_LEVEL", level).start_bridge();
        bridge
            .model
            .enqueue_responses([call_echo("private result")]);
        bridge.send_prompt("private question");
        bridge.wait_for_log(OPENAI.path);
        assert_eq!(
            bridge.process.read_log().contains("private "),
            level == "debug"
        );
    }
}

#[test]
fn loopback_requests_bypass_proxy() {
    let proxy = MockHttpServer::from_handler(|_| HttpMessage::new_response(502));
    let test_env = ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "ALL_PROXY"]
        .iter()
        .fold(TestEnv::new(), |test_env, name| {
            test_env.with_env(name, proxy.get_url(""))
        });
    assert_eq!(
        test_env
            .with_transport(Transport::Http)
            .start_bridge()
            .run_tool_calls([call_echo("direct")]),
        ["direct"]
    );
    assert!(proxy.get_requests().is_empty());
}
