//! The mock MCP server's HTTP transports: HTTP+SSE at `/events` and Streamable HTTP at `/rpc`.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};

use super::{MockServerState, TransportAction};
use crate::harness::http_server::{build_disconnect_error, is_disconnected};
use crate::harness::*;

pub(super) fn start_http_server(state: Arc<MockServerState>) -> MockHttpServer {
    let streams = Shared::<Vec<Sender<TransportAction>>>::default();
    MockHttpServer::start(move |request, socket| {
        let (out, outgoing) = mpsc::channel();
        let (path, stream) = request
            .get_path()
            .split_once("?stream=")
            .unwrap_or((request.get_path(), ""));
        match (request.get_method(), path) {
            ("GET", "/events") => {
                state.add_listener(out.clone(), None);
                let number = streams.with_lock(|streams| {
                    streams.push(out);
                    streams.len() - 1
                });
                socket.write_all(&build_sse_head().to_bytes())?;
                socket.write_all(&encode_chunk(format!(
                    "event: endpoint\r\ndata: /post?stream={number}\r\n\r\n"
                )))?;
                write_events(&outgoing, socket)
            }
            ("POST", "/post") => {
                let out =
                    streams.with_lock(|streams| streams[stream.parse::<usize>().unwrap()].clone());
                state.receive_message(request.parse_json(), out);
                write_status(socket, 202)
            }
            ("GET", "/rpc") if !state.is_modern() => {
                state.add_listener(out, None);
                socket.write_all(&build_sse_head().to_bytes())?;
                write_events(&outgoing, socket)
            }
            ("POST", "/rpc") => handle_streamable_request(&state, request, socket),
            _ => write_status(socket, 405),
        }
    })
}

fn handle_streamable_request(
    state: &Arc<MockServerState>,
    request: &HttpMessage,
    socket: &mut TcpStream,
) -> io::Result<()> {
    let (message, script) = (
        request.parse_json(),
        state.script.with_lock(|script| script.clone()),
    );
    let (method, modern) = (message["method"].get_text_or_empty(), state.is_modern());
    let session = format!("session-{}", script.session);
    let is_initialize = !modern && method == "initialize";
    let error_status = match request.get_header("Mcp-Session-Id") {
        _ if !request.get_header("Accept").contains("text/event-stream") => Some(406),
        _ if is_initialize => None,
        _ if request.get_header("MCP-Protocol-Version") != script.revision => Some(400),
        _ if modern => (request.get_header("Mcp-Method") != method).then_some(400),
        "" => Some(400),
        id => (id != session).then_some(404),
    };
    if let Some(status) = error_status {
        return write_status(socket, status);
    }
    let (out, outgoing) = mpsc::channel();
    state.receive_message(message.clone(), out);
    if method.is_empty() || message.get("id").is_none() {
        return write_status(socket, 202);
    }
    let add_session_header = |head: HttpMessage| {
        if is_initialize {
            head.with_header("Mcp-Session-Id", &session)
        } else {
            head
        }
    };
    if script.plain_json && method != "subscriptions/listen" {
        let Some(TransportAction::JsonRpc(last)) = outgoing.iter().last() else {
            return Err(build_disconnect_error());
        };
        return socket.write_all(
            &add_session_header(HttpMessage::new_response(200))
                .with_json_body(last)
                .to_bytes(),
        );
    }
    socket.write_all(&add_session_header(build_sse_head()).to_bytes())?;
    write_events(&outgoing, socket).inspect_err(|_| {
        // In the stateless revision, closing the response is the cancellation.
        if modern && method == "tools/call" && is_disconnected(socket) {
            state
                .received_messages
                .with_lock(|messages| messages.push(json!({"method": "notifications/cancelled"})));
        }
    })
}

/// Writes messages as server-sent events until the channel closes or the bridge disconnects.
fn write_events(outgoing: &Receiver<TransportAction>, socket: &mut TcpStream) -> io::Result<()> {
    loop {
        match outgoing.recv_timeout(POLL_INTERVAL) {
            Ok(TransportAction::JsonRpc(message)) => {
                socket.write_all(&encode_chunk(format!("data: {message}\r\n\r\n")))?;
            }
            Ok(TransportAction::Close) => return Err(build_disconnect_error()),
            Err(RecvTimeoutError::Disconnected) => return socket.write_all(&encode_chunk("")),
            _ if is_disconnected(socket) => return Err(build_disconnect_error()),
            _ => {}
        }
    }
}

fn build_sse_head() -> HttpMessage {
    HttpMessage::new_streaming_response("text/event-stream")
}

fn write_status(socket: &mut TcpStream, status: u16) -> io::Result<()> {
    socket.write_all(&HttpMessage::new_response(status).to_bytes())
}
