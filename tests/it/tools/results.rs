//! Tool results reach the model without data loss, rounding or escaping.

use crate::harness::*;

#[test]
fn structured_result_is_forwarded_without_precision_loss() {
    let rows = r#"{"rows":[{"id":123456789012345678901234,"x":1e999,"city":"\\u5317"}]}"#;
    let filter = format!(r#"sed -u 's/"ROWS"/{rows}/'"#);
    let bridge = TestEnv::new()
        .with_server_wrapper(&format!("SERVER | {filter}"))
        .start_bridge();
    bridge.server.set_result(json!({
        "content": [build_text_block(r#"{"status":"ok"}"#)],
        "structuredContent": "ROWS",
    }));
    assert_eq!(
        bridge.run_tool_call("fetch", json!({})),
        "{\"status\":\"ok\"}\n\
         {\"rows\":[{\"id\":123456789012345678901234,\"x\":1e999,\"city\":\"北\"}]}"
    );
}

#[test]
fn server_error_data_is_forwarded() {
    let bridge = TestEnv::new().start_bridge();
    let error = json!({"code": -32602, "message": "bad row", "data": {"row": 7}});
    bridge
        .server
        .update_script(|script| script.call_responses = vec![json!({"error": error})]);
    assert_contains(bridge.run_tool_call("fetch", json!({})), r#"{"row":7}"#);
}

#[test]
fn json_is_minified_and_not_repeated_unless_it_may_be_a_file() {
    let bridge = TestEnv::new()
        .with_tools(["get_people", "read_file"].map(build_tool))
        .start_bridge();
    let text = "[\n  {\"name\": \"Zo\\u00eb  A\", \"id\": 12345678901234567890123}\n]";
    bridge.server.set_text_result(text);
    let expected = r#"[{"name":"Zoë  A","id":12345678901234567890123}]"#;
    assert_eq!(bridge.run_tool_call("get_people", json!({})), expected);
    assert_eq!(
        bridge.run_tool_call("get_people", json!({"text": "people.json"})),
        text
    );
    assert_eq!(bridge.run_tool_call("read_file", json!({})), text);

    let content = [build_text_block("[\n  {\"a\": 1}\n]")];
    bridge
        .server
        .set_result(json!({"content": content, "structuredContent": {"entities": [{"a": 1}]}}));
    assert_eq!(
        bridge.run_tool_call("get_people", json!({})),
        r#"[{"a":1}]"#
    );
}
