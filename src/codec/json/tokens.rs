//! A JSON tokenizer. It uses no allocation and no recursion, at any nesting depth.

use super::raw::Raw;
use super::scan::{find_string_end, get_value_length};
use super::write::{Json, ToJson};
use std::borrow::Cow;

#[derive(Clone, Copy)]
pub enum Token<'a> {
    /// A bracket, a comma or a colon.
    Punctuation(char),
    /// A member's name.
    Name(Raw<'a>),
    /// A string, a number, a boolean or `null`.
    Scalar(Raw<'a>),
}

impl<'a> Raw<'a> {
    pub fn iter_tokens(self) -> impl Iterator<Item = Token<'a>> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            rest = rest.trim_ascii_start();
            let first = rest.chars().next()?;
            if "{}[],:".contains(first) {
                rest = &rest[1..];
                return Some(Token::Punctuation(first));
            }
            let length = match first {
                '"' => find_string_end(rest.as_bytes(), 0)?,
                _ => get_value_length(rest.as_bytes()),
            };
            let value = Raw(&rest[..length]);
            rest = &rest[length..];
            let is_name = rest.trim_ascii_start().starts_with(':');
            Some(if is_name {
                Token::Name(value)
            } else {
                Token::Scalar(value)
            })
        })
    }

    /// Applies `change` to each string, and removes whitespace and redundant escapes. Numbers are
    /// copied verbatim.
    pub fn map_strings(self, mut change: impl FnMut(&str) -> Cow<str>) -> Json<'static> {
        let mut text = String::new();
        for token in self.iter_tokens() {
            match token {
                Token::Punctuation(c) => text.push(c),
                Token::Name(value) | Token::Scalar(value) => match value.as_string() {
                    Some(string) => change(&string).write_json(&mut text),
                    None => text += value.0,
                },
            }
        }
        Json(text.into())
    }
}

#[test]
fn map_strings_preserves_non_string_values() {
    let raw =
        Raw::parse(r#"{ "\u5317" : [1e999, 123456789012345678901234, null, "a\/b"] }"#).unwrap();
    assert_eq!(
        raw.map_strings(|text| text.replace('a', "\"").into())
            .as_text(),
        r#"{"北":[1e999,123456789012345678901234,null,"\"/b"]}"#
    );
    crate::util::seeded::check_property(|random| {
        let value = random.generate_json(3);
        let pretty = format!("{value:#}");
        let mapped = Raw::parse(&pretty).unwrap().map_strings(|text| text.into());
        assert_eq!(mapped.as_text(), value.to_string());
    });
}
