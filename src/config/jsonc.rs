//! Parses JSON with comments and trailing commas (JSONC), using `jsonc-parser`.

use super::file::normalize_line_endings;
use crate::codec::json::{Json, Raw, check_limits};
use crate::util::error::{Error, Result};
use jsonc_parser::cst::{CstNode, CstRootNode};
use jsonc_parser::errors::{ParseError, ParseErrorKind};
use jsonc_parser::tokens::Token;
use jsonc_parser::{ParseOptions, Scanner};

const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_bare_decimal_point_numbers: false,
    allow_extended_string_escapes: false,
    allow_hexadecimal_numbers: false,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_non_finite_numbers: false,
    allow_single_quoted_strings: false,
    allow_unary_plus_numbers: false,
};

// Pasted text can contain Markdown fences and zero-width spaces, which the parser rejects. These
// placeholders parse as a line comment and as whitespace, and are valid in strings and comments.
const FENCE_PLACEHOLDER: &str = "\u{2029}//\u{ffff}";
const ZERO_WIDTH_SPACE_PLACEHOLDER: &str = "\u{2028}\u{205f}";

/// Converts `text` to JSON, preserving duplicate keys and number text. Empty input yields `{}`.
pub fn parse(text: &str) -> Result<Json<'static>> {
    match parse_tree(text)?.value() {
        Some(value) => convert_to_json(value),
        None => Ok(Raw::EMPTY_OBJECT.into()),
    }
}

/// Parses `text` into a syntax tree. Pass any text from the tree to [`restore_placeholders`].
pub(super) fn parse_tree(text: &str) -> Result<CstRootNode> {
    let text = text
        .replace("```", FENCE_PLACEHOLDER)
        .replace('\u{200b}', ZERO_WIDTH_SPACE_PLACEHOLDER);
    CstRootNode::parse(&text, &OPTIONS).map_err(|error| build_syntax_error(&error, &text))
}

pub(super) fn restore_placeholders(text: &str) -> String {
    text.replace(FENCE_PLACEHOLDER, "```")
        .replace(ZERO_WIDTH_SPACE_PLACEHOLDER, "\u{200b}")
}

/// Serializes `value` without comments, whitespace and trailing commas.
pub(super) fn convert_to_json(value: CstNode) -> Result<Json<'static>> {
    let mut text = String::new();
    let mut stack = vec![value];
    while let Some(node) = stack.pop() {
        if matches!(node.token_char(), Some('}' | ']')) && text.ends_with(',') {
            text.pop();
        }
        match &node {
            CstNode::Container(_) => stack.extend(node.children().into_iter().rev()),
            CstNode::Leaf(leaf) if !node.is_trivia() => text += &leaf.to_string(),
            CstNode::Leaf(_) => {}
        }
    }
    // Bounds the recursion of callers. The parser itself is iterative, and stops at depth 512.
    check_limits(&text)?;
    Raw::parse(&restore_placeholders(&text))
        .map(Json::from_value)
        .map_err(|error| Error::invalid(error.to_string()))
}

fn build_syntax_error(error: &ParseError, text: &str) -> Error {
    if let Some(format) = detect_other_format(text) {
        return Error::invalid(format!("the file is {format}, not JSON"))
            .with_hint(r#"write it as {"mcpServers": {"NAME": {"command": "…", "args": ["…"]}}}"#);
    }
    let mut offset = error.range().start;
    if *error.kind() == ParseErrorKind::ExpectedComma {
        // Reports the unexpected token instead of the end of the previous value.
        let mut scanner = Scanner::new(&text[offset..], &Default::default());
        while let Ok(Some(Token::CommentLine(_) | Token::CommentBlock(_))) = scanner.scan() {}
        offset += scanner.token_start();
    }
    let prefix = normalize_line_endings(&restore_placeholders(&text[..offset]));
    let line_prefix = prefix.rsplit('\n').next().unwrap_or("");
    let line_suffix = text[offset..].split(['\r', '\n']).next().unwrap_or("");
    let line = prefix.split('\n').count();
    let column = line_prefix.chars().count() + 1;
    let cause = error.kind().to_string().to_lowercase();
    Error::invalid(format!("{cause} at line {line} column {column}"))
        .with_hint(select_hint(&format!("{line_prefix}{line_suffix}")))
}

/// Returns the name of the format if the first statement in `text` is TOML or YAML.
fn detect_other_format(text: &str) -> Option<&'static str> {
    let mut lines = text.lines().map(str::trim);
    let line = lines.find(|line| !line.is_empty() && !line.starts_with(['#', '-']))?;
    let is_name_char = |c: char| c.is_alphanumeric() || "_-. ".contains(c);
    let rest = line
        .strip_prefix('[')
        .unwrap_or(line)
        .strip_prefix(char::is_alphabetic)?;
    match rest.trim_start_matches(is_name_char).chars().next()? {
        '=' | ']' => Some("TOML"),
        ':' => Some("YAML"),
        _ => None,
    }
}

fn select_hint(line: &str) -> &'static str {
    let code = line.split_once(" //").map_or(line, |(code, _)| code);
    if code.contains(['“', '”', '\'']) {
        "use straight double quotes"
    } else if code.contains('\\') {
        "escape each backslash as \\\\"
    } else if code.contains('\0') {
        "save the file as UTF-8"
    } else {
        "check for a missing comma, quote or bracket"
    }
}

#[test]
fn parse_ignores_comments_and_trailing_commas() {
    crate::util::seeded::check_property(|random| {
        let value = serde_json::json!([random.generate_json(3)]);
        let mut text = String::new();
        for line in format!("{value:#}").lines() {
            if line.trim_start().starts_with([']', '}']) {
                text += random.choose_item(&["", ",", ", /* ] */"]);
            } else {
                text += random.choose_item(&["", "\u{a0}", "/* \" */"]);
            }
            text += line;
            text += random.choose_item(&["\n", "\r\n", " // a \"note\", }\n"]);
        }
        assert_eq!(
            parse(&text).unwrap().as_raw().to_tree().unwrap(),
            value,
            "{text}"
        );
        drop(parse(&random.generate_text()));
    });
    assert_eq!(parse("```json\n{}\n```").unwrap().as_text(), "{}");
    let error = parse("/* a\nb */ {\"a\": 1 \"b\"}").unwrap_err();
    assert!(error.message.contains("line 2 column 14"));
}

#[test]
fn parse_preserves_duplicate_keys_numbers_and_strings() {
    let expected = "{\"a\":1.50,\"a\":123456789012345678901234567890,\"b\":\"```\u{200b}\"}";
    let text = format!("\u{feff}```json\r\n\u{200b}/* *``` */{expected}\u{200b}\r\n```");
    assert_eq!(parse(&text).unwrap().as_text(), expected);
}

#[test]
fn parse_reports_position_and_hint_for_invalid_syntax() {
    for (text, position, hint) in [
        ("```\r\n\u{200b}[1 2]", "line 2 column 5", "comma"),
        ("[1 // a\r2] // it's", "line 2 column 1", "comma"),
        ("{a: 1}", "line 1 column 2", "quote"),
        ("['a']", "line 1 column 2", "straight double quotes"),
        ("[“a”]", "line 1 column 2", "straight double quotes"),
        (r#"["C:\x41"]"#, "line 1 column 5", "backslash"),
        ("{\0}\0", "line 1 column 2", "UTF-8"),
    ] {
        let message = parse(text).unwrap_err().format_for_operator();
        assert!(message.contains(position), "{text}: {message}");
        assert!(message.contains(hint), "{text}: {message}");
    }
    for text in ["0x1", "+1", ".5", "NaN", "[01]", "[1,,]", "{} {}", "{} /*"] {
        assert!(parse(text).is_err(), "{text}");
    }
}
