//! The `.env` format: `NAME=value # comment`, with optional `export` and quotes.

use super::expand;
use super::file::{check_encoding, normalize_line_endings};
use crate::util::error::{Error, Result};

/// Opening and closing quotes, including the typographic quotes that word processors insert.
const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];

/// The byte-order mark and the zero-width space, which occur in pasted text.
const ZERO_WIDTH_CHARS: [char; 2] = ['\u{feff}', '\u{200b}'];

/// Name-value pairs in source order. The last duplicate takes precedence.
pub type Assignments = Vec<(String, String)>;

struct Assignment<'a> {
    name: &'a str,
    value: String,
    /// True for a single-quoted value, in which `${NAME}` is not expanded.
    is_literal: bool,
    /// The remaining input.
    rest: &'a str,
}

/// Parses `text`. Resolves `${NAME}` with `lookup_outer` first, and then from earlier lines.
pub fn parse(text: &str, lookup_outer: impl Fn(&str) -> Option<String>) -> Result<Assignments> {
    let text = normalize_line_endings(text).replace(ZERO_WIDTH_CHARS, "");
    let mut assignments = Assignments::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        if rest.starts_with('#') {
            rest = rest
                .split_once('\n')
                .map_or("", |(_, next)| next)
                .trim_start();
            continue;
        }
        let before = &text[..text.len() - rest.len()];
        let add_line_number =
            |error: Error| error.with_context(format!("line {}", 1 + before.matches('\n').count()));
        let assignment = parse_assignment(rest).map_err(add_line_number)?;
        let value = if assignment.is_literal {
            assignment.value
        } else {
            let lookup =
                |name: &str| lookup_outer(name).or_else(|| find_last_value(&assignments, name));
            let resolve = |reference: &str| expand::resolve_variable(reference, lookup);
            expand::substitute_references(&assignment.value, resolve).map_err(add_line_number)?
        };
        assignments.push((assignment.name.into(), value));
        rest = assignment.rest.trim_start();
    }
    Ok(assignments)
}

pub fn find_last_value(assignments: &[(String, String)], name: &str) -> Option<String> {
    let (_, value) = assignments.iter().rfind(|(key, _)| key == name)?;
    Some(value.clone())
}

fn parse_assignment(text: &str) -> Result<Assignment<'_>> {
    let line = text.lines().next().unwrap_or("");
    check_encoding(line.split('#').next().unwrap_or(line))?;
    let (name, unquoted) = line.split_once('=').unwrap_or_default();
    let name = match name.strip_prefix("export") {
        Some(exported) if exported.starts_with(char::is_whitespace) => exported.trim(),
        _ => name.trim(),
    };
    if name.is_empty()
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
    {
        return Err(Error::invalid(
            "expected NAME=value, or a comment that starts with #",
        ));
    }

    // A quoted value may span multiple lines.
    let value_and_rest = &text[line.len() - unquoted.trim_start().len()..];
    for (open, close) in QUOTES {
        let Some(quoted) = value_and_rest.strip_prefix(open) else {
            continue;
        };
        let Some((value, rest)) = parse_quoted_value(quoted, close) else {
            return Err(Error::invalid(format!(
                "the quotes around the value of {name} do not match"
            ))
            .with_hint(format!("end the value with {close}")));
        };
        return Ok(Assignment {
            name,
            value,
            is_literal: open == '\'',
            rest,
        });
    }
    Ok(Assignment {
        name,
        value: strip_comment(unquoted).trim().into(),
        is_literal: false,
        rest: &text[line.len()..],
    })
}

/// Returns the value before the quote `close` and the remaining input. Returns `None` if `close` is
/// missing, or is followed on its line by anything but a comment.
fn parse_quoted_value(text: &str, close: char) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut chars = text.chars();
    loop {
        let c = chars.next()?;
        if c == close {
            break;
        }
        let is_escape = c == '\\' && close == '"' && chars.as_str().starts_with(['"', '\\', 'n']);
        if is_escape {
            let escaped = chars.next()?;
            value.push(if escaped == 'n' { '\n' } else { escaped });
        } else {
            value.push(c);
        }
    }
    let rest = chars.as_str();
    let rest_of_line = rest.lines().next().unwrap_or("").trim();
    (rest_of_line.is_empty() || rest_of_line.starts_with('#')).then_some((value, rest))
}

/// Strips a trailing comment. `#` must follow whitespace, because API keys and URLs may contain
/// `#`.
fn strip_comment(value: &str) -> &str {
    for (index, _) in value.match_indices('#') {
        if value[..index].ends_with(char::is_whitespace) {
            return &value[..index];
        }
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::seeded::check_property;

    #[test]
    fn parse_accepts_all_quoting_and_spacing_variants() {
        check_property(|random| {
            let value = format!(
                "v{}",
                random.join_fragments(&["a#b", "=", "天", " x", "$"], 4)
            );
            let (open, close) =
                random.choose_item(&[("", ""), ("\"", "\""), ("'", "'"), ("“", "”")]);
            let end = random.choose_item(&["\n", "\r\n", "\r"]);
            let start =
                random.choose_item(&["", "\u{feff}", "  ", "export ", "# it's a comment\n\n"]);
            let equals = random.choose_item(&["=", " = ", "=\u{a0}"]);
            let after = random.choose_item(&["", " ", "\t# why \"so\""]);
            let text =
                format!("{start}KEY{equals}{open}{value}{close}{after}{end}NEXT= # unset{end}");
            assert_eq!(
                parse(&text, |_| None).unwrap(),
                [("KEY".into(), value), ("NEXT".into(), String::new())],
                "{text:?}"
            );
        });
    }

    #[test]
    fn parse_does_not_panic_on_random_input() {
        let fragments = [
            "A", "=", "\"", "'", "\\", "\n", "#", " ", "${", "}", "天", "“",
        ];
        check_property(|random| drop(parse(&random.join_fragments(&fragments, 12), |_| None)));
    }

    #[test]
    fn parse_supports_multiline_values_and_references() {
        let assignments = parse("A=\"one\ntwo\\n\\\"\"\nB=${A}!\nC='${A}'", |_| None).unwrap();
        let values: Vec<_> = assignments
            .iter()
            .map(|(_, value)| value.as_str())
            .collect();
        assert_eq!(values, ["one\ntwo\n\"", "one\ntwo\n\"!", "${A}"]);
    }

    #[test]
    fn parse_error_includes_line_number() {
        for text in [
            "A=1\nPORT: 2",
            "A=1\nB=\"open\nC=\"3\"",
            "A=1\nB=${NONE}",
            "A=1\nB=caf\u{fffd}",
        ] {
            let error = parse(text, |_| None).unwrap_err();
            assert!(error.message.starts_with("line 2: "), "{text}");
        }
    }
}
