//! Inline call parsing is independent of chunk boundaries, loses no text, and never returns a call
//! copied from a tool result.
#![no_main]

use flybridge::codec::json::Raw;
use flybridge::tool::ExposedTool;
use flybridge::tool_parser::inline::{InlineCallParser, Remainder};
use flybridge::types::{ClientTool, Message, Role};
use flybridge_fuzz::check_text_chunking;

const TOOLS: [&str; 2] = ["f", "find"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| check_input(input));

fn check_input(input: &[u8]) {
    let (response, (text, calls)) = check_text_chunking(input, |chunks| {
        parse_chunks(chunks, |parser| parser.finish(&[]))
    });
    if calls.is_empty() {
        assert_eq!(response, text);
    } else {
        assert!(response.starts_with(&text) && response != text);
    }
    assert!(calls.iter().all(|(name, _)| TOOLS.contains(&name.as_str())));

    let only_text = (response.clone(), Vec::new());
    assert_eq!(
        parse_chunks(&[&response], |parser| parser.finish_as_text()),
        only_text,
        "finish_as_text must return no calls"
    );
    let result = [Message::from_text(Role::Tool, &response)];
    assert_eq!(
        parse_chunks(&[&response], |parser| parser.finish(&result)),
        only_text,
        "a call copied from a tool result must remain text"
    );
}

/// Returns the text, and the name and arguments of each call.
fn parse_chunks(
    chunks: &[&str],
    finish: impl Fn(InlineCallParser) -> Remainder,
) -> (String, Vec<(String, String)>) {
    let tools = TOOLS.map(|name| ClientTool {
        name: name.into(),
        definition: Raw::NULL.into(),
        max_inlined_bytes: 0,
    });
    let exposed_tools = tools.each_ref().map(ExposedTool::Client);
    let mut parser = InlineCallParser::new(&exposed_tools);
    let mut text = String::new();
    for chunk in chunks {
        text += parser.push(chunk);
    }
    let remainder = finish(parser);
    let calls = remainder
        .calls
        .into_iter()
        .map(|call| (call.name, call.arguments));
    (text + &remainder.text, calls.collect())
}
