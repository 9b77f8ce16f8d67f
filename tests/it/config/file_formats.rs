//! Config files in the formats of other MCP hosts.

use crate::harness::*;

/// Starts a bridge with `config`, replacing `STDIO`, `SSE` and `HTTP` with the mock server's
/// entries.
fn start_with_config(config: &str, test_env: TestEnv) -> Bridge {
    eprintln!("config: {config}");
    let [stdio, sse, http] = TRANSPORTS.map(|transport| test_env.server.build_entry(transport));
    let config = config
        .replace(
            "STDIO",
            &format!(r#""command": "sh", "args": {}"#, stdio["args"]),
        )
        .replace("SSE", &sse["url"].to_string())
        .replace("HTTP", &http["url"].to_string());
    test_env.rewrite_config(config);
    test_env.with_tools([build_tool("echo")]).start_bridge()
}

#[test]
fn config_formats_of_other_hosts_are_accepted() {
    for config in [
        r#"{"mcpServers": {"a": {"name": "Nice Name", "isActive": true, STDIO, "env": {}}}}"#,
        r#"{"mcpServers": {"a": {"type": "http", "url": HTTP}}}"#,
        r#"{"mcpServers": {"a": {"type": "sse", "url": SSE}}}"#,
        r#"{"mcpServers": {"a": {"type": "streamableHttp", "url": HTTP,
            "autoApprove": [], "timeout": 60}}}"#,
        r#"{"mcpServers": {"a": {"serverUrl": SSE}}}"#,
        r#"{"theme": "dark",
            "mcpServers": {"a": {"httpUrl": HTTP, "timeout": 30000, "trust": true}}}"#,
        r#"{"inputs": [], "servers": {"a": {"type": "stdio", STDIO}}}"#,
        r#"{"mcp": {"servers": {"a": {STDIO}}}}"#,
        r#"{"a": {STDIO}}"#,
        "\u{feff}{ // mine\r\n \"mcpServers\": { /* one */ \"a\": {\"url\": HTTP,},},\r\n}",
    ] {
        assert_eq!(
            start_with_config(config, TestEnv::new()).run_tool_calls([call_echo("hi")]),
            ["hi"]
        );
    }
}

#[test]
fn disabled_server_is_not_started_and_needs_no_variables() {
    for switch in [
        r#""isActive": false"#,
        r#""disabled": true"#,
        r#""enabled": false"#,
    ] {
        let config = format!(
            r#"{{"mcpServers": {{"a": {{STDIO, {switch}, "env": {{"A": "${{UNSET}}"}}}}}}}}"#
        );
        let bridge = start_with_config(&config, TestEnv::new());
        assert_eq!(bridge.get_status()["status"], "ready");
        assert!(bridge.server.get_received_messages().is_empty());
    }
}

#[test]
fn environment_takes_precedence_over_env_file_in_expansion() {
    let test_env = TestEnv::new().with_env("BOTH", "environment");
    test_env
        .directory
        .write_file(".env", "BOTH=file\nFILED='a \"b\" $c'");
    let env = json!({
        "A": "${BOTH}",
        "B": "<${env:FILED}>",
        "C": "${UNSET:-fallback}",
        "D": "${userHome}",
    });
    let bridge = test_env
        .with_server_entry("main", json!({"env": env}))
        .start_bridge();
    for line in ["A=environment\n", "B=<a \"b\" $c>\n", "C=fallback\n", "D=/"] {
        assert_contains(bridge.server.read_environment(), line);
    }
}

#[test]
fn invalid_entry_fails_only_its_server() {
    for (entry, cause) in [
        (
            json!({"command": "sh", "env": {"A": "${UNSET_TOKEN}"}}),
            "UNSET_TOKEN",
        ),
        (
            json!({"command": "sh", "args": ["${input:api-key}"]}),
            "api-key",
        ),
        (json!({"args": ["-y"]}), "command"),
    ] {
        let bridge = TestEnv::new()
            .with_server_entry("faulty", entry)
            .start_bridge();
        assert_contains(&bridge.get_server_status("faulty")["error"], cause);
        assert_eq!(bridge.get_status()["status"], "degraded");
        assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
    }
}

#[test]
fn utf_16_config_file_is_parsed() {
    let test_env = TestEnv::new();
    let text = format!(
        "\u{feff}{}",
        test_env.directory.read_file("servers_config.json")
    );
    test_env.directory.write_file(
        "wide.json",
        Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)),
    );
    assert_eq!(
        test_env
            .without_config()
            .with_env("CONFIG_FILE", "wide.json")
            .start_bridge()
            .run_tool_calls([call_echo("hi")]),
        ["hi"]
    );
}

#[test]
fn example_config_starts_no_servers() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/servers_config.json");
    let status = TestEnv::new()
        .with_env("CONFIG_FILE", example)
        .with_env("OFFLINE", 1)
        .start_bridge()
        .get_status();
    assert_json_subset(&status, &json!({"status": "ready", "tools_count": 0}));
}

#[test]
fn bridge_api_key_is_never_sent_to_server() {
    let bridge = start_with_config(
        r#"{"mcpServers": {"a": {"url": HTTP, "headers": {"X-Key": "${API_KEY}"}}}}"#,
        TestEnv::new(),
    );
    assert_contains(&bridge.get_server_status("a")["error"], "own key");
    assert!(bridge.server.get_received_messages().is_empty());
}

#[test]
fn arguments_expand_server_variables_and_redact_secrets() {
    let args = json!([
        "-c",
        "echo \"$0 $1 $2 $3\" >&2; exit 1",
        "${API_KEY}",
        "db://app:hunter2hunter2@h",
        "--token",
        "tok-12345678"
    ]);
    let bridge = TestEnv::new()
        .with_server_entry(
            "a",
            json!({"command": "sh", "args": args, "env": {"API_KEY": "short"}}),
        )
        .start_bridge();
    assert_contains(
        &bridge.get_server_status("a")["error"],
        "short db://app:[secret]@h --token [secret]",
    );
}

#[test]
fn tool_filter_aliases_are_applied() {
    for config in [
        r#"{"mcpServers": {"a": {STDIO, "allowedTools": ["other"]}}}"#,
        r#"{"mcpServers": {"a": {STDIO, "blocked_tools": "other, Echo"}}}"#,
        r#"{"mcpServers": {"a": {STDIO}}, "excludeTools": ["echo"],
            "statusLine": {"command": "false"}}"#,
    ] {
        assert_json_subset(
            &start_with_config(config, TestEnv::new()).get_status(),
            &json!({"status": "ready", "servers_count": 1, "tools_count": 0}),
        );
    }
}

#[test]
fn comment_entry_is_skipped_and_project_scope_takes_precedence() {
    let commented = r#"{"mcpServers": {"_comment": "ours", "a": {STDIO}}}"#;
    assert_eq!(
        start_with_config(commented, TestEnv::new()).run_tool_calls([call_echo("hi")]),
        ["hi"]
    );

    let test_env = TestEnv::new();
    let directory = json!(test_env.directory.get_path("").trim_end_matches('/'));
    let scoped = format!(
        r#"{{"mcpServers": {{"a": {{"command": "no-such-program"}}}},
            "projects": {{{directory}: {{"mcpServers": {{"a": {{STDIO}}}}}}}}}}"#
    );
    assert_eq!(
        start_with_config(&scoped, test_env).run_tool_calls([call_echo("hi")]),
        ["hi"]
    );
}

#[test]
fn editor_variables_and_paths_resolve_relative_to_project() {
    let test_env = TestEnv::new().with_env("CONFIG_FILE", "shop/.vscode/mcp.json");
    let fields = json!({"envFile": "keys.env", "env": {"A": "${workspaceFolderBasename}${/}x"}});
    let entry = merge_json(test_env.server.build_entry(Transport::Stdio), fields);
    test_env.directory.write_file(
        "shop/.vscode/mcp.json",
        json!({"servers": {"a": entry}}).to_string(),
    );
    test_env
        .directory
        .write_file("shop/.vscode/keys.env", "B=beside");
    test_env.run_command(&["tools"]).expect_success();
    for line in ["A=shop/x\n", "B=beside\n"] {
        assert_contains(test_env.server.read_environment(), line);
    }
}

#[test]
fn env_may_be_a_list_and_other_languages_are_named() {
    let config = r#"{"mcpServers": {"a": {STDIO, "env": ["GREETING=a=b"]}}}"#;
    assert_contains(
        start_with_config(config, TestEnv::new())
            .server
            .read_environment(),
        "GREETING=a=b",
    );
    for (text, expected) in [
        ("# Codex\n[mcp_servers.a]\ncommand = \"x\"", "is TOML"),
        ("model = \"x\"", "is TOML"),
        ("---\nmcpServers:\n  a:\n    command: x", "is YAML"),
    ] {
        let test_env = TestEnv::new();
        test_env.rewrite_config(text);
        assert_contains(test_env.run_command(&["check"]).expect_failure(), expected);
    }
}
