//! Image input: a vision model receives images, and a text-only model receives descriptions.

use crate::harness::*;

fn create_text_only_env() -> TestEnv {
    TestEnv::new()
        .with_vision_model()
        .with_env("MODEL_VISION", "no")
}

fn create_vision_env() -> TestEnv {
    TestEnv::new().with_env("MODEL_VISION", "yes")
}

fn build_png_message() -> Value {
    build_image_message(&build_data_url(&encode_small_png()))
}

/// Returns the first image handle in `model_request`.
fn find_image_handle(model_request: &RecordedRequest) -> String {
    let words = [
        model_request.get_texts_by_role("user"),
        model_request.get_tool_results(),
    ]
    .concat()
    .concat();
    words[words.find("img_").expect("a handle")..][..10].into()
}

#[track_caller]
fn assert_described(model_request: &RecordedRequest) {
    assert!(model_request.get_images().is_empty());
    assert_contains(model_request.get_prompt_text(), "Description 1.");
}

#[test]
fn vision_model_receives_images_in_supported_format() {
    for bridge in start_in_both_modes(create_vision_env) {
        bridge.send_messages(&[build_png_message()]);
        assert_eq!(
            bridge.model.get_last_request().get_images(),
            [encode_small_png()]
        );
        let mislabelled =
            build_data_url(&encode_quadrants(64, 48, Jpeg)).replace("image/jpeg", "image/png");
        for url in [
            build_data_url(&encode_quadrants(64, 48, WebP)),
            build_data_url(&encode_quadrants(64, 48, Bmp)),
            mislabelled,
        ] {
            bridge.send_messages(&[build_image_message(&url)]);
            assert_eq!(
                bridge.model.get_last_request().summarize_only_image(),
                "64x48 red green blue white"
            );
        }
    }
}

#[test]
fn tool_image_is_sent_in_user_message_after_results() {
    let png = encode_noise(600, Png);
    for bridge in start_in_both_modes(create_vision_env) {
        let result = json!({
            "content": [build_image_block(&png)],
            "structuredContent": {"screenshot": encode_base64(&png)},
        });
        bridge.server.set_result(result);
        bridge.run_tool_calls([call_tool("fetch", "{}").with_echo_call("beside")]);
        let model_request = bridge.model.get_last_request();
        assert_eq!(
            model_request.get_roles(),
            ["user", "assistant", "tool", "tool", "assistant", "user"]
        );
        assert!(model_request.summarize_only_image().starts_with("600x600"));
        assert!(
            model_request.get_prompt_text().len() < 1000,
            "{:.1000}",
            model_request.get_prompt_text()
        );
    }
}

#[test]
fn image_description_is_cached_across_turns() {
    for bridge in start_in_both_modes(create_text_only_env) {
        let mut messages = vec![build_png_message()];
        for _ in 0..3 {
            messages.extend([
                build_assistant_message(&bridge.send_messages(&messages).text),
                build_user_message("And?"),
            ]);
            assert_described(&bridge.model.get_last_request());
            assert_eq!(
                bridge.model.get_last_request()["messages"][0],
                bridge.model.get_chat_requests()[0]["messages"][0]
            );
        }
        assert_contains(
            bridge.model.get_last_request().get_prompt_text(),
            "What is this?",
        );
        assert_eq!(bridge.vision_model.get_request_count(), 1);
    }
}

#[test]
fn each_image_is_described_separately() {
    let bridge = create_text_only_env().start_bridge();
    bridge.send_messages(&[
        build_png_message(),
        build_image_message(&build_data_url(&encode_quadrants(32, 32, Png))),
    ]);
    assert_described(&bridge.model.get_last_request());
    assert_contains(
        bridge.model.get_last_request().get_prompt_text(),
        "Description 2.",
    );
}

#[test]
fn see_crops_user_and_tool_images_by_handle() {
    let corner = json!({"x": 0.5, "y": 0, "width": 0.5, "height": 0.5});
    for (message, responses) in [
        (build_png_message(), vec![]),
        (build_user_message("Go."), vec![call_tool("fetch", "{}")]),
    ] {
        for bridge in start_in_both_modes(create_text_only_env) {
            bridge
                .server
                .set_result(json!({"content": [build_image_block(&encode_small_png())]}));
            let corner = corner.clone();
            bridge.model.enqueue_responses(responses.clone());
            bridge.model.set_handler(move |model_request| {
                let should_call_see = model_request.get_prompt_text().contains("Description 1.")
                    && !model_request.get_prompt_text().contains("Description 2.");
                should_call_see.then(|| {
                    call_tool(
                        "see",
                        json!({
                            "source": find_image_handle(model_request),
                            "question": "Which colour?",
                            "crop": corner,
                        }),
                    )
                })
            });
            bridge.send_messages(std::slice::from_ref(&message));
            assert_described(&bridge.model.get_last_request());
            assert_contains(
                bridge
                    .model
                    .get_last_request()
                    .get_tool_results()
                    .pop()
                    .unwrap(),
                "Description 2.",
            );
            assert_contains(
                bridge.vision_model.get_last_request().get_prompt_text(),
                "Which colour?",
            );
            assert_eq!(
                bridge
                    .vision_model
                    .get_last_request()
                    .summarize_only_image(),
                "32x32 green green green green"
            );
        }
    }
}

#[test]
fn image_handle_is_scoped_to_conversation() {
    let bridge = create_text_only_env().start_bridge();
    bridge.send_messages(&[build_png_message()]);
    let handle = find_image_handle(&bridge.model.get_last_request());
    assert_contains(
        bridge.run_tool_call("see", json!({"source": handle})),
        &handle,
    );
    assert_eq!(bridge.vision_model.get_request_count(), 1);
}

#[test]
fn image_rejection_is_cached() {
    for error_message in [
        "unknown variant `image_url`, expected `text`",
        "This model does not support image input",
    ] {
        for bridge in start_in_both_modes(|| TestEnv::new().with_vision_model()) {
            bridge.model.set_handler(move |model_request| {
                (!model_request.get_images().is_empty()).then(|| respond_error(400, error_message))
            });
            for _ in 0..2 {
                bridge.send_messages(&[build_png_message()]);
                assert_described(&bridge.model.get_last_request());
            }
            assert_eq!(bridge.model.get_request_count(), 3);
        }
    }
}

#[test]
fn vision_support_is_read_from_llama_cpp_props() {
    for vision in [false, true] {
        let bridge = TestEnv::new()
            .with_vision_model()
            .with_upstream(Upstream::LlamaCpp {
                tools: true,
                vision,
                context: 8192,
            })
            .start_bridge();
        bridge.send_messages(&[build_png_message()]);
        assert_eq!(
            bridge.model.get_last_request().get_images().len(),
            usize::from(vision)
        );
    }
}

#[test]
fn ollama_uses_installed_vision_model_for_descriptions() {
    let models = Upstream::Ollama(&[("small", "completion tools"), ("owl", "completion vision")]);
    for bridge in start_in_both_modes(|| TestEnv::new().with_upstream(models)) {
        bridge
            .model
            .enqueue_responses([respond_text("Description 1.")]);
        bridge.send_messages(&[build_png_message()]);
        let (vision_request, chat) = (
            &bridge.model.get_chat_requests()[0],
            bridge.model.get_last_request(),
        );
        assert_json_subset(vision_request, &json!({"model": "owl", "truncate": false}));
        assert!(chat["model"] == "small" && chat.has_tool("see"), "{chat}");
        assert_described(&chat);
    }
}

#[test]
fn missing_vision_model_is_reported_to_client_or_model() {
    for bridge in start_in_both_modes(|| TestEnv::new().with_upstream(Upstream::OLLAMA)) {
        assert_contains(
            bridge
                .try_chat(json!({"messages": [build_png_message()]}))
                .expect_failure(400),
            "VISION_API_BASE_URL",
        );
        bridge
            .server
            .set_result(json!({"content": [build_image_block(&encode_small_png())]}));
        bridge.run_tool_calls([call_tool("fetch", "{}")]);
        let model_request = bridge.model.get_last_request();
        assert!(model_request.get_images().is_empty() && !model_request.has_tool("see"));
        assert!(
            model_request.get_prompt_text().contains("picture")
                || model_request.get_prompt_text().contains("image"),
            "{model_request}"
        );
    }
}

#[test]
fn failed_description_returns_error_and_is_not_cached() {
    let bridge = create_text_only_env().start_bridge();
    bridge.vision_model.enqueue_responses([
        respond_error(400, "eyes shut"),
        respond_text("Description 1."),
    ]);
    assert_contains(
        bridge
            .try_chat(json!({"messages": [build_png_message()]}))
            .error
            .unwrap(),
        "eyes shut",
    );
    bridge.send_messages(&[build_png_message()]);
    assert_described(&bridge.model.get_last_request());
}

#[test]
fn distinct_screenshots_bypass_repeat_limit_and_evict_old_images() {
    let bridge = create_vision_env()
        .with_env("MODEL_CONTEXT", 4096)
        .start_bridge();
    let screenshot = |n: u32| {
        json!({
            "result": {"content": [build_image_block(&encode_quadrants(64 + n, 48, Png))]},
        })
    };
    bridge
        .server
        .update_script(|script| script.call_responses = (0..10).map(screenshot).collect());
    assert_eq!(
        bridge
            .run_tool_calls(vec![call_tool("fetch", "{}"); 10])
            .len(),
        10
    );
    let images = bridge.model.get_last_request().get_images();
    assert!(images.len() < 10, "old images must be evicted");
    assert!(summarize_image(images.last().unwrap()).starts_with("73x48"));
}
