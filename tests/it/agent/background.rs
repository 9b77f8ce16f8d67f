//! Background requests to a local model, which has one slot for its prompt cache.

use crate::harness::*;

fn start_conversation(bridge: &Bridge) -> Chat<'_> {
    let mut chat = Chat::new(bridge);
    chat.send_message(
        "Say the word.",
        [call_echo("private result"), respond_text("I did.")],
    );
    chat
}

fn build_title_request(history: &str) -> Value {
    let task = format!("### Task:\nGenerate a title.\n<chat_history>\n{history}\n</chat_history>");
    json!({"messages": [build_user_message(task)]})
}

const HISTORY: &str = "USER: Say the word.\nASSISTANT: I did.";

#[test]
fn title_request_extends_the_conversation_that_it_quotes() {
    for upstream in [Upstream::OLLAMA, Upstream::LLAMA_CPP] {
        let bridge = TestEnv::new().with_upstream(upstream).start_bridge();
        let mut chat = start_conversation(&bridge);
        let last_round = bridge.model.get_last_request();
        for _ in 0..2 {
            bridge.model.enqueue_responses([respond_text("A title")]);
            assert_eq!(
                bridge.send_chat(build_title_request(HISTORY)).text,
                "A title"
            );
            assert!(bridge.model.get_last_request().extends(&last_round));
        }
        chat.send_message("Again.", []);
        let follow_up = bridge.model.get_last_request();
        assert!(follow_up.extends(&last_round));
        assert_not_contains(follow_up, "Generate a title");
    }
}

#[test]
fn background_request_runs_no_tool_although_tools_are_listed() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .start_bridge();
    start_conversation(&bridge);
    bridge.model.enqueue_responses([
        call_echo("again"),
        call_echo("again"),
        respond_text("A title"),
    ]);
    let response = bridge.send_chat(build_title_request(HISTORY));
    assert_eq!((&*response.text, response.calls.len()), ("A title", 0));
    assert_eq!(bridge.server.get_called_tools(), ["echo"]);
    assert!(bridge.model.get_last_request().get_tool_names().is_empty());
    assert!(bridge.get_last_activity()["compactions"].is_array());
}

#[test]
fn background_request_that_calls_a_tool_is_retried_with_a_grammar() {
    for (task, output, format, expected) in [
        (
            "Generate a title.",
            r#"{"say": "A title", "use": null}"#,
            "say",
            "A title",
        ),
        (
            "Generate a title, as JSON.",
            r#"{"title": "A"}"#,
            "json",
            r#"{"title": "A"}"#,
        ),
    ] {
        let bridge = TestEnv::new()
            .with_upstream(Upstream::OLLAMA)
            .start_bridge();
        start_conversation(&bridge);
        let last_round = bridge.model.get_last_request();
        bridge
            .model
            .enqueue_responses([call_echo("again"), respond_text(output)]);
        let task = format!("### Task:\n{task}\n<chat_history>\n{HISTORY}\n</chat_history>");
        assert_eq!(bridge.send_prompt(&task).text, expected);
        let retry = bridge.model.get_last_request();
        assert!(retry.extends(&last_round));
        assert_contains(&retry["format"], format);
    }
}

#[test]
fn background_request_gets_no_other_conversation() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .start_bridge();
    start_conversation(&bridge);
    let tools = bridge.model.get_last_request()["tools"].clone();

    bridge.send_chat(build_title_request("USER: Say the word.\nASSISTANT: No."));
    let other_chat = bridge.model.get_last_request();
    assert_eq!(
        (other_chat.get_roles(), &other_chat["tools"]),
        (vec!["user".into()], &tools)
    );

    bridge.send_chat(merge_json(
        build_title_request(HISTORY),
        json!({"user": "anna"}),
    ));
    let other_user = bridge.model.get_last_request();
    assert_eq!(
        (other_user.get_roles(), &other_user["tools"]),
        (vec!["user".into()], &Value::Null)
    );

    // Two anonymous chats now show the same messages, with different results behind them.
    Chat::new(&bridge).send_message(
        "Say the word.",
        [call_echo("other"), respond_text("I did.")],
    );
    bridge.send_chat(build_title_request(HISTORY));
    assert_eq!(bridge.model.get_last_request().get_roles(), ["user"]);
}

#[test]
fn title_request_leaves_an_approval_request_open() {
    let test_env = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .with_tools([build_tool("delete")]);
    let bridge = test_env.start_bridge();
    let mut chat = Chat::new(&bridge);
    let text = chat
        .send_message("Tidy up.", [call_tool("delete", "{}")])
        .text;
    let first_round = bridge.model.get_last_request();
    bridge.send_chat(build_title_request(&format!(
        "USER: Tidy up.\nASSISTANT: {text}"
    )));
    assert!(bridge.model.get_last_request().extends(&first_round));
    assert!(bridge.server.get_called_tools().is_empty());
    chat.send_message("yes", []);
    assert_eq!(bridge.server.get_called_tools(), ["delete"]);
}

#[test]
fn short_conversation_must_be_quoted_exactly() {
    let bridge = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .start_bridge();
    Chat::new(&bridge).send_message("hi", [call_echo("private result")]);
    bridge.send_chat(build_title_request("USER: hi there\nASSISTANT: Done."));
    assert_eq!(bridge.model.get_last_request().get_roles(), ["user"]);
}

#[test]
fn request_with_its_own_system_prompt_gets_no_tools() {
    let test_env = TestEnv::new()
        .with_upstream(Upstream::OLLAMA)
        .with_tools(build_large_catalog());
    let bridge = test_env.start_bridge();
    bridge.send_prompt("Get the weather.");
    let system = json!({"role": "system", "content": "You are a title generator."});
    bridge.send_messages(&[system, build_user_message("Get the weather.")]);
    assert_eq!(bridge.model.get_last_request()["tools"], Value::Null);
}
