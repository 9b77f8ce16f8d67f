//! Each upstream request of a conversation extends the one before, except for a recorded
//! compaction.

use crate::harness::*;

fn build_message_with_image(api_format: &ApiFormat, text: &str, png: &[u8]) -> Value {
    let (url, data) = (build_data_url(png), encode_base64(png));
    let text_block = build_text_block(text);
    match api_format.path {
        path if path == OLLAMA.path => {
            merge_json(build_user_message(text), json!({"images": [data]}))
        }
        path if path == RESPONSES.path => build_user_message(json!([
            {"type": "input_text", "text": text},
            {"type": "input_image", "image_url": url},
        ])),
        path if path == MESSAGES.path => build_user_message(json!([
            text_block,
            {"type": "image", "source": {"type": "base64", "data": data}},
        ])),
        _ => build_user_message(
            json!([text_block, {"type": "image_url", "image_url": {"url": url}}]),
        ),
    }
}

struct RandomConversation {
    random: SeededRng,
    is_prompted: bool,
    api_format: &'static ApiFormat,
    messages: Vec<Value>,
}

impl RandomConversation {
    fn build_call(&self, name: &str, text: &str) -> MockResponse {
        let arguments = json!({"text": text});
        if self.is_prompted {
            respond_text(
                &json!({"say": "", "use": {"tool": name, "params": arguments}}).to_string(),
            )
        } else {
            call_tool(name, arguments)
        }
    }

    /// Sends one random turn, and answers any approval request in it.
    fn run_turn(&mut self, bridge: &Bridge, turn: usize) {
        let topic = self.random.choose_item(&TOPICS);
        let text = format!("Turn {turn}: get the {topic}.");
        let mut message = build_user_message(&*text);
        let mut responses = Vec::new();
        match self.random.generate_below(7) {
            0 => {}
            1 => responses
                .push(self.build_call("echo", &format!("A long result {turn}. ").repeat(60))),
            2 => responses.push(self.build_call(&format!("delete_{topic}"), &text)),
            3 => {
                let png = encode_quadrants(8 + turn as u32, 8, image::ImageFormat::Png);
                message = build_message_with_image(self.api_format, &text, &png);
            }
            4 => self
                .messages
                .push(json!({"role": "system", "content": format!("Reminder {turn}.")})),
            _ => responses.extend(
                ["get", "list"].map(|verb| self.build_call(&format!("{verb}_{topic}"), &text)),
            ),
        }
        let mut chat = Chat {
            api_format: self.api_format,
            messages: std::mem::take(&mut self.messages),
            ..Chat::new(bridge)
        };
        let mut response = chat.send_raw_message(message, responses);
        while !get_pending_calls(&response).is_empty() {
            response = chat.send_message(self.random.choose_item(&["yes", "always", "no"]), []);
        }
        self.messages = chat.messages;
    }
}

fn restart(mut bridge: Bridge) -> Bridge {
    bridge.process.send_signal("TERM");
    bridge.process.wait_for_exit();
    let stream = bridge.stream;
    let mut bridge = bridge.stop_process().start_bridge();
    bridge.stream = stream;
    bridge
}

fn reload(bridge: &Bridge) {
    let count_reloads = || bridge.process.read_log().matches("reloaded").count();
    let count = count_reloads();
    bridge.process.send_signal("HUP");
    wait_until("a reload", || count_reloads() > count);
}

#[test]
fn every_request_extends_the_previous_one() {
    const LLAMA_CPP: Upstream = Upstream::LlamaCpp {
        tools: true,
        vision: true,
        context: 65_536,
    };
    for seed in 0..12 {
        let mut random = SeededRng::new(seed as u64 + 1);
        let upstream = [Upstream::OpenAi, Upstream::OLLAMA, LLAMA_CPP][seed % 3];
        let is_prompted = random.generate_below(3) == 0;
        let test_env = TestEnv::new()
            .with_upstream(upstream)
            .with_vision_model()
            .with_tools(build_large_catalog())
            .with_env("TOOL_TOKENS", random.choose_item(&["auto", "auto", "900"]))
            .with_env("TOOL_MODE", if is_prompted { "prompt" } else { "auto" });
        let mut bridge = test_env.start_bridge();
        bridge.stream = random.generate_bool();
        let mut conversation = RandomConversation {
            random,
            is_prompted,
            api_format: &API_FORMATS[seed % 4],
            messages: Vec::new(),
        };
        for turn in 0..9 {
            match conversation.random.generate_below(8) {
                0 => bridge = restart(bridge),
                1 => reload(&bridge),
                _ => {}
            }
            conversation.run_turn(&bridge, turn);
            assert_eq!(
                bridge.get_last_activity()["compactions"],
                Value::Null,
                "seed {seed}"
            );
        }
        for [previous, next] in bridge.model.get_chat_requests().array_windows() {
            assert!(next.extends(previous), "seed {seed}:\n{previous}\n{next}");
        }
    }
}

/// Returns, for each request after the first, whether it breaks the prefix.
fn list_breaks(bridge: &Bridge) -> Vec<bool> {
    let requests = bridge.model.get_chat_requests();
    requests
        .array_windows()
        .map(|[previous, next]| !next.extends(previous))
        .collect()
}

#[test]
fn full_context_is_compacted_in_rare_recorded_steps() {
    let bridge = TestEnv::new()
        .with_env("TOOL_APPROVAL", "off")
        .with_upstream(Upstream::LLAMA_CPP)
        .start_bridge();
    let mut chat = Chat::new(&bridge);
    let mut recorded_count = 0;
    for turn in 0..40 {
        chat.send_message(&format!("Turn {turn}."), [call_echo(&"word ".repeat(150))]);
        let compactions = bridge.get_last_activity()["compactions"].take();
        let has_break = list_breaks(&bridge)
            .iter()
            .rev()
            .take(2)
            .any(|is_break| *is_break);
        assert_eq!(
            has_break,
            compactions == json!(["the context window is full"]),
            "turn {turn}"
        );
        recorded_count += usize::from(has_break);
    }
    assert!((1..=4).contains(&recorded_count), "{recorded_count}");
}

#[test]
fn added_server_keeps_a_selected_list_and_removed_tool_is_recorded() {
    let added = MockMcpServer::with_tools(&["get_tide"]);
    let bridge = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .with_tools(build_large_catalog())
        .start_bridge();
    let mut chat = Chat::new(&bridge);
    chat.send_message("Get the weather.", []);
    let servers = json!({
        "main": bridge.server.build_entry(Transport::Stdio),
        "added": added.build_entry(Transport::Stdio),
    });
    bridge.rewrite_config(json!({"mcpServers": servers}));
    wait_until("the new tool", || {
        bridge.get_tool_names().contains(&"get_tide".into())
    });
    chat.send_message("And the tide?", [call_tool("get_tide", "{}")]);
    assert_eq!(added.get_called_tools(), ["get_tide"]);
    assert_eq!(list_breaks(&bridge), [false, false]);

    let denied = json!({"main": {"denyTools": ["get_weather"]}});
    bridge.rewrite_config(json!({"mcpServers": merge_json(servers, denied)}));
    wait_until("the denial", || {
        !bridge.get_tool_names().contains(&"get_weather".into())
    });
    chat.send_message("Thanks.", []);
    let request = bridge.model.get_last_request();
    assert!(
        !request.has_tool("get_weather") && request.has_tool("get_tide"),
        "{request}"
    );
    assert_contains(&bridge.get_last_activity()["compactions"], "have changed");
}

#[test]
fn later_system_message_stays_in_place_as_user_text() {
    let bridge = TestEnv::new().start_bridge();
    let build_system_message = |text| json!({"role": "system", "content": text});
    bridge.send_messages(&[
        build_system_message("Be brief."),
        build_user_message("Hi."),
        build_assistant_message("Hello."),
        build_user_message("Go."),
        build_system_message("It is noon."),
    ]);
    let request = bridge.model.get_last_request();
    assert_eq!(request.get_texts_by_role("system"), ["Be brief."]);
    assert_eq!(
        request.get_texts_by_role("user"),
        ["Hi.", "Go.\n\nIt is noon."]
    );
}

#[test]
fn truncated_result_does_not_change_a_local_models_list() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::LLAMA_CPP)
        .start_bridge();
    bridge
        .server
        .set_text_result(&format!("{}The code is 77.", "filler. ".repeat(9000)));
    bridge.model.set_handler(|request| {
        let [first_page] = &request.get_tool_results()[..] else {
            return None;
        };
        let id = first_page.split_once(r#""id": ""#)?.1.split_once('"')?.0;
        let call = json!({"name": "bridge_read_result", "arguments": {"id": id, "find": "code"}});
        Some(respond_text(&format!("<tool_call>{call}</tool_call>")))
    });
    let results = bridge.run_tool_calls([call_tool("fetch", "{}")]);
    assert_contains(&results[1], "The code is 77.");
    assert_eq!(list_breaks(&bridge), [false, false]);
}

#[test]
fn paging_tool_joins_a_hosted_models_full_list_once() {
    let bridge = TestEnv::new().start_bridge();
    bridge.server.set_text_result(&"filler. ".repeat(9000));
    let mut chat = Chat::new(&bridge);
    chat.send_message("Go.", [call_tool("fetch", "{}")]);
    assert!(
        bridge
            .model
            .get_last_request()
            .has_tool("bridge_read_result")
    );
    assert_contains(&bridge.get_last_activity()["compactions"], "paging tool");
    chat.send_message("Thanks.", []);
    assert_eq!(list_breaks(&bridge), [true, false]);
}

#[test]
fn last_round_keeps_the_list_and_forbids_calls() {
    let bridge = TestEnv::new().with_env("MAX_TOOL_ROUNDS", 1).start_bridge();
    bridge.run_tool_calls([call_echo("one")]);
    assert_eq!(bridge.model.get_last_request()["tool_choice"], "none");
    assert_eq!(list_breaks(&bridge), [false]);
}

#[test]
fn conversations_that_begin_alike_keep_their_own_prefix() {
    let test_env = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .with_tools(build_large_catalog());
    let bridge = test_env.start_bridge();
    let mut chat = Chat::new(&bridge);
    chat.send_message("Get the weather.", []);
    chat.send_message("Delete the music.", []);
    let previous = bridge.model.get_last_request();
    let mut other = Chat::new(&bridge);
    other.send_message("Get the weather.", []);
    other.send_message("List the recipe.", []);
    chat.send_message("Thank you.", []);
    assert!(bridge.model.get_last_request().extends(&previous));
}

#[test]
fn system_message_inside_a_round_follows_its_results() {
    let bridge = TestEnv::new().start_bridge();
    let call =
        json!({"id": "c", "type": "function", "function": {"name": "mine", "arguments": "{}"}});
    bridge.send_messages(&[
        build_user_message("Go."),
        json!({"role": "assistant", "tool_calls": [call]}),
        json!({"role": "developer", "content": "It is noon."}),
        json!({"role": "tool", "tool_call_id": "c", "content": "42"}),
    ]);
    assert_eq!(
        bridge.model.get_last_request().get_roles()[2..],
        ["tool", "assistant", "user"]
    );
}
