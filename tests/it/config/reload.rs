//! Config reload while the bridge is running.

use crate::harness::*;

fn build_config(servers: &[(&str, &MockMcpServer)]) -> Value {
    let entries = servers
        .iter()
        .map(|(name, server)| (*name, server.build_entry(Transport::Stdio)));
    json!({"mcpServers": entries.collect::<Value>()})
}

#[test]
fn reload_restarts_only_changed_servers() {
    let (changed, added) = (
        MockMcpServer::with_tools(&["changed"]),
        MockMcpServer::with_tools(&["new"]),
    );
    let bridge = TestEnv::new()
        .with_tools([])
        .with_config(build_config(&[("changed", &changed)]))
        .start_bridge();
    let servers = build_config(&[
        ("main", &bridge.server),
        ("changed", &changed),
        ("new", &added),
    ]);
    bridge.rewrite_config(merge_json(
        servers,
        json!({"mcpServers": {"changed": {"env": {"MOOD": "new"}}}}),
    ));
    wait_until("a restart", || {
        changed.read_environment().contains("MOOD=new")
    });
    bridge.wait_for_tools(&["changed", "new"]);
    assert_eq!(bridge.server.get_params("initialize").len(), 1);
}

#[test]
fn running_call_to_removed_server_completes() {
    let bridge = TestEnv::new().start_streaming_bridge();
    bridge
        .model
        .enqueue_responses([call_tool("wait", json!({"text": "finished"}))]);
    let mut chat = bridge.start_chat(&OPENAI, json!({}));
    bridge.server.wait_for_calls(1);
    bridge.rewrite_config(build_config(&[]));
    bridge.wait_for_tools(&[]);
    bridge.server.release_calls();
    assert_eq!(OPENAI.parse_response(chat.read_response()).text, "Done.");
    assert_eq!(
        bridge.model.get_last_request().get_tool_results(),
        ["finished"]
    );
}

#[test]
fn invalid_config_keeps_previous_config_until_fixed() {
    let bridge = TestEnv::new().start_bridge();
    bridge.rewrite_config("{\n\"mcpServers\": oops");
    wait_until("the error in /status", || {
        bridge.get_status()["config_error"]
            .get_text_or_empty()
            .contains("line 2")
    });
    bridge.wait_for_log("line 2");
    assert_eq!(
        bridge.run_tool_calls([call_echo("still here")]),
        ["still here"]
    );
    bridge.rewrite_config(json!({"models": {"fresh": {}}}));
    bridge.wait_for_tools(&[]);
    wait_until("the error to be cleared", || {
        bridge.get_status()["config_error"].is_null()
    });
    assert_eq!(bridge.send_chat(json!({"model": "fresh"})).text, "Done.");
}

#[test]
fn sighup_reloads_env_file() {
    let test_env = TestEnv::new().with_server_entry("main", json!({"env": {"TOKEN": "${TOKEN}"}}));
    test_env.directory.write_file(".env", "TOKEN=old");
    let bridge = test_env.start_bridge();
    bridge.directory.write_file(".env", "TOKEN=new");
    bridge.process.send_signal("HUP");
    wait_until("the new token", || {
        bridge.server.read_environment().contains("TOKEN=new")
    });
}

#[test]
fn config_file_created_after_startup_is_loaded() {
    let bridge = TestEnv::new()
        .with_tools([build_tool("echo")])
        .without_config()
        .start_bridge();
    assert_eq!(bridge.get_status()["status"], "ready");
    bridge.rewrite_config(build_config(&[("main", &bridge.server)]));
    bridge.wait_for_tools(&["echo"]);
}
