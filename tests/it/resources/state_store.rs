//! The state store's files, limits and failures, and what reads it: `/activity` and `state`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

const OTHER_KEY: &str = "another-key-0123456789";

/// `get_page` is a read, `send` runs without approval, and `delete` requires it.
fn create_env() -> TestEnv {
    let keys = json!({"other": {"key": OTHER_KEY, "servers": ["main"]}});
    TestEnv::new()
        .with_tools(["get_page", "send", "delete"].map(build_tool))
        .with_transport(Transport::Http)
        .with_config(json!({"autoApprove": ["send"], "keys": keys}))
}

fn send_as(bridge: &Bridge, key: &str, request: HttpMessage) -> HttpMessage {
    bridge.send_request(
        request
            .without_header("Authorization")
            .with_header("X-API-Key", key),
    )
}

fn list_data_files(test_env: &TestEnv) -> Vec<String> {
    let entries = fs::read_dir(test_env.directory.get_path("data")).unwrap();
    entries
        .map(|entry| format!("data/{}", entry.unwrap().file_name().display()))
        .collect()
}

fn read_data_files(test_env: &TestEnv) -> String {
    list_data_files(test_env)
        .iter()
        .map(|name| test_env.directory.read_file(name))
        .collect()
}

/// Stops `bridge` with SIGTERM, after which every record is on disk.
fn shut_down(mut bridge: Bridge) -> TestEnv {
    bridge.process.send_signal("TERM");
    assert_eq!(bridge.process.wait_for_exit(), Some(0));
    bridge.stop_process()
}

#[test]
fn files_are_private_and_have_no_secret_or_unstored_content() {
    let bridge = create_env()
        .with_env("ACTIVITY_FILE", "data/activity")
        .start_bridge();
    for (text, fields) in [
        ("stored-text", json!({})),
        ("volatile-text", json!({"store": false})),
    ] {
        bridge.server.set_text_result(text);
        bridge.model.enqueue_responses([
            call_tool("send", json!({"text": format!("{text} {OTHER_KEY}")})),
            respond_text(text),
        ]);
        bridge.send_chat(fields);
    }
    let activity = bridge.send_request(build_get("/activity")).parse_json();
    assert_eq!(activity["requests"].as_array().unwrap().len(), 2);
    assert_eq!(
        activity["requests"][0]["calls"][0]["result"],
        "volatile-text"
    );
    let test_env = shut_down(bridge);
    for name in list_data_files(&test_env) {
        assert_eq!(
            fs::metadata(test_env.directory.get_path(&name))
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600
        );
    }
    let contents = read_data_files(&test_env);
    assert_eq!(
        ["stored-text", "volatile-text", OTHER_KEY].map(|text| contents.contains(text)),
        [true, false, false]
    );
}

#[test]
fn failing_store_blocks_only_mutating_calls_and_recovers() {
    let bridge = create_env()
        .with_shell_prelude("trap '' XFSZ")
        .start_bridge();
    bridge.server.set_text_result("ok");
    bridge.model.enqueue_responses([call_tool("delete", "{}")]);
    let approval = json!({"messages": [
        build_user_message("Tidy."),
        build_assistant_message(&bridge.send_prompt("Tidy.").text),
        build_user_message("yes"),
    ]});

    bridge.process.set_file_size_limit("0");
    let results = bridge.run_tool_calls([call_tool("get_page", "{}").with_tool_call("send", "{}")]);
    assert_eq!(results[0], "ok");
    assert_contains(&results[1], "was not run: the state store");
    assert_eq!(bridge.try_chat(approval.clone()).http.get_status(), 503);
    assert_eq!(bridge.server.get_called_tools(), ["get_page"]);
    assert_eq!(bridge.get_status()["status"], "degraded");
    assert_contains(&bridge.get_status()["store"]["error"], "state.db");

    bridge.process.set_file_size_limit("unlimited");
    wait_until("the store to recover", || {
        bridge.get_status()["status"] == "ready"
    });
    bridge.send_chat(approval);
    assert_eq!(bridge.server.get_called_tools(), ["get_page", "delete"]);
}

#[test]
fn locked_store_blocks_a_mutating_call_until_it_is_released() {
    let bridge = create_env().start_bridge();
    let connection =
        rusqlite::Connection::open(bridge.directory.get_path("data/state.db")).unwrap();
    connection.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_contains(
        bridge.run_tool_call("send", json!({})),
        "database is locked",
    );
    drop(connection);
    assert_not_contains(bridge.run_tool_call("send", json!({})), "Error");
    assert_eq!(bridge.server.get_called_tools(), ["send"]);
}

#[test]
fn corrupt_file_is_set_aside() {
    let test_env = create_env();
    let garbage = "not a database\n".repeat(500);
    test_env.directory.write_file("data/state.db", &garbage);
    let bridge = test_env.start_bridge();
    assert_not_contains(bridge.run_tool_call("send", json!({})), "Error");
    let set_aside = list_data_files(&bridge)
        .into_iter()
        .find(|name| name.contains("corrupt"));
    assert_eq!(bridge.directory.read_file(&set_aside.unwrap()), garbage);
}

#[test]
fn newer_format_is_rejected_and_not_modified() {
    let test_env = shut_down(create_env().start_bridge());
    let path = test_env.directory.get_path("data/state.db");
    rusqlite::Connection::open(&path)
        .unwrap()
        .execute_batch("PRAGMA user_version = 2")
        .unwrap();
    let contents = fs::read(&path).unwrap();
    for command in ["serve", "check"] {
        assert_contains(
            test_env.run_command(&[command]).expect_failure(),
            "format version 2",
        );
    }
    assert!(fs::read(&path).unwrap() == contents);
}

#[test]
fn unwritable_data_directory_falls_back_to_memory() {
    let bridge = create_env()
        .with_env("DATA_DIR", "servers_config.json/data")
        .start_bridge();
    assert_not_contains(bridge.run_tool_call("send", json!({})), "Error");
    assert_eq!(bridge.get_status()["store"]["location"], "memory");
    assert_eq!(
        bridge
            .process
            .read_log()
            .matches("stored in memory")
            .count(),
        1
    );
}

#[test]
fn key_over_its_share_evicts_only_its_own_records() {
    for location in ["memory", "./data/state.db"] {
        let bridge = create_env()
            .with_env("STATE_LIMIT", 1)
            .with_env("STATE_URL", location)
            .start_bridge();
        let send = |key, fields| send_as(&bridge, key, RESPONSES.build_request(false, fields));
        let store_response =
            |key, input: &str| send(key, json!({"input": input})).parse_json()["id"].take();
        let owner_id = store_response(KEY, "Hello.");
        let other_ids = [(); 12].map(|()| store_response(OTHER_KEY, &"word ".repeat(30_000)));
        for (key, id, expected_status) in [
            (KEY, &owner_id, 200),
            (OTHER_KEY, &other_ids[0], 400),
            (OTHER_KEY, &other_ids[11], 200),
        ] {
            assert_eq!(
                send(key, json!({"previous_response_id": id})).get_status(),
                expected_status,
                "{location}"
            );
        }
    }
}

#[test]
fn activity_outlasts_restart_and_is_paged_and_filtered() {
    let bridge = create_env().start_bridge();
    bridge.model.enqueue_responses([call_tool("send", "{}")]);
    bridge.send_request(
        OPENAI
            .build_request(false, json!({"user": "Änne K"}))
            .with_header("X-Request-Id", "first-request"),
    );
    bridge.advance_clock(std::time::Duration::from_hours(48));
    for _ in 0..205 {
        send_as(&bridge, OTHER_KEY, OPENAI.build_request(false, json!({})));
    }
    let bridge = shut_down(bridge).start_bridge();
    let get_page = |query: &str| {
        bridge
            .send_request(build_get(&format!("/activity?{query}")))
            .parse_json()
    };
    let list_ids = |query: &str| get_page(query)["requests"].collect_field("id");

    let next_page = format!("before={}", get_page("")["next"].get_text());
    let ids = [list_ids(""), list_ids(&next_page)].concat();
    assert_eq!(
        (
            ids.len(),
            std::collections::HashSet::<_>::from_iter(&ids).len(),
            &*ids[205]
        ),
        (206, 206, "first-request")
    );
    assert!(get_page(&next_page).get("next").is_none());
    let until = format!(
        "until={}",
        &get_page("key=owner")["requests"][0]["time"].get_text()[..10]
    );
    for query in [
        "id=first-request",
        "key=owner",
        "user=%C3%84nne+K",
        "tool=send",
        "outcome=ok",
        &until,
    ] {
        assert_eq!(list_ids(query), ["first-request"], "{query}");
    }
    for query in ["tool=send&outcome=error", "outcome=500", "since=2999-01-01"] {
        assert_eq!(list_ids(query), [""; 0], "{query}");
    }
    assert_eq!(list_ids("outcome=200&limit=3"), ids[..3]);
    for query in ["since=yesterday", "limit=0", "tools=send"] {
        assert_eq!(
            bridge
                .send_request(build_get(&format!("/activity?{query}")))
                .get_status(),
            400
        );
    }
    assert_eq!(
        send_as(&bridge, OTHER_KEY, build_get("/activity?key=owner")).get_status(),
        403
    );
    let keys = bridge
        .send_request(build_get("/status/details"))
        .parse_json()["keys"]
        .take();
    assert_json_subset(&keys[0], &json!({"name": "owner", "tool_calls": 1}));
}

#[test]
fn state_command_shows_and_purges_by_key() {
    let bridge = create_env().start_bridge();
    for (key, input) in [(KEY, "text-of-owner"), (OTHER_KEY, "text-of-other")] {
        send_as(
            &bridge,
            key,
            RESPONSES.build_request(false, json!({"input": input})),
        );
    }
    let test_env = shut_down(bridge);
    let run = |arguments: &[&str]| test_env.run_command(&[&["state"], arguments].concat());
    assert_eq!(
        parse_json(&run(&["show", "--json"]).expect_success())["keys"].collect_field("name"),
        ["other", "owner"]
    );
    assert_contains(
        run(&["purge", "--key", "othr"]).expect_failure(),
        "nothing is stored",
    );
    run(&["purge", "--key", "other"]).expect_success();
    assert_eq!(
        ["text-of-owner", "text-of-other"].map(|text| read_data_files(&test_env).contains(text)),
        [true, false]
    );
    run(&["purge"]).expect_success();
    assert_contains(run(&["show"]).expect_success(), "nothing");
}
