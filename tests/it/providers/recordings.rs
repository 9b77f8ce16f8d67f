//! Exchanges recorded from real servers, replayed byte for byte. See `tests/recordings/INDEX.md`.

use crate::harness::*;

const LLAMA: &str = "llama-server";
const NATIVE: &str = "ollama-native";
const V1: &str = "ollama-v1";
const ALL: &[&str] = &[LLAMA, NATIVE, V1];

/// Returns the request and the response of a recording.
fn read_recording(server: &str, name: &str) -> (HttpMessage, Vec<u8>) {
    let path = format!(
        "{}/tests/recordings/{server}/{name}.http",
        env!("CARGO_MANIFEST_DIR")
    );
    let file = std::fs::read_to_string(path).unwrap();
    let (request, response) = file.split_once("\n=== RESPONSE ===\n").unwrap();
    (
        HttpMessage::read(&mut request.as_bytes()).unwrap(),
        response.into(),
    )
}

fn read_recorded_response(server: &str, name: &str) -> Vec<u8> {
    read_recording(server, name).1
}

/// Creates an environment whose model serves the recorded metadata of `server`.
fn create_recorded_env(server: &str) -> TestEnv {
    let handler: fn(&HttpMessage) -> Option<Vec<u8>> = match server {
        LLAMA => |request| serve_llama_metadata(request, "props-tools"),
        V1 => |request| {
            (request.get_path() == "/v1/models").then(|| read_recorded_response(V1, "models"))
        },
        _ => |request| match request.get_path() {
            "/api/tags" | "/api/version" => {
                Some(read_recorded_response(NATIVE, &request.get_path()[5..]))
            }
            "/api/show" if request.get_text().contains("vision") => {
                Some(read_recorded_response(NATIVE, "show-vision"))
            }
            "/api/show" if request.get_text().contains("tools") => {
                Some(read_recorded_response(NATIVE, "show-tools"))
            }
            "/api/show" => Some(
                HttpMessage::new_response(200)
                    .with_json_body(json!({"capabilities": ["completion"]}))
                    .to_bytes(),
            ),
            _ => None,
        },
    };
    TestEnv::new()
        .with_upstream(Upstream::Custom(handler))
        .with_tools([build_tool("get_weather")])
}

fn serve_llama_metadata(request: &HttpMessage, props: &str) -> Option<Vec<u8>> {
    match request.get_path() {
        "/props" => Some(read_recorded_response(LLAMA, props)),
        "/v1/models" => Some(read_recorded_response(LLAMA, "models")),
        _ => None,
    }
}

/// Starts a bridge whose model replays the recordings `names`. It streams if the first one does.
fn start_replay(test_env: TestEnv, server: &str, names: &[&str]) -> Bridge {
    eprintln!("replaying {server}: {names:?}");
    test_env.model.enqueue_responses(
        names
            .iter()
            .map(|name| respond_raw(read_recorded_response(server, name))),
    );
    if names[0].ends_with("-stream") {
        test_env.start_streaming_bridge()
    } else {
        test_env.start_bridge()
    }
}

#[test]
fn recorded_responses_are_forwarded_unchanged() {
    for (servers, name, start, finish) in [
        (ALL, "plain", "The capital of France is Paris.", "stop"),
        (
            ALL,
            "plain-stream",
            "The capital of France is Paris.",
            "stop",
        ),
        (ALL, "length-stream", "I'm sorry for any", "length"),
        (&[LLAMA, V1], "length-inside-tool-call-stream", "", "length"),
        (
            &[LLAMA],
            "unknown-model",
            "The capital of France is Paris.",
            "stop",
        ),
        (
            &[LLAMA],
            "tools-dropped",
            "I am unable to provide",
            "length",
        ),
        (&[NATIVE], "context-overflow", "The password is", "stop"),
        (&[V1], "context-overflow", "I'm an AI", "length"),
        (&[V1], "image-to-text-model", "I'm sorry", "stop"),
    ] {
        for server in servers {
            let bridge = start_replay(create_recorded_env(server), server, &[name]);
            let response = bridge.send_prompt("Go.");
            assert!(response.text.starts_with(start), "{}", response.text);
            assert_eq!(response.finish, finish);
            assert!(response.calls.is_empty() && bridge.server.get_called_tools().is_empty());
        }
    }
}

#[test]
fn usage_matches_recorded_token_counts() {
    for server in ALL {
        let bridge = start_replay(create_recorded_env(server), server, &["plain-stream"]);
        assert_eq!(
            bridge
                .send_chat(json!({"stream_options": {"include_usage": true}}))
                .usage,
            Some((37, 8))
        );
    }
}

#[test]
fn recorded_tool_calls_are_executed_before_final_response() {
    for (servers, names, cities, end) in [
        (ALL, ["tool-call", "plain"], &["Paris"][..], "Paris."),
        (
            ALL,
            ["parallel-calls-stream", "after-tool-result-stream"],
            &["Paris", "Tokyo"],
            "18°C with light rain.",
        ),
        (
            &[LLAMA],
            ["tool-call-leaked-stream", "after-tool-result-stream"],
            &["Paris"],
            "18°C with light rain.",
        ),
    ] {
        for server in servers {
            let bridge = start_replay(create_recorded_env(server), server, &names);
            let response = bridge.send_prompt("What is the weather in Paris, and in Tokyo?");
            assert!(
                response.text.starts_with("The ") && response.text.ends_with(end),
                "{}",
                response.text
            );
            let mut requested_cities =
                Value::from(bridge.server.get_call_arguments()).collect_field("city");
            requested_cities.sort();
            assert_eq!(requested_cities, cities);
        }
    }
}

#[test]
fn upstream_crash_during_stream_returns_error() {
    for server in [NATIVE, V1] {
        let response = start_replay(create_recorded_env(server), server, &["crash-mid-stream"])
            .try_chat(json!({}));
        response.expect_failure(200);
        assert_eq!(response.text, "Title: The");
    }
}

#[test]
fn recorded_errors_map_to_expected_status_and_code() {
    for (server, name, status, expected_text) in [
        (NATIVE, "unknown-model", 404, "no-such-model"),
        (V1, "unknown-model", 404, "no-such-model"),
        (
            NATIVE,
            "context-overflow-refused",
            400,
            "context_length_exceeded",
        ),
        (LLAMA, "context-overflow", 400, "context_length_exceeded"),
    ] {
        let bridge = create_recorded_env(server).start_bridge();
        bridge
            .model
            .set_handler(move |_| Some(respond_raw(read_recorded_response(server, name))));
        let response = bridge.try_chat(json!({}));
        response.expect_failure(status);
        assert_contains(response.http.get_text(), expected_text);
    }
}

#[test]
fn model_without_tool_support_uses_prompt_mode() {
    let plain_llama = create_recorded_env(LLAMA).with_upstream(Upstream::Custom(|request| {
        serve_llama_metadata(request, "props-plain")
    }));
    for bridge in [
        start_replay(
            create_recorded_env(NATIVE),
            NATIVE,
            &["tools-refused", "plain"],
        ),
        start_replay(create_recorded_env(V1), V1, &["tools-refused", "plain"]),
        start_replay(plain_llama, LLAMA, &["plain"]),
    ] {
        assert_contains(bridge.send_prompt("Go.").text, "Paris");
        assert_contains(
            &bridge.model.get_last_request().get_texts_by_role("system")[0],
            "get_weather",
        );
    }
}

#[test]
fn rejected_image_is_replaced_by_description() {
    let bridge = start_replay(
        create_recorded_env(V1).with_vision_model(),
        LLAMA,
        &["image-to-text-model", "plain"],
    );
    assert_contains(
        bridge
            .send_messages(&[build_image_message(&build_data_url(&encode_small_png()))])
            .text,
        "Paris",
    );
    assert_contains(
        bridge.model.get_last_request().get_prompt_text(),
        "Description 1.",
    );
}

#[test]
fn see_returns_recorded_vision_response() {
    for server in ALL {
        // The recorded `/props` response is for a model without vision support.
        let test_env = if *server == LLAMA {
            TestEnv::new()
        } else {
            create_recorded_env(server)
        };
        test_env
            .model
            .enqueue_responses([respond_raw(read_recorded_response(server, "vision"))]);
        let url = test_env.model.get_url("/v1");
        let mut host = test_env
            .with_env("VISION_API_BASE_URL", url)
            .with_env("VISION_API_MODEL", "vision")
            .start_vision_mcp();
        let content = &host.call_see(json!({
            "source": build_data_url(&encode_small_png()),
        }))["structuredContent"];
        assert_eq!(content["text"].get_text().trim(), "The circle is red.");
        assert_json_subset(content, &json!({"model": "vision", "completion_tokens": 6}));
    }
}

#[test]
fn responses_and_messages_event_sequences_match_ollama() {
    let kinds = |stream: &HttpMessage| {
        let mut kinds = Vec::from_iter(
            stream
                .get_text()
                .lines()
                .filter(|line| line.starts_with("event:"))
                .map(String::from),
        );
        kinds.dedup();
        kinds
    };
    for (name, mock_response) in [
        ("responses-stream", respond_text("Paris.")),
        (
            "messages-tool-call-stream",
            call_tool("get_weather", r#"{"city":"Paris"}"#),
        ),
    ] {
        let (request, expected) = read_recording(V1, name);
        let bridge = TestEnv::new().start_bridge();
        bridge.model.enqueue_responses([mock_response]);
        let actual = bridge.send_request(build_post(request.get_path(), request.get_text()));
        assert_eq!(
            kinds(&actual),
            kinds(&HttpMessage::read(&mut &expected[..]).unwrap())
        );
    }
}
