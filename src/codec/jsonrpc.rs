//! JSON-RPC 2.0 messages, as MCP uses them.

use super::json::{Json, Raw, ToJson};
use crate::object;
use serde_json::Value;
use std::borrow::Cow;

const MAX_BATCH_MESSAGES: usize = 100;

// JSON-RPC 2.0, section 5.1.
pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;

#[derive(Debug, PartialEq)]
pub enum RpcMessage<'a> {
    Request(RpcRequest<'a>),
    Notification {
        method: Cow<'a, str>,
        params: Raw<'a>,
    },
    Response {
        id: Raw<'a>,
        result: Result<Raw<'a>, RpcError>,
    },
    /// A malformed message. `id` is `null` unless the message has a valid ID.
    Invalid {
        id: Raw<'a>,
    },
}

#[derive(Debug, PartialEq)]
pub struct RpcRequest<'a> {
    pub id: Raw<'a>,
    pub method: Cow<'a, str>,
    pub params: Raw<'a>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    pub data: Option<Json<'static>>,
}

/// The result of a request.
pub type RpcResult = Result<Json<'static>, RpcError>;

impl RpcError {
    pub fn new(code: i64, message: impl Into<String>) -> RpcError {
        RpcError {
            code,
            message: message.into(),
            data: None,
        }
    }

    pub fn from_raw(error: Raw) -> RpcError {
        let [code, message, data] = error.get_fields(["code", "message", "data"]);
        RpcError {
            code: code.as_number().unwrap_or(0),
            message: message.as_string().unwrap_or(error.as_text().into()).into(),
            data: data.as_non_null().map(Json::from_value),
        }
    }
}

impl<'a> RpcMessage<'a> {
    /// Classifies `message` by its `method`. Each peer assigns its own request IDs, so `id` does
    /// not distinguish a request from a response.
    pub fn from_raw(message: Raw<'a>) -> RpcMessage<'a> {
        let [id, method, params, result, error] =
            message.get_fields(["id", "method", "params", "result", "error"]);
        let has_valid_id = id.is_string() || id.as_number::<f64>().is_some();
        match method.as_string() {
            Some(method) if id.is_null() => RpcMessage::Notification { method, params },
            Some(method) if has_valid_id => RpcMessage::Request(RpcRequest { id, method, params }),
            None if !error.is_null() => RpcMessage::Response {
                id,
                result: Err(RpcError::from_raw(error)),
            },
            None if !result.is_null() => RpcMessage::Response {
                id,
                result: Ok(result),
            },
            _ if has_valid_id => RpcMessage::Invalid { id },
            _ => RpcMessage::Invalid { id: Raw::NULL },
        }
    }
}

/// Parses a single message or a batch. An empty or oversized batch yields one invalid message.
///
/// Of the MCP revisions, only 2025-03-26 has batches (Base Protocol, "Batching").
pub fn parse_messages(raw: Raw<'_>) -> Vec<RpcMessage<'_>> {
    let batch: Vec<_> = raw.iter_items().take(MAX_BATCH_MESSAGES + 1).collect();
    if batch.is_empty() || batch.len() > MAX_BATCH_MESSAGES {
        return vec![RpcMessage::from_raw(raw)];
    }
    batch.into_iter().map(RpcMessage::from_raw).collect()
}

pub fn build_request(id: u64, method: &str, params: impl ToJson) -> Json<'static> {
    object! {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
}

pub fn build_notification(method: &str, params: impl ToJson) -> Json<'static> {
    object! {"jsonrpc": "2.0", "method": method, "params": params}
}

pub fn build_response(id: Raw, result: &RpcResult) -> Json<'static> {
    match result {
        Ok(result) => object! {"jsonrpc": "2.0", "id": id, "result": result},
        Err(error) => build_error_response(id, error),
    }
}

pub fn build_error_response(id: Raw, error: &RpcError) -> Json<'static> {
    let error = object! {"code": error.code, "message": error.message, "data": error.data};
    if id.is_null() {
        // An unparsable ID is serialized as `null`, not omitted (section 5).
        object! {"jsonrpc": "2.0", "id": Value::Null, "error": error}
    } else {
        object! {"jsonrpc": "2.0", "id": id, "error": error}
    }
}

/// Returns `responses` as an array if `input` is a batch, otherwise the single response, if any.
pub fn join_responses(input: Raw, mut responses: Vec<Json<'static>>) -> Option<Json<'static>> {
    if input.is_array() && !responses.is_empty() {
        Some(Json::from_value(responses))
    } else {
        responses.pop()
    }
}

#[test]
fn messages_round_trip_and_arbitrary_json_is_invalid() {
    crate::util::seeded::check_property(|random| {
        let text = random.generate_text();
        let params = object! {"value": random.generate_json(2)};
        let serialized = build_request(7, &text, &params);
        let expected = RpcMessage::Request(RpcRequest {
            id: Raw::parse("7").unwrap(),
            method: text.as_str().into(),
            params: params.as_raw(),
        });
        assert_eq!(RpcMessage::from_raw(serialized.as_raw()), expected);

        let id = Json::from_value(&text);
        for result in [Ok(params.clone()), Err(RpcError::new(-1, &*text))] {
            let serialized = build_response(id.as_raw(), &result);
            let expected = RpcMessage::Response {
                id: id.as_raw(),
                result: result.as_ref().map(Json::as_raw).map_err(RpcError::clone),
            };
            assert_eq!(RpcMessage::from_raw(serialized.as_raw()), expected);
        }

        let arbitrary_json = Json::from_value(random.generate_json(2));
        let messages = parse_messages(arbitrary_json.as_raw());
        assert!(
            messages
                .iter()
                .all(|message| matches!(message, RpcMessage::Invalid { .. }))
        );
    });
}
