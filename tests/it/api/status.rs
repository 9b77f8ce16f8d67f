//! Observability: `/status`, the web page, `/metrics` and the log.

use crate::harness::*;

#[test]
fn unauthenticated_status_has_only_public_fields() {
    let bridge = TestEnv::new()
        .with_tools([build_tool("echo")])
        .with_server_entry("absent", json!({"command": "no-such-program"}))
        .start_bridge();
    let public = json!({
        "status": "degraded",
        "servers_count": 1,
        "tools_count": 1,
        "default_model": "Seraphina",
        "available_tools": [{"name": "echo", "description": "The echo tool"}],
        "available_models": ["Seraphina", "Seraphina-no-tools"],
    });
    assert_eq!(
        bridge
            .send_request(build_get("/status").without_header("Authorization"))
            .parse_json(),
        public
    );
    assert_not_contains(
        bridge.send_request(build_get("/status").with_header("Authorization", "Bearer wrong")),
        "no-such-program",
    );
    let main = bridge.get_server_status("main");
    assert_json_subset(
        &main,
        &json!({"state": "ready", "restarts": 0, "error": null}),
    );
}

#[test]
fn root_returns_self_contained_html_or_json_by_accept_header() {
    let bridge = TestEnv::new().start_bridge();
    let build_unauthenticated_get = |path| build_get(path).without_header("Authorization");
    assert_eq!(
        bridge
            .send_request(build_unauthenticated_get("/health"))
            .get_status(),
        200
    );
    assert!(
        bridge
            .send_request(build_unauthenticated_get("/"))
            .parse_json()
            .is_object()
    );
    let page =
        bridge.send_request(build_unauthenticated_get("/").with_header("Accept", "text/html,*/*"));
    assert_contains(page.get_header("Content-Type"), "text/html");
    assert_contains(
        page.get_header("Content-Security-Policy"),
        "default-src 'none'",
    );
    assert_not_contains(page.get_header("Content-Security-Policy"), "unsafe-");
    assert_not_contains(page.get_text(), "=\"http");
}

#[test]
fn metrics_count_requests_tokens_calls_and_restarts() {
    let bridge = TestEnv::new()
        .with_env("TOOL_APPROVAL", "off")
        .start_bridge();
    bridge.run_tool_calls([
        call_echo("one").with_echo_call("two"),
        call_tool("crash", "{}"),
        call_echo("three"),
    ]);
    let metrics = || {
        bridge
            .send_request(build_get("/metrics"))
            .get_text()
            .to_owned()
    };
    let sum = |substrings: &[&str]| -> f64 {
        let metrics = metrics();
        let samples = metrics.lines().filter(|line| {
            !line.starts_with('#') && substrings.iter().all(|substring| line.contains(substring))
        });
        samples
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    };
    for (substrings, count) in [
        (&["tokens_total"][..], 60.0),
        (&["tool_calls_total"], 4.0),
        (&["tool_calls_total", "ok"], 3.0),
        (&["restarts_total"], 1.0),
        (&["first_token", "_count"], 1.0),
    ] {
        assert!(
            poll_until(WAIT_TIMEOUT, || sum(substrings) == count),
            "{substrings:?} is not {count} in {}",
            metrics()
        );
    }
    assert!(sum(&["requests_total"]) >= 1.0);
}

#[test]
fn request_and_tool_call_log_lines_share_request_id() {
    let bridge = TestEnv::new().start_bridge();
    bridge.model.enqueue_responses([call_tool("fetch", "{}")]);
    let id = bridge
        .send_prompt("Go.")
        .http
        .get_header("X-Request-Id")
        .to_owned();
    assert_ne!(id, "");
    bridge.wait_for_log(OPENAI.path);
    let log = bridge.process.read_log();
    let lines = Vec::from_iter(log.lines().filter(|line| line.contains(&id)));
    assert!(
        lines.len() == 2 && lines[0].contains("fetch") && lines[1].contains(OPENAI.path),
        "{log}"
    );
}
