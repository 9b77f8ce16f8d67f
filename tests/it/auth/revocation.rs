//! A reload that removes a key or a permission applies to the next tool call.

use crate::harness::*;

const GUEST_KEY: &str = "the-key-of-the-guest-1";

fn start_bridge() -> Bridge {
    let keys = json!({"guest": {"key": "${GUEST_KEY}", "servers": ["main"]}});
    let test_env = TestEnv::new()
        .with_env("API_KEY", "")
        .with_config(json!({"keys": keys}));
    test_env
        .directory
        .write_file(".env", format!("API_KEY={KEY}\nGUEST_KEY={GUEST_KEY}"));
    test_env.start_bridge()
}

fn set_guest_key(request: HttpMessage) -> HttpMessage {
    request
        .without_header("Authorization")
        .with_header("X-API-Key", GUEST_KEY)
}

/// Runs a turn of two calls, and runs `reload` during the first.
fn reload_during_turn(bridge: &Bridge, request: HttpMessage, reload: impl FnOnce()) -> HttpMessage {
    bridge
        .model
        .enqueue_responses([call_tool("wait", json!({})), call_echo("second")]);
    let mut connection = bridge.send_bytes(request.to_bytes());
    bridge.server.wait_for_calls(1);
    reload();
    bridge.wait_for_log("reloaded servers_config.json");
    bridge.server.release_calls();
    connection.read_response()
}

#[test]
fn revoked_key_ends_its_turn_at_the_next_call() {
    let owner_request = OPENAI.build_request(false, json!({}));
    for request in [set_guest_key(owner_request.clone()), owner_request] {
        let bridge = start_bridge();
        let revoke = || {
            drop(
                bridge
                    .directory
                    .write_file(".env", "API_KEY=another-owner-key-1"),
            );
        };
        let response = reload_during_turn(&bridge, request, revoke);
        assert_contains(response.get_text(), "revoked");
        assert_eq!(bridge.server.get_called_tools(), ["wait"]);
    }
}

#[test]
fn newly_denied_tool_is_rejected_at_the_next_call() {
    let bridge = start_bridge();
    let config = parse_json(&bridge.directory.read_file("servers_config.json"));
    let config = merge_json(config, json!({"keys": {"guest": {"denyTools": ["echo"]}}}));
    let request = set_guest_key(OPENAI.build_request(false, json!({})));
    reload_during_turn(&bridge, request, || bridge.rewrite_config(config));
    assert_contains(
        &bridge.model.get_last_request().get_tool_results()[1],
        "not available",
    );
    assert_eq!(bridge.server.get_called_tools(), ["wait"]);
}

#[test]
fn key_is_revoked_while_the_config_is_invalid() {
    let guest_only = format!("API_KEY={KEY}\nGUEST_KEY={GUEST_KEY}\nTOOL_MODE=wrong");
    for (config, env_file) in [
        ("{broken", format!("API_KEY={KEY}")),
        (r#"{"mcpServers": 1}"#, guest_only),
        ("{}", "'broken".into()),
    ] {
        let bridge = start_bridge();
        let get_guest_status = || {
            bridge
                .send_request(set_guest_key(build_get("/v1/models")))
                .get_status()
        };
        bridge.rewrite_config("{also broken");
        bridge.wait_for_log("the last valid config remains");
        assert_eq!(get_guest_status(), 200);

        bridge.directory.write_file(".env", env_file);
        bridge.rewrite_config(config);
        wait_until("the revocation", || get_guest_status() == 403);
        assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
    }
}

#[test]
fn empty_or_missing_env_file_keeps_the_last_valid_settings() {
    let delete = |bridge: &Bridge| std::fs::remove_file(bridge.directory.get_path(".env")).unwrap();
    let truncate = |bridge: &Bridge| drop(bridge.directory.write_file(".env", ""));
    for damage_file in [delete, truncate] {
        let bridge = start_bridge();
        damage_file(&bridge);
        bridge.wait_for_log(".env is empty or missing");
        assert_eq!(bridge.send_prompt("Hi").text, "Done.");
        assert_eq!(
            bridge
                .send_request(set_guest_key(build_get("/v1/models")))
                .get_status(),
            200
        );
        assert_eq!(bridge.directory.read_file("data/api-key"), "");
    }
}
