//! The bridge as an MCP client: all transports, revisions and server message types.

use crate::harness::*;

#[test]
fn every_revision_works_over_every_transport() {
    for revision in [
        "2024-11-05",
        "2025-03-26",
        "2025-06-18",
        "2025-11-25",
        MODERN,
    ] {
        for transport in TRANSPORTS {
            if (transport, revision) == (Transport::Sse, MODERN) {
                continue;
            }
            let bridge = TestEnv::new()
                .with_transport(transport)
                .with_revision(revision)
                .start_bridge();
            assert_eq!(
                bridge.run_tool_calls([call_echo("hi")]),
                ["hi"],
                "{revision} over {transport:?}"
            );
            let handshake_count = usize::from(revision != MODERN);
            assert_eq!(
                bridge.server.get_params("notifications/initialized").len(),
                handshake_count
            );
            assert_not_contains(Value::from(bridge.server.get_received_messages()), "null");
        }
    }
}

#[test]
fn legacy_server_connects_after_failed_probe() {
    for probe in [
        ProbeBehavior::ReturnEmpty,
        ProbeBehavior::Ignore,
        ProbeBehavior::Exit,
    ] {
        let test_env = TestEnv::new();
        test_env.server.update_script(|script| script.probe = probe);
        assert_eq!(
            test_env.start_bridge().run_tool_calls([call_echo("hi")]),
            ["hi"]
        );
    }
}

#[test]
fn stateless_server_connects_after_probe_timeout() {
    // The server starts only when the bridge sends a second message, after the probe timeout.
    let script = r#"read -r probe; echo yes >probed; read -r second
        { printf '%s\n' "$probe" "$second"; cat; } | SERVER"#;
    let test_env = TestEnv::new()
        .with_revision(MODERN)
        .with_server_wrapper(script);
    let bridge = test_env.spawn_bridge(&[]);
    wait_until("the probe", || {
        !bridge.directory.read_file("shared/probed").is_empty()
    });
    bridge.advance_clock(std::time::Duration::from_secs(1));
    wait_until("the server to start", || {
        !bridge.get_tool_names().is_empty()
    });
    assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
}

#[test]
fn http_server_may_respond_with_json() {
    let test_env = TestEnv::new().with_transport(Transport::Http);
    test_env
        .server
        .update_script(|script| script.plain_json = true);
    assert_eq!(
        test_env.start_bridge().run_tool_calls([call_echo("hi")]),
        ["hi"]
    );
}

#[test]
fn non_protocol_stdout_lines_are_skipped() {
    let bridge = TestEnv::new()
        .with_server_wrapper("echo Starting...; echo; echo '[1]'; SERVER")
        .start_bridge();
    assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
}

#[test]
fn configured_headers_are_sent_with_every_request() {
    for transport in [Transport::Sse, Transport::Http] {
        let headers = json!({
            "headers": {"Authorization": "Bearer ${TOKEN}"},
            "timeout": 5,
            "sse_read_timeout": 300,
        });
        let bridge = TestEnv::new()
            .with_transport(transport)
            .with_server_entry("main", headers)
            .with_env("TOKEN", "t0ken")
            .start_bridge();
        assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
        for request in bridge.server.http_server.get_requests() {
            assert_eq!(request.get_header("Authorization"), "Bearer t0ken");
        }
    }
}

#[test]
fn http_401_error_suggests_headers() {
    let unauthorized = MockHttpServer::from_handler(|_| HttpMessage::new_response(401));
    let bridge = TestEnv::new()
        .with_server_entry("locked", json!({"url": unauthorized.get_url("/mcp")}))
        .start_bridge();
    assert_contains(&bridge.get_server_status("locked")["error"], "headers");
}

#[test]
fn tool_list_pagination_reads_all_pages() {
    for bridge in start_in_both_modes(|| {
        TestEnv::new().with_tools((1..=44).map(|n| build_tool(&format!("tool_{n}"))))
    }) {
        assert_eq!(bridge.run_tool_call("tool_44", json!({})), "tool_44 ran");
        assert_eq!(bridge.model.get_last_request().get_tool_names().len(), 44);
    }
}

#[test]
fn list_changed_updates_tools_and_rejects_old_name() {
    for (transport, revision) in TRANSPORT_REVISIONS {
        let bridge = TestEnv::new()
            .with_transport(transport)
            .with_revision(revision)
            .with_tools([build_tool("old")])
            .start_bridge();
        bridge
            .server
            .update_script(|script| script.tools = vec![build_tool("new")]);
        bridge
            .server
            .send_to_client(json!({"method": "notifications/tools/list_changed"}));
        bridge.wait_for_tools(&["new"]);
        assert_contains(bridge.run_tool_call("old", json!({})), "old");
        assert_eq!(bridge.model.get_last_request().get_tool_names(), ["new"]);
        assert!(bridge.server.get_called_tools().is_empty());
    }
}

#[test]
fn server_requests_always_receive_response() {
    for transport in TRANSPORTS {
        let bridge = TestEnv::new().with_transport(transport).start_bridge();
        let send_server_request = |request: Value| {
            let find_response = || {
                bridge
                    .server
                    .get_received_messages()
                    .into_iter()
                    .find(|message| message["id"] == request["id"] && message["method"].is_null())
            };
            bridge.server.send_to_client(request.clone());
            wait_until("a response", || find_response().is_some());
            find_response().unwrap()
        };
        assert_eq!(
            send_server_request(json!({"id": 1, "method": "ping"}))["result"],
            json!({})
        );
        assert_eq!(
            send_server_request(json!({
                "id": "s",
                "method": "sampling/createMessage",
            }))["error"]["code"],
            -32601
        );
    }
}

#[test]
fn expired_session_is_reinitialized_once() {
    for bridge in start_in_both_modes(|| TestEnv::new().with_transport(Transport::Http)) {
        bridge.server.update_script(|script| script.session += 1);
        assert_eq!(
            bridge.run_tool_calls([call_echo("a").with_echo_call("b")]),
            ["a", "b"]
        );
        assert_eq!(bridge.server.get_params("initialize").len(), 2);
        assert_eq!(bridge.server.get_called_tools().len(), 2);
    }
}

#[test]
fn all_content_types_are_forwarded_in_order() {
    let blob = encode_base64(&[0xfe; 600]);
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge.server.set_result(json!({"content": [
            build_text_block("first"),
            {"type": "resource", "resource": {"uri": "note://a", "text": "second"}},
            {"type": "resource_link", "uri": "note://third", "name": "link"},
            {"type": "audio", "mimeType": "audio/wav", "data": blob},
            {"type": "resource", "resource": {"uri": "note://fifth", "blob": blob}},
        ]}));
        let result = bridge.run_tool_call("fetch", json!({}));
        let indexes = ["first", "second", "note://third", "audio", "note://fifth"]
            .map(|part| result.find(part));
        assert!(indexes[0].is_some() && indexes.is_sorted(), "{result}");
        assert_not_contains(result, &blob[..40]);
    }
}

#[test]
fn structured_result_is_not_duplicated() {
    let bridge = TestEnv::new().start_bridge();
    for content in [json!([]), json!([build_text_block(r#"{"degrees": 18}"#)])] {
        bridge
            .server
            .set_result(json!({"content": content, "structuredContent": {"degrees": 18}}));
        assert_eq!(
            bridge
                .run_tool_call("fetch", json!({}))
                .matches("degrees")
                .count(),
            1
        );
    }
}

#[test]
fn server_instructions_are_added_to_system_prompt() {
    for revision in [LEGACY, MODERN] {
        let test_env = TestEnv::new().with_revision(revision);
        test_env
            .server
            .update_script(|script| script.instructions = Some("Always fetch first."));
        let bridge = test_env.start_bridge();
        bridge.send_prompt("Go.");
        assert_contains(
            bridge
                .model
                .get_last_request()
                .get_texts_by_role("system")
                .concat(),
            "Always fetch first.",
        );
    }
}

#[test]
fn server_resources_can_be_listed_and_read() {
    let test_env = TestEnv::new();
    test_env
        .server
        .update_script(|script| script.resource = Some("Buy plums."));
    let bridge = test_env.start_bridge();
    let results = bridge.run_tool_calls([
        call_tool("bridge_list_resources", "{}"),
        call_tool("bridge_read_resource", json!({"uri": "note://one"})),
    ]);
    assert_contains(&results[0], "note://one");
    assert_contains(&results[1], "Buy plums.");
    assert!(
        bridge
            .model
            .get_last_request()
            .has_tool("bridge_read_resource")
    );
    assert_not_contains(bridge.get_status(), "bridge_");
}

#[test]
fn lone_surrogate_in_result_is_replaced() {
    let filter = r#"while read -r l; do
        case $l in *HALF*) l="${l%HALF*}\ud83d${l#*HALF}";; esac
        printf '%s\n' "$l"
    done"#;
    for bridge in
        start_in_both_modes(|| TestEnv::new().with_server_wrapper(&format!("SERVER | {filter}")))
    {
        assert_eq!(
            bridge.run_tool_calls([call_echo("cut HALF")]),
            ["cut \u{fffd}"]
        );
    }
}
