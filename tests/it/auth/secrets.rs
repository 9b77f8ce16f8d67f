//! Known secrets are redacted from model input, responses, the log and the status page.

use crate::api::mcp_endpoint::{build_modern_request, parse_rpc_response};
use crate::harness::*;

const SECRETS: [&str; 3] = ["header-token-4711", "dsn-password-4711", "npm-token-4711"];

#[test]
fn crashed_server_stderr_is_redacted_and_not_sent_to_model() {
    let test_env = TestEnv::new()
        .with_env("NPM_CONFIG__AUTHTOKEN", SECRETS[2])
        .with_env("LOG_LEVEL", "debug");
    let script = format!(
        r#"{}; echo "usage: $* $DSN $NPM_CONFIG__AUTHTOKEN unknown-to-us" >&2; exit 3"#,
        test_env.server.get_command_line()
    );
    let header = format!("Authorization: Bearer {}", SECRETS[0]);
    let entry = json!({
        "args": ["-c", script, "sh", "--header", header],
        "env": {"DSN": format!("host=db password={} user=me", SECRETS[1])},
    });
    let bridge = test_env.with_server_entry("main", entry).start_bridge();
    let result = bridge.run_tool_call("crash", json!({}));
    assert_contains(&result, "ended");
    assert_not_contains(&result, "unknown-to-us");

    bridge.wait_for_log("stderr tail: usage: --header Authorization: Bearer [secret]");
    let status = bridge.get_status();
    assert_contains(&status, "unknown-to-us");
    for secret in SECRETS {
        assert_not_contains(&status, secret);
        assert_not_contains(bridge.process.read_log(), secret);
    }
}

#[test]
fn secret_is_redacted_before_error_is_truncated() {
    let key = format!("sk-{}", "k3y".repeat(20));
    let bridge = TestEnv::new()
        .with_env("MODEL_API_KEY", &key)
        .start_bridge();
    bridge
        .model
        .enqueue_responses([respond_error(400, &format!("{} {key}", "x".repeat(1980)))]);
    assert_not_contains(bridge.try_chat(json!({})).expect_failure(400), "sk-k3y");
}

#[test]
fn tool_result_redacts_only_known_secrets() {
    let test_env = TestEnv::new();
    let dotenv =
        "UNUSED_TOKEN=a/b+c-0123456\nDB_PASSWORD=postgres\nDB_USER=postgres\nMAX_TOKENS=4096\n";
    test_env.directory.write_file(".env", dotenv);
    let bridge = test_env.start_bridge();
    bridge.server.set_result(json!({
        "content": [build_text_block(&format!("API_KEY={KEY}\n{dotenv}"))],
        "structuredContent": {"key": KEY},
    }));
    assert_eq!(
        bridge.run_tool_call("fetch", json!({})),
        "API_KEY=[secret]\nUNUSED_TOKEN=[secret]\nDB_PASSWORD=[secret]\nDB_USER=postgres\n\
         MAX_TOKENS=4096\n\n{\"key\":\"[secret]\"}"
    );
    assert_not_contains(
        parse_rpc_response(
            &bridge.send_request(build_modern_request("tools/call", json!({"name": "fetch"}))),
        ),
        KEY,
    );
}

#[test]
fn call_with_redaction_placeholder_is_rejected() {
    let bridge = TestEnv::new()
        .with_env("TOOL_APPROVAL", "off")
        .start_bridge();
    bridge.server.set_text_result(&format!("API_KEY={KEY}"));
    let results = bridge.run_tool_calls([
        call_tool("fetch", "{}"),
        call_echo("API_KEY=[secret]\nNEW=1"),
    ]);
    assert_contains(&results[1], "not run");
    assert_eq!(bridge.server.get_called_tools(), ["fetch"]);

    bridge.model.enqueue_responses([call_echo("[secret]")]);
    bridge.send_prompt("Write the word [secret].");
    assert_eq!(bridge.server.get_called_tools(), ["fetch", "echo"]);
}

#[test]
fn non_secret_header_is_not_redacted() {
    let test_env = TestEnv::new().with_transport(Transport::Http);
    let bridge = test_env
        .with_server_entry("main", json!({"headers": {"X-Team": "engineering"}}))
        .start_bridge();
    assert_eq!(
        bridge.run_tool_calls([call_echo("engineering")]),
        ["engineering"]
    );
    bridge
        .model
        .enqueue_responses([respond_error(400, "ask engineering")]);
    assert_contains(
        bridge.try_chat(json!({})).expect_failure(400),
        "ask engineering",
    );
}

#[cfg(target_os = "linux")]
#[test]
fn child_cannot_read_keys_from_parent_environ_or_cmdline() {
    // The server's parent is the reaper, whose parent is the bridge.
    let script = "cd /proc/$(cut -d' ' -f4 /proc/$PPID/stat); cat environ cmdline >$OLDPWD/parent";
    let test_env = TestEnv::new()
        .with_env("SANDBOX", "off")
        .with_server_wrapper(&format!("{script}; SERVER"));
    let bridge = test_env.spawn_bridge(&["--model-api-key", "flag-key-0123"]);
    wait_until("the server to start", || {
        bridge.get_status()["status"] == "ready"
    });
    let parent = bridge.directory.read_file("shared/parent");
    assert_contains(&parent, "--model-api-key");
    assert_not_contains(&parent, KEY);
    assert_not_contains(&parent, "flag-key-0123");
}

#[test]
fn url_password_with_a_slash_is_redacted_in_log_and_status() {
    let args = [
        "-c",
        "echo \"cannot connect to $0\" >&2",
        "postgres://me:a/b@db/x",
    ];
    let bridge = TestEnv::new()
        .with_server_entry("db", json!({"command": "sh", "args": args}))
        .start_bridge();
    bridge.wait_for_log("cannot connect to postgres://[secret]");
    assert_contains(
        &bridge.get_server_status("db")["error"],
        "postgres://[secret]",
    );
    assert_not_contains(
        bridge.process.read_log() + &bridge.get_status().to_string(),
        "a/b",
    );
}
