//! Request header access for client detection.

use crate::codec::json::Raw;

/// Looks up a header value by its lowercase name.
pub type Headers<'a> = &'a dyn Fn(&str) -> Option<&'a str>;

/// Parses the `x-codex-turn-metadata` header. Returns JSON `null` if it is missing or invalid.
pub fn parse_codex_metadata(headers: Headers<'_>) -> Raw<'_> {
    let header = headers("x-codex-turn-metadata");
    header
        .and_then(|text| Raw::parse(text).ok())
        .unwrap_or(Raw::NULL)
}
