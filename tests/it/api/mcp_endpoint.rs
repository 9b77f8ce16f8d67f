//! `/mcp`, which exposes all tools as one Streamable HTTP server.

use crate::harness::*;

pub fn build_legacy_request(message: Value) -> HttpMessage {
    build_post("/mcp", message).with_header("Accept", "application/json, text/event-stream")
}

/// Builds a request of the stateless revision.
pub fn build_modern_request(method: &str, params: Value) -> HttpMessage {
    let request = build_legacy_request(build_rpc_request(
        7,
        method,
        add_request_meta(params.clone()),
    ));
    let request = request
        .with_header("MCP-Protocol-Version", MODERN)
        .with_header("Mcp-Method", method);
    params["name"]
        .as_str()
        .into_iter()
        .fold(request, |request, name| {
            request.with_header("Mcp-Name", name)
        })
}

/// Parses the JSON-RPC response from the body or the last event.
pub fn parse_rpc_response(response: &HttpMessage) -> Value {
    let last_event = response
        .get_text()
        .lines()
        .rev()
        .find_map(|line| line.strip_prefix("data: "));
    parse_json(last_event.unwrap_or(response.get_text()))
}

#[test]
fn legacy_client_initializes_lists_and_calls_without_session() {
    let bridge = TestEnv::new()
        .with_tools([build_tool("echo")])
        .with_vision_model()
        .start_bridge();
    let get_result = |method, params| {
        parse_rpc_response(
            &bridge.send_request(build_legacy_request(build_rpc_request(1, method, params))),
        )["result"]
            .take()
    };
    let initialize_response = bridge.send_request(build_legacy_request(build_rpc_request(
        1,
        "initialize",
        json!({"protocolVersion": "2025-06-18", "capabilities": {}}),
    )));
    assert_eq!(
        parse_rpc_response(&initialize_response)["result"]["protocolVersion"],
        "2025-06-18"
    );
    assert_eq!(initialize_response.get_header("Mcp-Session-Id"), "");
    assert_eq!(
        bridge
            .send_request(build_legacy_request(
                json!({"jsonrpc": "2.0", "method": "notifications/initialized"})
            ))
            .get_status(),
        202
    );
    let tools = get_result("tools/list", json!({}))["tools"].take();
    assert!(
        tools.get_items().len() == 2 && tools.get_items().contains(&build_tool("echo")),
        "{tools}"
    );
    assert_eq!(
        get_result(
            "tools/call",
            json!({"name": "echo", "arguments": {"text": "hi"}})
        )["content"],
        json!([build_text_block("hi")])
    );
}

#[test]
fn tool_result_is_forwarded_unchanged() {
    let bridge = TestEnv::new().start_bridge();
    let result = json!({
        "content": [build_text_block("a"), build_image_block(&encode_small_png())],
        "structuredContent": {"a": 1},
        "isError": true,
    });
    bridge.server.set_result(result.clone());
    let actual = &parse_rpc_response(
        &bridge.send_request(build_modern_request("tools/call", json!({"name": "fetch"}))),
    )["result"];
    assert_json_subset(actual, &result);
    assert_eq!(actual["resultType"], "complete");
}

#[test]
fn progress_is_forwarded_with_client_token() {
    let bridge = TestEnv::new().start_bridge();
    let mut call = bridge.send_bytes(
        build_modern_request(
            "tools/call",
            json!({"name": "wait", "_meta": {"progressToken": "mine"}}),
        )
        .to_bytes(),
    );
    call.wait_for_text(r#""progressToken":"mine""#);
    bridge.server.release_calls();
    assert_eq!(parse_rpc_response(&call.read_response())["id"], 7);
}

#[test]
fn subscriber_receives_tools_list_changed() {
    let bridge = TestEnv::new().start_bridge();
    let listener = bridge.send_bytes(
        build_modern_request(
            "subscriptions/listen",
            json!({"notifications": {"toolsListChanged": true}}),
        )
        .to_bytes(),
    );
    listener.wait_for_text("notifications/subscriptions/acknowledged");
    bridge.rewrite_config("{}");
    listener.wait_for_text("notifications/tools/list_changed");
}

#[test]
fn batch_request_returns_batch_response() {
    let batch = json!([
        build_rpc_request(1, "ping", json!({})),
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        build_rpc_request(2, "ping", json!({})),
    ]);
    assert_eq!(
        parse_rpc_response(
            &TestEnv::new()
                .start_bridge()
                .send_request(build_legacy_request(batch))
        )
        .get_items()
        .len(),
        2
    );
}

#[test]
fn protocol_errors_return_expected_status_and_code() {
    let bridge = TestEnv::new().start_bridge();
    let list = || build_modern_request("tools/list", json!({}));
    let future = json!({"_meta": {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}});
    for (request, status, code) in [
        (list().with_json_body("{oops"), 400, -32700),
        (
            list().with_json_body(build_rpc_request(7, "tools/list", json!({}))),
            400,
            -32602,
        ),
        (list().with_header("Mcp-Method", "tools/call"), 400, -32020),
        (
            build_modern_request("tools/call", json!({"name": "crash"}))
                .with_header("Mcp-Name", "echo"),
            400,
            -32020,
        ),
        (
            build_modern_request("tools/list", future)
                .with_header("MCP-Protocol-Version", "2099-01-01"),
            400,
            -32022,
        ),
        (build_modern_request("ping", json!({})), 404, -32601),
        (
            build_modern_request("tools/call", json!({"name": "bridge_read_result"})),
            200,
            -32602,
        ),
    ] {
        let response = bridge.send_request(request);
        assert!(
            response.get_status() == status
                && parse_rpc_response(&response)["error"]["code"] == code,
            "{code}: {response}"
        );
    }
    assert_eq!(bridge.send_request(build_get("/mcp")).get_status(), 405);
    assert!(bridge.server.get_called_tools().is_empty());
}
