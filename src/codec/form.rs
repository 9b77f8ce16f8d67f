//! `application/x-www-form-urlencoded`, for queries and for requests to a token endpoint.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

pub fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Encodes `fields`, omitting fields with an empty value.
pub fn encode_fields(fields: &[(&str, &str)]) -> String {
    let non_empty = fields.iter().filter(|(_, value)| !value.is_empty());
    Vec::from_iter(
        non_empty
            .map(|(name, value)| format!("{}={}", percent_encode(name), percent_encode(value))),
    )
    .join("&")
}

pub fn get_field(query: &str, name: &str) -> Option<String> {
    let value = query
        .split('&')
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    Some(
        percent_decode_str(&value.replace('+', " "))
            .decode_utf8_lossy()
            .into(),
    )
}

#[test]
fn field_encoding_round_trips() {
    crate::util::seeded::check_property(|random| {
        let value = random.generate_text() + "&+=%";
        assert_eq!(
            get_field(&encode_fields(&[("ab", "x"), ("a", &value)]), "a"),
            Some(value)
        );
    });
}
