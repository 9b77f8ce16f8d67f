//! State shared between a server's supervisor thread and the requests that use the server.

use crate::config::servers::{ServerConfig, TransportConfig};
use crate::config::settings::Settings;
use crate::log;
use crate::mcp::client::McpClient;
use crate::net::HttpClient;
use crate::oauth::{Account, Authorizer, WriteFailure};
use crate::sandbox;
use crate::tool::ContentKind;
use crate::tool::ToolSpec;
use crate::util::cancel::Cancel;
use crate::util::clock::Instant;
use crate::util::error::Error;
use crate::util::sync::Monitor;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

/// The maximum time that a tool call or a chat request waits for a starting server.
pub const READY_TIMEOUT: Duration = Duration::from_secs(5);

/// The timeout of the first handshake. After it, the bridge no longer reports that it is starting.
pub const START_TIMEOUT: Duration = Duration::from_secs(30);

/// State shared by all servers.
pub struct Environment {
    pub http: Arc<HttpClient>,
    pub run_mode: RunMode,
    /// Incremented whenever any server's status changes.
    pub generation: Monitor<u64>,
    pub threads: Mutex<Vec<(Arc<ManagedServer>, JoinHandle<()>)>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RunMode {
    /// `flybridge serve`.
    Service,
    /// A short-lived command, which starts no background work such as a refresh of `@latest`.
    OneShot,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A server defined in the config.
    Configured,
    /// One user's instance of a `perUser` server. It is never restarted, and is in no catalog.
    Instance,
}

pub struct ManagedServer {
    pub config: ServerConfig,
    pub role: Role,
    /// The sanitized name of the user, for `Role::Instance`.
    pub user: Option<String>,
    /// The settings at the time the server was started.
    pub settings: Arc<Settings>,
    pub environment: Arc<Environment>,
    /// Present for a remote server that may require an OAuth login.
    pub authorizer: Option<Arc<Authorizer>>,
    pub created: Instant,
    pub state: Monitor<ServerState>,
    /// Cancelled when the server is permanently stopped.
    pub stop: Cancel,
}

#[derive(Default)]
pub struct ServerState {
    pub status: ServerStatus,
    pub client: Option<Arc<McpClient>>,
    /// True if a call is waiting for the server, which shortens the restart backoff.
    pub is_start_requested: bool,
    /// The login stamp and the error of the last call that failed because a login was required.
    pub login_error: Option<(String, Error)>,
    usage_count: usize,
    last_used: Option<Instant>,
    /// The expiry time of the tool list. Set only for a server that sends no change notifications.
    pub tools_stale_at: Option<Instant>,
}

/// A guard that prevents its server from becoming idle until the guard is dropped.
pub struct UsageGuard(pub Arc<ManagedServer>);

impl Drop for UsageGuard {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.usage_count -= 1;
        state.last_used = Some(Instant::now());
    }
}

#[derive(Clone, Default)]
pub struct ServerStatus {
    pub phase: Phase,
    /// The unfiltered tools. The bridge applies the filter, so changing it requires no restart.
    pub tools: Vec<Arc<ToolSpec>>,
    pub instructions: String,
    /// True if the server lists at least one resource or template.
    pub has_resources: bool,
    /// The kinds that the server declares.
    pub content_kinds: Vec<ContentKind>,
    /// The sandbox of the latest start. `None` for a remote server.
    pub sandbox: Option<Arc<sandbox::Report>>,
    pub restarts: u64,
    pub last_error: Option<Error>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Starting,
    Ready,
    /// Stopped after the idle timeout. The tools remain exposed, and the next call starts the
    /// server.
    Idle,
    /// Recently disconnected. The tools remain exposed, so a fast restart is transparent to
    /// clients.
    Restarting,
    /// No tools are exposed. Starting is retried unless the config entry is invalid.
    Failed,
    /// Starting is not retried until a user logs in.
    NeedsLogin,
}

impl Phase {
    pub fn is_healthy(self) -> bool {
        matches!(self, Phase::Ready | Phase::Idle)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Phase::Starting => "starting",
            Phase::Ready => "ready",
            Phase::Idle => "asleep",
            Phase::Restarting => "restarting",
            Phase::Failed => "failed",
            Phase::NeedsLogin => "needs_login",
        }
    }
}

impl ManagedServer {
    /// `user` is set for one user's instance.
    pub fn new(
        config: ServerConfig,
        user: Option<String>,
        settings: &Arc<Settings>,
        environment: Arc<Environment>,
    ) -> ManagedServer {
        let account = match &config.transport {
            Ok(TransportConfig::Remote(remote)) => Account::new(
                &config.key,
                remote,
                user.as_deref(),
                settings,
                &environment.http,
            ),
            Ok(TransportConfig::Program(_)) | Err(_) => None,
        };
        let write_failure = match environment.run_mode {
            RunMode::Service => WriteFailure::Buffer,
            RunMode::OneShot => WriteFailure::Fail,
        };
        ManagedServer {
            authorizer: account.map(|account| Authorizer::new(account, write_failure).into()),
            config,
            role: if user.is_some() {
                Role::Instance
            } else {
                Role::Configured
            },
            user,
            settings: settings.clone(),
            environment,
            created: Instant::now(),
            state: Monitor::default(),
            stop: Cancel::default(),
        }
    }

    /// Applies `change` under the generation lock, so that a thread that observes the new status
    /// also observes the new generation, and does not reuse a stale catalog.
    pub fn publish_state(&self, change: impl FnOnce(&mut ServerState)) {
        self.environment.generation.update(|generation| {
            self.state.update(change);
            *generation += u64::from(self.role == Role::Configured);
        });
    }

    /// Returns a usage guard, or `None` if the server is permanently stopped.
    pub fn acquire_usage_guard(self: &Arc<ManagedServer>) -> Option<UsageGuard> {
        let mut state = self.state.lock();
        if self.stop.is_cancelled() {
            return None;
        }
        state.usage_count += 1;
        Some(UsageGuard(self.clone()))
    }

    /// Returns the time since the last use, or zero while the server is in use.
    pub fn get_idle_time(&self) -> Duration {
        let state = self.state.lock();
        match state.usage_count {
            0 => state.last_used.unwrap_or(self.created).elapsed(),
            _ => Duration::ZERO,
        }
    }

    /// Sets the phase to `Idle` unless the server is in use. Returns true if the phase was set.
    pub fn set_idle_if_unused(&self) -> bool {
        let mut is_unused = false;
        self.publish_state(|state| {
            is_unused = state.usage_count == 0;
            if is_unused {
                state.is_start_requested = false;
                state.client = None;
                state.status.phase = Phase::Idle;
            }
        });
        is_unused
    }

    /// Stops the server unless it is in use. Returns true if it was stopped.
    pub fn stop_if_unused(&self) -> bool {
        let state = self.state.lock();
        if state.usage_count > 0 {
            return false;
        }
        self.stop.cancel();
        drop(state);
        self.request_stop();
        true
    }

    pub fn has_user_logins(&self) -> bool {
        self.authorizer
            .as_ref()
            .is_some_and(|authorizer| authorizer.account.is_per_user())
    }

    /// Returns a value that changes with each login.
    pub fn get_login_stamp(&self) -> String {
        self.authorizer
            .as_ref()
            .map_or_default(|authorizer| authorizer.account.read_access_token())
    }

    /// Returns a hint if `output`, from the server, looks like a denial by its sandbox.
    pub fn explain_denial(&self, output: &str) -> Option<String> {
        let report = self.state.lock().status.sandbox.clone()?;
        report.explain_denial(output)
    }

    pub fn get_call_timeout(&self) -> Duration {
        self.settings
            .tools
            .timeout
            .max(self.config.timeout.unwrap_or_default())
    }

    /// Logs and publishes a failure. `phase` is `Restarting`, `Failed` or `NeedsLogin`.
    pub fn report_failure(&self, phase: Phase, reason: &Error) {
        // An unavailable server returns the same error on every retry, so it is logged only once.
        let is_new = self.state.lock().status.last_error.as_ref() != Some(reason);
        if is_new || phase == Phase::Restarting {
            log!(
                Warn,
                "server {:?}: {}",
                self.config.display_name,
                reason.format_for_operator()
            );
        }
        self.publish_state(|state| {
            state.client = None;
            state.status.phase = phase;
            state.status.last_error = Some(reason.clone());
            if phase != Phase::Restarting {
                state.status.tools.clear();
                state.status.instructions.clear();
                state.status.has_resources = false;
            }
        });
    }

    /// Signals the supervisor thread to stop the server and exit. Does not block.
    pub fn request_stop(&self) {
        self.stop.cancel();
        // `update` also wakes the thread if it is waiting in its backoff.
        if let Some(client) = self.state.update(|state| state.client.clone()) {
            client
                .get_dispatcher()
                .close(Error::peer("the server was stopped"));
        }
    }
}
