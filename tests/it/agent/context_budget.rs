//! Long tool results and large tool sets in a small context window.

use crate::harness::*;

fn generate_lines(count: usize) -> String {
    (0..count).map(|n| format!("line {n}: née\n")).collect()
}

/// Returns the value of the `bridge_read_result` parameter `argument` in the truncation marker.
fn parse_marker_argument(result: &str, argument: &str) -> String {
    let marker = &result[result
        .rfind("bridge_read_result")
        .expect("a truncation marker")..];
    let mut words = marker
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty());
    words
        .find(|word| *word == argument)
        .and_then(|_| words.next())
        .expect("the argument in the truncation marker")
        .into()
}

fn generate_tools(count: usize) -> impl Iterator<Item = Value> {
    let special =
        json!({"name": "forecast", "description": "Tells tomorrow's weather", "inputSchema": {}});
    (1..count)
        .map(|n| build_tool(&format!("filler_{n}")))
        .chain([special])
}

#[test]
fn long_result_is_truncated_and_supports_paging_and_search() {
    for bridge in start_in_both_modes(|| TestEnv::new().with_upstream(Upstream::LLAMA_CPP)) {
        bridge.server.set_text_result(&generate_lines(2000));
        bridge.model.set_handler(|model_request| {
            let results = model_request.get_tool_results();
            let id = parse_marker_argument(results.first()?, "id");
            let arguments = match results.len() {
                1 => json!({
                    "id": id,
                    "offset": parse_marker_argument(&results[0], "offset").parse::<u64>().unwrap(),
                }),
                2 => json!({"id": id, "find": "line 1777:"}),
                _ => return None,
            };
            Some(call_tool("bridge_read_result", arguments))
        });
        bridge.run_tool_calls([call_tool("fetch", "{}")]);
        let model_requests = bridge.model.get_chat_requests();
        let get_last_result =
            |round: usize| model_requests[round].get_tool_results().pop().unwrap();
        assert!(get_last_result(1).starts_with("line 0: née\n"));
        let first_truncated_line = (0..)
            .find(|n| !get_last_result(1).contains(&format!("line {n}: née")))
            .unwrap();
        assert_contains(
            get_last_result(2),
            &format!("line {}: née", first_truncated_line + 1),
        );
        assert_contains(get_last_result(3), "line 1777: née");
    }
}

#[test]
fn repeated_long_results_are_trimmed_to_context_length() {
    for upstream in [Upstream::LLAMA_CPP, Upstream::OLLAMA] {
        let bridge = TestEnv::new().with_upstream(upstream).start_bridge();
        bridge.server.set_text_result(&generate_lines(1000));
        let rounds = (0..8).map(|n| {
            call_tool("fetch", json!({"text": n.to_string()})).with_tool_call("fetch", "{}")
        });
        assert_eq!(bridge.run_tool_calls(rounds).len(), 16);
    }
}

#[test]
fn unknown_context_length_accepts_prompt_and_limits_results_to_64_kb() {
    let bridge = TestEnv::new().start_bridge();
    bridge.server.set_text_result(&generate_lines(5000));
    bridge.model.enqueue_responses([call_tool("fetch", "{}")]);
    let prompt = "the ".repeat(300_000);
    bridge.send_prompt(&prompt);
    let model_request = bridge.model.get_last_request();
    assert!(model_request.get_texts_by_role("user") == [prompt]);
    assert!((60_000..67_000).contains(&model_request.get_tool_results()[0].len()));
}

#[test]
fn oversized_conversation_returns_context_length_exceeded() {
    for bridge in start_in_both_modes(|| TestEnv::new().with_env("MODEL_CONTEXT", 2048)) {
        let response =
            bridge.try_chat(json!({"messages": [build_user_message("the ".repeat(5000))]}));
        response.expect_failure(400);
        assert_eq!(
            response.http.parse_json()["error"]["code"],
            "context_length_exceeded"
        );
    }
}

#[test]
fn up_to_128_tools_are_all_exposed() {
    let bridge = TestEnv::new()
        .with_tools(generate_tools(128))
        .start_bridge();
    bridge.send_prompt("Go.");
    assert_eq!(
        bridge.model.get_last_request().get_tool_names(),
        bridge.get_tool_names()
    );
}

#[test]
fn best_matches_of_300_tools_are_exposed() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .with_tools(generate_tools(300))
        .start_bridge();
    bridge.send_prompt("What will the weather be?");
    assert!(bridge.model.get_last_request().has_tool("forecast"));
    assert_eq!(
        bridge.get_tool_names().len(),
        300,
        "/status must not list the `bridge_*` tools"
    );
}

#[test]
fn most_distinct_tools_are_exposed_without_keyword_match() {
    let build_tool_pair =
        |noun: usize| ["get", "set"].map(|verb| build_tool(&format!("{verb}_thing{noun}")));
    let bridge = TestEnv::new()
        .with_tools(
            (0..100)
                .flat_map(build_tool_pair)
                .chain([build_tool("weather")]),
        )
        .start_bridge();
    bridge.send_prompt("Will it rain?");
    assert!(
        bridge.model.get_last_request().has_tool("weather")
            && bridge
                .model
                .get_last_request()
                .has_tool("bridge_find_tools")
    );
}

#[test]
fn tool_search_defines_tools_without_changing_the_list() {
    for (count, context) in [(300, ""), (100, "2048")] {
        for bridge in start_in_both_modes(|| {
            TestEnv::new()
                .with_tools(generate_tools(count))
                .with_env("MODEL_CONTEXT", context)
        }) {
            let results = bridge.run_tool_calls([
                call_tool("bridge_find_tools", json!({"query": "weather"})),
                call_tool("forecast", "{}"),
            ]);
            assert_eq!(results[1], "forecast ran");
            let (first, last) = (
                &bridge.model.get_chat_requests()[0],
                bridge.model.get_last_request(),
            );
            assert!(first.has_tool("bridge_find_tools") && last.extends(first));
            assert!(last.has_tool("forecast") || results[0].contains(r#"{"name":"forecast""#));
        }
    }
}
