//! Maps an error to its HTTP status, response headers and OpenAI error body.
//!
//! Invariant: only this module maps an [`ErrorKind`] to an HTTP status.

use crate::codec::json::Json;
use crate::util::error::{Error, ErrorKind};
use crate::util::redaction;
use serde_json::json;

pub fn get_status(error: &Error) -> u16 {
    match &error.kind {
        ErrorKind::Invalid
        | ErrorKind::UnsupportedParameter(_)
        | ErrorKind::NoVisionModel
        | ErrorKind::ContextOverflow
        | ErrorKind::AddressBlocked
        | ErrorKind::DownloadTimedOut => 400,
        ErrorKind::KeyMissing => 401,
        ErrorKind::KeyInvalid
        | ErrorKind::CrossOriginRequest
        | ErrorKind::PermissionDenied
        | ErrorKind::ApprovalRequired => 403,
        ErrorKind::RouteNotFound
        | ErrorKind::ModelNotFound
        | ErrorKind::ResponseNotFound("item_reference") => 404,
        // Matches the status that OpenAI returns.
        ErrorKind::ResponseNotFound(_) => 400,
        ErrorKind::MethodNotAllowed => 405,
        ErrorKind::ClientTimedOut => 408,
        ErrorKind::BodyTooLarge | ErrorKind::ExceedsMemory => 413,
        ErrorKind::UnsupportedExpectation => 417,
        // SDKs retry 408, 409, 429 and every 5xx, but not 424 (Failed Dependency).
        ErrorKind::AfterTool(_) | ErrorKind::Superseded => 424,
        ErrorKind::ConcurrencyLimitReached
        | ErrorKind::RateLimited(_)
        | ErrorKind::BudgetExhausted(_) => 429,
        ErrorKind::HeadTooLarge => 431,
        // nginx's status for a client disconnect. It appears only in the log and the metrics.
        ErrorKind::Cancelled => 499,
        ErrorKind::Misconfigured | ErrorKind::PortInUse | ErrorKind::Internal => 500,
        ErrorKind::RouteNotImplemented => 501,
        ErrorKind::Unreachable
        | ErrorKind::PeerFailed
        | ErrorKind::MessageTooLong
        | ErrorKind::ModelKeyRejected
        | ErrorKind::UnusableResponse
        | ErrorKind::McpFailed
        | ErrorKind::McpKeyRejected
        | ErrorKind::LoginRequired
        | ErrorKind::TransportMismatch
        | ErrorKind::SessionExpired => 502,
        ErrorKind::Overloaded | ErrorKind::ShuttingDown | ErrorKind::StoreUnavailable => 503,
        ErrorKind::TimedOut => 504,
        ErrorKind::UnsupportedHttpVersion => 505,
        ErrorKind::ModelFailed(upstream) | ErrorKind::CapabilityUnsupported(upstream) => {
            upstream.status
        }
    }
}

/// Returns the HTTP status for the Responses and Messages APIs. Codex and Claude Code also retry on
/// 424, and stop only on 400.
pub fn get_agent_status(error: &Error) -> u16 {
    if error.is_after_tool() {
        400
    } else {
        get_status(error)
    }
}

/// Returns the headers that control whether and when a client retries.
pub fn get_retry_headers(error: &Error) -> Vec<(&'static str, String)> {
    match &error.kind {
        ErrorKind::ConcurrencyLimitReached | ErrorKind::Overloaded | ErrorKind::ShuttingDown => {
            vec![("Retry-After", "1".into())]
        }
        ErrorKind::RateLimited(seconds) => vec![("Retry-After", seconds.to_string())],
        ErrorKind::BudgetExhausted(seconds) => vec![
            ("Retry-After", seconds.to_string()),
            ("x-should-retry", "false".into()),
        ],
        ErrorKind::AfterTool(_) => vec![("x-should-retry", "false".into())],
        _ => match error
            .as_upstream_error()
            .and_then(|upstream| upstream.retry_after.clone())
        {
            Some(delay) => vec![("Retry-After", delay)],
            None => Vec::new(),
        },
    }
}

/// Builds the error body in OpenAI's format, which is the default for routes without their own.
pub fn build_openai_body(error: &Error) -> Json<'static> {
    build_error_body(error, get_status(error), get_error_code(&error.kind))
}

pub fn build_responses_body(error: &Error) -> Json<'static> {
    build_error_body(error, get_agent_status(error), get_responses_code(error))
}

/// Returns the error `code` for the Responses API. Codex treats only a few codes as non-retryable.
pub fn get_responses_code(error: &Error) -> Option<&str> {
    match &error.kind {
        ErrorKind::AfterTool(cause) if **cause != ErrorKind::ContextOverflow => {
            Some("invalid_prompt")
        }
        kind => get_error_code(kind),
    }
}

fn build_error_body(error: &Error, status: u16, code: Option<&str>) -> Json<'static> {
    Json::from_value(json!({
        "error": {
            "message": error.to_string(),
            "type": get_error_type(status),
            "param": get_error_param(&error.kind).map(redaction::redact_secrets),
            "code": code.map(redaction::redact_secrets),
        }
    }))
}

/// Returns the error `type` for `status`. OpenAI and Anthropic use the same names.
pub fn get_error_type(status: u16) -> &'static str {
    match status {
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        424 | 500.. => "api_error",
        _ => "invalid_request_error",
    }
}

/// Returns OpenAI's error `code` for `kind`. Some clients branch on it.
fn get_error_code(kind: &ErrorKind) -> Option<&str> {
    match kind {
        ErrorKind::KeyInvalid => Some("invalid_api_key"),
        ErrorKind::ApprovalRequired => Some("approval_required"),
        ErrorKind::ModelNotFound => Some("model_not_found"),
        ErrorKind::ResponseNotFound("previous_response_id") => Some("previous_response_not_found"),
        ErrorKind::ContextOverflow => Some("context_length_exceeded"),
        ErrorKind::AfterTool(cause) => get_error_code(cause),
        _ => kind.as_upstream_error()?.code.as_deref(),
    }
}

fn get_error_param(kind: &ErrorKind) -> Option<&str> {
    match kind {
        ErrorKind::UnsupportedParameter(name) | ErrorKind::ResponseNotFound(name) => Some(name),
        ErrorKind::AfterTool(cause) => get_error_param(cause),
        _ => kind.as_upstream_error()?.param.as_deref(),
    }
}

/// Returns true if an error message of this `kind` may quote the request. Such messages are logged
/// only at `debug` level, like prompts.
pub fn may_quote_prompt(kind: &ErrorKind) -> bool {
    match kind {
        ErrorKind::Invalid
        | ErrorKind::UnsupportedParameter(_)
        | ErrorKind::NoVisionModel
        | ErrorKind::ContextOverflow
        | ErrorKind::AddressBlocked
        | ErrorKind::DownloadTimedOut
        | ErrorKind::ModelFailed(_)
        | ErrorKind::CapabilityUnsupported(_)
        | ErrorKind::UnusableResponse
        | ErrorKind::ModelKeyRejected => true,
        ErrorKind::AfterTool(cause) => may_quote_prompt(cause),
        _ => false,
    }
}
