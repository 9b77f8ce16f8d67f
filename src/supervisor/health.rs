//! Detects an unresponsive server or a silently dropped connection.

use super::state::ManagedServer;
use crate::config::servers::TransportConfig;
use crate::mcp::client::McpClient;
use crate::util::error::{Error, ErrorKind};
use std::time::Duration;

const CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// A server behind HTTPS is usually somebody else's, and may count requests.
const HOSTED_CHECK_INTERVAL: Duration = Duration::from_secs(300);

const PING_TIMEOUT: Duration = Duration::from_secs(5);

pub fn get_check_interval(server: &ManagedServer) -> Duration {
    match &server.config.transport {
        Ok(TransportConfig::Remote(remote)) if remote.url.is_https() => HOSTED_CHECK_INTERVAL,
        _ => CHECK_INTERVAL,
    }
}

/// Pings `server`, and closes the connection if it is unreachable or no message arrives in time.
pub fn check_health(server: &ManagedServer, client: &McpClient) {
    let had_failed_call =
        std::mem::take(&mut client.get_dispatcher().events.lock().needs_health_check);
    let is_in_use = server.get_idle_time().is_zero();
    if !had_failed_call && is_in_use {
        return;
    }
    // Many servers handle requests sequentially, so a ping waits behind in-flight calls.
    let timeout = if is_in_use {
        server.get_call_timeout().max(PING_TIMEOUT)
    } else {
        PING_TIMEOUT
    };
    let previous_message_count = client.get_dispatcher().received_count();
    let Err(error) = client.send_ping(&server.stop.with_timeout(timeout)) else {
        return;
    };
    let dispatcher = client.get_dispatcher();
    if error.kind == ErrorKind::Unreachable {
        dispatcher.close(error);
    } else if error.kind == ErrorKind::TimedOut
        && dispatcher.received_count() == previous_message_count
    {
        dispatcher.close(Error::peer(format!(
            "the server has not answered a ping in {timeout:?}"
        )));
    }
}
