//! Models installed on a local server, patterns in `models`, and model health in `/status`.

use crate::harness::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

const INSTALLED_MODELS: Upstream = Upstream::Ollama(&[
    ("small:latest", "completion tools"),
    ("big:8b", "completion tools"),
    ("vectors:latest", "embedding"),
]);

fn get_routed_model(bridge: &Bridge, name: &str) -> (String, usize) {
    bridge.send_chat(json!({"model": name}));
    let model_request = bridge.model.get_last_request();
    (
        model_request["model"].get_text().into(),
        model_request.get_tool_names().len(),
    )
}

#[test]
fn installed_chat_models_are_listed_and_routed_by_name() {
    let bridge = TestEnv::new()
        .with_upstream(INSTALLED_MODELS)
        .start_bridge();
    wait_until("the installed models in the model list", || {
        bridge.send_request(build_get("/v1/models")).parse_json()["data"].collect_field("id")
            == ["Seraphina", "small:latest", "big:8b", "Seraphina-no-tools"]
    });
    assert_eq!(get_routed_model(&bridge, "big:8b"), ("big:8b".into(), 4));
    assert_eq!(
        get_routed_model(&bridge, "gpt-4"),
        ("small:latest".into(), 4)
    );

    bridge.model.set_upstream(Upstream::Ollama(&[
        ("small:latest", "completion"),
        ("new:1b", "completion"),
    ]));
    wait_until("the new model", || {
        get_routed_model(&bridge, "new:1b").0 == "new:1b"
    });
}

#[test]
fn model_patterns_match_names_and_apply_to_installed_models() {
    let models = json!({
        "Seraphina": {"allowTools": ["echo"]},
        "claude-*": {"model": "big:8b"},
        "big*": {"servers": []},
    });
    let bridge = TestEnv::new()
        .with_upstream(INSTALLED_MODELS)
        .with_config(json!({"models": models}))
        .start_bridge();
    assert_eq!(
        get_routed_model(&bridge, "claude-opus-5"),
        ("big:8b".into(), 4)
    );
    assert_eq!(get_routed_model(&bridge, "big:8b"), ("big:8b".into(), 0));
    assert_eq!(
        get_routed_model(&bridge, "small"),
        ("small:latest".into(), 1)
    );
    bridge
        .try_chat(json!({"model": "typo"}))
        .expect_failure(404);
    assert_not_contains(bridge.send_request(build_get("/v1/models")).get_text(), "*");
}

/// Emulates an Ollama server with a 32k default context, whose model has a system prompt.
fn serve_large_context_metadata(request: &HttpMessage) -> Option<Vec<u8>> {
    static LOADS: AtomicU16 = AtomicU16::new(0);
    let body = match request.get_path() {
        "/api/tags" => json!({"models": [{"name": "m:latest"}]}),
        "/api/show" => json!({"capabilities": ["completion", "tools"], "system": "You are M."}),
        "/api/generate" => json!({"loads": LOADS.fetch_add(1, Relaxed)}),
        "/api/ps" if LOADS.load(Relaxed) > 0 => {
            json!({"models": [{"name": "m:latest", "context_length": 32768}]})
        }
        _ => return None,
    };
    Some(
        HttpMessage::new_response(200)
            .with_json_body(body)
            .to_bytes(),
    )
}

#[test]
fn ollama_default_context_and_system_prompt_are_preserved() {
    let test_env = TestEnv::new().with_upstream(Upstream::Custom(serve_large_context_metadata));
    test_env
        .server
        .update_script(|script| script.instructions = Some("Use echo."));
    let bridge = test_env.start_bridge();
    bridge.send_prompt(&"word ".repeat(5000));
    let model_request = bridge.model.get_last_request();
    assert_eq!(model_request["options"]["num_ctx"], 32768);
    assert!(model_request.get_texts_by_role("system")[0].starts_with("You are M.\n"));
    assert_contains(&model_request.get_texts_by_role("system")[0], "Use echo.");
}

#[test]
fn status_reflects_model_server_health() {
    let status = Arc::new(AtomicU16::new(200));
    let shared = status.clone();
    let server = MockHttpServer::from_handler(move |request| match request.get_path() {
        "/v1/models" | "/v1/chat/completions" => HttpMessage::new_response(shared.load(Relaxed))
            .with_json_body(json!({"data": [{"id": "m"}]})),
        _ => HttpMessage::new_response(404),
    });
    let bridge = TestEnv::new()
        .with_env("MODEL_API_BASE", server.get_url("/v1"))
        .start_bridge();
    for (code, expected_status, gauge) in [
        (503, "degraded", 0),
        (200, "ready", 1),
        (401, "degraded", 0),
        (200, "ready", 1),
    ] {
        status.store(code, Relaxed);
        wait_until(expected_status, || {
            bridge.get_status()["status"] == expected_status
        });
        let line = format!("flybridge_model_up{{model=\"Seraphina\"}} {gauge}");
        assert_contains(bridge.send_request(build_get("/metrics")).get_text(), &line);
    }
}

#[test]
fn chat_auth_error_is_reported_until_key_is_accepted() {
    let bridge = TestEnv::new().start_bridge();
    bridge
        .model
        .set_handler(|_| Some(respond_error(401, "wrong key")));
    bridge.try_chat(json!({})).expect_failure(502);
    assert_eq!(bridge.get_status()["status"], "degraded");
    assert_contains(&bridge.get_status()["models"][0]["error"], "MODEL_API_KEY");
    bridge.model.set_handler(|_| None);
    wait_until("the status `ready`", || {
        bridge.get_status()["status"] == "ready"
    });
}
