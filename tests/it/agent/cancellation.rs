//! A client disconnect cancels the model request and the tool calls.

use crate::harness::*;

#[test]
fn disconnect_cancels_model_request_in_every_api_format() {
    for bridge in start_in_both_modes(TestEnv::new) {
        let pauses = [
            respond_text("Hi.").with_delay(),
            respond_text("Hi.").with_stall(),
        ];
        let cases = API_FORMATS.iter().flat_map(|api_format| {
            pauses
                .clone()
                .map(|mock_response| (api_format, mock_response))
        });
        for (count, (api_format, mock_response)) in (1..).zip(cases) {
            bridge.model.enqueue_responses([mock_response]);
            let chat = bridge.start_chat(api_format, json!({}));
            bridge.model.wait_for_requests(count);
            drop(chat);
            bridge.model.wait_for_disconnects(count);
        }
        assert_eq!(
            bridge.model.get_request_count(),
            8,
            "a cancelled request must not be retried"
        );
    }
}

#[test]
fn disconnect_cancels_running_tools_and_stops_loop() {
    for (transport, revision) in TRANSPORT_REVISIONS {
        for bridge in start_in_both_modes(|| {
            TestEnv::new()
                .with_transport(transport)
                .with_revision(revision)
                .with_server_entry("main", json!({"readTools": true}))
        }) {
            bridge.model.enqueue_responses([
                call_tool("wait", r#"{"text":"a"}"#).with_tool_call("wait", r#"{"text":"b"}"#)
            ]);
            let chat = bridge.start_chat(&OPENAI, json!({}));
            bridge.server.wait_for_calls(2);
            drop(chat);
            bridge.server.wait_for_cancellations(2);
            bridge.server.release_calls();
            assert_eq!(bridge.run_tool_calls([call_echo("next")]), ["next"]);
            assert_eq!(bridge.model.get_request_count(), 3);
        }
    }
}

#[test]
fn disconnect_cancels_image_description() {
    for bridge in start_in_both_modes(|| {
        TestEnv::new()
            .with_vision_model()
            .with_env("MODEL_VISION", "no")
    }) {
        bridge
            .vision_model
            .enqueue_responses([respond_text("A flag.").with_delay()]);
        let chat = bridge.start_chat(
            &OPENAI,
            json!({"messages": [build_image_message(&build_data_url(&encode_small_png()))]}),
        );
        bridge.vision_model.wait_for_requests(1);
        drop(chat);
        bridge.vision_model.wait_for_disconnects(1);
        assert_eq!(bridge.model.get_request_count(), 0);
    }
}

#[test]
fn mcp_client_disconnect_cancels_tool_call() {
    let bridge = TestEnv::new().start_bridge();
    let request =
        crate::api::mcp_endpoint::build_modern_request("tools/call", json!({"name": "wait"}));
    let call = bridge.send_bytes(request.to_bytes());
    bridge.server.wait_for_calls(1);
    drop(call);
    bridge.server.wait_for_cancellations(1);
}

#[test]
fn disconnect_is_detected_with_connection_close_header() {
    let bridge = TestEnv::new().start_bridge();
    bridge
        .model
        .set_handler(|_| Some(respond_text("Hi.").with_delay()));
    let [mut connected, disconnecting] = [(); 2].map(|()| {
        bridge.send_bytes(
            OPENAI
                .build_request(false, json!({}))
                .with_header("Connection", "close")
                .to_bytes(),
        )
    });
    bridge.model.wait_for_requests(2);
    drop(disconnecting);
    bridge.model.wait_for_disconnects(1);
    bridge.model.resume_responses();
    assert_eq!(OPENAI.parse_response(connected.read_response()).text, "Hi.");
}
