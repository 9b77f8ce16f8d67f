//! Anthropic's Messages API.

use super::*;

pub const API_FORMAT: ApiFormat = ApiFormat {
    path: "/v1/messages",
    default_body: || json!({"max_tokens": 500, "messages": [build_user_message("Go.")]}),
    build_client_tool: |schema| json!({"name": "mine", "input_schema": schema}),
    build_conversation,
    finish_reasons: ["end_turn", "tool_use", "max_tokens"],
    has_agent_clients: true,
    parse_error,
    parse_body,
    parse_stream,
};

fn build_conversation(png: &[u8]) -> Value {
    let source = json!({"type": "base64", "media_type": "image/png", "data": encode_base64(png)});
    json!({
        "max_tokens": 77,
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            build_user_message(json!([
                build_text_block("What is this?"),
                {"type": "image", "source": source},
            ])),
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c1", "name": "mine", "input": {"n": 1}}],
            },
            build_user_message(json!([
                {"type": "tool_result", "tool_use_id": "c1", "content": [build_text_block("42")]}
            ])),
        ],
    })
}

fn parse_error(body: &Value) -> &Value {
    assert!(
        body["type"] == "error" && body["error"]["type"].is_string(),
        "{body}"
    );
    &body["error"]["message"]
}

fn parse_body(message: &Value, response: &mut ChatResponse) {
    assert!(
        message["type"] == "message" && message["role"] == "assistant",
        "{message}"
    );
    response.model = message["model"].get_text().into();
    response.finish = message["stop_reason"].get_text().into();
    response.set_usage(
        &message["usage"]["input_tokens"],
        &message["usage"]["output_tokens"],
    );
    response.text = message["content"].collect_optional_field("text").concat();
    response.reasoning = message["content"]
        .collect_optional_field("thinking")
        .concat();
    for block in message["content"]
        .get_items()
        .iter()
        .filter(|block| block["type"] == "tool_use")
    {
        let input = block["partial_json"]
            .as_str()
            .map_or(block["input"].to_string(), String::from);
        response.add_call(&block["id"], &block["name"], input);
    }
}

/// Accumulates the message from its events, as the SDKs do.
fn parse_stream(http: &HttpMessage, response: &mut ChatResponse) {
    let events = parse_typed_events(http);
    assert_eq!(events[0]["type"], "message_start");
    let mut message = events[0]["message"].clone();
    let (mut blocks, mut open) = (Vec::new(), None);
    for event in &events[1..] {
        match event["type"].get_text() {
            "content_block_start" => {
                assert!(open.is_none() && event["index"] == blocks.len(), "{http}");
                open = Some(event["content_block"].clone());
            }
            "content_block_delta" => {
                assert_eq!(event["index"], blocks.len());
                let block = open.as_mut().expect("an open block");
                let fields = event["delta"].as_object().unwrap().iter();
                fields
                    .filter(|(name, _)| *name != "type")
                    .for_each(|(name, delta)| append_delta(&mut block[name], delta));
            }
            "content_block_stop" => blocks.push(open.take().expect("an open block")),
            "message_delta" => {
                message = merge_json(
                    merge_json(message, event["delta"].clone()),
                    json!({"usage": event["usage"]}),
                );
            }
            "error" => return response.set_error(parse_error(event)),
            kind => assert!(matches!(kind, "ping" | "message_stop"), "{event}"),
        }
    }
    assert!(
        open.is_none() && events.last().unwrap()["type"] == "message_stop",
        "{http}"
    );
    parse_body(&merge_json(message, json!({"content": blocks})), response);
}
