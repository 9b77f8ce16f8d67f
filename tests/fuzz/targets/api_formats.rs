//! Each API adapter parses any body into valid parts or rejects it with 400, and encodes any
//! completion as a complete, well-formed response.
//!
//! The input is a client request body, then a model response stream.
#![no_main]

use flybridge::codec::json;
use flybridge::codec::json::{Json, Raw};
use flybridge::codec::sse;
use flybridge::codec::sse::EventReader;
use flybridge::http::api::{
    DecodedRequest, RequestDecoder, ResponseEncoder, chat_completions, messages, ollama, responses,
};
use flybridge::http::errors;
use flybridge::protocol::chat_completions::{DONE, encode_call};
use flybridge::provider::adapter::ResponseDecoder;
use flybridge::provider::openai::ChatCompletionDecoder;
use flybridge::types::{ChatRequest, CollectedResponse, CompletionMetadata, Content, Part};
use flybridge::util::error::Result;
use flybridge_fuzz::{assert_valid_json, split_arguments};

/// Extracts the completion text from a stream event of one API format.
type FindText = fn(Raw) -> Raw;

const API_FORMATS: [(RequestDecoder, FindText); 4] = [
    (chat_completions::decode_request, |event| {
        event.get("choices").first().get("delta").get("content")
    }),
    (
        |body, model| ollama::decode_request(body, model, ollama::OllamaEndpoint::Chat),
        |event| event.get("message").get("content"),
    ),
    (
        |body, model| ollama::decode_request(body, model, ollama::OllamaEndpoint::Generate),
        |event| event.get("response"),
    ),
    (messages::decode_request, |event| {
        event.get("delta").get("text")
    }),
];

fn find_response_text(event: Raw) -> Raw {
    let is_text = event.get("type").equals_str("response.output_text.delta");
    if is_text {
        event.get("delta")
    } else {
        Raw::NULL
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| check_input(input));

fn check_input(input: &[u8]) {
    let [body, stream] = split_arguments(input);
    let body = json::repair_unicode(body);
    if json::check_limits(&body).is_err() {
        return;
    }
    let mut decoder = ChatCompletionDecoder::default();
    let mut response = CollectedResponse::default();
    let metadata = decoder
        .feed(stream, &mut response)
        .map(|()| decoder.take_metadata().unwrap_or_default());
    for (read_request, find_text) in API_FORMATS {
        check_api_format(
            || read_request(&body, "default"),
            find_text,
            &response,
            &metadata,
        );
    }
    let context = flybridge::types::context::RequestContext::for_command("fuzz");
    if let Ok(body) = responses::Body::parse(&body, "default")
        && let Ok(history) = body.load_history(&context)
    {
        check_api_format(
            || body.decode_request(&history),
            find_response_text,
            &response,
            &metadata,
        );
    }
}

fn check_api_format<'a>(
    parse_request: impl Fn() -> Result<DecodedRequest<'a>>,
    find_text: FindText,
    response: &CollectedResponse,
    metadata: &Result<CompletionMetadata>,
) {
    let (request, encoder) = match parse_request() {
        Ok(parsed) => parsed,
        Err(error) => return assert!(matches!(errors::get_status(&error), 400 | 404)),
    };
    check_request(&request);
    check_stream(encoder, find_text, response, metadata);
    if let Ok(metadata) = metadata {
        let (_, mut encoder) = parse_request().unwrap();
        assert_valid_json(encoder.encode_response(response, metadata).as_text());
    }
}

fn check_request(request: &ChatRequest) {
    assert!(!request.model.is_empty() && !request.messages.is_empty());
    assert_valid_json(Json::from_value(&request.params).as_text());
    assert_valid_json(Json::from_value(&request.response_format).as_text());
    for tool in &request.tools {
        assert_valid_json(tool.definition.as_text());
    }
    for message in &request.messages {
        assert_valid_json(Json::from_value(&message.extra).as_text());
        if let Content::Text(text) = &message.content {
            assert!(assert_valid_json(text.as_text()).is_string());
        }
        for part in message.content.as_parts() {
            if let Part::Text(part) | Part::Other(part) = part {
                assert_valid_json(part.as_text());
            }
        }
        for call in &message.calls {
            assert_valid_json(encode_call(call, None).as_text());
        }
        let joined = message.content.join_text();
        assert_eq!(
            assert_valid_json(joined.as_text()).as_string_or_empty(),
            message.get_text()
        );
    }
}

fn check_stream(
    mut encoder: Box<dyn ResponseEncoder + '_>,
    find_text: FindText,
    response: &CollectedResponse,
    metadata: &Result<CompletionMetadata>,
) {
    let mut stream = String::new();
    encoder.write_start(&mut stream);
    for chunk in response.text.split_inclusive(' ') {
        encoder.write_reasoning(&response.reasoning, &mut stream);
        stream += &encoder.create_ping()();
        encoder.write_text(chunk, &mut stream);
    }
    match metadata {
        Ok(metadata) => encoder.write_end(metadata, &mut stream),
        Err(error) => encoder.write_error(error, &mut stream),
    }

    let mut streamed_text = String::new();
    for event in split_events(&stream, encoder.get_content_type()) {
        streamed_text += &find_text(assert_valid_json(&event)).as_string_or_empty();
    }
    match metadata {
        Ok(_) => assert_eq!(streamed_text, response.text, "{stream}"),
        Err(_) => assert!(streamed_text.starts_with(&response.text), "{stream}"),
    }
}

fn split_events(stream: &str, mime: &str) -> Vec<String> {
    if mime != sse::MIME {
        let lines = stream.strip_suffix('\n').unwrap().split(['\n', '\r']);
        return lines.map(String::from).collect();
    }
    assert!(stream.ends_with("\n\n"));
    let mut events = Vec::new();
    let result = EventReader::default().push_bytes(stream.as_bytes(), |_, data| {
        events.push(String::from_utf8(data.into()).unwrap());
        Ok(())
    });
    result.unwrap();
    events.retain(|event| event != DONE);
    events
}
