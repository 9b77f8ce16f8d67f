//! Every tool gets a name that providers accept and that routes to the correct server.

use crate::harness::*;

#[test]
fn long_and_invalid_names_become_valid_stable_and_unique() {
    let long = "a".repeat(69);
    let names = [
        format!("{long}1"),
        format!("{long}2"),
        "a.b/c".into(),
        "a_b_c".into(),
        "天气".into(),
    ];
    let bridge = TestEnv::new()
        .with_tools(names.iter().map(|name| build_tool(name)))
        .start_bridge();
    bridge.send_prompt("Go.");
    let model_request = bridge.model.get_last_request();
    assert!(
        model_request.has_tool("a_b_c"),
        "a valid name must not change"
    );
    let bridge = bridge.stop_process().start_streaming_bridge();
    for name in names {
        let exposed = model_request
            .get_functions()
            .find(|function| function["description"] == build_tool(&name)["description"]);
        assert_eq!(
            bridge.run_tool_call(exposed.unwrap()["name"].get_text(), json!({})),
            format!("{name} ran")
        );
    }
}

#[test]
fn only_colliding_names_get_server_prefix() {
    let other = MockMcpServer::with_tools(&["fetch", "unique"]);
    let create_env = || {
        TestEnv::new()
            .with_tools([build_tool("fetch")])
            .with_server_entry("My Search (v2)", other.build_entry(Transport::Stdio))
    };
    other.set_text_result("from the other");
    for bridge in start_in_both_modes(create_env) {
        assert_eq!(bridge.run_tool_call("main__fetch", json!({})), "fetch ran");
        let names = bridge.model.get_last_request().get_tool_names();
        assert!(
            names.len() == 3 && names.contains(&"unique".into()),
            "{names:?}"
        );
        let prefixed = names.iter().find(|name| name.starts_with("My")).unwrap();
        assert_eq!(bridge.run_tool_call(prefixed, json!({})), "from the other");
    }
    assert_eq!(other.get_called_tools(), ["fetch", "fetch"]);
}

#[test]
fn filters_apply_to_calls_and_lists() {
    for filter in [
        json!({"allowTools": ["read_*"]}),
        json!({"denyTools": ["write.*"]}),
        json!({"allowTools": ["*"], "denyTools": ["write.file"]}),
        json!({"includeTools": ["read_file"]}),
        json!({"excludeTools": ["write.file"]}),
        json!({"disabledTools": ["write.file"]}),
    ] {
        let bridge = TestEnv::new()
            .with_tools([build_tool("read_file"), build_tool("write.file")])
            .with_server_entry("main", filter)
            .start_bridge();
        bridge.run_tool_calls([call_tool("write.file", "{}")
            .with_tool_call("write_file", "{}")
            .with_tool_call("read_file", "{}")]);
        bridge.send_request(crate::api::mcp_endpoint::build_modern_request(
            "tools/call",
            json!({"name": "write.file"}),
        ));
        assert_eq!(
            bridge.model.get_last_request().get_tool_names(),
            ["read_file"]
        );
        assert_eq!(bridge.server.get_called_tools(), ["read_file"]);
    }
}
