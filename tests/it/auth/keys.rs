//! API key permissions, and isolation between keys and users.

use crate::harness::*;

pub const RESTRICTED_KEY: &str = "the-key-of-the-kid-1";
pub const GUEST_KEY: &str = "the-key-of-the-guest-2";

fn create_env() -> TestEnv {
    let keys = json!({
        "kid": {"key": "${KID_KEY}",
            "servers": ["main"], "denyTools": ["fetch"], "models": ["small"]},
        "guest": {"key": GUEST_KEY},
    });
    let models = json!({"small": {"model": "little"}, "grown-up": {"model": "large"}});
    TestEnv::new()
        .with_vision_model()
        .with_env("KID_KEY", RESTRICTED_KEY)
        .with_config(json!({"keys": keys, "models": models}))
}

pub fn set_api_key(key: &str, request: HttpMessage) -> HttpMessage {
    request
        .without_header("Authorization")
        .with_header("Authorization", format!("Bearer {key}"))
}

pub fn send_chat_as(bridge: &Bridge, key: &str, fields: Value) -> ChatResponse {
    OPENAI
        .parse_response(bridge.send_request(set_api_key(key, OPENAI.build_request(false, fields))))
}

pub fn get_activity(bridge: &Bridge, key: &str) -> Vec<Value> {
    bridge
        .send_request(set_api_key(key, build_get("/activity")))
        .parse_json()["requests"]
        .get_items()
        .to_vec()
}

pub fn build_mcp_request(method: &str, params: Value) -> HttpMessage {
    build_post(
        "/mcp",
        json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
    )
}

pub const MODEL_ROUTES: [&str; 10] = [
    "/v1/chat/completions",
    "/v1/responses",
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/api/chat",
    "/api/generate",
    "/api/show",
    "/v1/embeddings",
    "/api/embed",
    "/api/embeddings",
];

const READ_ONLY_ROUTES: [&str; 12] = [
    "/",
    "/health",
    "/page/",
    "/status",
    "/status/details",
    "/activity",
    "/approvals",
    "/metrics",
    "/models",
    "/api/tags",
    "/api/ps",
    "/api/version",
];

/// Returns (route, request, expected status) rows for a key that may not use the model `grown-up`.
fn build_route_table() -> Vec<(&'static str, HttpMessage, u16)> {
    let build_forbidden_body = |path: &str| match path {
        "/v1/responses" => json!({"model": "grown-up", "input": "Go."}),
        _ => json!({"model": "grown-up", "messages": [build_user_message("Go.")], "prompt": "Go."}),
    };
    let mut table: Vec<_> = MODEL_ROUTES
        .into_iter()
        .map(|path| (path, build_post(path, build_forbidden_body(path)), 404))
        .collect();
    for path in READ_ONLY_ROUTES {
        let request = build_get(&path.replace("/page/", "/page/main.js"));
        table.push((path, request, 200));
    }
    table.extend([
        ("/oauth/callback", build_get("/oauth/callback?state=0"), 400),
        (
            "/approvals/decisions",
            build_post("/approvals/decisions", json!({"id": "0"})),
            404,
        ),
        ("/approvals/", build_get("/approvals/0"), 404),
        ("/files", build_get("/files"), 200),
        ("/files", build_post("/files", "{}"), 400),
        ("/files/", build_get("/files/0"), 404),
        (
            "/files/",
            HttpMessage::new_request("DELETE", "/files/0"),
            404,
        ),
        ("/models/", build_get("/models/grown-up"), 404),
        ("/mcp", build_mcp_request("tools/list", json!({})), 200),
        (
            "/mcp",
            build_mcp_request("tools/call", json!({"name": "fetch"})),
            200,
        ),
        (
            "/mcp",
            build_mcp_request(
                "tools/call",
                json!({"name": "see", "arguments": {"source": "a"}}),
            ),
            200,
        ),
        (
            "",
            build_post("/embeddings", json!({"model": "large", "input": "a"})),
            404,
        ),
        (
            "",
            build_post("/embeddings", json!({"model": "small", "Model": "large"})),
            403,
        ),
        (
            "",
            OPENAI.build_request(false, json!({"models": ["large"]})),
            403,
        ),
    ]);
    table
}

#[test]
fn expiry_and_budget_apply_to_every_route() {
    let hash = "sha256:".to_string()
        + &String::from_iter(
            aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, b"hashed")
                .as_ref()
                .iter()
                .map(|byte| format!("{byte:02X}")),
        );
    let keys = json!({
        "guest": {"expires": "2020-01-31"},
        "thrifty": {"keyHash": hash, "tokensPerDay": 1},
    });
    let bridge = create_env()
        .with_config(json!({"keys": keys}))
        .start_bridge();
    send_chat_as(&bridge, "hashed", json!({})).expect_success();
    for (path, request, status) in build_route_table() {
        let send_as = |key| bridge.send_request(set_api_key(key, request.clone()));
        let is_public = ["/", "/health", "/page/", "/status", "/oauth/callback"].contains(&path);
        let expired = send_as(GUEST_KEY);
        assert!(
            is_public
                || (expired.get_status() == 403
                    && expired.get_text().contains("expired after 2020-01-31")),
            "{request}"
        );
        let is_metered = request.get_method() == "POST"
            && ![
                "/v1/messages/count_tokens",
                "/api/show",
                "/approvals/decisions",
            ]
            .contains(&path);
        assert_eq!(
            send_as("hashed").get_status(),
            if is_metered { 429 } else { status },
            "{request}"
        );
    }
    assert_eq!(bridge.model.get_request_count(), 1);
}

#[test]
fn key_permissions_apply_to_every_route() {
    let bridge = create_env()
        .with_shell_server("private", "echo hidden-stderr >&2")
        .start_bridge();
    bridge.model.enqueue_responses([call_tool("fetch", "{}")]);
    bridge.send_chat(json!({"model": "grown-up"}));
    let (request_count, called_tools) = (
        bridge.model.get_request_count(),
        bridge.server.get_called_tools(),
    );

    let mut table = build_route_table();
    // Every route in the router must have a row.
    for route in include_str!("../../../src/http/router.rs")
        .split("];\n\n")
        .next()
        .unwrap()
        .split('"')
        .skip(1)
    {
        let has_row = table
            .iter()
            .any(|(path, ..)| path.trim_start_matches("/v1") == route);
        assert!(has_row || !route.starts_with('/'), "{route}");
    }
    // Send the list requests first, because the key's activity log records the names that it
    // requests.
    table.sort_by_key(|(_, request, _)| {
        !request.to_string().starts_with("GET /") || request.to_string().contains("grown-up")
    });
    for (path, request, status) in table {
        let is_in_request = |word: &str| request.get_text().contains(word) || path == "/models/";
        let secrets = [
            "grown-up",
            "large",
            "fetch",
            "\"see\"",
            "private",
            "hidden-stderr",
            "guest",
        ];
        let secrets: Vec<_> = secrets
            .into_iter()
            .filter(|word| !is_in_request(word))
            .collect();
        let response = bridge.send_request(set_api_key(RESTRICTED_KEY, request));
        assert_eq!(response.get_status(), status, "{path}: {response}");
        for word in secrets {
            assert_not_contains(response.get_text(), word);
        }
    }
    assert_eq!(
        (
            bridge.model.get_request_count(),
            bridge.server.get_called_tools()
        ),
        (request_count, called_tools)
    );
    assert_eq!(bridge.vision_model.get_request_count(), 0);
    assert_not_contains(
        bridge
            .send_request(build_get("/status").without_header("Authorization"))
            .get_text(),
        "fetch",
    );
}

#[test]
fn key_tool_filter_applies_to_every_model() {
    let bridge = create_env().start_bridge();
    for model in ["Seraphina", "small"] {
        bridge
            .model
            .enqueue_responses([call_tool("fetch", "{}").with_echo_call("mine")]);
        send_chat_as(&bridge, RESTRICTED_KEY, json!({"model": model})).expect_success();
        assert_eq!(
            bridge.model.get_last_request().get_tool_names(),
            ["echo", "wait", "crash"]
        );
    }
    assert_eq!(bridge.server.get_called_tools(), ["echo", "echo"]);
    send_chat_as(&bridge, GUEST_KEY, json!({})).expect_success();
    assert_eq!(bridge.model.get_last_request().get_tool_names(), [""; 0]);
    let by_path = json!([{"type": "image_url", "image_url": {"url": "/srv/photo.png"}}]);
    assert_contains(
        send_chat_as(
            &bridge,
            RESTRICTED_KEY,
            json!({"messages": [build_user_message(by_path)]}),
        )
        .expect_failure(403),
        "`see`",
    );
}

#[test]
fn reload_adds_and_revokes_keys() {
    let bridge = create_env().start_bridge();
    bridge.rewrite_config(
        json!({"keys": {"new": {"key": "a-new-key-345"}, "kid": {"key": "${UNSET}"}}}),
    );
    wait_until("the new key", || {
        send_chat_as(&bridge, "a-new-key-345", json!({}))
            .error
            .is_none()
    });
    send_chat_as(&bridge, RESTRICTED_KEY, json!({})).expect_failure(403);
    send_chat_as(&bridge, GUEST_KEY, json!({})).expect_failure(403);

    bridge.directory.write_file(".env", "API_KEY=none");
    assert_contains(bridge.run_command(&["check"]).expect_failure(), "UNSET");
}

#[test]
fn invalid_key_entry_is_rejected() {
    for (entry, cause) in [
        (
            json!({"key": "k-123456", "server": ["main"]}),
            "\"server\" is not a known key",
        ),
        (
            json!({"key": "k-123456", "servers": ["mian"]}),
            "undefined server",
        ),
        (json!({"key": GUEST_KEY}), "the same name or value"),
        (json!({"key": KEY}), "the same name or value"),
        (json!({"servers": []}), "must be set to a secret"),
    ] {
        assert_contains(
            create_env()
                .with_config(json!({"keys": {"z": entry}}))
                .run_command(&["check"])
                .expect_failure(),
            cause,
        );
    }
    assert_contains(
        create_env()
            .with_env("API_KEY", "none")
            .run_command(&[])
            .expect_failure(),
        "has no effect",
    );
    assert_contains(
        create_env().run_command(&["check"]).expect_success(),
        "shared by the keys owner, kid",
    );
}

#[test]
fn per_key_concurrency_and_rate_limits_are_enforced() {
    let limit = json!({"keys": {"guest": {"requestsPerMinute": 2}}});
    let bridge = create_env()
        .with_config(limit)
        .with_env("MAX_CHATS", 2)
        .start_bridge();
    bridge.model.enqueue_responses([call_tool("wait", "{}")]);
    let mut open = bridge
        .send_bytes(set_api_key(RESTRICTED_KEY, OPENAI.build_request(false, json!({}))).to_bytes());
    bridge.server.wait_for_calls(1);
    assert_contains(
        send_chat_as(&bridge, RESTRICTED_KEY, json!({})).expect_failure(429),
        "this key",
    );
    assert_eq!(
        get_activity(&bridge, RESTRICTED_KEY)[1]["calls"][0]["outcome"],
        "running"
    );

    send_chat_as(&bridge, GUEST_KEY, json!({})).expect_success();
    send_chat_as(&bridge, GUEST_KEY, json!({})).expect_success();
    let rejected = send_chat_as(&bridge, GUEST_KEY, json!({}));
    assert_contains(rejected.expect_failure(429), "requestsPerMinute");
    assert!((50..=60).contains(&rejected.http.get_header("Retry-After").parse().unwrap()));
    bridge.server.release_calls();
    assert_eq!(open.read_response().get_status(), 200);
}

#[test]
fn token_count_includes_vision_and_failed_requests() {
    let bridge = create_env()
        .with_config(json!({"keys": {"kid": {"servers": ["main", "see"]}}}))
        .start_bridge();
    let (input, output) = send_chat_as(&bridge, GUEST_KEY, json!({}))
        .expect_success()
        .usage
        .unwrap();
    bridge.model.enqueue_responses([
        call_tool(
            "see",
            json!({"source": build_data_url(&encode_small_png())}),
        ),
        respond_error(400, "no"),
    ]);
    send_chat_as(&bridge, RESTRICTED_KEY, json!({})).expect_failure(424);

    let tokens = &get_activity(&bridge, RESTRICTED_KEY)[0]["tokens"];
    assert_eq!(
        *tokens,
        json!({"prompt": 2 * input, "completion": 2 * output})
    );
    let line = format!(
        "tokens_by_key_total{{key=\"kid\",kind=\"prompt\"}} {}\n",
        2 * input
    );
    assert_contains(bridge.send_request(build_get("/metrics")).get_text(), &line);
    bridge.wait_for_log(", key kid");
}

/// Starts a bridge and sends a chat that needs approval, the approval response and an `/mcp` call.
fn start_bridge_with_activity() -> Bridge {
    let test_env = create_env()
        .with_env("ACTIVITY_FILE", "log/activity")
        .with_env("SOME_TOKEN", "s3cr3t-value-9876");
    let bridge = test_env
        .with_server_entry(
            "main",
            json!({"askFirst": ["wait"], "denyTools": ["crash"]}),
        )
        .start_bridge();
    let long = "word ".repeat(20_000);
    let calls = call_tool("echo", json!({"text": 7}))
        .with_tool_call("fetch", "{}")
        .with_echo_call(&long)
        .with_echo_call("s3cr3t-value-9876");
    bridge
        .model
        .enqueue_responses([calls, call_tool("wait", "{}")]);
    let approval_request = send_chat_as(&bridge, RESTRICTED_KEY, json!({"user": "anna"}))
        .expect_success()
        .text;
    let messages = [
        build_user_message("Go."),
        build_assistant_message(&approval_request),
        build_user_message("no"),
    ];
    send_chat_as(
        &bridge,
        RESTRICTED_KEY,
        json!({"user": "anna", "messages": messages}),
    )
    .expect_success();
    bridge.send_request(build_mcp_request(
        "tools/call",
        json!({"name": "echo", "arguments": {"text": "direct"}}),
    ));

    bridge
}

#[test]
fn activity_record_contains_calls_outcomes_and_notes() {
    let bridge = start_bridge_with_activity();
    let all = get_activity(&bridge, KEY);
    let [direct, reply_record, approval_record] = &all[..] else {
        panic!("{all:?}")
    };
    assert_json_subset(
        direct,
        &json!({"key": "owner", "door": "/mcp", "status": 200}),
    );
    assert_eq!(direct["calls"][0]["result"], "direct");
    assert_eq!(
        reply_record["reply"],
        json!({"question": approval_record["question"], "answer": "no"})
    );
    let caller_fields =
        json!({"key": "kid", "user": "anna", "model": "Seraphina", "door": "/chat/completions"});
    assert_json_subset(approval_record, &caller_fields);
    let mut outcomes = approval_record["calls"].collect_field("outcome");
    outcomes.sort();
    assert_eq!(outcomes, ["ok", "ok", "ok", "refused", "waiting"]);
    let coerced = json!({"arguments": {"text": "7"}, "result": "7", "server": "main"});
    assert_json_subset(
        approval_record["calls"]
            .get_items()
            .iter()
            .find(|call| call["result"] == "7")
            .unwrap(),
        &coerced,
    );
    for expected in [
        "100000 bytes in all",
        "coerced",
        "truncated a result of",
        "[secret]",
        "server's config entry",
        "the key's",
    ] {
        assert_contains(approval_record, expected);
    }
    assert_eq!(
        (
            get_activity(&bridge, RESTRICTED_KEY).len(),
            get_activity(&bridge, GUEST_KEY).len()
        ),
        (2, 0)
    );

    wait_until("three records in the activity file", || {
        bridge.directory.read_file("log/activity").lines().count() == 3
    });
    let file = bridge.directory.read_file("log/activity");
    assert_json_subset(
        &parse_json(file.lines().next().unwrap()),
        &merge_json(caller_fields, json!({"version": 1})),
    );
    assert!(!file.contains("s3cr3t") && file.len() < 20_000);
    let mode = std::fs::metadata(bridge.directory.get_path("log/activity"))
        .unwrap()
        .permissions();
    assert_eq!(
        std::os::unix::fs::PermissionsExt::mode(&mode) & 0o777,
        0o600
    );
}

#[test]
fn activity_file_is_rotated_and_partial_line_is_terminated() {
    let test_env = TestEnv::new().with_env("ACTIVITY_FILE", "activity");
    test_env
        .directory
        .write_file("activity", "x".repeat(10 << 20));
    let bridge = test_env.start_bridge();
    wait_until("the rotation", || {
        bridge.directory.read_file("activity").is_empty()
    });
    bridge.send_prompt("Go.");
    wait_until("the activity record", || {
        bridge.directory.read_file("activity").ends_with("}\n")
    });
    assert!(bridge.directory.read_file("activity.1").ends_with("x\n"));
}

/// Configures a per-user server that appends its user to the file `users` on start and on exit.
pub fn create_per_user_env(extra: Value) -> TestEnv {
    let script = "echo +${user} >> users; SERVER; echo -${user} >> users";
    create_env()
        .with_server_wrapper(script)
        .with_server_entry("main", merge_json(json!({"perUser": true}), extra))
}

pub fn call_tool_as(bridge: &Bridge, key: &str, user: &str, tool: &str) -> String {
    let request = build_mcp_request(
        "tools/call",
        json!({"name": tool, "arguments": {"text": "hello"}}),
    );
    bridge
        .send_request(set_api_key(key, request).with_header("X-OpenWebUI-User-Id", user))
        .get_text()
        .into()
}

#[test]
fn per_user_server_has_one_instance_per_key_and_user() {
    let bridge = create_per_user_env(json!({"maxUsers": 3})).start_bridge();
    let events = || {
        Vec::from_iter(
            bridge
                .directory
                .read_file("shared/users")
                .lines()
                .map(String::from),
        )
    };
    wait_until("the tool listing instance to exit", || {
        events() == ["+owner", "-owner"]
    });
    assert_eq!(bridge.get_status()["status"], "ready");
    for (key, user) in [
        (KEY, "anna"),
        (RESTRICTED_KEY, "anna"),
        (RESTRICTED_KEY, "anna"),
        (RESTRICTED_KEY, "../a b;$(id)"),
    ] {
        assert_contains(call_tool_as(&bridge, key, user, "echo"), "hello");
    }
    assert_eq!(events()[2..4], ["+owner-anna", "+kid-anna"]);
    assert!(events()[4].starts_with("+_kid-___a_b___id_.") && events().len() == 5);

    // The key with the most instances is evicted, although the owner's instance has been idle
    // longer.
    assert_contains(
        call_tool_as(&bridge, RESTRICTED_KEY, "bob", "echo"),
        "hello",
    );
    wait_until("an eviction", || events().contains(&"-kid-anna".into()));
    assert_contains(
        call_tool_as(&bridge, RESTRICTED_KEY, "bob", "crash"),
        "isError",
    );
    wait_until("a new instance", || {
        call_tool_as(&bridge, RESTRICTED_KEY, "bob", "echo").contains("hello")
    });
    assert!(!events().contains(&"-owner-anna".into()));
}

#[test]
fn idle_server_is_stopped_and_restarted_on_next_call() {
    let bridge = create_per_user_env(json!({"idleTimeout": TEST_TIMEOUT.as_secs()})).start_bridge();
    for count in 1..=2 {
        assert_contains(
            call_tool_as(&bridge, RESTRICTED_KEY, "anna", "echo"),
            "hello",
        );
        bridge.expire_timeout(TEST_TIMEOUT, || {
            bridge
                .directory
                .read_file("shared/users")
                .matches("-kid-anna")
                .count()
                == count
        });
    }

    let bridge = TestEnv::new()
        .with_server_entry("main", json!({"idleTimeout": TEST_TIMEOUT.as_secs()}))
        .start_bridge();
    // Model discovery must finish before the clock advances.
    bridge.send_prompt("Go.");
    bridge.expire_timeout(TEST_TIMEOUT, || {
        bridge.get_server_status("main")["state"] == "asleep"
    });
    assert_eq!(bridge.get_status()["status"], "ready");
    std::thread::scope(|scope| {
        let slow = scope.spawn(|| bridge.run_tool_call("wait", json!({"text": "woken"})));
        bridge.server.wait_for_calls(1);
        bridge.advance_clock(2 * TEST_TIMEOUT);
        assert_stays_false("end of the call", || slow.is_finished());
        bridge.server.release_calls();
        assert_eq!(slow.join().unwrap(), "woken");
    });
    assert_eq!(bridge.get_server_status("main")["restarts"], 0);
}

#[test]
fn concurrent_keys_and_users_are_isolated() {
    let guest = json!({"keys": {"guest": {"servers": ["main"]}}});
    let bridge = create_env()
        .with_config(guest)
        .with_server_entry("main", json!({"askFirst": ["echo"]}))
        .start_bridge();
    // All conversations have the same text. Only the tool call identifies the caller.
    bridge.model.set_handler(
        |model_request| match model_request.get_tool_results().first() {
            None => Some(call_echo(model_request["metadata"]["owner"].get_text())),
            Some(result) => Some(respond_text(&format!("Got {result}."))),
        },
    );
    let callers = [
        (KEY, "anna"),
        (RESTRICTED_KEY, "anna"),
        (RESTRICTED_KEY, "bob"),
        (GUEST_KEY, "anna"),
        (GUEST_KEY, ""),
    ];
    let send_as = |(key, name): (&str, &str), messages: &[Value]| {
        let metadata = json!({"owner": format!("{}{name}", key.len())});
        let fields = json!({"user": name, "metadata": metadata, "messages": messages});
        send_chat_as(&bridge, key, fields).expect_success().text
    };
    std::thread::scope(|scope| {
        for (number, caller) in callers.into_iter().enumerate() {
            scope.spawn(move || {
                let expected_text = format!("Got {}{}.", caller.0.len(), caller.1);
                let other_caller = callers[(number + 1) % callers.len()];
                for _ in 0..10 {
                    let mut messages = vec![build_user_message("Go.")];
                    messages.extend([
                        build_assistant_message(&send_as(caller, &messages)),
                        build_user_message("yes"),
                    ]);
                    assert_contains(send_as(other_caller, &messages), "asks for your approval");
                    assert_eq!(send_as(caller, &messages), expected_text);
                    messages.extend([
                        build_assistant_message(&expected_text),
                        build_user_message("And?"),
                    ]);
                    assert_contains(send_as(other_caller, &messages), "asks for your approval");
                }
            });
        }
    });
    assert_eq!(bridge.server.get_called_tools().len(), 50);
    assert!(
        get_activity(&bridge, GUEST_KEY)
            .iter()
            .all(|record| record["key"] == "guest")
    );

    bridge.model.set_handler(|_| None);
    let stored = bridge
        .send_request(set_api_key(
            RESTRICTED_KEY,
            RESPONSES.build_request(false, json!({})),
        ))
        .parse_json();
    let follow_up = RESPONSES.build_request(
        false,
        json!({"previous_response_id": stored["id"].get_text()}),
    );
    assert_eq!(
        bridge
            .send_request(set_api_key(GUEST_KEY, follow_up))
            .get_status(),
        400
    );
}
