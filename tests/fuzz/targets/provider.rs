//! For both providers, response decoding is independent of chunk boundaries, and tool call ids are
//! unique.
#![no_main]

use flybridge::codec::json;
use flybridge::codec::json::Json;
use flybridge::http::errors;
use flybridge::protocol::{chat_completions, ollama};
use flybridge::provider::adapter::ResponseDecoder;
use flybridge::provider::ollama::OllamaDecoder;
use flybridge::provider::openai::ChatCompletionDecoder;
use flybridge::types::{CollectedResponse, CompletionMetadata};
use flybridge_fuzz::{assert_valid_json, check_byte_chunking};
use std::collections::HashSet;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check_decoder::<ChatCompletionDecoder>(input);
    check_decoder::<OllamaDecoder>(input);
});

fn check_decoder<R: ResponseDecoder + Default>(input: &[u8]) {
    let _ = check_byte_chunking(input, |chunks| {
        let mut decoder = R::default();
        let mut response = CollectedResponse::default();
        let outcome = match chunks
            .iter()
            .try_for_each(|chunk| decoder.feed(chunk, &mut response))
        {
            Ok(()) => Ok((
                decoder.is_done(),
                decoder.take_metadata().map(format_metadata),
            )),
            Err(error) => Err(error.message),
        };
        (response.text, response.reasoning, outcome)
    });
    let mut decoder = R::default();
    match decoder.decode_body(
        &json::repair_unicode(input),
        &mut CollectedResponse::default(),
    ) {
        Ok(()) => drop(decoder.take_metadata().map(format_metadata)),
        Err(error) => assert!((400..600).contains(&errors::get_status(&error))),
    }
}

/// Validates and formats `metadata`, without the call ids, which may be random.
fn format_metadata(mut metadata: CompletionMetadata) -> String {
    assert_valid_json(Json::from_value(ollama::encode_calls(&metadata.calls)).as_text());
    let mut ids = HashSet::new();
    for call in &mut metadata.calls {
        assert_valid_json(chat_completions::encode_call(call, None).as_text());
        assert!(!call.id.is_empty() && ids.insert(std::mem::take(&mut call.id)));
    }
    let extras = [
        &metadata.top_level_extra,
        &metadata.choice_extra,
        &metadata.message_extra,
    ];
    assert_valid_json(Json::from_value(extras).as_text());
    format!("{metadata:?}")
}
