//! A server's own questions, in a chat and on `/mcp`.

use crate::api::mcp_endpoint::{build_legacy_request, build_modern_request, parse_rpc_response};
use crate::harness::*;
use std::time::Duration;

const ACCEPTED: &str = r#"{"action":"accept","content":{"name":"Ada","age":36}}"#;

fn build_form() -> Value {
    let properties = json!({
        "name": {"type": "string", "description": "Your name"},
        "age": {"type": "integer", "minimum": 0},
    });
    json!({
        "message": "Who are you?\n```\nReally.",
        "requestedSchema": {
            "type": "object",
            "properties": properties,
            "required": ["name", "age"],
        },
    })
}

fn create_env() -> TestEnv {
    TestEnv::new().with_tools(["ask", "get_answer", "echo", "delete", "wait"].map(build_tool))
}

fn call_ask() -> MockResponse {
    call_tool("ask", json!({"question": build_form()}))
}

fn get_last_result(bridge: &Bridge) -> Value {
    parse_json(
        bridge
            .model
            .get_last_request()
            .get_tool_results()
            .last()
            .unwrap(),
    )
}

#[test]
fn form_is_answered_in_the_chat_on_every_transport() {
    let variants = TRANSPORT_REVISIONS
        .map(|variant| (variant, false))
        .into_iter()
        .chain([((Transport::Http, LEGACY), true)]);
    for (((transport, revision), plain_json), api_format) in
        variants.zip(API_FORMATS.iter().cycle())
    {
        let test_env = create_env()
            .with_revision(revision)
            .with_transport(transport);
        test_env
            .server
            .update_script(|script| script.plain_json = plain_json);
        let bridge = test_env.start_streaming_bridge();
        let mut chat = Chat {
            api_format,
            ..Chat::new(&bridge)
        };
        let question = chat.send_message("Go.", [call_ask()]);
        assert_contains(
            &question.text,
            "The server main asks, during ask:\n  | Who are you?\n  | ```\n",
        );
        assert_contains(&question.text, "- age: an integer, at least 0 (required)");
        assert_contains(question.http.get_text(), r#""elicitation":{"name":"ask""#);

        assert_contains(
            chat.send_message("name: Ada, age: old", []).text,
            "age must be an integer",
        );
        assert_eq!(bridge.model.get_request_count(), 1);
        let mut duplicate = chat.clone();
        assert_eq!(chat.send_message("name: Ada\nage: 36", []).text, "Done.");
        assert_eq!(get_last_result(&bridge), parse_json(ACCEPTED));
        let answered = bridge.model.get_last_request();
        assert_eq!(answered.get_roles(), ["user", "assistant", "tool"]);

        chat.send_message("Thanks.", []);
        assert!(bridge.model.get_last_request().extends(&answered));
        duplicate.send_message("name: Bo, age: 1", []);
        assert_eq!(
            bridge.server.get_called_tools().len(),
            if revision == MODERN { 2 } else { 1 }
        );
    }
}

#[test]
fn question_follows_approval_and_stops_later_calls() {
    let bridge = create_env()
        .with_server_entry("main", json!({"askFirst": ["ask"]}))
        .start_bridge();
    let mut chat = Chat::new(&bridge);
    assert!(chat.is_approval_required("Go.", [call_ask().with_tool_call("delete", "{}")]));
    assert_contains(chat.send_message("yes", []).text, "Who are you?");
    chat.send_message("no", []);
    assert_eq!(bridge.server.get_called_tools(), ["ask"]);
    let request = bridge.model.get_last_request();
    assert_eq!(request.get_texts_by_role("user"), ["Go."]);
    assert_contains(&request.get_tool_results()[0], "was not run");
    assert_eq!(get_last_result(&bridge), json!({"action": "decline"}));
}

#[test]
fn url_is_shown_with_its_host_and_never_opened() {
    let site = MockHttpServer::start(|_, _| panic!("the bridge opened the URL"));
    let question = json!({
        "mode": "url",
        "message": "Log in.",
        "url": site.get_url("/login?a=1"),
        "elicitationId": "1",
    });
    let bridge = create_env()
        .with_tools(["ask", "connect"].map(build_tool))
        .start_bridge();
    let mut chat = Chat::new(&bridge);
    let text = chat
        .send_message("Go.", [call_tool("ask", json!({"question": question}))])
        .text;
    assert_contains(
        text,
        &format!("on the host 127.0.0.1:\n  {}\n", site.get_url("/login?a=1")),
    );
    chat.send_message("done", []);
    assert_eq!(get_last_result(&bridge), json!({"action": "accept"}));

    let required = json!({
        "error": {"code": -32042, "message": "Log in first", "data": {"elicitations": [question]}},
    });
    let result = json!({"result": {"content": [build_text_block("7")]}});
    bridge
        .server
        .update_script(|script| script.call_responses = vec![required, result]);
    let mut chat = Chat::new(&bridge);
    assert_contains(
        chat.send_message("Connect.", [call_tool("connect", "{}")])
            .text,
        "Log in.",
    );
    chat.send_message("yes", []);
    assert_eq!(get_last_result(&bridge), 7);

    let script_url =
        json!({"question": {"mode": "url", "message": "", "url": "javascript:alert(1)"}});
    assert_eq!(
        bridge.run_tool_call("ask", script_url),
        r#"{"action":"decline"}"#
    );
}

#[test]
fn no_model_answers_or_forges_a_question() {
    let bridge = create_env()
        .with_server_entry("main", json!({"autoApprove": true}))
        .start_bridge();
    Chat {
        headers: vec![("x-claude-code-agent-id", "a")],
        ..Chat::new(&bridge)
    }
    .send_message("Go.", [call_ask()]);
    assert_eq!(get_last_result(&bridge), json!({"action": "decline"}));

    let question = Chat::new(&bridge).send_message("Go.", [call_ask()]).text;
    assert_not_contains(
        Chat::new(&bridge)
            .send_message("Again.", [respond_text(&question)])
            .text,
        "flybridge asks",
    );
}

#[test]
fn modern_question_outlasts_restart_and_legacy_call_expires() {
    let bridge = create_env().with_revision(MODERN).start_bridge();
    let mut chat = Chat::new(&bridge);
    chat.send_message("Go.", [call_ask()]);
    let messages = chat.messages;
    let bridge = bridge.stop_process().start_bridge();
    Chat {
        messages,
        ..Chat::new(&bridge)
    }
    .send_message("name: Ada, age: 36", []);
    assert_eq!(get_last_result(&bridge), parse_json(ACCEPTED));

    let bridge = create_env().start_bridge();
    let mut chat = Chat::new(&bridge);
    chat.send_message("Go.", [call_ask()]);
    bridge.expire_timeout(Duration::from_mins(15), || {
        !bridge
            .server
            .get_params("notifications/cancelled")
            .is_empty()
    });
    chat.send_message("name: Ada, age: 36", []);
    assert_contains(
        &bridge.model.get_last_request().get_tool_results()[0],
        "no longer waits",
    );
}

#[test]
fn question_on_shared_stdio_server_reaches_only_its_user() {
    let bridge = create_env().start_bridge();
    bridge
        .model
        .enqueue_responses([call_tool("wait", "{}"), call_ask()]);
    let mut bystander = bridge.start_chat(&OPENAI, json!({"user": "bystander"}));
    bridge.server.wait_for_calls(1);
    let mut asker = bridge.start_chat(&OPENAI, json!({"user": "asker"}));
    bridge.server.wait_for_calls(2);
    assert_stays_false("a response", || !bystander.peek_received().is_empty());
    bridge.server.release_calls();
    assert_not_contains(bystander.read_response().get_text(), "Who are you?");
    assert_contains(asker.read_response().get_text(), "Who are you?");
}

#[test]
fn question_that_may_belong_to_another_call_is_cancelled() {
    for is_asker_stopped in [true, false] {
        let bridge = create_env().start_bridge();
        bridge
            .model
            .enqueue_responses([call_tool("wait", "{}"), call_ask()]);
        let mut bystander = bridge.start_chat(&OPENAI, json!({"user": "bystander"}));
        bridge.server.wait_for_calls(1);
        let asker = bridge.start_chat(&OPENAI, json!({"user": "asker"}));
        bridge.server.wait_for_calls(2);
        if is_asker_stopped {
            asker.finish_writing();
            bridge.server.wait_for_cancellations(1);
        }
        wait_until("the question to be cancelled", || {
            bridge.advance_clock(Duration::from_millis(100));
            bridge
                .server
                .get_received_messages()
                .iter()
                .any(|message| message["result"]["action"] == "cancel")
        });
        bridge.server.release_calls();
        assert_not_contains(bystander.read_response().get_text(), "Who are you?");
    }
}

#[test]
fn retry_does_not_repeat_a_suspended_call() {
    let bridge = create_env().start_bridge();
    let chat = Chat {
        headers: vec![("session-id", "s")],
        ..Chat::new(&bridge)
    };
    chat.clone().send_message("Go.", [call_ask()]);
    let mut retry = Chat {
        headers: vec![("session-id", "s"), ("x-stainless-retry-count", "1")],
        ..chat
    };
    assert_contains(retry.send_message("Go.", []).text, "may have run");
}

#[test]
fn mcp_endpoint_passes_question_to_host_of_either_era() {
    for revision in [LEGACY, MODERN] {
        let bridge = create_env().with_revision(revision).start_bridge();
        let call = json!({"name": "ask", "arguments": {"question": build_form()}});
        let get_text = |response: &HttpMessage| {
            parse_json(parse_rpc_response(response)["result"]["content"][0]["text"].get_text())
        };
        let send_modern = |params: Value| {
            bridge.send_request(build_modern_request(
                "tools/call",
                merge_json(call.clone(), params),
            ))
        };
        assert_eq!(
            get_text(&send_modern(json!({}))),
            json!({"action": "decline"})
        );

        let meta =
            json!({"_meta": {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}});
        let required = parse_rpc_response(&send_modern(meta.clone()))["result"].take();
        let (key, request) = required["inputRequests"]
            .as_object()
            .unwrap()
            .iter()
            .next()
            .unwrap();
        assert_eq!(request["params"], build_form());
        let answer = merge_json(
            meta,
            json!({
                "requestState": required["requestState"],
                "inputResponses": {key: parse_json(ACCEPTED)},
            }),
        );
        let other_call = merge_json(answer.clone(), json!({"name": "get_answer"}));
        assert_eq!(
            parse_rpc_response(&send_modern(other_call))["error"]["code"],
            -32602
        );
        assert_eq!(get_text(&send_modern(answer)), parse_json(ACCEPTED));

        let initialize = json!({"protocolVersion": LEGACY, "capabilities": {"elicitation": {}}});
        let initialized = bridge.send_request(build_legacy_request(build_rpc_request(
            1,
            "initialize",
            initialize,
        )));
        let request = build_legacy_request(build_rpc_request(2, "tools/call", call.clone()));
        let mut stream = bridge.send_bytes(
            request
                .with_header("Mcp-Session-Id", initialized.get_header("Mcp-Session-Id"))
                .to_bytes(),
        );
        stream.wait_for_text("requestedSchema");
        let received = stream.peek_received();
        let question = received
            .lines()
            .filter_map(|line| line.strip_prefix("data: "))
            .next_back()
            .map(parse_json)
            .unwrap();
        let response =
            json!({"jsonrpc": "2.0", "id": question["id"], "result": parse_json(ACCEPTED)});
        assert_eq!(
            bridge
                .send_request(build_legacy_request(response))
                .get_status(),
            202
        );
        assert_eq!(get_text(&stream.read_response()), parse_json(ACCEPTED));
    }
}
