//! The loop of model requests and tool calls, streaming and non-streaming.

use crate::harness::*;

#[test]
fn text_response_uses_one_round() {
    for bridge in start_in_both_modes(TestEnv::new) {
        let response = bridge.send_prompt("Hello?");
        assert_eq!(
            [response.text, response.finish, response.model],
            ["Done.", "stop", "Seraphina"]
        );
        assert_eq!(response.tool_used, Some(false));
        assert_eq!(bridge.model.get_request_count(), 1);
        let model_request = bridge.model.get_last_request();
        assert_eq!(model_request["model"], "scripted");
        assert_eq!(model_request.get_texts_by_role("user"), ["Hello?"]);
        assert_eq!(model_request.is_streaming(), bridge.stream);
    }
}

#[test]
fn tool_rounds_are_omitted_and_their_text_is_returned() {
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge.model.enqueue_responses([
            respond_text("A").with_echo_call("one"),
            call_echo("two"),
            respond_text("B"),
        ]);
        let response = bridge.send_prompt("Go.");
        assert!(response.calls.is_empty());
        assert_eq!([response.text, response.finish], ["A\nB", "stop"]);
        assert_eq!(response.tool_used, Some(true));
        let model_request = bridge.model.get_last_request();
        assert_eq!(
            model_request.get_roles(),
            ["user", "assistant", "tool", "assistant", "tool"]
        );
        assert_eq!(model_request.get_texts_by_role("assistant"), ["A", ""]);
        assert_eq!(model_request.get_tool_results(), ["one", "two"]);
    }
}

#[test]
fn usage_is_summed_over_rounds_or_absent() {
    for bridge in start_in_both_modes(TestEnv::new) {
        let get_usage = || {
            if bridge.stream {
                bridge
                    .send_chat(json!({"stream_options": {"include_usage": true}}))
                    .usage
            } else {
                bridge.send_prompt("Go.").usage
            }
        };
        bridge
            .model
            .enqueue_responses([call_echo("one"), call_echo("two")]);
        assert_eq!(get_usage(), Some((30, 15)));
        bridge
            .model
            .enqueue_responses([respond_text("Hi.").without_usage()]);
        assert_eq!(get_usage(), None);
    }
}

#[test]
fn read_calls_run_concurrently_and_preserve_result_order() {
    for bridge in
        start_in_both_modes(|| TestEnv::new().with_server_entry("main", json!({"readTools": true})))
    {
        bridge.model.enqueue_responses([
            call_tool("wait", json!({"text": "slow"})).with_echo_call("quick")
        ]);
        let mut chat = bridge.start_chat(&OPENAI, json!({}));
        bridge.server.wait_for_calls(2);
        bridge.server.release_calls();
        assert_eq!(OPENAI.parse_response(chat.read_response()).text, "Done.");
        assert_eq!(
            bridge.model.get_last_request().get_tool_results(),
            ["slow", "quick"]
        );
    }
}

#[test]
fn concurrent_chats_share_server_and_are_isolated() {
    for transport in TRANSPORTS {
        let bridge = TestEnv::new()
            .with_transport(transport)
            .start_streaming_bridge();
        bridge.model.set_handler(
            |model_request| match model_request.get_tool_results().pop() {
                Some(result) => Some(respond_text(&result)),
                None => Some(call_tool(
                    "wait",
                    json!({"text": model_request.get_prompt_text()}),
                )),
            },
        );
        let start_chat = |n| {
            bridge.start_chat(
                &OPENAI,
                json!({"messages": [build_user_message(format!("chat {n}"))]}),
            )
        };
        let chats: Vec<_> = (0..12).map(start_chat).collect();
        bridge.server.wait_for_calls(12);
        bridge.server.release_calls();
        for (n, mut chat) in chats.into_iter().enumerate() {
            assert_eq!(
                OPENAI.parse_response(chat.read_response()).text,
                format!("chat {n}")
            );
        }
        assert_eq!(bridge.server.get_params("initialize").len(), 1);
    }
}

#[test]
fn tool_error_is_returned_to_model() {
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge
            .server
            .set_result(json!({"isError": true, "content": [build_text_block("disk full")]}));
        assert_contains(bridge.run_tool_call("fetch", json!({})), "disk full");
        let error = json!({"error": {"code": -32603, "message": "out of order"}});
        bridge
            .server
            .update_script(|script| script.call_responses = vec![error]);
        assert_contains(bridge.run_tool_call("fetch", json!({})), "out of order");
    }
}

#[test]
fn unknown_tool_returns_error_and_other_call_is_executed() {
    for bridge in start_in_both_modes(TestEnv::new) {
        let results = bridge.run_tool_calls([call_tool("teleport", "{}").with_echo_call("fine")]);
        assert_contains(&results[0], "teleport");
        assert_eq!(results[1], "fine");
        assert_eq!(bridge.server.get_called_tools(), ["echo"]);
    }
}

/// Makes the model call `echo` in every request that exposes it.
fn call_echo_repeatedly(bridge: &Bridge, get_argument: fn(&RecordedRequest) -> String) {
    bridge.model.set_handler(move |model_request| {
        model_request
            .has_tool("echo")
            .then(|| call_echo(&get_argument(model_request)))
    });
}

#[test]
fn request_after_max_rounds_has_no_tools() {
    for bridge in start_in_both_modes(|| TestEnv::new().with_env("MAX_TOOL_ROUNDS", 2)) {
        call_echo_repeatedly(&bridge, |model_request| {
            model_request.get_tool_results().len().to_string()
        });
        let response = bridge.send_prompt("Go.");
        assert_eq!([response.text, response.finish], ["Done.", "stop"]);
        assert_eq!(bridge.server.get_called_tools().len(), 2);
        assert!(bridge.model.get_last_request().get_tool_names().is_empty());
    }
}

#[test]
fn call_after_max_rounds_is_not_executed_or_returned() {
    for bridge in start_in_both_modes(|| TestEnv::new().with_env("MAX_TOOL_ROUNDS", 1)) {
        bridge.model.enqueue_responses([
            call_echo("one"),
            respond_text("Enough.").with_echo_call("two"),
        ]);
        let response = bridge.send_prompt("Go.");
        assert!(response.calls.is_empty());
        assert_eq!([response.text, response.finish], ["Enough.", "stop"]);
        assert_eq!(bridge.server.get_called_tools().len(), 1);
    }
}

#[test]
fn three_identical_rounds_end_loop() {
    for bridge in start_in_both_modes(TestEnv::new) {
        call_echo_repeatedly(&bridge, |_| "again".into());
        assert_eq!(bridge.send_prompt("Go.").text, "Done.");
        assert_eq!(bridge.server.get_called_tools().len(), 3);
    }
}

#[test]
fn system_prompt_and_unknown_parameters_are_forwarded_in_every_round() {
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge.model.enqueue_responses([call_echo("one")]);
        let messages = json!([
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Go.", "name": "ann"},
        ]);
        let fields = json!({"messages": messages, "temperature": 0.25, "mirostat": {"tau": [5]}});
        bridge.send_chat(fields.clone());
        for model_request in bridge.model.get_chat_requests() {
            assert_eq!(model_request.get_messages()[..2], messages.get_items()[..]);
            assert_eq!(
                [&model_request["temperature"], &model_request["mirostat"]],
                [&fields["temperature"], &fields["mirostat"]]
            );
        }
    }
}

#[test]
fn response_format_returns_only_last_round_text() {
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge.model.enqueue_responses([
            respond_text("Let me look.").with_echo_call("one"),
            respond_text(r#"{"a":1}"#),
        ]);
        let response = bridge.send_chat(json!({"response_format": {"type": "json_object"}}));
        assert_eq!(response.text, r#"{"a":1}"#);
        assert_eq!(
            bridge.model.get_last_request()["response_format"]["type"],
            "json_object"
        );
    }
}

#[test]
fn tool_choice_none_exposes_no_tools() {
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge.send_chat(json!({"tool_choice": "none"}));
        assert!(bridge.model.get_last_request().get_tool_names().is_empty());
    }
}

#[test]
fn forced_tool_choice_applies_only_to_first_round() {
    for choice in [
        json!("required"),
        json!({"type": "function", "function": {"name": "echo"}}),
    ] {
        let bridge = TestEnv::new().start_bridge();
        let forced = |model_request: &RecordedRequest| {
            model_request
                .get("tool_choice")
                .is_some_and(|choice| choice != "auto")
        };
        bridge
            .model
            .set_handler(move |model_request| forced(model_request).then(|| call_echo("forced")));
        assert_eq!(
            bridge.send_chat(json!({"tool_choice": choice})).text,
            "Done."
        );
        assert_eq!(bridge.server.get_called_tools(), ["echo"]);
    }
}

#[test]
fn request_without_tools_omits_tools_field() {
    for bridge in start_in_both_modes(|| TestEnv::new().with_tools([])) {
        assert_eq!(
            bridge
                .send_chat(json!({"tools": [], "tool_choice": "auto"}))
                .text,
            "Done."
        );
        assert_eq!(bridge.model.get_last_request().get("tools"), None);
    }
}

#[test]
fn invalid_request_is_rejected_with_field_name_before_model_call() {
    for bridge in start_in_both_modes(TestEnv::new) {
        for (fields, cause) in [
            (json!({"messages": []}), "messages"),
            (json!({"messages": null}), "messages"),
            (json!({"messages": "Hello"}), "messages"),
            (
                json!({"messages": [build_user_message("Go."), 7]}),
                "messages",
            ),
            (json!({"n": 2}), "n"),
        ] {
            assert_contains(bridge.try_chat(fields).expect_failure(400), cause);
        }
        assert_eq!(bridge.model.get_request_count(), 0);
    }
}

#[test]
fn null_field_is_treated_as_absent() {
    for bridge in start_in_both_modes(TestEnv::new) {
        let nulls = json!({
            "model": null, "tools": null, "tool_choice": null, "n": null, "user": null,
            "response_format": null, "stream_options": null, "max_tokens": null,
        });
        bridge.model.enqueue_responses([
            respond_text("A").with_echo_call("one"),
            respond_text("B").with_fields(json!({"tool_calls": null})),
        ]);
        assert_eq!(bridge.send_chat(nulls).text, "A\nB");
    }
}

#[test]
fn byte_order_mark_and_lone_surrogate_are_accepted() {
    let bridge = TestEnv::new().start_bridge();
    let body =
        "\u{feff}".to_owned() + r#"{"messages": [{"role": "user", "content": "cut \ud83d"}]}"#;
    assert_eq!(
        OPENAI
            .parse_response(bridge.send_request(build_post(OPENAI.path, body)))
            .expect_success()
            .text,
        "Done."
    );
    assert_contains(bridge.model.get_last_request().get_prompt_text(), "cut ");
}

#[test]
fn unknown_response_fields_are_forwarded_to_client() {
    for bridge in start_in_both_modes(TestEnv::new) {
        bridge.model.enqueue_responses([
            call_echo("one"),
            respond_text("Hi.").with_fields(json!({"citations": ["note://a"]})),
        ]);
        assert_contains(
            bridge.send_prompt("Go.").http.get_text(),
            r#""citations":["note://a"]"#,
        );
    }
}
