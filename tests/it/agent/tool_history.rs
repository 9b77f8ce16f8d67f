//! Stored tool rounds are restored in their own conversation and in no other.

use crate::harness::*;

/// Continues the conversation "Go." / "Done.", and returns the tool results that the model
/// received.
#[track_caller]
fn get_restored_results(bridge: &Bridge, fields: Value) -> Vec<String> {
    bridge.send_chat(merge_json(
        json!({
            "messages": [
                build_user_message("Go."),
                build_assistant_message("Done."),
                build_user_message("Which code?"),
            ],
        }),
        fields,
    ));
    bridge.model.get_last_request().get_tool_results()
}

#[test]
fn tool_rounds_are_restored_in_each_earlier_turn() {
    for bridge in start_in_both_modes(TestEnv::new) {
        let mut messages = Vec::new();
        for code in ["one", "two"] {
            bridge
                .model
                .enqueue_responses([respond_text("Wait.").with_echo_call(code)]);
            messages.push(build_user_message("Go."));
            messages.push(build_assistant_message(
                &bridge.send_messages(&messages).text,
            ));
        }
        messages.push(build_user_message("Which codes?"));
        bridge.send_messages(&messages);
        let model_request = bridge.model.get_last_request();
        assert_eq!(model_request.get_tool_results(), ["one", "two"]);
        assert_eq!(
            model_request.get_texts_by_role("assistant"),
            ["Wait.", "Done.", "Wait.", "Done."]
        );
        assert_eq!(bridge.server.get_called_tools().len(), 2);
    }
}

#[test]
fn history_lookup_ignores_whitespace_and_content_format() {
    let bridge = TestEnv::new().start_bridge();
    bridge.run_tool_calls([call_echo("4711"), respond_text(" Done.\n")]);
    for content in [json!("Done."), json!([build_text_block("Done.\n\n")])] {
        let messages = json!([
            build_user_message("Go."),
            {"content": content, "role": "assistant", "refusal": null},
            build_user_message("And?"),
        ]);
        assert_eq!(
            get_restored_results(&bridge, json!({"messages": messages})),
            ["4711"]
        );
    }
}

#[test]
fn history_is_not_restored_for_different_user_model_or_messages() {
    let bridge = TestEnv::new()
        .with_config(json!({"models": {"other": {}}}))
        .start_bridge();
    bridge.run_tool_calls([call_echo("4711")]);
    for fields in [
        json!({"user": "mallory"}),
        json!({"model": "other"}),
        json!({
            "messages": [
                build_user_message("Go!"),
                build_assistant_message("Done."),
                build_user_message("And?"),
            ],
        }),
        json!({
            "messages": [
                build_user_message("Go."),
                build_assistant_message("Edited."),
                build_user_message("And?"),
            ],
        }),
        json!({
            "messages": [
                {"role": "system", "content": "Hush."},
                build_user_message("Go."),
                build_assistant_message("Done."),
                build_user_message("And?"),
            ],
        }),
    ] {
        assert!(
            get_restored_results(&bridge, fields.clone()).is_empty(),
            "{fields}"
        );
    }
    assert_eq!(get_restored_results(&bridge, json!({})), ["4711"]);
}

#[test]
fn identical_conversations_restore_no_history() {
    for second in [call_echo("0815"), respond_text("Done.")] {
        let bridge = TestEnv::new().start_bridge();
        bridge.run_tool_calls([call_echo("4711")]);
        bridge.run_tool_calls([second]);
        assert!(get_restored_results(&bridge, json!({})).is_empty());
    }
}

#[test]
fn tool_memory_off_disables_history() {
    let bridge = TestEnv::new().with_env("TOOL_MEMORY", "off").start_bridge();
    bridge.run_tool_calls([call_echo("4711")]);
    assert!(get_restored_results(&bridge, json!({})).is_empty());
}

#[test]
fn reload_removes_only_the_results_of_forbidden_tools() {
    let bridge = TestEnv::new().start_bridge();
    bridge.server.set_text_result("0815");
    bridge.run_tool_calls([call_tool("fetch", "{}").with_echo_call("4711")]);
    let before = get_restored_results(&bridge, json!({}));
    let entry = merge_json(
        bridge.server.build_entry(Transport::Stdio),
        json!({"allowTools": ["echo"]}),
    );
    bridge.rewrite_config(json!({"mcpServers": {"main": entry}}));
    bridge.wait_for_tools(&["echo"]);
    assert_eq!(
        get_restored_results(&bridge, json!({})),
        ["(This result is no longer available.)", &before[1]]
    );
}

#[test]
fn history_outlasts_restart_until_retention_ends() {
    let bridge = TestEnv::new().start_bridge();
    bridge.run_tool_calls([call_echo("4711")]);
    let bridge = bridge.stop_process().start_bridge();
    for (days, expected) in [(29, &["4711"][..]), (29, &["4711"]), (31, &[])] {
        bridge.advance_clock(std::time::Duration::from_hours(24 * days));
        assert_eq!(get_restored_results(&bridge, json!({})), expected);
    }
}

#[test]
fn regenerated_response_restores_its_own_rounds() {
    let bridge = TestEnv::new().start_bridge();
    bridge.run_tool_calls([call_echo("first"), respond_text("Ready.")]);
    bridge.run_tool_calls([call_echo("second")]);
    assert_eq!(get_restored_results(&bridge, json!({})), ["second"]);
}

#[test]
fn large_result_is_paged_in_a_later_turn_after_restart() {
    let bridge = TestEnv::new()
        .with_env("MODEL_CONTEXT", 8000)
        .start_bridge();
    bridge.server.set_text_result(
        &("a line of text\n".repeat(160_000)
            + "the code is 4711\n"
            + &"more text here\n".repeat(160_000)),
    );
    let first_page = bridge.run_tool_call("fetch", json!({}));
    let id = &first_page.split_once(r#"{"id": ""#).unwrap().1[..7];
    let bridge = bridge.stop_process().start_bridge();
    bridge.model.enqueue_responses([call_tool(
        "bridge_read_result",
        json!({"id": id, "offset": 2_400_000}),
    )]);
    assert_contains(
        get_restored_results(&bridge, json!({})).pop().unwrap(),
        "the code is 4711",
    );
}

#[test]
fn history_is_trimmed_first_on_context_overflow() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::LLAMA_CPP)
        .with_tools([build_tool("fetch")])
        .start_bridge();
    bridge.server.set_text_result(&"old ".repeat(3000));
    bridge.run_tool_calls([call_tool("fetch", "{}")]);
    assert_eq!(get_restored_results(&bridge, json!({})).len(), 1);
    let prompt = "the ".repeat(6500);
    get_restored_results(
        &bridge,
        json!({
            "messages": [
                build_user_message("Go."),
                build_assistant_message("Done."),
                build_user_message(&*prompt),
            ],
        }),
    );
    let model_request = bridge.model.get_last_request();
    assert!(model_request.get_prompt_text().ends_with(&prompt));
    assert_not_contains(model_request.get_prompt_text(), &"old ".repeat(1000));
}

#[test]
fn interrupted_response_does_not_restore_other_history() {
    let bridge = TestEnv::new().start_streaming_bridge();
    bridge.run_tool_calls([call_echo("4711")]);
    bridge.model.enqueue_responses([
        call_echo("0815"),
        respond_text("Done.").with_finish_reason("error"),
    ]);
    bridge.try_chat(json!({}));
    assert!(get_restored_results(&bridge, json!({})).is_empty());
}

#[test]
fn history_lookup_ignores_inline_reasoning() {
    let bridge = TestEnv::new().start_bridge();
    bridge.run_tool_calls([respond_text("Wait.").with_echo_call("4711")]);
    for content in [
        json!([build_text_block("Wait."), build_text_block("\nDone.")]),
        json!("Wait.<think>Hm.</think>\r\nDone."),
    ] {
        let messages = json!([
            build_user_message("Go."),
            {"role": "assistant", "content": content},
            build_user_message("And?"),
        ]);
        assert_eq!(
            get_restored_results(&bridge, json!({"messages": messages})),
            ["4711"]
        );
    }
}

/// Runs the conversation "Go." / "Done." with one tool round whose result is `code`.
fn store_tool_round(bridge: &Bridge, code: &str, fields: Value) {
    bridge.model.enqueue_responses([call_echo(code)]);
    bridge.send_chat(fields);
}

#[test]
fn duplicate_conversations_are_detected_across_restart() {
    let bridge = TestEnv::new().start_bridge();
    store_tool_round(&bridge, "first user's", json!({}));
    let bridge = bridge.stop_process().start_bridge();
    store_tool_round(&bridge, "second user's", json!({}));
    assert!(get_restored_results(&bridge, json!({})).is_empty());
}

#[test]
fn answers_file_of_unknown_version_is_not_modified() {
    let test_env = TestEnv::new();
    test_env
        .directory
        .write_file("data/answers", "flybridge answers 2\nmore");
    let bridge = test_env.start_bridge();
    store_tool_round(&bridge, "code", json!({}));
    assert_eq!(get_restored_results(&bridge, json!({})), ["code"]);
    assert_eq!(
        bridge.directory.read_file("data/answers"),
        "flybridge answers 2\nmore"
    );
}

#[test]
fn history_is_scoped_to_user_of_any_json_type() {
    let bridge = TestEnv::new().start_bridge();
    let follow_up = json!([
        build_user_message("Go."),
        build_assistant_message("Done."),
        build_user_message("Which code?")
    ]);
    for (api_format, field) in [
        (&OPENAI, "messages"),
        (&OLLAMA, "messages"),
        (&RESPONSES, "input"),
    ] {
        let users = [json!(1), json!(2), json!({"id": 1})].map(|id| json!([api_format.path, id]));
        for id in &users {
            bridge.model.enqueue_responses([call_echo(&id.to_string())]);
            bridge
                .try_chat_in_format(api_format, json!({"user": id}))
                .expect_success();
        }
        for id in &users {
            bridge
                .try_chat_in_format(api_format, json!({"user": id, field: follow_up}))
                .expect_success();
            assert_eq!(
                bridge.model.get_last_request().get_tool_results(),
                [id.to_string()]
            );
        }
    }
}

#[test]
fn conversation_id_scopes_history_to_latest_rounds() {
    let bridge = TestEnv::new().start_bridge();
    let send = |header: &str, id: &str, fields: Value| {
        OPENAI
            .parse_response(
                bridge.send_request(OPENAI.build_request(false, fields).with_header(header, id)),
            )
            .expect_success();
    };
    for header in [
        "X-OpenWebUI-Chat-Id",
        "X-Claude-Code-Session-Id",
        "session-id",
        "x-session-id",
    ] {
        let [first, second] = ["甲", "乙"].map(|name| format!("{header} {name}"));
        for (id, code) in [
            (&first, "regenerated"),
            (&first, "first"),
            (&second, "second"),
        ] {
            bridge.model.enqueue_responses([call_echo(code)]);
            send(header, id, json!({}));
        }
        for (id, code) in [(&first, "first"), (&second, "second")] {
            send(
                header,
                id,
                json!({
                    "messages": [
                        build_user_message("Go."),
                        build_assistant_message("Done."),
                        build_user_message("And?"),
                    ],
                }),
            );
            assert_eq!(bridge.model.get_last_request().get_tool_results(), [code]);
        }
    }
}

#[test]
fn changed_system_prompt_restores_rounds_only_with_a_conversation_id() {
    let bridge = TestEnv::new().start_bridge();
    let system = |time| json!({"role": "system", "content": format!("It is {time}. Be brief.")});
    for (conversation_id, expected) in [("one", &["code"][..]), ("", &[])] {
        let send = |messages: &[Value]| {
            let request = OPENAI.build_request(false, json!({"messages": messages}));
            OPENAI
                .parse_response(
                    bridge.send_request(request.with_header("x-session-id", conversation_id)),
                )
                .expect_success();
        };
        bridge.model.enqueue_responses([call_echo("code")]);
        send(&[system("9:59"), build_user_message("Go.")]);
        send(&[
            system("10:01"),
            build_user_message("Go."),
            build_assistant_message("Done."),
            build_user_message("And?"),
        ]);
        let request = bridge.model.get_last_request();
        assert_eq!(request.get_tool_results(), expected);
        assert_eq!(
            request.get_prompt_text().contains("no longer at hand"),
            expected.is_empty()
        );
    }
}
