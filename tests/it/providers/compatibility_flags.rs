//! Compatibility flags are stored only after a successful retry, and are cleared on reload.

use crate::harness::*;

fn get_compatibility_flags(bridge: &Bridge) -> Value {
    bridge.get_status()["models"][0]["quirks"].clone()
}

fn build_image_request(parts: &[Value]) -> Value {
    let image =
        json!({"type": "image_url", "image_url": {"url": build_data_url(&encode_small_png())}});
    json!({"messages": [build_user_message([&[image], parts].concat())]})
}

#[test]
fn rejected_file_part_does_not_disable_vision() {
    for error_message in [
        "unknown variant `file`, expected `text` or `image_url`",
        "image or file input is unsupported",
    ] {
        let bridge = TestEnv::new().with_vision_model().start_bridge();
        bridge.model.set_handler(move |model_request| {
            model_request
                .to_string()
                .contains(r#""file""#)
                .then(|| respond_error(400, error_message))
        });
        let file = json!({"type": "file", "file": {"file_id": "file-1"}});
        assert_contains(
            bridge
                .try_chat(build_image_request(&[file]))
                .expect_failure(400),
            error_message,
        );
        bridge.send_chat(build_image_request(&[]));
        assert_eq!(bridge.model.get_last_request().get_images().len(), 1);
    }
}

#[test]
fn failed_correction_sets_no_flag() {
    let bridge = TestEnv::new().start_bridge();
    bridge
        .model
        .set_handler(|_| Some(respond_error(400, "this model does not support tools")));
    bridge.try_chat(json!({})).expect_failure(400);
    bridge.model.set_handler(|_| None);
    bridge.send_prompt("Go.");
    assert!(bridge.model.get_last_request().has_tool("echo"));
}

#[test]
fn error_caused_by_client_parameter_sets_no_flag() {
    let bridge = TestEnv::new().start_bridge();
    bridge.model.set_handler(|model_request| {
        let is_rejected = model_request.get("odd").is_some() && model_request.has_tool("echo");
        is_rejected.then(|| respond_error(400, "with `odd`, tools are not available"))
    });
    bridge.send_chat(json!({"odd": true}));
    assert_eq!(get_compatibility_flags(&bridge), json!([]));
    bridge.send_prompt("Go.");
    assert!(bridge.model.get_last_request().has_tool("echo"));
}

#[test]
fn confirmed_flag_is_reported_and_cleared_on_reload() {
    let bridge = TestEnv::new().start_bridge();
    bridge.model.set_handler(|model_request| {
        model_request
            .has_tool("echo")
            .then(|| respond_error(400, "this model does not support tools"))
    });
    bridge.send_prompt("Go.");
    assert_eq!(get_compatibility_flags(&bridge), json!(["rejects tools"]));
    bridge.process.send_signal("HUP");
    wait_until("the flags to be cleared", || {
        get_compatibility_flags(&bridge) == json!([])
    });
    assert_contains(
        bridge
            .stop_process()
            .run_command(&["check"])
            .expect_success(),
        "rejects tools",
    );
}
