//! OpenAI's Chat Completions API.

use super::*;

pub const API_FORMAT: ApiFormat = ApiFormat {
    path: "/v1/chat/completions",
    default_body: || json!({"messages": [build_user_message("Go.")]}),
    build_client_tool: |schema| {
        json!({
            "type": "function",
            "function": {"name": "mine", "parameters": schema},
        })
    },
    build_conversation,
    finish_reasons: ["stop", "tool_calls", "length"],
    has_agent_clients: false,
    parse_error: |body| &body["error"]["message"],
    parse_body,
    parse_stream,
};

impl ChatResponse {
    /// Builds the client's follow-up messages, with `result` for the response's only tool call.
    pub fn build_follow_up(&self, prompt: &str, result: &str) -> Value {
        let [call_message, result] = build_tool_round(&self.calls[0], result);
        json!([build_user_message(prompt), call_message, result])
    }
}

fn build_conversation(png: &[u8]) -> Value {
    let call = ToolCall {
        id: "c1".into(),
        name: "mine".into(),
        arguments: r#"{"n":1}"#.into(),
    };
    let [call_message, result] = build_tool_round(&call, "42");
    let system = json!({"role": "system", "content": "Be brief."});
    json!({
        "max_tokens": 77,
        "messages": [system, build_image_message(&build_data_url(png)), call_message, result],
    })
}

fn build_tool_round(
    ToolCall {
        id,
        name,
        arguments,
    }: &ToolCall,
    result: &str,
) -> [Value; 2] {
    let call =
        json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
    [
        json!({"role": "assistant", "content": null, "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": id, "content": result}),
    ]
}

fn parse_body(body: &Value, response: &mut ChatResponse) {
    assert_eq!(body["object"], "chat.completion");
    assert_eq!(body["choices"][0]["message"]["role"], "assistant");
    merge_completion(body, "message", response);
}

fn parse_stream(http: &HttpMessage, response: &mut ChatResponse) {
    let mut events = parse_events(http);
    assert_eq!(events.pop(), Some(("", "[DONE]")), "{http}");
    let first = parse_json(events[0].1);
    for (index, (name, data)) in events.into_iter().enumerate() {
        let chunk = parse_json(data);
        assert!(name.is_empty() && response.error.is_none(), "{http}");
        if let Some(error) = chunk.get("error") {
            assert!(chunk["choices"].get_items_or_empty().is_empty(), "{chunk}");
            response.set_error(&error["message"]);
            continue;
        }
        assert_eq!(chunk["object"], "chat.completion.chunk");
        assert!(
            ["id", "created", "model"]
                .iter()
                .all(|field| chunk[field] == first[field]),
            "{http}"
        );
        let role = chunk["choices"][0]["delta"]["role"].as_str();
        assert_eq!(
            role,
            (index == 0).then_some("assistant"),
            "`role` must be in the first chunk only: {http}"
        );
        merge_completion(&chunk, "delta", response);
    }
    assert_ne!(
        response.finish.is_empty(),
        response.error.is_none(),
        "expected either `finish_reason` or an error: {http}"
    );
}

/// Merges a completion or a chunk into `response`. `content_field` is `message` or `delta`.
fn merge_completion(body: &Value, content_field: &str, response: &mut ChatResponse) {
    assert!(body["id"].is_string() && body["created"].is_u64(), "{body}");
    response.model = body["model"].get_text().into();
    response.set_usage(
        &body["usage"]["prompt_tokens"],
        &body["usage"]["completion_tokens"],
    );
    if let Some((input, output)) = response.usage {
        assert_eq!(body["usage"]["total_tokens"], input + output);
    }
    let Some(choice) = body["choices"].as_array().expect("choices").first() else {
        return;
    };
    assert!(
        response.finish.is_empty(),
        "unexpected choice after `finish_reason`: {body}"
    );
    assert!(
        choice["index"] == 0 && choice[content_field].is_object(),
        "{body}"
    );
    response.finish = choice["finish_reason"].get_text_or_empty().into();
    response.tool_used = body["tool_used"].as_bool();
    response.text += choice[content_field]["content"].get_text_or_empty();
    response.reasoning += choice[content_field]["reasoning_content"].get_text_or_empty();
    for call in choice[content_field]["tool_calls"].get_items_or_empty() {
        let function = &call["function"];
        if call.get("id").is_some() {
            assert!(call["type"] == "function" && call["id"] != "", "{call}");
            response.add_call(&call["id"], &function["name"], "");
        }
        assert!(
            content_field == "message" || call["index"] == response.calls.len() - 1,
            "{call}"
        );
        response.calls.last_mut().unwrap().arguments += function["arguments"].get_text();
    }
}
