//! The CLI commands other than `serve`.

use crate::harness::*;

#[test]
fn help_and_version_succeed_and_unknown_argument_is_reported() {
    let test_env = TestEnv::new();
    assert_contains(
        test_env.run_command(&["--version"]).expect_success(),
        env!("CARGO_PKG_VERSION"),
    );
    let help = test_env.run_command(&["--help"]).expect_success();
    for command in ["serve", "check", "tools", "call", "chat", "see", "mcp"] {
        assert_contains(&help, command);
        assert_contains(
            test_env.run_command(&[command, "--help"]).expect_success(),
            &format!("flybridge {command}"),
        );
    }
    assert_contains(
        test_env.run_command(&["frobnicate"]).expect_failure(),
        "frobnicate",
    );
    assert_contains(
        test_env
            .run_command(&["tools", "--frobnicate"])
            .expect_failure(),
        "--frobnicate",
    );
}

#[test]
fn tools_command_prints_text_and_json() {
    let test_env = TestEnv::new();
    assert_contains(
        test_env.run_command(&["tools"]).expect_success(),
        "The echo tool",
    );
    assert_contains(
        parse_json(&test_env.run_command(&["tools", "--json"]).expect_success()),
        r#""name":"echo""#,
    );
}

#[test]
fn call_command_prints_result_and_sets_exit_code() {
    let test_env = TestEnv::new();
    assert_eq!(
        test_env
            .run_command(&["call", "echo", r#"{"text": "hi"}"#])
            .expect_success(),
        "hi\n"
    );
    assert_eq!(
        test_env.run_command(&["call", "fetch"]).expect_success(),
        "fetch ran\n"
    );
    assert_contains(
        test_env.run_command(&["call", "teleport"]).expect_failure(),
        "teleport",
    );
    assert_contains(
        test_env
            .run_command(&["call", "echo", "{oops"])
            .expect_failure(),
        "JSON",
    );
    test_env
        .server
        .set_result(json!({"isError": true, "content": [build_text_block("disk full")]}));
    assert_contains(
        test_env.run_command(&["call", "fetch"]).expect_failure(),
        "disk full",
    );
}

#[test]
fn chat_command_prints_response_and_tool_calls() {
    let test_env = TestEnv::new();
    test_env.model.enqueue_responses([
        call_tool("fetch", "{}"),
        respond_text("It is fetched."),
        respond_error(400, "not today"),
    ]);
    let output = test_env.run_command(&["chat", "Fetch it."]);
    assert_contains(&output.stderr, "fetch");
    assert_eq!(output.expect_success().trim(), "It is fetched.");
    assert!(test_env.model.get_last_request().is_streaming());
    assert_contains(
        test_env.run_command(&["chat", "Again."]).expect_failure(),
        "not today",
    );
}

#[test]
fn see_command_accepts_prompt_and_crop() {
    let test_env = TestEnv::new().with_vision_model();
    test_env
        .directory
        .write_file("flag.png", encode_small_png());
    assert_eq!(
        test_env
            .run_command(&["see", "flag.png", "Which colour?", "--crop", "0,0,0.5,0.5"])
            .expect_success(),
        "Description 1.\n"
    );
    assert_eq!(
        [
            test_env.vision_model.get_last_request().get_prompt_text(),
            test_env
                .vision_model
                .get_last_request()
                .summarize_only_image()
        ],
        ["Which colour?", "32x32 red red red red"]
    );
    assert_eq!(
        parse_json(
            &test_env
                .run_command(&["see", "--json", "--detail", "low", "flag.png"])
                .expect_success()
        )["text"],
        "Description 2."
    );
    assert_contains(
        test_env
            .run_command(&["see", "flag.png", "--crop", "0,0,1"])
            .expect_failure(),
        "crop",
    );
    assert_contains(
        test_env
            .run_command(&["see", "absent.png"])
            .expect_failure(),
        "absent.png",
    );
}

#[test]
fn see_opens_local_file_in_call_command_but_not_in_chat() {
    let test_env = TestEnv::new().with_vision_model();
    let arguments =
        json!({"source": test_env.directory.write_file("flag.png", encode_small_png())})
            .to_string();
    assert_contains(
        test_env
            .run_command(&["call", "see", &arguments])
            .expect_success(),
        "Description 1.",
    );
    test_env
        .model
        .enqueue_responses([call_tool("see", arguments)]);
    test_env.run_command(&["chat", "Go."]).expect_success();
    assert_eq!(test_env.vision_model.get_request_count(), 1);
}

#[test]
fn check_passes_without_vision_model_and_prints_no_color() {
    let report = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .run_command(&["check"])
        .expect_success();
    assert_contains(&report, "small");
    assert_contains(&report, "main");
    assert_not_contains(&report, "\x1b");
}

#[test]
fn check_reports_each_error_or_hint() {
    let (closed, unauthorized) = (
        ClosedPort::new(),
        MockHttpServer::from_handler(|_| HttpMessage::new_response(401)),
    );
    let ollama = || TestEnv::new().with_upstream(Upstream::OLLAMA);
    for (test_env, hint) in [
        (
            ollama().with_env("MODEL_API_BASE", closed.get_url()),
            "MODEL_API_BASE",
        ),
        (
            ollama().with_env("MODEL_API_BASE", unauthorized.get_url("")),
            "MODEL_API_KEY",
        ),
        (ollama().with_env("MODEL", "absent"), "ollama pull absent"),
        (ollama().with_env("MODEL_CONTEXT", 256), "MODEL_CONTEXT"),
        (
            TestEnv::new()
                .with_upstream(Upstream::Ollama(&[("plain", "completion")]))
                .with_env("TOOL_MODE", "native"),
            "TOOL_MODE",
        ),
        (
            ollama().with_env("VISION_API_BASE_URL", closed.get_url()),
            "VISION_API_BASE_URL",
        ),
        (
            ollama()
                .with_env("PATH", "/nowhere")
                .with_server_entry("main", json!({"command": "npx"})),
            "Node",
        ),
        (
            ollama().with_server_entry("main", json!({"env": {"A": "${UNSET_TOKEN}"}})),
            "UNSET_TOKEN",
        ),
    ] {
        eprintln!("expected hint: {hint}");
        let output = test_env.run_command(&["check"]);
        assert_eq!(output.code, Some(1), "{}", output.stdout);
        assert_contains(output.expect_failure(), hint);
    }
}

#[test]
fn json_output_escapes_c1_control_characters() {
    let text = "a\u{9b}2J";
    let test_env =
        TestEnv::new().with_tools([merge_json(build_tool("echo"), json!({"description": text}))]);
    test_env.model.enqueue_responses([respond_text(text)]);
    let arguments = json!({"text": text}).to_string();
    for command in [
        &["tools"][..],
        &["chat", "Hi"],
        &["call", "echo", &arguments],
    ] {
        let output = test_env
            .run_command(&[command, &["--json"]].concat())
            .expect_success();
        assert_contains(&output, "a\\u009b2J");
        assert_contains(parse_json(&output), text);
    }
}
