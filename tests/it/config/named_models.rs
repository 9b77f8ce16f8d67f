//! Named models, each with its own upstream, system prompt and tools.

use crate::harness::*;

#[test]
fn any_model_name_is_accepted_without_named_models() {
    for bridge in start_in_both_modes(|| {
        TestEnv::new()
            .with_env("MODEL", "chosen")
            .with_env("REQUEST_MODEL_ID", "Fly")
    }) {
        assert_eq!(bridge.send_chat(json!({"model": "gpt-4o"})).model, "gpt-4o");
        assert_eq!(bridge.model.get_last_request()["model"], "chosen");
        let list = bridge.send_request(build_get("/v1/models")).parse_json();
        let model = &list["data"][0];
        assert!(
            list["object"] == "list" && model["id"] == "Fly" && model["object"] == "model",
            "{list}"
        );
        assert!(
            model["created"].is_u64() && model["owned_by"].is_string(),
            "{list}"
        );
    }
}

#[test]
fn unknown_model_returns_404_with_named_models() {
    let bridge = TestEnv::new()
        .with_config(json!({"models": {"titles": {"servers": []}}}))
        .start_bridge();
    assert_eq!(
        bridge.send_request(build_get("/v1/models")).parse_json()["data"].collect_field("id"),
        ["Seraphina", "titles", "Seraphina-no-tools"]
    );
    for api_format in &API_FORMATS {
        assert_contains(
            bridge
                .try_chat_in_format(api_format, json!({"model": "titels"}))
                .expect_failure(404),
            "titels",
        );
    }
    assert_eq!(
        bridge
            .try_chat_in_format(&OLLAMA, json!({"model": "titles:latest"}))
            .expect_success()
            .text,
        "Done."
    );
}

#[test]
fn named_model_uses_only_its_prompt_and_tools() {
    let other = MockMcpServer::with_tools(&["outside"]);
    let models = json!({
        "titles": {"servers": []},
        "coder": {
            "model": "big",
            "servers": ["main"],
            "denyTools": ["cr*", "wait"],
            "system": "Write code.",
        },
        "parrot": {"allowTools": ["echo"]},
    });
    let bridge = TestEnv::new()
        .with_server_entry("other", other.build_entry(Transport::Stdio))
        .with_config(json!({"models": models}))
        .start_bridge();
    for (name, tools) in [
        ("titles", &[][..]),
        ("parrot", &["echo"]),
        ("coder", &["echo", "fetch"]),
    ] {
        bridge
            .model
            .enqueue_responses([call_tool("outside", "{}").with_tool_call("crash", "{}")]);
        bridge.send_chat(json!({
            "model": name,
            "messages": [{"role": "system", "content": "Be brief."}, build_user_message("Go.")],
        }));
        assert_eq!(bridge.model.get_last_request().get_tool_names(), tools);
    }
    assert!(other.get_called_tools().is_empty() && bridge.server.get_called_tools().is_empty());
    let model_request = bridge.model.get_last_request();
    assert_eq!(model_request["model"], "big");
    assert_contains(model_request.get_prompt_text(), "Write code.");
    assert_contains(model_request.get_prompt_text(), "Be brief.");
}

#[test]
fn api_key_is_sent_only_to_its_base_url() {
    let remote = MockModel::start(|_| respond_text("From afar."));
    let models = json!({
        "keyed": {"baseUrl": remote.get_url(""), "apiKey": "${GPU_KEY}"},
        "keyless": {"baseUrl": remote.get_url("")},
        "near": {"model": "other"},
    });
    let test_env = TestEnv::new()
        .with_env("MODEL_API_KEY", "near-key")
        .with_env("GPU_KEY", "far-key");
    let bridge = test_env
        .with_config(json!({"models": models}))
        .start_bridge();
    for (name, model, authorization) in [
        ("keyed", &remote, "Bearer far-key"),
        ("keyless", &remote, ""),
        ("near", &bridge.model, "Bearer near-key"),
    ] {
        bridge.send_chat(json!({"model": name}));
        assert_eq!(
            model.get_last_request().http.get_header("Authorization"),
            authorization,
            "{name}"
        );
    }
    remote
        .get_requests()
        .iter()
        .for_each(|request| assert_not_contains(request, "near-key"));
}
