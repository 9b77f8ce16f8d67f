//! Starts or connects to one server, and detects its transport and handshake mode.

use super::child::ChildContext;
use super::install::{self, Installation};
use super::state::ManagedServer;
use crate::config::servers::{Program, Remote, RemoteTransport, TransportConfig};
use crate::log;
use crate::mcp::client::McpClient;
use crate::mcp::client::handshake;
use crate::mcp::client::handshake::HandshakeMode;
use crate::mcp::client::transport::{Endpoint, http_sse, stdio, streamable_http};
use crate::sandbox::{Purpose, Report, Sandbox};
use crate::util::error::{Error, ErrorKind, Result};
use std::sync::Arc;
use std::time::Duration;

pub struct Launcher<'a> {
    server: &'a ManagedServer,
    transport_config: &'a TransportConfig,
    /// Applies to a child process. Once it is detected as legacy, restarts skip the probe.
    handshake_mode: HandshakeMode,
    child_context: Option<ChildContext>,
    /// The resources of the running program.
    installation: Option<Installation>,
    sandbox: Option<Sandbox>,
}

impl<'a> Launcher<'a> {
    pub fn new(server: &'a ManagedServer, transport_config: &'a TransportConfig) -> Launcher<'a> {
        Launcher {
            server,
            transport_config,
            handshake_mode: HandshakeMode::Probe,
            child_context: None,
            installation: None,
            sandbox: None,
        }
    }

    /// Connects to the server. `timeout` applies per handshake; installation has a separate
    /// timeout.
    pub fn connect(&mut self, timeout: Duration) -> Result<McpClient> {
        match self.transport_config {
            TransportConfig::Program(program) => self.connect_to_program(program, timeout),
            TransportConfig::Remote(remote) => self.connect_to_remote(remote, timeout),
        }
    }

    fn connect_to_program(&mut self, program: &Program, timeout: Duration) -> Result<McpClient> {
        let context = match &self.child_context {
            Some(context) => context,
            None => self.child_context.insert(ChildContext::new(self.server)?),
        };
        let (program, installation) = install::prepare_program(self.server, context, program)?;
        let path = installation
            .as_ref()
            .map(|installation| installation.path.as_path());
        let sandbox = context.prepare_sandbox(&program, path, Purpose::Server)?;
        self.installation = installation;
        self.publish_report(&sandbox.report);
        let sandbox = self.sandbox.insert(sandbox);
        let start = |mode| {
            let command = sandbox.build_command();
            let cancel = self.server.stop.with_timeout(timeout);
            handshake::connect(
                |dispatcher| stdio::open_transport(command, dispatcher),
                mode,
                &cancel,
            )
        };
        let client = match start(self.handshake_mode) {
            Err(error)
                if self.handshake_mode == HandshakeMode::Probe
                    && is_possible_probe_crash(&error) =>
            {
                start(HandshakeMode::Legacy)?
            }
            client => client?,
        };
        self.handshake_mode = if client.version.is_modern() {
            HandshakeMode::Probe
        } else {
            HandshakeMode::Legacy
        };
        Ok(client)
    }

    /// Also logs the limitations in `report`, unless the previous start had the same ones.
    fn publish_report(&self, report: &Arc<Report>) {
        let previous = self
            .server
            .state
            .lock()
            .status
            .sandbox
            .replace(report.clone());
        let limitations = report.list_limitations();
        if previous.is_none_or(|previous| previous.list_limitations() != limitations) {
            for limitation in limitations {
                log!(
                    Warn,
                    "server {:?}: {limitation}",
                    self.server.config.display_name
                );
            }
        }
    }

    fn connect_to_remote(&self, remote: &Remote, timeout: Duration) -> Result<McpClient> {
        let first_error = match self.try_transport(remote, remote.first_transport, timeout) {
            Err(error) if is_transport_mismatch(&error) => error,
            result => return result,
        };
        let other = match remote.first_transport {
            RemoteTransport::StreamableHttp => RemoteTransport::Sse,
            RemoteTransport::Sse => RemoteTransport::StreamableHttp,
        };
        match self.try_transport(remote, other, timeout) {
            // If both transports fail, report the error of the configured transport.
            Err(error) if is_transport_mismatch(&error) => Err(first_error),
            result => result,
        }
    }

    fn try_transport(
        &self,
        remote: &Remote,
        transport: RemoteTransport,
        timeout: Duration,
    ) -> Result<McpClient> {
        let endpoint = Endpoint {
            http: self.server.environment.http.clone(),
            remote: remote.clone(),
            authorizer: self.server.authorizer.clone(),
        };
        let cancel = self.server.stop.with_timeout(timeout);
        match transport {
            RemoteTransport::StreamableHttp => handshake::connect(
                |dispatcher| Ok(streamable_http::open_transport(endpoint, dispatcher)),
                HandshakeMode::Probe,
                &cancel,
            ),
            // This transport predates the modern revision.
            RemoteTransport::Sse => handshake::connect(
                |dispatcher| http_sse::open_transport(endpoint, dispatcher),
                HandshakeMode::Legacy,
                &cancel,
            ),
        }
    }
}

fn is_possible_probe_crash(error: &Error) -> bool {
    !matches!(error.kind, ErrorKind::TimedOut | ErrorKind::Cancelled)
}

/// A session cannot expire during its handshake, so `SessionExpired` (404) indicates a wrong URL.
fn is_transport_mismatch(error: &Error) -> bool {
    matches!(
        error.kind,
        ErrorKind::TransportMismatch | ErrorKind::SessionExpired
    )
}
