//! Tool selection from a large catalog.

use crate::harness::*;

const FINDER: &str = "bridge_find_tools";
const INVOKER: &str = "bridge_call_tool";

fn create_large_catalog_env() -> TestEnv {
    let mut tools: Vec<_> = (0..150)
        .map(|number| build_tool(&format!("filler_{number}")))
        .collect();
    let schema = json!({"properties": {"url": {"type": "string"}}, "required": ["url"]});
    tools.extend([
        build_tool("weather"),
        merge_json(build_tool("grab"), json!({"inputSchema": schema})),
    ]);
    TestEnv::new().with_tools(tools)
}

#[test]
fn hosted_model_keeps_its_list_and_calls_later_tools_through_the_invoker() {
    let bridge = create_large_catalog_env().start_bridge();
    bridge.send_prompt("Use filler 149.");
    let first = bridge.model.get_last_request().get_tool_names();
    assert!(
        first.len() == 26 && first.contains(&"filler_149".into()),
        "{first:?}"
    );
    assert_contains(
        bridge
            .model
            .get_last_request()
            .get_functions()
            .find(|tool| tool["name"] == FINDER)
            .unwrap(),
        "main (filler_0",
    );

    let call = json!({"name": "weather", "arguments": {"text": "Oslo"}});
    bridge.model.enqueue_responses([call_tool(INVOKER, &call)]);
    bridge.send_messages(&[
        build_user_message("Use filler 149."),
        build_assistant_message("Done."),
        build_user_message("The weather on https://a.example"),
    ]);
    let request = bridge.model.get_last_request();
    assert_eq!(request.get_tool_names(), first);
    for name in ["weather", "grab"] {
        assert_contains(
            &request.get_texts_by_role("user")[1],
            &format!(r#"{{"name":"{name}""#),
        );
    }
    assert_eq!(
        request.get_tool_calls()[0]["function"],
        json!({"name": INVOKER, "arguments": call.to_string()})
    );
    assert_eq!(
        bridge.server.get_call_arguments(),
        [json!({"text": "Oslo"})]
    );
    assert_eq!(bridge.get_last_activity()["calls"][0]["name"], "weather");
}

fn start_local_bridge(upstream: Upstream) -> Bridge {
    TestEnv::new()
        .with_upstream(upstream)
        .with_tools(build_large_catalog())
        .start_bridge()
}

#[test]
fn slow_model_gets_few_tools_and_a_fast_one_all_in_its_next_conversation() {
    let bridge = start_local_bridge(Upstream::OLLAMA);
    let timing = json!({"prompt_eval_count": 900, "prompt_eval_duration": 200_000_000});
    let mut chat = Chat::new(&bridge);
    chat.send_message(
        "Get the weather.",
        [respond_text("Sun.").with_closing_fields(timing)],
    );
    let first = bridge.model.get_last_request();
    assert_eq!(first.get_tool_names()[..2], [FINDER, "get_weather"]);
    assert!(first.get_tool_names().len() <= 6, "{first}");

    chat.send_message("Thank you.", []);
    let follow_up = bridge.model.get_last_request();
    assert!(follow_up.extends(&first));
    assert_eq!(follow_up.get_texts_by_role("user")[1], "Thank you.");
    bridge.send_prompt("Get the music.");
    assert_eq!(
        bridge.model.get_last_request().get_tool_names(),
        bridge.get_tool_names()
    );
}

#[test]
fn tool_tokens_limits_the_list_of_any_model() {
    let bridge = TestEnv::new()
        .with_tools(build_large_catalog())
        .with_env("TOOL_TOKENS", 700)
        .start_bridge();
    bridge.send_prompt("Das Wetter von morgen, bitte.");
    let request = bridge.model.get_last_request();
    assert!(
        request.has_tool(FINDER) && request["tools"].to_string().len() <= 700 * 7 / 2 + 20,
        "{request}"
    );
    let output = TestEnv::new()
        .with_env("TOOL_TOKENS", "few")
        .run_command(&["check"])
        .expect_failure();
    assert_contains(output, "TOOL_TOKENS");
}

#[test]
fn message_in_another_language_gets_all_tools_without_embeddings() {
    let bridge = start_local_bridge(Upstream::OLLAMA);
    for text in ["Wie wird morgen das Wetter in Oslo?", "明天天气如何"] {
        bridge.send_prompt(text);
        assert_eq!(
            bridge.model.get_last_request().get_tool_names(),
            bridge.get_tool_names()
        );
    }
}

#[test]
fn new_conversation_extends_the_cached_list_of_the_same_user() {
    let bridge = start_local_bridge(Upstream::OLLAMA);
    bridge.send_prompt("Get the weather.");
    let first = bridge.model.get_last_request().get_tool_names();
    bridge.send_prompt("Delete the music.");
    assert_eq!(
        bridge.model.get_last_request().get_tool_names(),
        [&first[..], &["delete_music".into()]].concat()
    );
    bridge.send_chat(json!({"user": "anna", "messages": [build_user_message("List the recipe.")]}));
    assert!(!bridge.model.get_last_request().has_tool("delete_music"));
}

#[test]
fn local_model_calls_a_later_tool_by_name() {
    let as_text = respond_text(r#"<tool_call>{"name": "list_music", "arguments": {}}</tool_call>"#);
    for (upstream, call, (field, expected)) in [
        (
            Upstream::OLLAMA,
            call_tool("list_music", "{}"),
            ("logprobs", json!(true)),
        ),
        (Upstream::LLAMA_CPP, as_text, ("tool_choice", json!("none"))),
    ] {
        let bridge = start_local_bridge(upstream);
        let mut chat = Chat::new(&bridge);
        chat.send_message("Delete the weather.", []);
        let first = bridge.model.get_last_request();
        assert_eq!(chat.send_message("List the music.", [call]).text, "Done.");
        let request = bridge.model.get_last_request();
        assert!(
            request.extends(&first) && request[field] == expected,
            "{request}"
        );
        assert_eq!(bridge.server.get_called_tools(), ["list_music"]);
    }
}

#[test]
fn follow_up_that_names_only_a_server_gets_one_tool_for_each_verb() {
    let memory = MockMcpServer::with_tools(&["create_node", "create_edge", "search_nodes"]);
    let bridge = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .with_tools(build_large_catalog())
        .with_server_entry("memory", memory.build_entry(Transport::Http))
        .start_bridge();
    let mut chat = Chat::new(&bridge);
    chat.send_message("Get the weather.", []);
    chat.send_message("What else would he like?", []);
    chat.send_message("Remember that Ana is my sister.", []);

    let texts = bridge.model.get_last_request().get_texts_by_role("user");
    assert_eq!(texts[1], "What else would he like?");
    let count_definitions = |verb| texts[2].matches(&format!(r#"{{"name":"{verb}_"#)).count();
    assert_eq!(["create", "search"].map(count_definitions), [1, 1]);
}

#[test]
fn one_word_of_a_description_defines_no_further_tool_of_a_listed_server() {
    let tree = merge_json(
        build_tool("tree"),
        json!({"description": "The result may be large."}),
    );
    let bridge = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .with_tools(build_large_catalog().into_iter().chain([tree]))
        .start_bridge();
    let mut chat = Chat::new(&bridge);
    for text in ["Get the weather.", "Is May warm?", "May it be large?"] {
        chat.send_message(text, []);
    }
    let texts = bridge.model.get_last_request().get_texts_by_role("user");
    assert_eq!(texts[1], "Is May warm?");
    assert_contains(&texts[2], r#"{"name":"tree""#);
}

#[test]
fn message_with_only_a_url_gets_a_selection() {
    let url_schema =
        json!({"inputSchema": {"properties": {"url": {"type": "string"}}, "required": ["url"]}});
    let tools = build_large_catalog()
        .into_iter()
        .chain([merge_json(build_tool("fetch"), url_schema)]);
    let bridge = TestEnv::new()
        .with_tools(tools)
        .with_upstream(Upstream::OLLAMA)
        .start_bridge();
    bridge.send_prompt("Resume https://a.example/b kurz zusammen");
    let request = bridge.model.get_last_request();
    assert!(
        request.has_tool("fetch") && request.has_tool(FINDER),
        "{request}"
    );
}

#[test]
fn overlooked_definition_moves_into_the_list() {
    for mistake in [
        call_tool("list_music", "[1, 2]"),
        call_tool("get_weather", "{}"),
    ] {
        let bridge = start_local_bridge(Upstream::LLAMA_CPP);
        let mut chat = Chat::new(&bridge);
        chat.send_message("Get the weather.", [call_tool("get_weather", "{}")]);
        chat.send_message("List the music.", [mistake, call_tool("list_music", "{}")]);
        assert!(bridge.model.get_last_request().has_tool("list_music"));
        assert_eq!(
            bridge.server.get_called_tools(),
            ["get_weather", "list_music"]
        );
        assert_contains(&bridge.get_last_activity()["compactions"], "overlooked");
    }
}

#[test]
fn search_defines_a_tool_and_an_unreadable_call_moves_it_into_the_list() {
    let bridge = start_local_bridge(Upstream::OLLAMA);
    let damaged = call_tool("list_music", json!({"text": "\u{fffd}"}));
    let search = call_tool(FINDER, json!({"query": "list music"}));
    Chat::new(&bridge).send_message(
        "Delete the weather.",
        [search, damaged, call_tool("list_music", "{}")],
    );
    let request = bridge.model.get_last_request();
    assert_contains(&request.get_tool_results()[0], r#"{"name":"list_music""#);
    assert!(request.has_tool("list_music"));
    assert_eq!(bridge.server.get_call_arguments(), [json!({})]);
    assert_contains(
        &bridge.get_last_activity()["compactions"],
        "only calls of listed tools",
    );
}

/// Starts a model proxy that computes embeddings with `embed`, or never responds to them if it is
/// `None`.
fn start_embedding_server(test_env: &TestEnv, embed: Option<fn(&str) -> Value>) -> MockHttpServer {
    let port = test_env.model.port;
    MockHttpServer::start(move |request, socket| {
        use std::io::Write;
        if !request.get_path().ends_with("/embeddings") {
            let mut upstream = Connection::open(port);
            upstream.write(request.to_bytes());
            let response = upstream.read_response();
            return socket.write_all(
                &HttpMessage::new_response(response.get_status())
                    .with_json_body(response.get_text())
                    .to_bytes(),
            );
        }
        let Some(embed_text) = embed else {
            return Ok(());
        };
        let texts = request.parse_json()["input"].take();
        let data = texts
            .get_items()
            .iter()
            .map(|text| json!({"embedding": embed_text(text.get_text())}));
        let body = json!({"data": Vec::from_iter(data)});
        socket.write_all(
            &HttpMessage::new_response(200)
                .with_json_body(body)
                .to_bytes(),
        )
    })
}

#[test]
fn embeddings_match_tool_across_languages_without_blocking() {
    let embed_text = |text: &str| {
        json!([
            u8::from(text.contains("Wetter") || text.contains("weather")),
            0.1
        ])
    };
    for embed in [Some(embed_text as fn(&str) -> Value), None] {
        let test_env = create_large_catalog_env().with_env("EMBEDDING_MODEL", "embedder");
        let server = start_embedding_server(&test_env, embed);
        let bridge = test_env
            .with_env("MODEL_API_BASE", server.get_url("/v1"))
            .start_bridge();
        if embed.is_some() {
            bridge.wait_for_log("found by meaning");
        }
        bridge.send_prompt("Das Wetter, filler?");
        assert_eq!(
            bridge.model.get_last_request().has_tool("weather"),
            embed.is_some()
        );
    }
}

#[test]
fn later_tool_is_called_without_arguments_and_before_a_response_format() {
    let bridge = start_local_bridge(Upstream::LLAMA_CPP);
    let search = call_tool(FINDER, json!({"query": "list music"}));
    let call = respond_text("<|tool_call_start|>[list_music()]<|tool_call_end|>");
    bridge.model.enqueue_responses([search, call]);
    let messages = [build_user_message("Delete the weather.")];
    bridge.send_chat(json!({"messages": messages, "response_format": {"type": "json_object"}}));
    assert_eq!(bridge.server.get_called_tools(), ["list_music"]);
}
