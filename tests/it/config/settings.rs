//! Setting precedence, and errors for invalid settings.

use crate::harness::*;

#[test]
fn flag_overrides_environment_which_overrides_env_file() {
    for (args, environment, expected) in [
        (
            &["serve", "--request-model-id", "flag"][..],
            "environment",
            "flag",
        ),
        (&["--request-model-id=flag"], "", "flag"),
        (&[], "environment", "environment"),
        (&[], "", "the file"),
    ] {
        let test_env = TestEnv::new().with_env("REQUEST_MODEL_ID", environment);
        test_env.directory.write_file(
            ".env",
            "\u{feff}# mine\r\nexport REQUEST_MODEL_ID=\"the file\" # a note\r\n",
        );
        assert_eq!(
            test_env.spawn_bridge(args).get_status()["default_model"],
            expected
        );
    }
}

#[test]
fn base_url_accepts_optional_v1_and_trailing_slash() {
    for path in ["", "/", "/v1", "/v1/"] {
        let test_env = TestEnv::new();
        let url = test_env.model.get_url(path);
        assert_eq!(
            test_env
                .with_env("MODEL_API_BASE", url)
                .start_bridge()
                .send_prompt("Go.")
                .text,
            "Done."
        );
    }
}

#[test]
fn bridge_runs_without_config_and_creates_no_files_with_memory_store() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .without_config()
        .with_env("STATE_URL", "memory")
        .start_bridge();
    assert_eq!(bridge.send_prompt("Go.").text, "Done.");
    assert!(!std::fs::exists(bridge.directory.get_path("data")).unwrap());
}

#[test]
fn invalid_setting_error_names_setting() {
    for (name, value) in [
        ("API_PORT", "99999"),
        ("MODEL_API_BASE", "ftp://127.0.0.1"),
        ("MODEL_CONTEXT", "lots"),
        ("MODEL_VISION", "perhaps"),
        ("MODEL_TIMEOUT", "-1"),
        ("HEARTBEAT", "NaN"),
        ("TOOL_TIMEOUT", "1e400"),
        ("MAX_CHATS", "0"),
        ("TOOL_MODE", "magic"),
        ("LOG_LEVEL", "loud"),
        ("CONFIG_FILE", "absent.json"),
        ("SSL_CERT_FILE", "absent.pem"),
    ] {
        eprintln!("{name}={value}");
        assert_contains(
            TestEnv::new()
                .with_env(name, value)
                .run_command(&[])
                .expect_failure(),
            name,
        );
    }
}

#[test]
fn weak_key_is_rejected_on_non_loopback_address() {
    for key in ["none", "your_api_key_here"] {
        // The address is reserved for documentation, so binding fails even without the key check.
        assert_contains(
            TestEnv::new()
                .with_env("API_HOST", "192.0.2.1")
                .with_env("API_KEY", key)
                .run_command(&[])
                .expect_failure(),
            "API_KEY",
        );
    }
}

#[test]
fn port_in_use_error_names_port() {
    let other_server = MockHttpServer::from_handler(|_| HttpMessage::new_response(404));
    let output = TestEnv::new()
        .with_env("API_PORT", other_server.port)
        .run_command(&[])
        .expect_failure();
    assert_contains(&output, "API_PORT");
    assert_contains(&output, &other_server.port.to_string());
}

#[test]
fn config_syntax_error_reports_line_and_column() {
    let test_env = TestEnv::new();
    test_env.rewrite_config("{ // servers\n  \"mcpServers\": {\n    \"a\" 1");
    let output = test_env.run_command(&[]).expect_failure();
    for part in ["servers_config.json", "line 3", "column 9"] {
        assert_contains(&output, part);
    }
}

#[test]
fn misspelled_names_are_reported_by_check_log_and_status() {
    let entry = json!({"trustResult": true, "enviroment": {}, "description": "${MODELS}"});
    let test_env = TestEnv::new()
        .with_server_entry("main", entry)
        .with_env("MAX_TOOL_ROUND", 2);
    test_env
        .directory
        .write_file(".env", "TOOL_APROVAL=strict\nMODELS=used\nOTHER_TOKEN=x");
    let check_output = test_env.run_command(&["check"]).expect_failure();
    let bridge = test_env.start_bridge();
    let warnings = bridge.get_status()["config_warnings"].take();
    assert_eq!(warnings.get_items().len(), 4, "{warnings}");
    for known_name in [
        "TOOL_APPROVAL",
        "MAX_TOOL_ROUNDS",
        "trustResults",
        "environment",
    ] {
        assert_contains(&check_output, known_name);
        assert_contains(&warnings, known_name);
        bridge.wait_for_log(known_name);
    }
}
