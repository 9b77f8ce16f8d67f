//! Restrictions on the sources that `see` opens in the bridge, where untrusted text can choose the
//! source.

use crate::api::mcp_endpoint::{build_modern_request, parse_rpc_response};
use crate::harness::*;

/// Starts a server that returns an image for every path except `/to/URL`, which redirects to URL.
pub fn start_image_server() -> MockHttpServer {
    MockHttpServer::from_handler(|request| match request.get_path().strip_prefix("/to/") {
        Some(url) => HttpMessage::new_response(302).with_header("Location", url),
        None => {
            HttpMessage::new_response(200).with_body("application/octet-stream", encode_small_png())
        }
    })
}

/// Asserts that `see` opens `source` only if `is_allowed`, for both the model and an `/mcp` client.
#[track_caller]
fn assert_source_access(bridge: &Bridge, source: &str, is_allowed: bool) {
    let (before, arguments) = (
        bridge.vision_model.get_request_count(),
        json!({"source": source}),
    );
    let result = bridge.run_tool_call("see", arguments.clone());
    let mcp_response = parse_rpc_response(&bridge.send_request(build_modern_request(
        "tools/call",
        json!({"name": "see", "arguments": arguments}),
    )));
    assert_eq!(
        bridge.vision_model.get_request_count() - before,
        if is_allowed { 2 } else { 0 },
        "{source}: {result} and {mcp_response}"
    );
}

#[test]
fn files_and_private_addresses_are_denied_by_default() {
    let (image_server, bridge) = (
        start_image_server(),
        TestEnv::new().with_vision_model().start_bridge(),
    );
    let file = bridge
        .directory
        .write_file("private.png", encode_small_png());
    assert_contains(
        bridge.run_tool_call("see", json!({"source": file})),
        "VISION_ALLOW_PATHS",
    );
    for source in [&format!("file://{file}"), "private.png", "~/private.png"] {
        assert_source_access(&bridge, source, false);
    }
    for host in [
        "127.0.0.1",
        "localhost",
        "2130706433",
        "0x7f.1",
        "[::ffff:127.0.0.1]",
    ] {
        assert_source_access(
            &bridge,
            &format!("http://{host}:{}/a.png", image_server.port),
            false,
        );
    }
    assert!(image_server.get_requests().is_empty());
}

#[test]
fn paths_outside_allowed_directory_are_denied() {
    let test_env = TestEnv::new().with_vision_model();
    let [_, secret, _] = ["open/a.png", "secret.png", "opened/b.png"]
        .map(|name| test_env.directory.write_file(name, encode_small_png()));
    std::os::unix::fs::symlink(secret, test_env.directory.get_path("open/link.png")).unwrap();
    let allowed = format!(
        "{}:{}",
        test_env.directory.get_path("absent"),
        test_env.directory.get_path("open")
    );
    let bridge = test_env
        .with_env("VISION_ALLOW_PATHS", allowed)
        .start_bridge();
    for (name, is_allowed) in [
        ("open/a.png", true),
        ("open/../secret.png", false),
        ("open/link.png", false),
        ("opened/b.png", false),
    ] {
        assert_source_access(&bridge, &bridge.directory.get_path(name), is_allowed);
    }
}

#[test]
fn denial_does_not_reveal_file_existence() {
    let bridge = TestEnv::new()
        .with_vision_model()
        .with_env("VISION_ALLOW_PATHS", env!("CARGO_TARGET_TMPDIR"))
        .start_bridge();
    let get_error = || {
        bridge.run_tool_call(
            "see",
            json!({"source": bridge.directory.get_path("maybe.png")}),
        )
    };
    let while_absent = get_error();
    bridge.directory.write_file("maybe.png", encode_small_png());
    assert_eq!(get_error(), while_absent);
}

#[test]
fn redirect_from_allowed_host_to_other_host_is_denied() {
    let (image_server, other) = (start_image_server(), start_image_server());
    let bridge = TestEnv::new()
        .with_vision_model()
        .with_env("VISION_ALLOW_HOSTS", "pictures.invalid,localhost")
        .start_bridge();
    let allowed = |path: &str| format!("http://localhost:{}{path}", image_server.port);
    assert_source_access(&bridge, &allowed("/to//a.png"), true);
    assert_source_access(
        &bridge,
        &allowed(&format!("/to/{}", other.get_url("/a.png"))),
        false,
    );
    assert_source_access(
        &bridge,
        &format!("http://localhost@127.0.0.1:{}/a.png", other.port),
        false,
    );
    assert!(other.get_requests().is_empty());
}

#[test]
fn redirect_with_thousands_of_dot_segments_is_followed() {
    let image_server = start_image_server();
    let bridge = TestEnv::new()
        .with_vision_model()
        .with_env("VISION_ALLOW_HOSTS", "localhost")
        .start_bridge();
    let url = format!(
        "http://localhost:{}/to/{}a.png",
        image_server.port,
        "../".repeat(5000)
    );
    assert_source_access(&bridge, &url, true);
    assert_eq!(
        image_server.get_requests().last().unwrap().get_path(),
        "/a.png"
    );
}

#[test]
fn private_url_in_user_message_is_denied() {
    let (image_server, bridge) = (
        start_image_server(),
        TestEnv::new()
            .with_vision_model()
            .with_env("MODEL_VISION", "no")
            .start_bridge(),
    );
    let url = image_server.get_url("/a.png");
    bridge
        .model
        .enqueue_responses([call_tool("see", json!({"source": url}))]);
    bridge.send_prompt(&format!("Look at {url}"));
    assert_contains(
        bridge
            .try_chat(json!({"messages": [build_image_message(&url)]}))
            .expect_failure(400),
        "VISION_ALLOW_HOSTS",
    );
    let file = bridge
        .directory
        .write_file("private.png", encode_small_png());
    bridge
        .try_chat(json!({"messages": [build_image_message(&format!("file://{file}"))]}))
        .expect_failure(400);
    assert!(image_server.get_requests().is_empty() && bridge.vision_model.get_request_count() == 0);
}

#[test]
fn allowed_image_url_is_downloaded_for_ollama() {
    let image_server = start_image_server();
    let test_env =
        TestEnv::new().with_upstream(Upstream::Ollama(&[("owl", "completion tools vision")]));
    let bridge = test_env
        .with_env("VISION_ALLOW_HOSTS", "127.0.0.1")
        .start_bridge();
    bridge.send_messages(&[build_image_message(&image_server.get_url("/a.png"))]);
    assert_eq!(
        bridge.model.get_last_request().get_images(),
        [encode_small_png()]
    );
}

#[test]
fn vision_mcp_child_inherits_source_restrictions() {
    let test_env = TestEnv::new();
    let env = json!({"VISION_API_BASE_URL": test_env.vision_model.get_url("/v1")});
    let bridge = test_env
        .with_server_entry(
            "eyes",
            json!({"command": env!("CARGO_BIN_EXE_vision-mcp"), "env": env}),
        )
        .start_bridge();
    assert_source_access(&bridge, &build_data_url(&encode_small_png()), true);
    assert_source_access(
        &bridge,
        &bridge
            .directory
            .write_file("private.png", encode_small_png()),
        false,
    );
}

#[test]
fn offline_vision_mcp_denies_unconfigured_hosts() {
    let image_server = start_image_server();
    let mut host = TestEnv::new()
        .with_vision_model()
        .with_env("OFFLINE", 1)
        .start_vision_mcp();
    assert_contains(
        host.get_see_error(json!({"source": image_server.get_url("/a.png")})),
        "OFFLINE",
    );
    assert!(image_server.get_requests().is_empty());
}

#[test]
fn orphan_tool_result_is_not_treated_as_user_text() {
    let (bridge, url) = (
        TestEnv::new().with_vision_model().start_bridge(),
        "http://127.0.0.1:1/a.png",
    );
    bridge
        .model
        .enqueue_responses([call_tool("see", json!({"source": url}))]);
    let messages = json!([
        build_user_message("Go."),
        build_assistant_message("Fetching."),
        {"role": "tool", "content": url},
    ]);
    bridge.send_request(build_post(
        "/api/chat",
        json!({"messages": messages, "stream": false}),
    ));
    assert_contains(
        bridge.model.get_last_request().get_tool_results().concat(),
        "user's own messages",
    );
}
