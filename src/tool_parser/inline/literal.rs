//! Parses arguments in the JSON-like literal syntaxes of Python and Gemma.

use super::no_match::NoMatch;
use crate::codec::json;
use crate::codec::json::{Json, Raw, Unescaper};

/// Gemma's string delimiters. Its strings have no escape sequences.
const RAW_QUOTES: [&str; 2] = ["<|\"|>", "<escape>"];

/// Parses `text`, which starts with `{`, or with `(` for Python keyword arguments. Returns the
/// object and the remaining text.
pub fn parse_arguments(mut text: &str) -> Result<(Json<'static>, &str), NoMatch> {
    let mut output = String::new();
    let mut depth = 0;
    loop {
        text = text.trim_start();
        let first = text.chars().next().ok_or(NoMatch::Incomplete)?;
        if !"{[(}]),:=".contains(first) {
            text = parse_scalar(text, &mut output)?;
            continue;
        }
        text = &text[1..];
        if "}])".contains(first) {
            depth -= 1;
            output.truncate(output.trim_end_matches(',').len());
        }
        // The outermost parentheses become an object. Nested parentheses are tuples.
        output.push(match (first, depth) {
            ('(', 0) => '{',
            (')', 0) => '}',
            ('(', _) => '[',
            (')', _) => ']',
            ('=', _) => ':',
            _ => first,
        });
        depth += i32::from("{[(".contains(first));
        if depth <= 0 {
            json::check_limits(&output).map_err(|_| NoMatch::Invalid)?;
            let object = Raw::parse_object(&output).map_err(|_| NoMatch::Invalid)?;
            return Ok((Json::from_value(object), text));
        }
    }
}

/// Appends one key or value to `output` as JSON, and returns the remaining text.
fn parse_scalar<'a>(text: &'a str, output: &mut String) -> Result<&'a str, NoMatch> {
    for quote in RAW_QUOTES {
        if let Some(rest) = text.strip_prefix(quote) {
            let (value, rest) = rest.split_once(quote).ok_or(NoMatch::Incomplete)?;
            *output += Json::from_value(value).as_text();
            return Ok(rest);
        }
        if quote.starts_with(text) {
            return Err(NoMatch::Incomplete);
        }
    }
    if let Some(rest) = text.strip_prefix(['"', '\'']) {
        let mut is_escaped = false;
        let is_closing_quote = |c: char| {
            let is_closing = !is_escaped && text.starts_with(c);
            is_escaped = !is_escaped && c == '\\';
            is_closing
        };
        let (value, rest) = rest
            .split_once(is_closing_quote)
            .ok_or(NoMatch::Incomplete)?;
        let chunks = value.split("\\\\").map(|chunk| chunk.replace("\\'", "'"));
        *output +=
            Json::from_value(&*Unescaper::default().push(&Vec::from_iter(chunks).join("\\\\")))
                .as_text();
        return Ok(rest);
    }
    let length = text.find(|c: char| !c.is_alphanumeric() && !"_-+.".contains(c));
    let (token, rest) = text.split_at(length.ok_or(NoMatch::Incomplete)?);
    match token {
        "" => return Err(NoMatch::Invalid),
        _ if rest.trim_start().starts_with([':', '=']) => {
            *output += Json::from_value(token).as_text();
        }
        "True" | "False" => *output += &token.to_lowercase(),
        "None" => *output += "null",
        _ => *output += token,
    }
    Ok(rest)
}
