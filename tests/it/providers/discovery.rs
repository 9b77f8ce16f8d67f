//! llama.cpp's router mode, LM Studio, and the status of a model whose chats fail.

use crate::harness::*;

fn encode_json_response(body: Option<Value>) -> Option<Vec<u8>> {
    Some(
        HttpMessage::new_response(200)
            .with_json_body(body?)
            .to_bytes(),
    )
}

fn respond_as_router(request: &HttpMessage) -> Option<Vec<u8>> {
    encode_json_response(match request.get_path() {
        "/v1/models" => Some(json!({"data": [{"id": "a/b"}, {"id": "other"}]})),
        "/props" => Some(json!({"role": "router", "default_generation_settings": {"n_ctx": 0}})),
        "/props?model=a%2Fb" => Some(json!({
            "default_generation_settings": {"n_ctx": 4096},
            "chat_template": "{{ messages }}",
            "chat_template_caps": {"supports_tools": false},
        })),
        _ => None,
    })
}

fn respond_as_lm_studio(request: &HttpMessage) -> Option<Vec<u8>> {
    let instance = json!({"id": "a/b", "config": {"context_length": 4096}});
    let model =
        json!({"key": "a/b", "max_context_length": 131_072, "loaded_instances": [instance]});
    encode_json_response(match request.get_path() {
        "/v1/models" => Some(json!({"data": [{"id": "a/b", "owned_by": "organization_owner"}]})),
        "/api/v1/models" => Some(json!({"models": [model]})),
        _ => Some(json!({"error": "Unexpected endpoint or method."})),
    })
}

#[test]
fn unloaded_router_model_is_not_loaded_by_later_probes() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::Custom(respond_as_router))
        .start_bridge();
    let count_queries = || {
        let requests = bridge.model.http_server.get_requests();
        requests
            .iter()
            .filter(|request| request.get_path().contains("model="))
            .count()
    };
    let mut query_counts = Vec::new();
    for _ in 0..2 {
        bridge.send_prompt("Hi.");
        bridge.send_request(build_get("/v1/models"));
        query_counts.push(count_queries());
        assert_eq!(bridge.model.get_last_request().get("tools"), None);
        bridge.advance_clock(std::time::Duration::from_secs(61));
    }
    assert_eq!(query_counts[0], query_counts[1]);
    let requests = bridge.model.http_server.get_requests();
    assert!(
        !requests
            .iter()
            .any(|request| request.get_path().contains("other"))
    );
}

#[test]
fn lm_studio_result_fits_the_loaded_context() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::Custom(respond_as_lm_studio))
        .start_bridge();
    bridge.server.set_text_result(&"Some words. ".repeat(5500));
    bridge.run_tool_call("fetch", json!({}));
    assert!(bridge.model.get_last_request().estimate_tokens() < 4096);
}

#[test]
fn model_is_degraded_until_a_chat_succeeds() {
    let bridge = TestEnv::new().start_bridge();
    for (status, cause) in [
        (404, "no such model"),
        (402, "no credit"),
        (500, "requires more system memory"),
    ] {
        let attempt_count = if status == 500 { 3 } else { 1 };
        bridge
            .model
            .enqueue_responses((0..attempt_count).map(|_| respond_error(status, cause)));
        bridge.try_chat(json!({}));
        bridge.advance_clock(std::time::Duration::from_secs(60));
        assert_eq!(bridge.get_status()["status"], "degraded");
        assert_contains(bridge.get_status(), cause);
        bridge.send_prompt("Hi.");
        assert_eq!(bridge.get_status()["status"], "ready");
    }
    bridge
        .model
        .enqueue_responses([respond_error(400, "a bad request")]);
    bridge.try_chat(json!({}));
    assert_eq!(bridge.get_status()["status"], "ready");
}
