//! HTTP headers that mirror parts of a modern request's body, so that proxies can route the request
//! without parsing JSON.
//!
//! MCP 2026-07-28, Streamable HTTP, "Request Metadata".

use crate::codec::json::Raw;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use ureq::http::HeaderName;

/// The error code for a header that is missing or does not match the body ("Server Validation").
pub const HEADER_MISMATCH: i64 = -32020;

pub const SESSION_HEADER: &str = "mcp-session-id";
pub const VERSION_HEADER: &str = "mcp-protocol-version";

const BASE64_PREFIX: &str = "=?base64?";
const BASE64_SUFFIX: &str = "?=";

pub type Headers = Vec<(String, String)>;

/// Builds the `mcp-method` and `mcp-name` headers ("Standard Request Headers").
pub fn build_standard_headers(method: &str, params: Raw) -> Headers {
    let name = match method {
        "tools/call" | "prompts/get" => params.get("name").as_string(),
        "resources/read" => params.get("uri").as_string(),
        _ => None,
    };
    let mut headers = vec![("mcp-method".into(), method.into())];
    if let Some(name) = name {
        headers.push(("mcp-name".into(), encode_value(&name)));
    }
    headers
}

/// A tool's schema has an invalid `x-mcp-header`, so a client must not expose the tool.
#[derive(Debug)]
pub struct InvalidHeaderAnnotation;

/// Builds the headers that `schema` declares ("Custom Headers from Tool Parameters").
pub fn build_parameter_headers(
    schema: Raw,
    arguments: Raw,
) -> Result<Headers, InvalidHeaderAnnotation> {
    let annotation_count = schema.as_text().matches("\"x-mcp-header\"").count();
    if annotation_count == 0 {
        return Ok(Headers::new());
    }
    let mut annotated = Vec::new();
    find_annotated_properties(
        &schema.to_tree().ok_or(InvalidHeaderAnnotation)?,
        arguments,
        &mut annotated,
    )?;
    // Annotations are valid only on properties reachable through `properties` alone, which is the
    // only path that the search follows. Any annotation that it missed is therefore invalid.
    if annotated.len() != annotation_count {
        return Err(InvalidHeaderAnnotation);
    }
    let mut headers = Headers::new();
    for (header, argument) in annotated {
        if !argument.is_null() {
            headers.push((header, encode_value(&argument.as_string_or_json())));
        }
    }
    Ok(headers)
}

/// Appends the header name and the argument of each annotated property to `annotated`.
fn find_annotated_properties<'a>(
    schema: &Value,
    arguments: Raw<'a>,
    annotated: &mut Vec<(String, Raw<'a>)>,
) -> Result<(), InvalidHeaderAnnotation> {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let argument = arguments.get(name);
        if let Some(annotation) = property.get("x-mcp-header") {
            let annotation = annotation.as_str().unwrap_or("");
            let header = format!("mcp-param-{}", annotation.to_lowercase());
            let is_valid = HeaderName::try_from(annotation).is_ok()
                && matches!(
                    property["type"].as_str(),
                    Some("string" | "integer" | "boolean")
                )
                && annotated.iter().all(|(other, _)| *other != header);
            if !is_valid {
                return Err(InvalidHeaderAnnotation);
            }
            annotated.push((header, argument));
        }
        find_annotated_properties(property, argument, annotated)?;
    }
    Ok(())
}

/// Encodes `value` as base64 unless it is valid in a header unchanged ("Value Encoding").
fn encode_value(value: &str) -> String {
    let is_printable_ascii = value.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_printable_ascii && value.trim() == value && extract_base64_payload(value).is_none() {
        return value.into();
    }
    format!(
        "{BASE64_PREFIX}{}{BASE64_SUFFIX}",
        BASE64_STANDARD.encode(value)
    )
}

/// Decodes a header value. Returns `None` if its base64 payload is invalid.
pub fn decode_value(value: &str) -> Option<Vec<u8>> {
    match extract_base64_payload(value) {
        Some(payload) => BASE64_STANDARD.decode(payload).ok(),
        None => Some(value.into()),
    }
}

fn extract_base64_payload(value: &str) -> Option<&str> {
    value
        .strip_prefix(BASE64_PREFIX)?
        .strip_suffix(BASE64_SUFFIX)
}

#[test]
fn header_value_encoding_round_trips() {
    crate::util::seeded::check_property(|random| {
        let value = random.join_fragments(&["a", " ", "天", "\n", "=?base64?", "?="], 5);
        assert!(ureq::http::HeaderValue::try_from(encode_value(&value)).is_ok());
        assert_eq!(
            decode_value(encode_value(&value).trim()),
            Some(value.into_bytes())
        );
    });
}
