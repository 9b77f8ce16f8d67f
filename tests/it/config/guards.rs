//! Tool filters, disable switches, key changes and reloads either apply or stop the affected
//! server.

use crate::harness::*;

#[track_caller]
fn assert_tools(test_env: TestEnv, expected: &[&str]) {
    let bridge = test_env
        .with_tools(["echo", "drop"].map(build_tool))
        .start_bridge();
    assert_eq!(
        bridge.get_tool_names(),
        expected,
        "{}",
        bridge.directory.read_file("servers_config.json")
    );
}

#[test]
fn model_filter_matches_server_prefix_without_name_collision() {
    for pattern in [
        "main__*",
        "main_*",
        "mcp__main",
        "MAIN__echo, main__fetch,*__wait,mcp__main__crash",
    ] {
        let bridge = TestEnv::new()
            .with_config(json!({
                "models": {"safe": {"denyTools": [pattern]}},
            }))
            .start_bridge();
        bridge.model.enqueue_responses([call_echo("no")]);
        bridge.send_chat(json!({"model": "safe"}));
        assert!(
            bridge.model.get_last_request().get_tool_names().is_empty(),
            "{pattern}"
        );
        assert!(bridge.server.get_called_tools().is_empty(), "{pattern}");
    }
}

#[test]
fn filter_key_aliases_are_applied() {
    for entry in [
        json!({"denyTool": "drop"}),
        json!({"deny": ["drop"]}),
        json!({"disallowedTools": ["mcp__main__drop"]}),
        json!({"allowTools": ["*"], "includeTools": ["echo"]}),
    ] {
        assert_tools(TestEnv::new().with_server_entry("main", entry), &["echo"]);
    }
}

#[test]
fn top_level_filters_of_other_hosts_are_applied() {
    for (top_level_fields, expected) in [
        (json!({"disabledMcpServers": ["main"]}), &[][..]),
        (json!({"deniedMcpServers": [{"serverName": "main"}]}), &[]),
        (json!({"tools": {"main_*": false}}), &[]),
        (
            json!({"tools": {"main*": false, "main_echo": true, "bash": false}}),
            &["echo"],
        ),
        (
            json!({"permission": {"main_drop": "deny", "bash": {"*": "ask"}}}),
            &["echo"],
        ),
        (
            json!({"permissions": {"deny": ["mcp__main__drop", "Echo"]}}),
            &["echo"],
        ),
    ] {
        assert_tools(TestEnv::new().with_config(top_level_fields), expected);
    }
    let test_env = TestEnv::new();
    let directory = test_env.directory.get_path("");
    let projects = json!({directory.trim_end_matches('/'): {"disabledMcpServers": ["main"]}});
    assert_tools(test_env.with_config(json!({"projects": projects})), &[]);
}

#[test]
fn unknown_filter_key_disables_server_and_is_reported() {
    for (key, value) in [
        ("denyTols", json!(["drop"])),
        ("blocklist", json!("drop")),
        ("toolFilter", json!({"only": ["echo"]})),
        ("disbled", json!(true)),
        ("enabeld", json!(false)),
    ] {
        let test_env = TestEnv::new().with_server_entry("main", json!({key: value}));
        assert_contains(test_env.run_command(&["check"]).expect_failure(), key);
        assert_tools(test_env, &[]);
    }
    let harmless = json!({
        "alwaysAllow": ["echo"],
        "toolTimeout": 5,
        "includeStderr": true,
        "disabledPrompts": [],
    });
    assert_tools(
        TestEnv::new().with_server_entry("main", harmless),
        &["echo", "drop"],
    );
}

fn get_status_for_key(bridge: &Bridge, key: &str) -> u16 {
    bridge
        .send_request(build_get("/v1/models").with_header("Authorization", format!("Bearer {key}")))
        .get_status()
}

#[test]
fn key_change_revokes_old_key_despite_invalid_config() {
    let test_env = TestEnv::new().with_env("API_KEY", "");
    test_env
        .directory
        .write_file(".env", format!("API_KEY={KEY}"));
    let bridge = test_env.start_bridge();
    bridge.rewrite_config("{");
    bridge
        .directory
        .write_file(".env", "API_KEY=second-key-0123");
    wait_until("the new key to work", || {
        get_status_for_key(&bridge, "second-key-0123") == 200
    });
    assert_eq!(get_status_for_key(&bridge, KEY), 403);

    bridge.directory.write_file(".env", "API_KEY=clé");
    wait_until("all keys to be rejected", || {
        get_status_for_key(&bridge, "second-key-0123") == 403
    });
}

#[test]
fn reload_applies_settings_or_reports_required_restart() {
    let bridge = TestEnv::new().start_bridge();
    bridge
        .directory
        .write_file(".env", "MODEL_API_KEY=rotated-key-0123\nMAX_CHATS=5");
    wait_until("the reload", || {
        bridge.get_status()["config_error"].is_string()
    });
    assert_contains(
        &bridge.get_status()["config_error"],
        "MAX_CHATS requires a restart",
    );
    bridge.send_prompt("Go.");
    assert_eq!(
        bridge
            .model
            .get_last_request()
            .http
            .get_header("Authorization"),
        "Bearer rotated-key-0123"
    );
}

#[test]
fn empty_config_file_keeps_last_valid_config() {
    let bridge = TestEnv::new().start_bridge();
    bridge.rewrite_config("");
    wait_until("the config error", || {
        bridge.get_status()["status"] == "degraded"
    });
    assert_contains(&bridge.get_status()["config_error"], "is empty");
    assert_eq!(bridge.run_tool_calls([call_echo("still")]), ["still"]);
}

#[test]
fn old_server_uses_new_filter_until_replacement_is_ready() {
    let replacement = MockMcpServer::with_tools(&["echo", "newer"]);
    let bridge = TestEnv::new().start_bridge();
    let trigger = TempDirectory::new();
    let script = format!(
        "until [ -e {}/go ]; do sleep 0.05; done; exec {}",
        trigger.get_path(""),
        replacement.get_command_line()
    );
    let entry = json!({"command": "sh", "args": ["-c", script], "denyTools": ["wait", "crash"]});
    bridge.rewrite_config(json!({"mcpServers": {"main": entry}}));
    bridge.wait_for_tools(&["echo", "fetch"]);
    assert_eq!(bridge.run_tool_calls([call_echo("old")]), ["old"]);

    trigger.write_file("go", "");
    bridge.wait_for_tools(&["echo", "newer"]);
    assert_eq!(bridge.run_tool_calls([call_echo("new")]), ["new"]);
    assert_eq!(
        (
            bridge.server.get_called_tools().len(),
            replacement.get_called_tools().len()
        ),
        (1, 1)
    );
}

#[test]
fn old_server_is_stopped_when_replacement_fails() {
    let bridge = TestEnv::new().start_bridge();
    bridge.rewrite_config(json!({"mcpServers": {"main": {"command": "false"}}}));
    bridge.wait_for_tools(&[]);
    assert_eq!(bridge.get_server_status("main")["state"], "failed");
}
