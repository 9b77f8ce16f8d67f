//! `flybridge add` and `flybridge remove`.

use crate::harness::*;

const CONFIG: &str = "// Ours.\n{\n  \"mcpServers\": {\n    // None yet.\n  }\n}\n";

#[test]
fn add_and_remove_validate_server_and_preserve_comments() {
    let test_env = TestEnv::new();
    test_env.rewrite_config(CONFIG);
    let script = test_env.server.get_command_line();
    let local = [
        "add", "local", "--env", "MODE=a=b", "--", "sh", "-c", &script, "--help",
    ];
    assert_contains(test_env.run_command(&local).expect_success(), "echo");
    assert_contains(test_env.server.read_environment(), "MODE=a=b");

    let url = test_env.server.http_server.get_url("/rpc");
    test_env
        .run_command(&["add", "remote", &url, "--header", "X-Team: a b"])
        .expect_success();
    assert_eq!(
        test_env.server.http_server.get_requests()[0].get_header("X-Team"),
        "a b"
    );
    assert_contains(
        test_env.run_command(&["tools"]).expect_success(),
        "remote__echo",
    );

    for name in ["local", "remote"] {
        test_env.run_command(&["remove", name]).expect_success();
    }
    assert_eq!(test_env.directory.read_file("servers_config.json"), CONFIG);
}

#[test]
fn add_creates_config_file_for_server_that_requires_login() {
    let test_env = TestEnv::new().without_config();
    let issuer = MockIssuer::start_for_server(&test_env.server);
    let url = issuer.http_server.get_url("/rpc");
    assert_contains(
        test_env
            .run_command(&["add", "wiki", &url])
            .expect_success(),
        "flybridge login wiki",
    );
    let config = parse_json(&test_env.directory.read_file("servers_config.json"));
    assert_eq!(config, json!({"mcpServers": {"wiki": {"url": url}}}));
}

#[test]
fn failed_edit_reports_cause_and_leaves_config_unchanged() {
    let test_env = TestEnv::new();
    let before = test_env.directory.read_file("servers_config.json");
    for (args, cause) in [
        (
            &["add", "new", "--", "no-such-program"][..],
            "no-such-program",
        ),
        (
            &["add", "new", "--", "sh", "-c", "echo 'no database' >&2"],
            "no database",
        ),
        (&["add", "main", "--", "sh"], "already"),
        (&["add", "new", "--env", "MODE", "--", "sh"], "NAME=VALUE"),
        (&["add", "new", "--header", "A: b", "--", "sh"], "for a URL"),
        (&["add", "new"], "URL"),
        (&["remove", "other"], "no server \"other\""),
    ] {
        assert_contains(test_env.run_command(args).expect_failure(), cause);
        assert_eq!(test_env.directory.read_file("servers_config.json"), before);
    }
}

#[test]
fn concurrent_removals_all_take_effect() {
    let test_env = TestEnv::new();
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let servers: Value = names
        .iter()
        .map(|name| (*name, json!({"command": "true"})))
        .collect();
    test_env
        .rewrite_config(json!({"mcpServers": servers, "servers": {"kept": {"command": "true"}}}));
    std::thread::scope(|scope| {
        for name in names {
            let test_env = &test_env;
            scope.spawn(move || test_env.run_command(&["remove", name]).expect_success());
        }
    });
    let expected = json!({"mcpServers": {}, "servers": {"kept": {"command": "true"}}});
    assert_eq!(
        parse_json(&test_env.directory.read_file("servers_config.json")),
        expected
    );
}
