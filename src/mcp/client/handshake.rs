//! Opens a connection and negotiates the protocol revision.
//!
//! The client probes with `server/discover`, which only a modern server implements. Any other
//! outcome, including a timeout, indicates a legacy server, and the client falls back to
//! `initialize`. See MCP 2026-07-28, Versioning.

use super::connection::{Connection, McpRequest};
use super::dispatcher::Dispatcher;
use super::session::McpClient;
use super::transport::Transport;
use crate::codec::json::{Json, Raw};
use crate::codec::jsonrpc::RpcError;
use crate::mcp::version;
use crate::mcp::version::{UNSUPPORTED_VERSION, Version};
use crate::object;
use crate::tool::elicitation::ElicitationModes;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use std::sync::Arc;
use std::time::Duration;

/// Some old stdio servers never respond to the probe. A short timeout is safe: a slow modern server
/// rejects the subsequent `initialize`, and is then probed again.
const STDIO_PROBE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum HandshakeMode {
    /// Tries the modern revision first. Some old stdio servers crash on the probe.
    Probe,
    /// Sends `initialize` without a probe.
    Legacy,
}

pub fn connect(
    open_transport: impl FnOnce(&Arc<Dispatcher>) -> Result<Box<dyn Transport>>,
    mode: HandshakeMode,
    cancel: &Cancel,
) -> Result<McpClient> {
    let dispatcher = Arc::default();
    let mut connection = Connection::new(open_transport(&dispatcher)?, dispatcher);
    match perform_handshake(&mut connection, mode, cancel) {
        Ok((version, server_info)) => Ok(McpClient::new(connection, version, server_info)),
        Err(mut error) => {
            if error.kind == ErrorKind::TimedOut {
                error.message = format!(
                    "the server did not respond to the handshake ({})",
                    error.message
                );
                error = connection.transport.with_stderr(error);
            }
            connection.close();
            Err(error)
        }
    }
}

/// The negotiated revision, and the result of `server/discover` or `initialize`.
type HandshakeResult = (Version, Json<'static>);

fn perform_handshake(
    connection: &mut Connection,
    mode: HandshakeMode,
    cancel: &Cancel,
) -> Result<HandshakeResult> {
    if mode == HandshakeMode::Probe
        && let Some(negotiated) = probe_modern_version(connection, cancel)?
    {
        return Ok(negotiated);
    }
    initialize_session(connection, cancel)
}

enum Discovery {
    Modern(HandshakeResult),
    /// The server rejected the requested revision, but listed it as supported.
    Retry,
    Legacy,
}

/// Probes for the modern revision. Returns `None` for a legacy server.
fn probe_modern_version(
    connection: &mut Connection,
    cancel: &Cancel,
) -> Result<Option<HandshakeResult>> {
    let probe_cancel = if connection.transport.is_streamable_http() {
        cancel.clone()
    } else {
        cancel.with_timeout(STDIO_PROBE_TIMEOUT)
    };
    let mut discovery = send_discover(connection, &probe_cancel)?;
    if matches!(discovery, Discovery::Retry) {
        discovery = send_discover(connection, cancel)?;
    }
    match discovery {
        Discovery::Modern(negotiated) => Ok(Some(negotiated)),
        Discovery::Retry | Discovery::Legacy => cancel.check().map(|()| None),
    }
}

fn send_discover(connection: &mut Connection, cancel: &Cancel) -> Result<Discovery> {
    connection.version = Some(Version::MODERN);
    match connection.send_request(
        &McpRequest::new("server/discover", Raw::EMPTY_OBJECT),
        cancel,
    ) {
        Ok(Ok(result))
            if Version::MODERN.is_listed_in(result.as_raw().get("supportedVersions")) =>
        {
            Ok(Discovery::Modern((Version::MODERN, result)))
        }
        Ok(Err(error)) if is_modern_version_required(&error) => Ok(Discovery::Retry),
        // These errors are independent of the revision, so `initialize` would also fail.
        Err(error)
            if matches!(
                error.kind,
                ErrorKind::Unreachable | ErrorKind::McpKeyRejected | ErrorKind::LoginRequired
            ) =>
        {
            Err(error)
        }
        _ => Ok(Discovery::Legacy),
    }
}

fn is_modern_version_required(error: &RpcError) -> bool {
    let lists_modern = |data: &Json| Version::MODERN.is_listed_in(data.as_raw().get("supported"));
    error.code == UNSUPPORTED_VERSION && error.data.as_ref().is_some_and(lists_modern)
}

/// MCP 2025-11-25, Lifecycle, "Initialization".
fn initialize_session(connection: &mut Connection, cancel: &Cancel) -> Result<HandshakeResult> {
    connection.version = None;
    let params = object! {
        "protocolVersion": Version::NEWEST_LEGACY,
        "capabilities": ElicitationModes::ALL.to_capabilities(),
        "clientInfo": version::build_implementation_info("flybridge"),
    };
    let result =
        match connection.send_request(&McpRequest::new("initialize", params.as_raw()), cancel)? {
            Ok(result) => result,
            Err(error) => {
                if error.code == UNSUPPORTED_VERSION
                    && let Discovery::Modern(negotiated) = send_discover(connection, cancel)?
                {
                    return Ok(negotiated);
                }
                cancel.check()?;
                let message = format!("the server rejected `initialize`: {}", error.message);
                return Err(Error::new(ErrorKind::TransportMismatch, message));
            }
        };
    let version = parse_negotiated_version(result.as_raw().get("protocolVersion"))?;
    connection.version = Some(version);
    connection.send_notification("notifications/initialized", Raw::NULL)?;
    Ok((version, result))
}

fn parse_negotiated_version(name: Raw) -> Result<Version> {
    // Early servers report the draft date of the first revision.
    if name.equals_str("2024-10-07") {
        return Ok(Version::V2024_11_05);
    }
    Version::parse_legacy(&name.as_string_or_empty()).ok_or_else(|| {
        let name = name.as_text();
        Error::peer(format!(
            "the server uses MCP revision {name}, which flybridge does not support"
        ))
    })
}
