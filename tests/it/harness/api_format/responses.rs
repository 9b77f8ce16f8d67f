//! OpenAI's Responses API.

use super::*;

pub const API_FORMAT: ApiFormat = ApiFormat {
    path: "/v1/responses",
    default_body: || json!({"input": "Go."}),
    build_client_tool: |schema| json!({"type": "function", "name": "mine", "parameters": schema}),
    build_conversation,
    finish_reasons: ["completed", "completed", "incomplete"],
    has_agent_clients: true,
    parse_body,
    parse_stream,
    ..OPENAI
};

fn build_conversation(png: &[u8]) -> Value {
    json!({"instructions": "Be brief.", "max_output_tokens": 77, "input": [
        build_user_message(json!([
            {"type": "input_text", "text": "What is this?"},
            {"type": "input_image", "image_url": build_data_url(png)},
        ])),
        {"type": "function_call", "call_id": "c1", "name": "mine", "arguments": r#"{"n":1}"#},
        {"type": "function_call_output", "call_id": "c1", "output": "42"},
    ]})
}

fn parse_body(body: &Value, response: &mut ChatResponse) {
    assert!(
        body["object"] == "response" && body["created_at"].is_u64(),
        "{body}"
    );
    response.model = body["model"].get_text().into();
    response.finish = body["status"].get_text().into();
    response.set_usage(
        &body["usage"]["input_tokens"],
        &body["usage"]["output_tokens"],
    );
    for item in body["output"].get_items() {
        match item["type"].get_text() {
            "message" => response.text += &get_item_content(item),
            "reasoning" => response.reasoning += &get_item_content(item),
            _ => response.add_call(&item["call_id"], &item["name"], get_item_content(item)),
        }
    }
}

/// The last event contains the complete response, which must equal the concatenated deltas.
fn parse_stream(http: &HttpMessage, response: &mut ChatResponse) {
    let events = parse_typed_events(http);
    let (first, last) = (&events[0], events.last().unwrap());
    assert!(
        first["type"] == "response.created" && first["response"]["output"] == json!([]),
        "{first}"
    );
    let numbers = events
        .iter()
        .map(|event| event["sequence_number"].as_u64().expect("a number"));
    assert!(numbers.is_sorted_by(|a, b| a < b), "{http}");
    let (mut ids, mut contents) = (Vec::new(), Vec::new());
    for event in &events {
        let Some(index) = event["output_index"].as_u64().map(|index| index as usize) else {
            continue;
        };
        match event["type"].get_text() {
            "response.output_item.added" => {
                assert_eq!(index, ids.len(), "{http}");
                ids.push(&event["item"]["id"]);
                contents.push(Value::from(""));
            }
            "response.output_item.done" => {
                assert_eq!(contents[index], get_item_content(&event["item"]));
            }
            kind if kind.ends_with(".delta") => {
                assert_eq!(&event["item_id"], ids[index]);
                assert!(
                    kind != "response.output_text.delta" || event["content_index"] == 0,
                    "{event}"
                );
                append_delta(&mut contents[index], &event["delta"]);
            }
            _ => {}
        }
    }
    match last["type"].get_text() {
        "error" => response.set_error(&last["message"]),
        "response.failed" => response.set_error(&last["response"]["error"]["message"]),
        kind => {
            let body = &last["response"];
            assert_eq!(kind, format!("response.{}", body["status"].get_text()));
            assert_eq!(body["id"], first["response"]["id"]);
            assert_eq!(
                contents,
                body["output"]
                    .get_items()
                    .iter()
                    .map(get_item_content)
                    .collect::<Vec<_>>()
            );
            parse_body(body, response);
        }
    }
}

/// Returns the text, reasoning or arguments of `item`.
fn get_item_content(item: &Value) -> String {
    [
        item["summary"].collect_optional_field("text"),
        item["content"].collect_optional_field("text"),
    ]
    .concat()
    .concat()
        + item["arguments"].get_text_or_empty()
}
