//! Parses the error formats of all supported providers.

use crate::codec::json::Raw;
use crate::net::HttpResponse;
use crate::util::error::INSUFFICIENT_QUOTA;
use crate::util::error::{Error, ErrorKind, UpstreamError};
use crate::util::redaction::redact_and_truncate;

const MAX_MESSAGE_BYTES: usize = 2000;

/// The status for an upstream failure that has no error status code.
const BAD_GATEWAY: u16 = 502;
const TOO_MANY_REQUESTS: u16 = 429;

/// Phrases in provider errors that indicate a context overflow.
const OVERFLOW_PHRASES: [&str; 10] = [
    "maximum prompt length",
    "model token limit",
    "maximum model length",
    "context_length_exceeded",
    "exceed_context_size",
    "context length",
    "context size",
    "context window",
    "prompt is too long",
    "input token count",
];

/// Phrases with which Ollama, llama.cpp, Groq and Gemini report an unparsable tool call.
const UNPARSABLE_CALL_PHRASES: [&str; 5] = [
    "error parsing tool call",
    "failed to parse tool call",
    "failed to parse input at pos",
    "tool_use_failed",
    "malformed_function_call",
];

/// Builds the error for a `response` with a non-2xx status.
pub fn from_response(mut response: HttpResponse) -> Error {
    let status = response.status.as_u16();
    let mut error = response.with_error_body(|body| from_body(status, body));
    if let ErrorKind::ModelFailed(upstream) = &mut error.kind {
        upstream.retry_after = parse_retry_after(&response);
    }
    error
}

/// Returns the retry delay in seconds. Azure sends only `retry-after-ms`.
fn parse_retry_after(response: &HttpResponse) -> Option<String> {
    if let Some(seconds) = response.get_header("retry-after") {
        return Some(seconds.into());
    }
    let milliseconds: u64 = response.get_header("retry-after-ms")?.parse().ok()?;
    Some(milliseconds.div_ceil(1000).to_string())
}

/// Parses an error that replaces a completion or a stream event in a 200 response.
pub fn from_success_body(text: &str) -> Error {
    from_body(200, text)
}

/// Builds the error for a 200 response whose `text` is neither a completion nor an error object.
pub fn from_unexpected_success_body(text: &str) -> Error {
    from_unexpected_body(200, text)
}

fn from_body(status: u16, body: &str) -> Error {
    let Ok(json) = Raw::parse(body) else {
        return from_unexpected_body(status, body);
    };
    // Gemini wraps its error in an array. Other providers omit the `{"error": …}` wrapper.
    let json = json.first().or(json);
    let error = json.get("error").or(json);
    let [message, detail, code, kind, param, metadata] =
        error.get_fields(["message", "detail", "code", "type", "param", "metadata"]);

    // OpenRouter puts the underlying provider's message in `metadata.raw`.
    let message = message.or(detail).or(error).as_string_or_json();
    let message = format!("{message} {}", metadata.get("raw").as_string_or_empty());
    let message = redact_and_truncate(message.trim(), MAX_MESSAGE_BYTES);

    // After a stream has started, only the body can contain the error status.
    let status = filter_error_status(status)
        .or(code.as_number().and_then(filter_error_status))
        .unwrap_or(BAD_GATEWAY);

    let error_text = format!("{message} {} {}", code.as_text(), kind.as_text()).to_lowercase();
    if UNPARSABLE_CALL_PHRASES
        .iter()
        .any(|phrase| error_text.contains(phrase))
    {
        return Error::new(ErrorKind::UnusableResponse, message);
    }
    if status != TOO_MANY_REQUESTS
        && OVERFLOW_PHRASES
            .iter()
            .any(|phrase| error_text.contains(phrase))
    {
        return Error::new(ErrorKind::ContextOverflow, message);
    }
    let code = if kind.equals_str(INSUFFICIENT_QUOTA) && !code.is_string() {
        kind
    } else {
        code
    };
    let upstream = UpstreamError {
        status,
        code: code.as_string().map(String::from),
        param: param.as_string().map(String::from),
        retry_after: None,
    };
    Error::new(ErrorKind::ModelFailed(upstream.into()), message)
}

fn from_unexpected_body(status: u16, body: &str) -> Error {
    let description = match body.trim() {
        "" if (300..400).contains(&status) => "a redirect; configure its target URL".into(),
        "" => "an empty body".into(),
        page if page.starts_with('<') => {
            let title = redact_and_truncate(extract_html_title(page).unwrap_or(""), 200);
            format!("an HTML page ({title:?}); check the proxy and the URL")
        }
        text => format!(
            "{:?}, which is not the expected JSON",
            redact_and_truncate(text, 300)
        ),
    };
    let upstream = UpstreamError {
        status: filter_error_status(status).unwrap_or(BAD_GATEWAY),
        ..UpstreamError::default()
    };
    let message = format!("the model server returned {status} with {description}");
    Error::new(ErrorKind::ModelFailed(upstream.into()), message)
}

fn filter_error_status(status: u16) -> Option<u16> {
    (400..600).contains(&status).then_some(status)
}

fn extract_html_title(page: &str) -> Option<&str> {
    let (_, rest) = page.split_once("<title>")?;
    Some(rest.split_once('<')?.0)
}

#[test]
fn from_body_extracts_message_and_status_from_each_format() {
    for (status, body, expected) in [
        (404, r#"{"error":"gone"}"#, 404),
        (400, r#"[{"error":{"code":400,"message":"gone"}}]"#, 400),
        (200, r#"{"error":{"code":429,"message":"gone"}}"#, 429),
        (200, r#"{"error":{"message":"gone"}}"#, 502),
        (422, r#"{"detail":"gone"}"#, 422),
        (503, "<html><title>gone</title>", 503),
    ] {
        let error = from_body(status, body);
        assert_eq!(
            error.as_upstream_error().unwrap().status,
            expected,
            "{body}"
        );
        assert!(error.message.contains("gone"), "{error}");
    }
    let error = from_body(
        500,
        r#"{"error":"the input length exceeds the context length"}"#,
    );
    assert!(error.kind == ErrorKind::ContextOverflow && error.message.contains("context length"));
}
