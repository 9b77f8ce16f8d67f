//! Ollama cloud models are used only when requested by name, and never with `OFFLINE`.

use crate::harness::*;

/// A model with the capability `cloud` is listed with a `remote_host`.
const MODELS: Upstream = Upstream::Ollama(&[
    ("large:latest", "completion tools vision cloud"),
    ("vectors:latest", "embedding cloud"),
    ("small:latest", "completion"),
]);

#[test]
fn cloud_model_is_never_selected_implicitly() {
    let bridge = TestEnv::new().with_upstream(MODELS).start_bridge();
    bridge.try_chat(json!({"model": "an-unknown-name"}));
    assert!(bridge.model.get_request_count() > 0);
    for request in bridge.model.get_chat_requests() {
        assert_eq!(request["model"], "small:latest");
    }
    assert_not_contains(bridge.get_tool_names().join(" "), "see");
}

#[test]
fn cloud_model_is_used_when_requested_by_name() {
    let bridge = TestEnv::new().with_upstream(MODELS).start_bridge();
    bridge.send_chat(json!({"model": "large"}));
    assert_eq!(bridge.model.get_last_request()["model"], "large:latest");
}

#[test]
fn offline_rejects_a_named_cloud_model() {
    let bridge = TestEnv::new()
        .with_upstream(MODELS)
        .with_env("OFFLINE", 1)
        .start_bridge();
    for (path, model) in [
        ("/v1/chat/completions", "large"),
        ("/v1/embeddings", "vectors"),
        ("/api/embed", "unlisted:cloud"),
    ] {
        let body = json!({"model": model, "messages": [build_user_message("Hi")], "input": "Hi"});
        assert_contains(
            bridge.send_request(build_post(path, body)).get_text(),
            "OFFLINE is set",
        );
    }
    assert_not_contains(
        bridge.send_request(build_get("/v1/models")).get_text(),
        "large",
    );
    let mut requests = bridge.model.get_requests().into_iter();
    assert!(!requests.any(|request| request.get_text().contains("Hi")));
    let output = bridge
        .stop_process()
        .with_env("MODEL", "large")
        .run_command(&["check"])
        .expect_failure();
    assert_contains(output, "OFFLINE is set");
}
