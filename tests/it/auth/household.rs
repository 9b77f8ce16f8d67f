//! Budgets, default models, approvers and the `key` command.

use super::keys::{
    GUEST_KEY, RESTRICTED_KEY, build_mcp_request, get_activity, send_chat_as, set_api_key,
};
use crate::harness::*;
use std::time::Duration;

fn create_env(kid: Value) -> TestEnv {
    let kid = merge_json(json!({"key": RESTRICTED_KEY, "servers": ["main"]}), kid);
    let models = json!({"safe": {"model": "gentle", "system": "Answer as for a child."}});
    let config = json!({"keys": {"kid": kid, "parent": {"key": GUEST_KEY}}, "models": models});
    TestEnv::new()
        .with_tools(["echo", "delete", "get_page"].map(build_tool))
        .with_config(config)
}

fn get_todays_tokens(test_env: &TestEnv) -> Value {
    parse_json(
        &test_env
            .run_command(&["key", "list", "--json"])
            .expect_success(),
    )[0]["tokens_today"]
        .take()
}

#[test]
fn budget_outlasts_restart_and_renews_each_day() {
    let bridge = create_env(json!({"tokensPerDay": 30})).start_bridge();
    for _ in 0..2 {
        send_chat_as(&bridge, RESTRICTED_KEY, json!({})).expect_success();
    }
    assert_contains(
        send_chat_as(&bridge, RESTRICTED_KEY, json!({})).expect_failure(429),
        "tokensPerDay",
    );
    let bridge = bridge.stop_process().start_bridge();
    assert_eq!(get_todays_tokens(&bridge), 30);
    assert_ne!(
        send_chat_as(&bridge, RESTRICTED_KEY, json!({}))
            .http
            .get_header("Retry-After"),
        ""
    );
    bridge.send_prompt("The owner has no budget.");
    bridge.advance_clock(Duration::from_hours(24));
    send_chat_as(&bridge, RESTRICTED_KEY, json!({})).expect_success();
}

#[test]
fn round_that_breaks_off_is_charged_by_estimate() {
    let bridge = create_env(json!({"tokensPerDay": 900})).start_bridge();
    bridge
        .model
        .enqueue_responses([respond_text("The start").with_stall()]);
    let request = OPENAI.build_request(
        true,
        json!({"messages": [build_user_message("word ".repeat(800))]}),
    );
    let connection = bridge.send_bytes(set_api_key(RESTRICTED_KEY, request).to_bytes());
    connection.wait_for_text("The");
    drop(connection);
    wait_until("the charge", || {
        get_todays_tokens(&bridge).as_u64() >= Some(1000)
    });
    send_chat_as(&bridge, RESTRICTED_KEY, json!({})).expect_failure(429);
}

#[test]
fn default_model_is_replaced_under_each_name() {
    let bridge = create_env(json!({"defaultModel": "safe"})).start_bridge();
    for name in [
        "Seraphina",
        "Seraphina:latest",
        "Seraphina-no-tools",
        "safe",
    ] {
        for api_format in &API_FORMATS {
            bridge.send_request(set_api_key(
                RESTRICTED_KEY,
                api_format.build_request(false, json!({"model": name})),
            ));
            let request = bridge.model.get_last_request();
            assert!(
                request["model"] == "gentle" && request.get_prompt_text().contains("for a child"),
                "{request}"
            );
        }
    }
    assert_eq!(bridge.model.get_request_count(), 4 * API_FORMATS.len());
    bridge.send_prompt("Hello.");
    assert_ne!(bridge.model.get_last_request()["model"], "gentle");
}

#[test]
fn only_the_approver_decides() {
    let bridge = create_env(json!({"approver": "parent"})).start_bridge();
    let decide = |key, decision| {
        let id =
            bridge.send_request(build_get("/approvals")).parse_json()["requests"][0]["id"].take();
        let request = build_post(
            "/approvals/decisions",
            json!({"id": id, "decision": decision}),
        );
        bridge.send_request(set_api_key(key, request)).get_status()
    };
    let mut chat = Chat {
        headers: vec![("X-API-Key", RESTRICTED_KEY)],
        ..Chat::new(&bridge)
    };
    assert_contains(
        chat.send_message("Go.", [call_tool("delete", "{}")]).text,
        "by the key \"parent\"",
    );
    assert_contains(
        chat.send_message("always", []).text,
        "No decision has been made",
    );
    assert_eq!(
        (decide(RESTRICTED_KEY, "yes"), decide(GUEST_KEY, "sure")),
        (403, 400)
    );
    assert_eq!(
        (
            bridge.server.get_called_tools().len(),
            bridge.model.get_request_count()
        ),
        (0, 1)
    );

    assert_eq!(decide(GUEST_KEY, "yes"), 200);
    assert!(chat.is_approval_required("all", [call_tool("delete", json!({"text": "more"}))]));
    assert_eq!(
        bridge.model.get_last_request().get_roles(),
        ["user", "assistant", "tool"]
    );
    assert_eq!(decide(GUEST_KEY, "no"), 200);
    assert_contains(
        chat.send_message("yes", []).text,
        "the approver has declined",
    );
    assert_contains(
        &bridge.model.get_last_request().get_tool_results()[1],
        "did not approve",
    );

    let call = |name| {
        bridge.send_request(set_api_key(
            RESTRICTED_KEY,
            build_mcp_request("tools/call", json!({"name": name})),
        ))
    };
    assert_contains(call("delete").get_text(), "requires a decision");
    assert_contains(call("get_page").get_text(), "get_page ran");
    assert_eq!(bridge.server.get_called_tools(), ["delete", "get_page"]);
}

#[test]
fn invalid_key_fields_name_the_cause() {
    for (fields, cause) in [
        (json!({"approver": "kid"}), "no other key named"),
        (json!({"approver": "${PARENT:-}"}), "`approver` is empty"),
        (json!({"tokensPerDay": ""}), "`tokensPerDay` is empty"),
        (json!({"defaultModel": "sfae"}), "has no entry"),
        (json!({"expires": "30.06.2027"}), "such as 2027-06-30"),
        (json!({"keyHash": "sha256:12"}), "64 hexadecimal digits"),
    ] {
        assert_contains(
            create_env(fields).run_command(&["check"]).expect_failure(),
            cause,
        );
    }
}

#[test]
fn key_command_stores_only_a_hash_and_a_new_secret_starts_empty() {
    let bridge = TestEnv::new().start_bridge();
    let add_key = || {
        let output = bridge.run_command(&[
            "key",
            "add",
            "kid",
            "--server",
            "main",
            "--read-only",
            "--tokens-per-day=500",
            "--expires",
            "2099-01-01",
        ]);
        let secret = output.expect_success().trim().to_string();
        wait_until("the key to work", || {
            bridge
                .send_request(set_api_key(&secret, build_get("/models")))
                .get_status()
                == 200
        });
        secret
    };
    let secret = add_key();
    assert_not_contains(bridge.directory.read_file("servers_config.json"), &secret);
    send_chat_as(&bridge, &secret, json!({})).expect_success();
    wait_until("the count", || get_todays_tokens(&bridge) == 15);
    assert_eq!(
        bridge.run_command(&["key", "list"]).expect_success(),
        "kid          active   15 of 500 tokens today; servers main; read-only; \
         valid through 2099-01-01\n"
    );
    assert_contains(
        bridge.run_command(&["key", "add", "kid"]).expect_failure(),
        "already exists",
    );
    assert_contains(
        bridge
            .run_command(&["key", "add", "x", "--server", "mian"])
            .expect_failure(),
        "mian",
    );

    bridge
        .run_command(&["key", "remove", "kid"])
        .expect_success();
    let new_secret = add_key();
    send_chat_as(&bridge, &secret, json!({})).expect_failure(403);
    assert_eq!(
        (
            get_activity(&bridge, &new_secret).len(),
            get_todays_tokens(&bridge)
        ),
        (0, 0.into())
    );
    assert_eq!(get_activity(&bridge, KEY)[0]["key"], "kid");
}

#[test]
fn bash_completes_commands_actions_and_flags() {
    let script = TestEnv::new()
        .run_command(&["completions", "bash"])
        .expect_success();
    for (words, expected) in [
        ("tr", "trust"),
        ("key l", "list"),
        ("key add --appr", "--approver"),
    ] {
        let complete = format!(
            "{script}COMP_WORDS=(flybridge {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _flybridge flybridge ${{COMP_WORDS[-1]}}; echo -n $COMPREPLY"
        );
        let output = std::process::Command::new("bash")
            .args(["-c", &complete])
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    }
}
