//! Ollama's native API.

use super::*;

pub const API_FORMAT: ApiFormat = ApiFormat {
    path: "/api/chat",
    build_conversation,
    finish_reasons: ["stop", "stop", "length"],
    has_agent_clients: false,
    parse_error: |body| &body["error"],
    parse_body: parse_line,
    parse_stream,
    ..OPENAI
};

/// Matches Home Assistant's requests: tool calls and results have no ids or names to pair them.
fn build_conversation(png: &[u8]) -> Value {
    json!({"options": {"num_predict": 77}, "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "What is this?", "images": [encode_base64(png)]},
        {
            "role": "assistant",
            "tool_calls": [{"function": {"name": "mine", "arguments": {"n": 1}}}],
        },
        {"role": "tool", "content": "42"},
    ]})
}

fn parse_stream(http: &HttpMessage, response: &mut ChatResponse) {
    assert_contains(http.get_header("Content-Type"), "application/x-ndjson");
    for line in http.get_text().lines().map(parse_json) {
        assert!(
            response.finish.is_empty(),
            "unexpected line after `done`: {http}"
        );
        match line.get("error") {
            Some(error) => response.set_error(error),
            None => parse_line(&line, response),
        }
    }
    assert!(
        !response.finish.is_empty() || response.error.is_some(),
        "the stream has no `done` or error line: {http}"
    );
}

fn parse_line(line: &Value, response: &mut ChatResponse) {
    let message = &line["message"];
    assert!(
        line["created_at"].is_string() && message["role"] == "assistant",
        "{line}"
    );
    assert_eq!(line["done"], line["done_reason"].is_string(), "{line}");
    response.model = line["model"].get_text().into();
    response.text += message["content"].as_str().expect("content");
    response.reasoning += message["thinking"].get_text_or_empty();
    response.finish = line["done_reason"].get_text_or_empty().into();
    response.set_usage(&line["prompt_eval_count"], &line["eval_count"]);
    for call in message["tool_calls"].get_items_or_empty() {
        response.add_call(
            &call["id"],
            &call["function"]["name"],
            call["function"]["arguments"].to_string(),
        );
    }
}
