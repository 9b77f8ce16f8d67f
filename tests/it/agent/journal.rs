//! A call that is not a read runs at most once, and is part of the history after any failure.

use std::time::{Duration, Instant};

use crate::harness::*;

const NOTICE: &str = "may have run";

/// A killed bridge's lease has expired after this time.
const LEASE_TIMEOUT: Duration = Duration::from_secs(4);

/// `send` and `wait` run without approval, and `delete` requires it.
fn create_env() -> TestEnv {
    TestEnv::new()
        .with_tools(["send", "wait", "delete"].map(build_tool))
        .with_transport(Transport::Http)
        .with_config(json!({"autoApprove": ["send"]}))
}

fn build_request(messages: &[Value], headers: &[(&str, &str)]) -> Vec<u8> {
    let request = OPENAI.build_request(false, json!({"messages": messages}));
    headers
        .iter()
        .fold(request, |request, (name, value)| {
            request.with_header(name, value)
        })
        .to_bytes()
}

fn send_request(bridge: &Bridge, messages: &[Value], headers: &[(&str, &str)]) -> ChatResponse {
    OPENAI.parse_response(
        bridge
            .send_bytes(build_request(messages, headers))
            .read_response(),
    )
}

/// Makes the model call `tool`, and returns the conversation up to the user's `yes`.
fn request_approval(bridge: &Bridge, tool: &str, text: &str) -> Vec<Value> {
    bridge
        .model
        .enqueue_responses([call_tool(tool, json!({"text": text}))]);
    let approval_request = bridge.send_prompt(text).text;
    assert_contains(&approval_request, "asks for your approval");
    vec![
        build_user_message(text),
        build_assistant_message(&approval_request),
        build_user_message("yes"),
    ]
}

/// Runs a turn in which `send` returns `text`, and the model then fails.
fn fail_after_call(bridge: &Bridge, text: &str, messages: &[Value], headers: &[(&str, &str)]) {
    bridge.server.set_text_result(text);
    bridge
        .model
        .enqueue_responses([call_tool("send", "{}"), respond_error(400, "broken")]);
    assert_eq!(
        send_request(bridge, messages, headers).http.get_status(),
        424
    );
}

#[test]
fn approval_and_grant_outlast_restart() {
    let bridge = create_env().start_bridge();
    let mut messages = request_approval(&bridge, "delete", "it");
    messages[2] = build_user_message("always");
    let bridge = bridge.stop_process().start_bridge();
    messages.push(build_assistant_message(
        &bridge.send_messages(&messages).text,
    ));
    assert_eq!(bridge.server.get_call_arguments(), [json!({"text": "it"})]);

    let bridge = bridge.stop_process().start_bridge();
    bridge.model.enqueue_responses([call_tool("delete", "{}")]);
    messages.push(build_user_message("Once more."));
    assert_eq!(bridge.send_messages(&messages).text, "Done.");
    assert_eq!(bridge.model.get_last_request().get_tool_results().len(), 2);
}

#[test]
fn sigkill_during_approved_call_is_reported_to_user_and_model() {
    for follow_up in [None, Some("go on")] {
        let bridge = create_env()
            .with_config(json!({"askFirst": ["wait"]}))
            .start_bridge();
        let mut messages = request_approval(&bridge, "wait", "it");
        let _connection = bridge.send_bytes(build_request(&messages, &[]));
        bridge.server.wait_for_calls(1);
        let bridge = bridge.stop_process().start_bridge();
        bridge.advance_clock(LEASE_TIMEOUT);
        messages.extend(follow_up.map(build_user_message));
        assert_contains(
            bridge.send_messages(&messages).text,
            "a call to wait was interrupted",
        );
        assert_contains(
            bridge.model.get_last_request().get_tool_results().concat(),
            NOTICE,
        );
        assert_eq!(bridge.server.get_called_tools(), ["wait"]);
    }
}

#[test]
fn sigkill_at_random_points_neither_repeats_nor_loses_a_call() {
    let mut bridge = create_env().start_bridge();
    let messages = request_approval(&bridge, "delete", "calibration");
    let started = Instant::now();
    bridge.send_messages(&messages);
    let mut turn_duration = started.elapsed();

    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    for index in 0..200 {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        let text = format!("item {index}");
        let messages = request_approval(&bridge, "delete", &text);
        let _connection = bridge.send_bytes(build_request(&messages, &[]));
        std::thread::sleep(turn_duration * (state >> 56) as u32 / 256);
        bridge = bridge.stop_process().start_bridge();
        bridge.advance_clock(LEASE_TIMEOUT);

        let started = Instant::now();
        let response = bridge.send_messages(&messages).text;
        turn_duration = (3 * turn_duration + started.elapsed()) / 4;
        let count = bridge
            .server
            .get_call_arguments()
            .iter()
            .filter(|arguments| arguments["text"] == text)
            .count();
        assert!(
            count == 1 || (count == 0 && response.contains(NOTICE)),
            "{text} ran {count} times: {response}"
        );
    }
    let texts = Vec::from_iter(
        bridge
            .server
            .get_call_arguments()
            .iter()
            .map(Value::to_string),
    );
    assert_eq!(
        std::collections::HashSet::<_>::from_iter(&texts).len(),
        texts.len()
    );
}

#[test]
fn concurrent_approvals_in_two_processes_run_the_call_once() {
    let first = create_env().start_bridge();
    let entry = first.server.build_entry(Transport::Http);
    let second = create_env()
        .with_server_entry("main", entry)
        .with_env("DATA_DIR", first.directory.get_path("data"))
        .start_bridge();
    for count in 1..=5 {
        let request = build_request(
            &request_approval(&first, "delete", &format!("item {count}")),
            &[],
        );
        for mut connection in
            [&first, &second, &first, &second].map(|bridge| bridge.send_bytes(&request))
        {
            assert_eq!(
                OPENAI
                    .parse_response(connection.read_response())
                    .expect_success()
                    .text,
                "Done."
            );
        }
        assert_eq!(first.server.get_called_tools().len(), count);
    }
}

#[test]
fn failed_turn_is_in_the_next_history() {
    let [go, again] = ["Go.", "try again"].map(build_user_message);
    for headers in [&[][..], &[("x-session-id", "one")]] {
        for middle in [None, Some(build_assistant_message(""))] {
            let bridge = create_env().start_bridge();
            fail_after_call(&bridge, "sent", std::slice::from_ref(&go), headers);
            let bridge = bridge.stop_process().start_bridge();
            let messages = Vec::from_iter(
                [go.clone()]
                    .into_iter()
                    .chain(middle)
                    .chain([again.clone()]),
            );
            send_request(&bridge, &messages, headers).expect_success();
            let request = bridge.model.get_last_request();
            assert_eq!(request.get_tool_results(), ["sent"]);
            assert_eq!(request.get_texts_by_role("user"), ["Go.", "try again"]);
        }
    }
}

#[test]
fn stopped_call_is_in_the_next_history_as_uncertain() {
    let bridge = create_env().with_env("TOOL_APPROVAL", "off").start_bridge();
    let messages = ["Go.", "go on"].map(build_user_message);
    bridge
        .model
        .enqueue_responses([call_tool("wait", "{}").with_tool_call("send", "{}")]);
    let connection = bridge.send_bytes(build_request(&messages[..1], &[]));
    bridge.server.wait_for_calls(1);
    drop(connection);
    bridge.server.wait_for_cancellations(1);
    assert_contains(bridge.send_messages(&messages).text, NOTICE);
    let results = bridge.model.get_last_request().get_tool_results();
    assert_contains(&results[0], NOTICE);
    assert_contains(results[1].to_lowercase(), "not run");
    assert_eq!(bridge.server.get_called_tools(), ["wait"]);
}

#[test]
fn retry_that_overlaps_the_first_attempt_runs_no_second_call() {
    let messages = [build_user_message("Go.")];
    let retry = [("x-stainless-retry-count", "1")];
    // The retry arrives during the call.
    let bridge = create_env().with_env("TOOL_APPROVAL", "off").start_bridge();
    bridge
        .model
        .enqueue_responses([call_tool("wait", json!({"text": "paid"}))]);
    let _first = bridge.send_bytes(build_request(&messages, &[]));
    bridge.server.wait_for_calls(1);
    let mut second = bridge.send_bytes(build_request(&messages, &retry));
    assert_stays_false("a model request", || bridge.model.get_request_count() > 1);
    bridge.server.release_calls();
    OPENAI
        .parse_response(second.read_response())
        .expect_success();
    assert_eq!(bridge.model.get_last_request().get_tool_results(), ["paid"]);
    assert_eq!(bridge.server.get_called_tools(), ["wait"]);

    // The retry overtakes the first attempt, which is still waiting for the model.
    let bridge = create_env().start_bridge();
    bridge.model.enqueue_responses([
        call_tool("send", "{}").with_delay(),
        call_tool("send", "{}"),
    ]);
    let mut first = bridge.send_bytes(build_request(&messages, &[]));
    bridge.model.wait_for_requests(1);
    send_request(&bridge, &messages, &retry).expect_success();
    bridge.model.resume_responses();
    assert_eq!(first.read_response().get_status(), 424);
    assert_eq!(bridge.server.get_called_tools(), ["send"]);
}

#[test]
fn retry_never_resumes_another_conversation() {
    let bridge = create_env().start_bridge();
    let build_messages = |account| {
        [
            json!({"role": "system", "content": format!("Account {account}.")}),
            build_user_message("Go."),
        ]
    };
    fail_after_call(&bridge, "private", &build_messages("12-34-56"), &[]);
    send_request(
        &bridge,
        &build_messages("98-76-54"),
        &[("x-stainless-retry-count", "1")],
    )
    .expect_success();
    assert_not_contains(bridge.model.get_last_request().get_prompt_text(), "private");
}

#[test]
fn ambiguous_failed_turns_restore_nothing_and_block_a_retry() {
    let messages = ["Go.", "try again"].map(build_user_message);
    let bridge = create_env().start_bridge();
    for text in ["private one", "private two"] {
        fail_after_call(&bridge, text, &messages[..1], &[]);
    }
    bridge.send_messages(&messages);
    let prompt = bridge.model.get_last_request().get_prompt_text();
    assert_not_contains(&prompt, "private");
    assert_contains(&prompt, "no longer at hand");

    bridge.model.enqueue_responses([call_tool("send", "{}")]);
    let response = send_request(&bridge, &messages[..1], &[("x-stainless-retry-count", "1")]);
    assert_contains(response.expect_success().text, NOTICE);
    assert_eq!(bridge.server.get_called_tools().len(), 2);
}

#[test]
fn turn_that_failed_without_calls_does_not_get_another_conversations_calls() {
    let messages = ["Go.", "try again"].map(build_user_message);
    let bridge = create_env().start_bridge();
    bridge
        .model
        .enqueue_responses([respond_error(400, "broken")]);
    send_request(&bridge, &messages[..1], &[]);
    fail_after_call(&bridge, "private", &messages[..1], &[]);
    bridge.send_messages(&messages);
    assert_not_contains(bridge.model.get_last_request().get_prompt_text(), "private");
}

#[test]
fn late_retry_resumes_a_completed_attempt_despite_an_earlier_failed_retry() {
    let bridge = create_env().start_bridge();
    let messages = [build_user_message("Go.")];
    let retry = [("x-session-id", "one"), ("x-stainless-retry-count", "1")];
    bridge
        .model
        .enqueue_responses([respond_error(400, "broken")]);
    send_request(&bridge, &messages, &retry);
    bridge.server.set_text_result("sent");
    bridge.model.enqueue_responses([call_tool("send", "{}")]);
    send_request(&bridge, &messages, &retry[..1]).expect_success();
    bridge.advance_clock(Duration::from_secs(600));
    send_request(&bridge, &messages, &retry).expect_success();
    assert_eq!(bridge.model.get_last_request().get_tool_results(), ["sent"]);
}

#[test]
fn later_identical_conversation_does_not_get_an_interrupted_attempt() {
    let messages = ["Go.", "try again"].map(build_user_message);
    let bridge = create_env().start_bridge();
    fail_after_call(&bridge, "private", &messages[..1], &[]);
    bridge.advance_clock(Duration::from_secs(60));
    bridge
        .model
        .enqueue_responses([respond_error(400, "broken")]);
    send_request(&bridge, &messages[..1], &[]);
    for (messages, headers) in [
        (&messages[..], &[][..]),
        (&messages[..1], &[("x-stainless-retry-count", "1")]),
    ] {
        send_request(&bridge, messages, headers).expect_success();
        assert_not_contains(bridge.model.get_last_request().get_prompt_text(), "private");
    }
}

#[test]
fn expired_approval_keeps_the_calls_that_preceded_it() {
    let bridge = create_env().start_bridge();
    bridge.server.set_text_result("sent");
    bridge
        .model
        .enqueue_responses([call_tool("send", "{}"), call_tool("delete", "{}")]);
    let approval_request = build_assistant_message(&bridge.send_prompt("Go.").text);
    bridge.advance_clock(Duration::from_hours(24));
    bridge.send_messages(&[
        build_user_message("Go."),
        approval_request,
        build_user_message("yes"),
    ]);
    assert_eq!(bridge.model.get_last_request().get_tool_results(), ["sent"]);
    assert_eq!(bridge.server.get_called_tools(), ["send"]);
}

#[test]
fn crash_during_a_mutating_call_is_reported_as_uncertain() {
    let bridge = TestEnv::new().start_bridge();
    assert_contains(bridge.run_tool_call("crash", json!({})), NOTICE);
}
