//! `/mcp`: exposes every tool, prompt and resource through one stateless Streamable HTTP server.
//!
//! MCP 2025-11-25, Transports, "Streamable HTTP", and MCP 2026-07-28, Streamable HTTP.

use crate::codec::json::{Json, Raw};
use crate::codec::jsonrpc;
use crate::codec::jsonrpc::{METHOD_NOT_FOUND, RpcMessage, RpcRequest};
use crate::codec::sse;
use crate::http::handler_context::HttpCall;
use crate::http::responder::ResponseStream;
use crate::http::response_bytes::JSON;
use crate::mcp::headers::SESSION_HEADER;
use crate::mcp::server;
use crate::mcp::server::{McpServer, Notifier, Peer, compat, elicitation};
use crate::tool::elicitation::ElicitationModes;
use crate::types::UserClaims;
use crate::types::context::RequestContext;
use crate::util::error::Result;
use std::sync::Arc;

const OK: u16 = 200;
const ACCEPTED: u16 = 202;
const BAD_REQUEST: u16 = 400;
const NOT_FOUND: u16 = 404;

pub fn handle_mcp_request(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let body = call.read_json_body(context)?;
    call.identify_caller(context, &UserClaims::default());
    match Raw::parse(&body) {
        Ok(input) => handle_messages(call, context, input),
        Err(error) => {
            call.responder.send_response(
                BAD_REQUEST,
                JSON,
                server::build_parse_error(error).as_text().as_bytes(),
            );
        }
    }
    Ok(())
}

fn handle_messages(call: &mut HttpCall, context: &RequestContext, input: Raw) {
    let messages = jsonrpc::parse_messages(input);
    let stream = prepare_stream_if_useful(call, &messages);
    let notify: Notifier = match stream.clone() {
        Some(stream) => Arc::new(move |message| stream.write(&encode_event(&message))),
        None => Arc::new(|_| {}),
    };

    let session_id = call
        .request
        .get_header(SESSION_HEADER)
        .filter(|_| stream.is_some());
    let legacy_modes = session_id.map_or_default(elicitation::parse_session_id);

    let mut status = OK;
    let mut responses = Vec::new();
    for message in messages {
        let (response, message_status) = match message {
            RpcMessage::Request(request) => {
                handle_rpc_request(call, context, &request, notify.clone(), legacy_modes)
            }
            RpcMessage::Invalid { id } => (server::build_invalid_request_error(id), BAD_REQUEST),
            RpcMessage::Response { id, result } => {
                elicitation::deliver_response(id, result, context);
                continue;
            }
            RpcMessage::Notification { .. } => continue,
        };
        responses.push(response);
        if message_status != OK {
            status = message_status;
        }
    }

    let response = jsonrpc::join_responses(input, responses);
    context.record.set_outcome(status, None);
    // Use the stream only if a notification or a keep-alive ping has already been sent on it.
    if let Some(stream) = stream
        && !stream.try_discard()
    {
        stream.finish(&response.as_ref().map_or_default(encode_event));
    } else if let Some(response) = response {
        call.responder
            .send_response(status, JSON, response.as_text().as_bytes());
    } else {
        call.responder.send_empty(ACCEPTED);
    }
}

fn prepare_stream_if_useful(call: &HttpCall, messages: &[RpcMessage]) -> Option<ResponseStream> {
    let is_long_running = messages.iter().any(|message| match message {
        RpcMessage::Request(request) => server::is_long_running(request),
        _ => false,
    });
    let accepts_events = call
        .request
        .get_header("accept")
        .is_some_and(|types| types.contains(sse::MIME));
    (is_long_running && accepts_events).then(|| {
        call.responder
            .prepare_stream(sse::MIME, "", || sse::PING.into())
    })
}

/// Handles one JSON-RPC `request`. Returns the response and the HTTP status that the MCP
/// specification requires for it.
fn handle_rpc_request(
    call: &mut HttpCall,
    context: &RequestContext,
    request: &RpcRequest,
    notify: Notifier,
    legacy_modes: ElicitationModes,
) -> (Json<'static>, u16) {
    let version = match compat::detect_http_version(request, &|name| call.request.get_header(name))
    {
        Ok(version) => version,
        Err(error) => {
            return (
                jsonrpc::build_error_response(request.id, &error),
                BAD_REQUEST,
            );
        }
    };
    let (bridge, key) = (call.bridge, &context.caller.key_name);
    match &*request.method {
        "initialize" => {
            let modes = ElicitationModes::from_capabilities(request.params.get("capabilities"));
            if let Some(session_id) = elicitation::build_session_id(modes) {
                call.responder.add_header(SESSION_HEADER, &session_id);
            }
        }
        // This request never completes, so shutdown must not wait for it.
        "subscriptions/listen" => call.shutdown_guard = None,
        "ping" | "server/discover" => {}
        _ => drop(bridge.wait_for_snapshot(key, &context.cancel)),
    }

    let server = McpServer {
        name: "flybridge",
        is_gateway: true,
        approval_mode: bridge.get_owner_snapshot().settings.tools.approval,
        catalog: &|| bridge.get_snapshot(key).catalog.clone(),
    };
    let result = server.handle_request(
        request,
        &Peer {
            version,
            context,
            notify,
            legacy_modes,
        },
    );
    let status = match &result {
        Err(error) if error.code == METHOD_NOT_FOUND && version.is_modern() => NOT_FOUND,
        _ => OK,
    };
    (jsonrpc::build_response(request.id, &result), status)
}

fn encode_event(message: &Json) -> String {
    let mut text = String::new();
    sse::write_event(&mut text, Some("message"), message);
    text
}
