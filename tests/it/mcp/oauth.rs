//! Remote servers that require OAuth. `make interop` covers more variants of the flow.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use crate::harness::*;

fn create_oauth_env() -> (TestEnv, MockIssuer) {
    let test_env = TestEnv::new()
        .with_tools([build_tool("echo")])
        .with_transport(Transport::Http);
    let issuer = MockIssuer::start_for_server(&test_env.server);
    (
        test_env.with_server_entry("main", json!({"url": issuer.http_server.get_url("/rpc")})),
        issuer,
    )
}

/// Returns the query parameter `field` of the authorization URL that `login` prints.
fn get_authorization_parameter(test_env: &TestEnv, field: &str) -> String {
    wait_until("the authorization URL", || {
        test_env.directory.read_file("stdout").contains("Paste")
    });
    let stdout = test_env.directory.read_file("stdout");
    let (_, rest) = stdout.split_once(&format!("&{field}=")).unwrap();
    let value = rest.split('&').next().unwrap();
    percent_encoding::percent_decode_str(value)
        .decode_utf8_lossy()
        .into()
}

fn log_in(test_env: &TestEnv) {
    let output = test_env.run_interactive_command(&["login", "main"], |stdin| {
        let (redirect_uri, state) = (
            get_authorization_parameter(test_env, "redirect_uri"),
            get_authorization_parameter(test_env, "state"),
        );
        writeln!(stdin, "{redirect_uri}?code=good&state={state}").unwrap();
    });
    assert_contains(output.expect_success(), "Logged in");
}

fn find_token_file(test_env: &TestEnv) -> PathBuf {
    let mut paths = fs::read_dir(test_env.directory.get_path("data/oauth"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .find(|path| path.extension().unwrap() == "json")
        .unwrap()
}

#[test]
fn running_bridge_detects_login_and_logout() {
    let (test_env, issuer) = create_oauth_env();
    assert_contains(
        test_env.run_command(&["check"]).expect_failure(),
        "flybridge login main",
    );
    let bridge = test_env.start_bridge();
    assert_eq!(bridge.get_server_status("main")["state"], "needs_login");
    assert_contains(
        &bridge.get_server_status("main")["error"],
        "flybridge login main",
    );
    let request_count = issuer.http_server.get_requests().len();
    bridge.advance_clock(Duration::from_secs(60));
    assert_stays_false("request before the login", || {
        issuer.http_server.get_requests().len() > request_count
    });

    log_in(&bridge);
    bridge.wait_for_tools(&["echo"]);
    assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
    assert_not_contains(
        bridge
            .run_tool_calls([call_echo("I have access-token-1")])
            .concat(),
        "access-token-1",
    );
    let file = find_token_file(&bridge);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    bridge.run_command(&["logout", "main"]).expect_success();
    assert!(!file.exists());
    assert_contains(
        bridge.run_tool_call("echo", json!({})),
        "flybridge login main",
    );
    assert_eq!(bridge.get_server_status("main")["state"], "needs_login");
}

#[test]
fn login_callback_requires_matching_state() {
    let (test_env, _issuer) = create_oauth_env();
    let output = test_env.run_interactive_command(&["login", "main"], |_| {
        let redirect_uri = get_authorization_parameter(&test_env, "redirect_uri");
        let port = redirect_uri
            .rsplit(':')
            .next()
            .unwrap()
            .trim_end_matches("/callback");
        let send_callback = |state: &str| {
            let mut browser = Connection::open(port.parse().unwrap());
            browser.write(build_get(&format!("/callback?code=good&state={state}")).to_bytes());
            browser.read_response().get_status()
        };
        assert_eq!(send_callback("guessed"), 404);
        assert_eq!(
            send_callback(&get_authorization_parameter(&test_env, "state")),
            200
        );
    });
    output.expect_success();
    assert_contains(test_env.run_command(&["tools"]).expect_success(), "echo");
}

#[test]
fn concurrent_processes_refresh_rotating_token_once() {
    let (test_env, issuer) = create_oauth_env();
    log_in(&test_env);
    let second_env = TestEnv::new()
        .with_transport(Transport::Http)
        .with_server_entry("main", json!({"url": issuer.http_server.get_url("/rpc")}))
        .with_env("DATA_DIR", test_env.directory.get_path("data"));
    let bridges = [test_env.start_bridge(), second_env.start_bridge()];
    for round in 1..=3 {
        issuer.expire_access_token();
        // The refresh is blocked until both bridges have sent the expired token.
        issuer.pause_token_endpoint();
        std::thread::scope(|scope| {
            for (index, bridge) in bridges.iter().enumerate() {
                let prefix = format!("round-{round}-bridge-{index}");
                let texts = ["a", "b", "c"].map(|suffix| format!("{prefix}-{suffix}"));
                scope.spawn(move || {
                    let [a, b, c] = &texts;
                    let calls = call_echo(a).with_echo_call(b).with_echo_call(c);
                    assert_eq!(bridge.run_tool_calls([calls]), texts);
                });
                wait_until("a call with the expired token", || {
                    issuer.get_request_bodies("/rpc").concat().contains(&prefix)
                });
            }
            issuer.resume_token_endpoint();
        });
        assert_eq!(issuer.get_refresh_count(), round);
    }
    assert_eq!(bridges[0].server.get_called_tools().len(), 18);
}

#[test]
fn revoked_grant_requires_login_without_refresh_loop() {
    let (test_env, issuer) = create_oauth_env();
    log_in(&test_env);
    let bridge = test_env.start_bridge();
    issuer.revoke_login();
    for text in ["one", "two"] {
        assert_contains(
            bridge.run_tool_calls([call_echo(text)]).concat(),
            "flybridge login main",
        );
    }
    assert_eq!(issuer.get_refresh_count(), 1);
    log_in(&bridge);
    assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
    assert_eq!(bridge.get_server_status("main")["state"], "ready");
}

#[test]
fn token_is_not_sent_to_changed_server_url() {
    let (test_env, _issuer) = create_oauth_env();
    log_in(&test_env);
    let other = MockHttpServer::from_handler(|_| HttpMessage::new_response(401));
    test_env
        .with_server_entry("main", json!({"url": other.get_url("/rpc")}))
        .run_command(&["check"])
        .expect_failure();
    assert!(!other.get_requests().is_empty());
    assert!(
        other
            .get_requests()
            .iter()
            .all(|request| request.get_header("Authorization").is_empty())
    );
}

#[test]
fn token_file_version_1_is_read_and_newer_version_is_not_modified() {
    let (test_env, issuer) = create_oauth_env();
    log_in(&test_env);
    let file = find_token_file(&test_env);
    let version_1 = json!({
        "version": 1,
        "client_id": "registered",
        "auth_method": "none",
        "token_url": issuer.http_server.get_url("/token"),
        "access_token": "access-token-1",
        "refresh_token": "refresh-token-1",
        "renew_at": 1,
    });
    fs::write(&file, version_1.to_string()).unwrap();
    assert_contains(test_env.run_command(&["tools"]).expect_success(), "echo");
    assert_eq!(issuer.get_refresh_count(), 1);

    fs::write(&file, r#"{"version": 2}"#).unwrap();
    assert_contains(
        test_env.run_command(&["check"]).expect_failure(),
        "newer flybridge",
    );
    assert_eq!(fs::read_to_string(&file).unwrap(), r#"{"version": 2}"#);
}

#[test]
fn client_secret_is_not_sent_to_a_different_issuer() {
    let (test_env, issuer) = create_oauth_env();
    let other_issuer = MockIssuer::start_for_server(&test_env.server);
    let oauth = json!({
        "clientId": "id",
        "clientSecret": "client-secret-1",
        "grantType": "client_credentials",
    });
    let test_env = test_env.with_server_entry("main", json!({"oauth": oauth}));
    assert_contains(test_env.run_command(&["tools"]).expect_success(), "echo");

    issuer.set_named_issuer(other_issuer.http_server.get_url(""));
    issuer.expire_access_token();
    for command in [&["check"][..], &["login", "main"]] {
        assert_contains(
            test_env.run_command(command).expect_failure(),
            "`oauth.clientId` is bound to",
        );
    }
    assert!(other_issuer.get_request_bodies("/token").is_empty());

    let test_env = test_env.with_server_entry(
        "main",
        json!({"oauth": {"issuer": other_issuer.http_server.get_url("")}}),
    );
    test_env.run_command(&["login", "main"]).expect_success();
    assert_eq!(other_issuer.get_request_bodies("/token").len(), 1);
}

#[test]
fn refresh_errors_other_than_invalid_grant_keep_the_login() {
    let (test_env, issuer) = create_oauth_env();
    log_in(&test_env);
    let bridge = test_env.start_bridge();
    for (status, code) in [
        (400, "temporarily_unavailable"),
        (403, "rate_limit_exceeded"),
        (401, "invalid_client"),
        (200, "internal_error"),
        (503, "invalid_grant"),
    ] {
        issuer.expire_access_token();
        issuer.set_token_failure(Some(
            HttpMessage::new_response(status).with_json_body(json!({"error": code})),
        ));
        assert_contains(bridge.run_tool_calls([call_echo("hi")]).concat(), code);
        issuer.set_token_failure(None);
        assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"], "{code}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn rotated_tokens_survive_an_unwritable_token_file() {
    let (test_env, issuer) = create_oauth_env();
    let test_env = test_env.with_env("STATE_URL", "memory");
    log_in(&test_env);
    let bridge = test_env.with_shell_prelude("trap '' XFSZ").start_bridge();
    bridge.process.set_file_size_limit("0");
    for _ in 0..2 {
        issuer.expire_access_token();
        assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
    }
    let read_file = || fs::read_to_string(find_token_file(&bridge)).unwrap();
    assert_contains(read_file(), "refresh-token-1");

    bridge.process.set_file_size_limit("unlimited");
    wait_until("the token file to be written", || {
        read_file().contains("refresh-token-3")
    });
}

#[test]
fn command_does_not_refresh_tokens_that_it_cannot_store() {
    let (test_env, issuer) = create_oauth_env();
    log_in(&test_env);
    issuer.expire_access_token();
    let test_env = test_env.with_shell_prelude("trap '' XFSZ; ulimit -f 0");
    test_env.run_command(&["check"]).expect_failure();
    assert_eq!(issuer.get_refresh_count(), 0);
    assert_contains(
        test_env
            .with_shell_prelude("")
            .run_command(&["tools"])
            .expect_success(),
        "echo",
    );
}

#[test]
fn calls_use_the_valid_token_while_its_refresh_is_stalled() {
    let (test_env, issuer) = create_oauth_env();
    log_in(&test_env);
    let bridge = test_env.start_bridge();
    let file = find_token_file(&bridge);
    let login = parse_json(&fs::read_to_string(&file).unwrap());
    issuer.pause_token_endpoint();
    issuer.set_token_failure(Some(HttpMessage::new_response(504)));
    fs::write(file, merge_json(login, json!({"renew_at": 1})).to_string()).unwrap();

    for _ in 0..6 {
        assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
    }
    wait_until("a refresh", || issuer.get_refresh_count() > 0);
    assert_eq!(issuer.get_refresh_count(), 1);
    issuer.resume_token_endpoint();
    bridge.wait_for_log("the token refresh failed");
    assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
}

#[test]
fn remove_deletes_and_revokes_the_login() {
    let (test_env, issuer) = create_oauth_env();
    log_in(&test_env);
    let file = find_token_file(&test_env);
    assert_contains(
        test_env.run_command(&["remove", "main"]).expect_success(),
        "revoked",
    );
    assert!(!file.exists());
    assert_contains(
        &issuer.get_request_bodies("/revoke")[0],
        "token=refresh-token-1",
    );
    assert_contains(
        test_env.run_command(&["logout", "main"]).expect_success(),
        "No login",
    );
    assert_contains(
        test_env.run_command(&["logout", "mian"]).expect_failure(),
        "no active server",
    );
}

#[test]
fn logout_finds_login_of_manually_removed_server() {
    let (test_env, issuer) = create_oauth_env();
    log_in(&test_env);
    let file = find_token_file(&test_env);
    // Version 0.2.0 leaves the lock file empty.
    fs::write(file.with_extension("lock"), "").unwrap();
    test_env.rewrite_config("{}");
    test_env.run_command(&["logout", "main"]).expect_success();
    assert!(!file.exists());
    assert_eq!(issuer.get_request_bodies("/revoke").len(), 2);
}

#[test]
fn each_user_logs_in_from_the_chat() {
    let (test_env, issuer) = create_oauth_env();
    let bridge = test_env
        .with_server_entry("main", json!({"oauth": {"perUser": true}}))
        .start_bridge();
    let start_chat = |user| Chat {
        headers: vec![("x-openwebui-user-id", user)],
        ..Chat::new(&bridge)
    };
    let open_callback =
        |query: &str| bridge.send_request(build_get(&format!("/oauth/callback?{query}")));
    let build_redirect = |question: &str| {
        format!(
            "code=good&state={}",
            &question.split_once("&state=").unwrap().1[..64]
        )
    };
    let mut anna = start_chat("anna");
    let redirect = build_redirect(&anna.send_message("Go.", [call_tool("log_in", "{}")]).text);
    assert_eq!(
        open_callback(&format!("{redirect}&flybridge_confirmed=1")).get_status(),
        400
    );
    let page = open_callback(&redirect);
    assert_contains(page.get_text(), "user <b>anna</b>");
    let confirmation = page
        .get_text()
        .split_once("href=\"?")
        .unwrap()
        .1
        .split('"')
        .next()
        .unwrap()
        .replace("&amp;", "&");
    assert_eq!(
        [(); 2].map(|()| open_callback(&confirmation).get_status()),
        [200, 400]
    );
    anna.send_message("done", []);
    anna.send_message("Now.", [call_echo("as anna")]);
    assert_eq!(
        bridge.model.get_last_request().get_tool_results()[1],
        "as anna"
    );

    let request_count = issuer.http_server.get_requests().len();
    let redirect = build_redirect(
        &start_chat("bob")
            .send_message("Go.", [call_echo("as bob")])
            .text,
    );
    assert!(
        issuer.http_server.get_requests()[request_count..]
            .iter()
            .all(|request| request.get_header("Authorization").is_empty())
    );
    bridge.advance_clock(Duration::from_mins(10));
    assert_contains(open_callback(&redirect).get_text(), "has expired");
    assert_eq!(
        (
            bridge.server.get_called_tools().len(),
            &bridge.get_status()["status"]
        ),
        (1, &"ready".into())
    );
    assert_contains(
        bridge.run_command(&["logout", "main"]).expect_success(),
        "revoked",
    );
}

#[test]
fn registration_has_the_scope_and_its_secret_is_used() {
    let (test_env, issuer) = create_oauth_env();
    log_in(&test_env);
    assert_eq!(
        parse_json(&issuer.get_request_bodies("/register")[0])["scope"],
        "read"
    );
    let requests = issuer.http_server.get_requests();
    let exchange = requests
        .iter()
        .find(|request| request.get_path() == "/token")
        .unwrap();
    let expected = format!("Basic {}", encode_base64(b"registered:s3cret"));
    assert_eq!(exchange.get_header("Authorization"), expected);
}

#[test]
fn resource_setting_replaces_or_omits_the_parameter() {
    for (resource, expected) in [
        (json!("api://app"), Some("api%3A%2F%2Fapp")),
        (json!(false), None),
    ] {
        let (test_env, issuer) = create_oauth_env();
        let entry =
            json!({"url": issuer.http_server.get_url("/rpc"), "oauth": {"resource": resource}});
        log_in(&test_env.with_server_entry("main", entry));
        let form = issuer.get_request_bodies("/token").remove(0);
        assert_eq!(
            form.split('&')
                .find_map(|field| field.strip_prefix("resource=")),
            expected
        );
    }
}
