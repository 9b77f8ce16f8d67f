//! Recovers a message from a server that writes malformed JSON.

use crate::codec::json::scan::find_string_end;
use crate::codec::json::{Json, Raw};

/// Python's literals for non-finite floats, which are invalid in JSON.
const NON_FINITE_LITERALS: [&str; 3] = ["-Infinity", "Infinity", "NaN"];

/// The maximum number of start offsets to try. Each attempt scans the line once.
const MAX_START_OFFSETS: usize = 8;

/// Extracts the message from `line`: strips any prefix written by `print`, and quotes non-finite
/// floats.
pub fn recover_message(line: &str) -> Option<Json<'static>> {
    if !line.contains("\"jsonrpc\"") {
        return None;
    }
    let mut candidates = line
        .match_indices('{')
        .take(MAX_START_OFFSETS)
        .map(|(start, _)| quote_non_finite_literals(&line[start..]));
    candidates.find_map(|text| {
        let message = Raw::parse(&text).ok()?;
        (!message.get("jsonrpc").is_null()).then(|| Json::from_value(message))
    })
}

fn quote_non_finite_literals(mut rest: &str) -> String {
    let mut quoted = String::with_capacity(rest.len());
    while let Some(first) = rest.chars().next() {
        let literal = NON_FINITE_LITERALS
            .into_iter()
            .find(|literal| rest.starts_with(literal));
        let length = match literal {
            Some(literal) => literal.len(),
            None if first == '"' => find_string_end(rest.as_bytes(), 0).unwrap_or(rest.len()),
            None => first.len_utf8(),
        };
        let quote = literal.map_or("", |_| "\"");
        quoted.extend([quote, &rest[..length], quote]);
        rest = &rest[length..];
    }
    quoted
}

#[test]
fn recover_message_strips_prefix_and_quotes_non_finite_floats() {
    crate::util::seeded::check_property(|random| {
        let prefix = random.join_fragments(&["é", "{", "\"", "NaN", " "], 7);
        let line =
            format!(r#"{prefix}{{"jsonrpc": "2.0", "result": ["NaN \" NaN", NaN, -Infinity]}}"#);
        let expected = r#"{"jsonrpc": "2.0", "result": ["NaN \" NaN", "NaN", "-Infinity"]}"#;
        assert_eq!(
            recover_message(&line).as_ref().map(Json::as_text),
            Some(expected)
        );
    });
}
