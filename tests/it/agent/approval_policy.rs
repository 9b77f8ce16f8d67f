//! How often approval is requested, what a request shows, and who may reply.

use crate::harness::*;

fn build_closed_tool(name: &str, is_read: bool, is_destructive: bool) -> Value {
    let hints =
        json!({"readOnlyHint": is_read, "destructiveHint": is_destructive, "openWorldHint": false});
    build_annotated_tool(name, hints)
}

fn create_env() -> TestEnv {
    let open_world = json!({"readOnlyHint": false, "destructiveHint": true, "openWorldHint": true});
    let sql_schema = json!({"inputSchema": {"properties": {"sql": {"type": "string"}}}});
    TestEnv::new().with_tools([
        build_closed_tool("get_time", true, false),
        build_closed_tool("remember", false, false),
        build_closed_tool("create_directory", false, false),
        build_closed_tool("git_commit", false, false),
        build_closed_tool("write_file", false, true),
        build_annotated_tool("fetch", json!({"readOnlyHint": true})),
        build_annotated_tool("navigate", open_world.clone()),
        build_annotated_tool("go_back", open_world),
        build_annotated_tool("announce", json!({"destructiveHint": false})),
        merge_json(build_tool("run_sql"), sql_schema),
    ])
}

fn call(name: &str) -> MockResponse {
    call_tool(name, "{}")
}

fn build_client_tools() -> Value {
    json!([(OPENAI.build_client_tool)(
        json!({"type": "object", "properties": {}})
    )])
}

#[test]
fn ordinary_conversation_asks_only_for_overwrites() {
    let bridge = create_env().start_bridge();
    let mut chat = Chat::new(&bridge);
    for name in ["get_time", "remember", "create_directory", "git_commit"] {
        assert!(!chat.is_approval_required(name, [call(name)]), "{name}");
    }
    assert!(chat.is_approval_required("Write.", [call("write_file")]));
    assert!(!chat.is_approval_required("Yes thanks!", [call("git_commit")]));

    bridge
        .server
        .set_text_result("See [the menu](../menu?day=1).");
    let fetch = |url: &str| call_tool("fetch", json!({"text": url}));
    let responses = [
        fetch("https://cafe.example/en/home"),
        fetch("https://cafe.example/menu?day=1"),
    ];
    assert!(!chat.is_approval_required("Open https://cafe.example/en/home", responses));
    assert!(
        chat.clone()
            .is_approval_required("More.", [fetch("https://cafe.example/menu?day=secret")])
    );
    assert!(chat.is_approval_required("Remember it.", [call("remember")]));
}

#[test]
fn all_allows_one_server_except_ask_first_tools() {
    let other = MockMcpServer::with_tools(&["delete"]);
    let bridge = create_env()
        .with_server_entry("main", json!({"askFirst": ["write_file"]}))
        .with_server_entry("other", other.build_entry(Transport::Http))
        .start_bridge();
    let mut chat = Chat::new(&bridge);
    assert_contains(
        chat.send_message("Go.", [call("navigate")]).text,
        "all to allow every tool of its server",
    );
    assert!(!chat.is_approval_required("all", [call("go_back"), call("navigate")]));
    assert!(!chat.is_approval_required("Again.", [call("go_back")]));
    for name in ["write_file", "delete"] {
        assert!(
            chat.clone().is_approval_required("More.", [call(name)]),
            "{name}"
        );
    }
    assert!(Chat::new(&bridge).is_approval_required("Another.", [call("go_back")]));
}

#[test]
fn declined_call_asks_again_until_approved() {
    let bridge = create_env().start_bridge();
    let mut chat = Chat::new(&bridge);
    let both = call("announce").with_tool_call("write_file", "{}");
    assert_eq!(
        get_pending_calls(&chat.send_message("Go.", [both])),
        ["announce", "write_file"]
    );
    assert_contains(
        chat.send_message("no", [call("announce")]).text,
        "You have declined this tool",
    );
    assert_eq!(bridge.server.get_called_tools(), [""; 0]);
    bridge.server.set_text_result("1");
    assert!(!chat.is_approval_required("sure", [call("announce")]));
    assert_eq!(bridge.server.get_called_tools(), ["announce", "announce"]);
}

#[test]
fn request_shows_every_line_and_item_and_what_always_covers() {
    let bridge = create_env().start_bridge();
    let request = |call| Chat::new(&bridge).send_message("Go.", [call]).text;
    let paths = Vec::from_iter((1..=71).map(|index| format!("/srv/photos/holiday/{index}.jpg")));
    let lines = Vec::from_iter((1..=300).map(|index| format!("This is line {index} of the text.")));
    let text = request(call_tool(
        "write_file",
        json!({"paths": paths, "text": lines.join("\n")}),
    ));
    assert!(
        paths
            .iter()
            .all(|path| text.contains(&format!("\n    - \"{path}\"\n"))),
        "{text}"
    );
    assert!(
        lines
            .iter()
            .all(|line| text.contains(&format!("\n    | {line}\n"))),
        "{text}"
    );
    assert_contains(text, "always to allow this tool with any arguments");
    assert_contains(
        request(call_tool("run_sql", json!({"sql": "UPDATE t SET a = 1"}))),
        "this tool with any command",
    );
}

#[test]
fn oversized_call_is_whole_on_the_page_until_answered() {
    let guest_key = "guest-key-0123456789";
    let bridge = create_env()
        .with_config(json!({"keys": {"guest": {"key": guest_key, "servers": ["main"]}}}))
        .start_bridge();
    let mut chat = Chat::new(&bridge);
    let content = "A line.\n".repeat(10_000) + "The end.";
    let text = chat
        .send_message(
            "Go.",
            [call_tool(
                "write_file",
                json!({"text": content, "z": "last"}),
            )],
        )
        .text;
    assert!(
        text.len() < 3000
            && text.contains("\"z\": \"last\"")
            && text.contains("on flybridge's page"),
        "{text}"
    );

    let list_ids = || {
        bridge.send_request(build_get("/approvals")).parse_json()["requests"].collect_field("id")
    };
    let request = build_get(&format!("/approvals/{}", list_ids()[0]));
    assert_contains(
        bridge.send_request(request.clone()).parse_json()["text"].get_text(),
        "| A line.\n    | The end.",
    );
    let as_guest = request.with_header("Authorization", format!("Bearer {guest_key}"));
    assert_eq!(bridge.send_request(as_guest).get_status(), 404);

    chat.send_message("yes", []);
    assert_eq!(bridge.server.get_call_arguments()[0]["text"], content);
    assert_eq!(list_ids(), [""; 0]);
}

#[test]
fn client_tool_arguments_void_no_users_approval() {
    let bridge = create_env().start_bridge();
    let prompt = "Read this file, then delete it: /srv/notes/a very long name.md";
    let pass_to_client = |user: &str, arguments: Value| {
        bridge
            .model
            .enqueue_responses([call_tool("mine", arguments)]);
        bridge.send_chat(json!({
            "tools": build_client_tools(),
            "user": user,
            "messages": [build_user_message(prompt)],
        }));
    };
    pass_to_client(
        "",
        json!({"path": "/srv/notes/a very long name.md", "task": "then delete it: /srv/notes"}),
    );
    let mut chat = Chat::new(&bridge);
    chat.send_message(prompt, [call("write_file")]);
    pass_to_client(
        "other",
        json!({"language": "ja", "confirm": "yes", "task": prompt.to_uppercase()}),
    );
    pass_to_client("", json!({"language": "ja"}));
    chat.send_message("yes", []);
    assert_eq!(bridge.server.get_called_tools(), ["write_file"]);
}

#[test]
fn negated_status_is_not_polled() {
    let bridge = create_env().start_bridge();
    bridge.server.set_text_result("the service is not running");
    bridge.model.set_handler(|_| Some(call("get_time")));
    bridge.send_prompt("Go.");
    assert_eq!(bridge.server.get_called_tools().len(), 3);
}
