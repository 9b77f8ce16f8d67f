//! Prompts and resources on `/mcp`.

use super::mcp_endpoint::{build_legacy_request, parse_rpc_response};
use crate::harness::*;

const KID_KEY: &str = "the-key-of-a-child-1";
const LIMITED_KEY: &str = "the-key-of-a-guest-1";

#[test]
fn prompts_and_resources_follow_the_rights_of_the_key() {
    let other = MockMcpServer::with_tools(&["other_tool"]);
    other.update_script(|script| script.resource = Some("Second"));
    let test_env = TestEnv::new().with_server_entry("other", other.build_entry(Transport::Http));
    test_env
        .server
        .update_script(|script| script.resource = Some("First"));
    let keys = json!({
        "guest": {"key": LIMITED_KEY, "servers": ["other"]},
        "kid": {"key": KID_KEY, "servers": ["other"], "approver": "owner", "askFirst": true},
    });
    let bridge = test_env.with_config(json!({"keys": keys})).start_bridge();
    let send = |key: Option<&str>, method: &str, params: Value| {
        let mut request = build_legacy_request(build_rpc_request(1, method, params));
        if let Some(key) = key {
            request = request.with_header("Authorization", format!("Bearer {key}"));
        }
        parse_rpc_response(&bridge.send_request(request))
    };
    let list_prompts =
        |key| send(key, "prompts/list", json!({}))["result"]["prompts"].collect_field("name");
    let get_prompt = |key, name| send(key, "prompts/get", json!({"name": name}));
    let read = |key| send(key, "resources/read", json!({"uri": "note://one"}))["result"].take();

    assert_eq!(list_prompts(None), ["main__greet", "other__greet"]);
    assert_eq!(
        get_prompt(None, "other__greet")["result"]["description"],
        "Second"
    );
    assert_eq!(other.get_params("prompts/get")[0]["name"], "greet");
    assert_eq!(read(None)["contents"][0]["text"], "First");

    assert_eq!(read(Some(KID_KEY)), Value::Null);

    let guest = Some(LIMITED_KEY);
    assert_eq!(list_prompts(guest), ["greet"]);
    assert_eq!(
        get_prompt(guest, "greet")["result"]["description"],
        "Second"
    );
    get_prompt(guest, "main__greet");
    assert!(bridge.server.get_params("prompts/get").is_empty());
    assert_eq!(read(guest)["contents"][0]["text"], "Second");
}
