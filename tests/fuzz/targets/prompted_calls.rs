//! Prompt-based call parsing is independent of chunk boundaries, and preserves plain text and any
//! `say` value.
#![no_main]

use flybridge::tool_parser::prompted::PromptedCallParser;
use flybridge::types::CollectedResponse;
use flybridge_fuzz::check_text_chunking;
use serde_json::json;

libfuzzer_sys::fuzz_target!(|input: &[u8]| check_input(input));

fn check_input(input: &[u8]) {
    let (response, (text, _, calls)) = check_text_chunking(input, parse_chunks);
    let has_markup = ["\"say\"", "\"use\"", "<think>"]
        .iter()
        .any(|marker| response.contains(marker));
    if !response.trim().is_empty() && !has_markup {
        assert_eq!(
            (&text, calls),
            (&response, Vec::new()),
            "text without markup must be unchanged"
        );
    }
    let params = json!({"text": response});
    let well_formed = json!({"say": response, "use": {"tool": "f", "params": params}}).to_string();
    assert_eq!(
        parse_chunks(&[&well_formed]),
        (response, String::new(), vec![format!("f{params}")])
    );
}

/// Returns the text, the reasoning and the calls.
fn parse_chunks(chunks: &[&str]) -> (String, String, Vec<String>) {
    let mut parser = PromptedCallParser::default();
    let mut collected = CollectedResponse::default();
    for chunk in chunks {
        parser.push(chunk, &mut collected);
    }
    let calls = parser.finish(&[], &mut collected).into_iter();
    let calls = calls.map(|call| call.name + &call.arguments).collect();
    (collected.text, collected.reasoning, calls)
}
