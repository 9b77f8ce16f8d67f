//! The `vision-mcp` stdio server and its `see` tool.

use crate::harness::*;
use crate::vision::sources::start_image_server;

fn start_host() -> McpHost {
    TestEnv::new().with_vision_model().start_vision_mcp()
}

/// Builds `see` arguments for a small image, merged with `extra`.
fn build_see_arguments(extra: Value) -> Value {
    merge_json(
        json!({"source": build_data_url(&encode_small_png())}),
        extra,
    )
}

fn build_crop_arguments(x: f64, y: f64, width: f64, height: f64) -> Value {
    build_see_arguments(json!({"crop": {"x": x, "y": y, "width": width, "height": height}}))
}

fn build_see_request(id: u32) -> Value {
    build_rpc_request(
        id,
        "tools/call",
        json!({"name": "see", "arguments": build_see_arguments(json!({}))}),
    )
}

#[test]
fn both_commands_list_only_see_tool() {
    for command in [&["vision-mcp"][..], &["flybridge", "mcp"]] {
        let mut host = TestEnv::new().spawn_mcp_server(command);
        assert!(host.initialize("2025-11-25")["capabilities"]["tools"].is_object());
        let tools = &host.send_rpc("tools/list", json!({}))["result"]["tools"];
        assert_eq!(tools.collect_field("name"), ["see"]);
        let schema = &tools[0]["inputSchema"];
        assert_eq!(schema["properties"]["source"]["type"], "string");
        assert_eq!(
            schema["properties"]["crop"]["required"],
            json!(["x", "y", "width", "height"])
        );
        assert!(tools[0]["outputSchema"]["properties"]["text"].is_object());
    }
}

#[test]
fn initialize_echoes_known_revision_and_defaults_to_latest() {
    let negotiate_revision = |requested| {
        TestEnv::new()
            .spawn_mcp_server(&["vision-mcp"])
            .initialize(requested)["protocolVersion"]
            .take()
    };
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        assert_eq!(negotiate_revision(revision), revision);
    }
    assert_eq!(negotiate_revision("1999-01-01"), "2025-11-25");
}

#[test]
fn stateless_revision_requires_no_handshake() {
    let mut host = TestEnv::new()
        .with_vision_model()
        .spawn_mcp_server(&["vision-mcp"]);
    let response = host.send_rpc("server/discover", add_request_meta(json!({})));
    assert_contains(&response["result"]["supportedVersions"], MODERN);
    let result = &host.send_rpc(
        "tools/call",
        add_request_meta(build_see_request(0)["params"].take()),
    )["result"];
    assert_json_subset(
        result,
        &json!({"resultType": "complete", "structuredContent": {"text": "Description 1."}}),
    );
}

#[test]
fn see_sends_defaults_and_returns_structured_result() {
    let mut host = start_host();
    let result = host.call_see(build_see_arguments(json!({"max_tokens": 0})));
    let expected = json!({
        "text": "Description 1.",
        "model": "scripted-0613",
        "prompt_tokens": 10,
        "completion_tokens": 5,
    });
    assert_eq!(result["structuredContent"], expected);
    assert_eq!(
        parse_json(result["content"][0]["text"].get_text()),
        expected
    );
    let model_request = host.vision_model.get_last_request();
    assert_json_subset(
        &model_request,
        &json!({"model": "gpt-4.1-mini", "max_tokens": 1024}),
    );
    assert_eq!(
        model_request.get_prompt_text(),
        "Describe this image in detail."
    );
    assert_eq!(model_request.get_images(), [encode_small_png()]);
    assert_eq!(model_request.http.get_header("Authorization"), "");
}

#[test]
fn settings_and_arguments_are_forwarded_to_model() {
    let test_env = TestEnv::new()
        .with_vision_model()
        .with_env("VISION_API_KEY", "eye-key")
        .with_env("VISION_API_MODEL", "owl");
    let mut host = test_env
        .with_env("VISION_API_MAX_TOKENS", 300)
        .start_vision_mcp();
    host.call_see(build_see_arguments(json!({"max_tokens": -1})));
    assert_eq!(host.vision_model.get_last_request()["max_tokens"], 300);
    host.call_see(json!({
        "source": build_data_url(&encode_quadrants(1024, 256, Png)),
        "question": "Why?",
        "detail": "low",
        "max_tokens": 9,
    }));
    let model_request = host.vision_model.get_last_request();
    assert_json_subset(&model_request, &json!({"model": "owl", "max_tokens": 9}));
    assert_eq!(model_request.get_prompt_text(), "Why?");
    assert_contains(&model_request["messages"], r#""detail":"low""#);
    assert_eq!(
        model_request.summarize_only_image(),
        "512x128 red green blue white"
    );
    assert_eq!(
        model_request.http.get_header("Authorization"),
        "Bearer eye-key"
    );
}

#[test]
fn source_accepts_paths_urls_and_data_urls() {
    let (mut host, image_server) = (start_host(), start_image_server());
    let path = host
        .directory
        .write_file("my photo.png", encode_small_png());
    let url = build_data_url(&encode_small_png());
    for source in [
        path.clone(),
        format!(" \"{path}\" "),
        format!("file://{}", path.replace(' ', "%20")),
        "my photo.png".into(),
        "~/my photo.png".into(),
        image_server.get_url("/to//a.png"),
        format!("{}\r\n{}", &url[..60], &url[60..]),
    ] {
        host.call_see(json!({"source": source}));
        assert_eq!(
            host.vision_model.get_last_request().get_images(),
            [encode_small_png()]
        );
    }
}

#[test]
fn crop_uses_fractions_and_may_end_at_edge() {
    let mut host = start_host();
    for (arguments, expected) in [
        (
            build_crop_arguments(0.0, 0.5, 0.5, 0.5),
            "32x32 blue blue blue blue",
        ),
        (
            build_crop_arguments(0.25, 0.125, 0.5, 0.75),
            "32x36 red green blue white",
        ),
        (
            build_crop_arguments(0.7, 0.9, 0.1 + 0.2, 0.1),
            "32x32 white white white white",
        ),
    ] {
        host.call_see(arguments);
        assert_eq!(
            host.vision_model.get_last_request().summarize_only_image(),
            expected
        );
    }
}

#[test]
fn image_is_normalized_for_orientation_alpha_and_format() {
    // An EXIF segment with orientation 6: rotate 90 degrees clockwise.
    let exif =
        b"\xff\xe1\0\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let jpeg = encode_quadrants(64, 48, Jpeg);
    let black_on_transparent = image::RgbaImage::from_fn(64, 48, |x, _| {
        image::Rgba([0, 0, 0, if x < 32 { 255 } else { 0 }])
    });
    let mut host = start_host();
    for (file, full_image, top_right) in [
        (
            [&jpeg[..2], exif, &jpeg[2..]].concat(),
            "48x64 blue red white green",
            "32x32 red",
        ),
        (
            encode_image(black_on_transparent, Png),
            "64x48 black white black white",
            "32x32 white",
        ),
        (
            encode_quadrants(64, 48, WebP),
            "64x48 red green blue white",
            "32x32 green",
        ),
        (jpeg, "64x48 red green blue white", "32x32 green"),
    ] {
        // The file name is reused: the format is detected from the bytes, and a changed file is
        // read again.
        let source = json!({"source": host.directory.write_file("picture.png", file)});
        host.call_see(source.clone());
        assert_eq!(
            host.vision_model.get_last_request().summarize_only_image(),
            full_image
        );
        host.call_see(merge_json(build_crop_arguments(0.5, 0.0, 0.5, 0.5), source));
        assert_contains(
            host.vision_model.get_last_request().summarize_only_image(),
            top_right,
        );
    }
}

#[test]
fn oversized_image_is_downscaled() {
    let mut host = start_host();
    let source = host
        .directory
        .write_file("large.bmp", encode_noise(1300, Bmp));
    assert_eq!(
        host.call_see(json!({"source": source}))["structuredContent"]["text"],
        "Description 1."
    );
}

#[test]
fn each_error_reports_its_cause() {
    let (mut host, empty) = (
        start_host(),
        MockHttpServer::from_handler(|_| HttpMessage::new_response(404)),
    );
    let redirect_loop = MockHttpServer::from_handler(|_| {
        HttpMessage::new_response(302).with_header("Location", "/")
    });
    let build_source_arguments = |source: String| json!({"source": source});
    for (arguments, cause) in [
        (json!({}), "source"),
        (build_see_arguments(json!({"detail": "ultra"})), "detail"),
        (
            build_see_arguments(json!({"crop": {"x": 0, "y": 0, "width": 1}})),
            "height",
        ),
        (build_crop_arguments(0.6, 0.0, 0.5, 1.0), "crop"),
        (build_crop_arguments(-0.1, 0.0, 0.5, 1.0), "crop"),
        (build_crop_arguments(0.0, 0.0, 0.0, 1.0), "crop"),
        (build_source_arguments("absent.png".into()), "absent.png"),
        (
            build_source_arguments(host.directory.create_pipe("pipe.png")),
            "pipe.png",
        ),
        (
            build_source_arguments(host.directory.write_file("paper.png", "%PDF-1.7\n")),
            "PDF",
        ),
        (
            build_source_arguments(host.directory.write_file("huge.png", vec![0; 51 << 20])),
            "50 MB",
        ),
        (build_source_arguments(empty.get_url("/a.png")), "404"),
        (
            build_source_arguments(redirect_loop.get_url("/")),
            "redirects",
        ),
        (
            build_source_arguments("data:image/png;base64,@@@".into()),
            "base64",
        ),
    ] {
        assert_contains(host.get_see_error(arguments), cause);
    }
    assert_eq!(host.vision_model.get_request_count(), 0);
    host.vision_model
        .enqueue_responses([respond_error(402, "no credit")]);
    assert_contains(
        host.get_see_error(build_see_arguments(json!({}))),
        "no credit",
    );
}

#[test]
fn missing_or_invalid_setting_returns_tool_error_and_env_file_is_ignored() {
    let test_env = TestEnv::new();
    test_env.directory.write_file(
        ".env",
        format!("VISION_API_BASE_URL={}", test_env.vision_model.get_url("")),
    );
    assert_contains(
        test_env
            .start_vision_mcp()
            .get_see_error(build_see_arguments(json!({}))),
        "VISION_API_BASE_URL",
    );
    let mut host = TestEnv::new()
        .with_vision_model()
        .with_env("VISION_API_MAX_TOKENS", "many")
        .start_vision_mcp();
    assert_contains(
        host.get_see_error(build_see_arguments(json!({}))),
        "VISION_API_MAX_TOKENS",
    );
}

#[test]
fn invalid_message_returns_error_and_server_continues() {
    let mut host = start_host();
    for (line, code) in [
        ("{oops".to_owned(), -32700),
        ("42".to_owned(), -32600),
        (
            build_rpc_request(1, "no/such", json!({})).to_string(),
            -32601,
        ),
        (
            build_rpc_request(1, "tools/call", json!({"name": "hear"})).to_string(),
            -32602,
        ),
    ] {
        host.send_line(line);
        assert_eq!(host.receive_message()["error"]["code"], code);
    }
    host.send_line("");
    assert_eq!(host.send_rpc("ping", json!({}))["result"], json!({}));
}

#[test]
fn calls_run_concurrently_and_cancelled_call_gets_no_response() {
    let mut host = start_host();
    host.vision_model
        .enqueue_responses([respond_text("Never heard.").with_delay()]);
    host.send_line(build_see_request(1));
    host.vision_model.wait_for_requests(1);
    host.send_line(build_see_request(2));
    assert_eq!(host.receive_message()["id"], 2);
    host.send_line(
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}),
    );
    host.vision_model.wait_for_disconnects(1);
    host.call_see(build_see_arguments(json!({})));
}

#[test]
fn stdin_eof_completes_pending_requests_and_exits() {
    let mut host = start_host();
    host.send_line(build_see_request(1));
    drop(host.process.child.stdin.take());
    assert_eq!(
        host.receive_message()["result"]["structuredContent"]["text"],
        "Description 1."
    );
    assert_eq!(host.process.wait_for_exit(), Some(0));
}
