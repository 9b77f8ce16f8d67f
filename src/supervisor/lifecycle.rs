//! The supervisor thread of one server: starts it, tracks its tools, and restarts it with backoff.

use super::health;
use super::launch::Launcher;
use super::state::{ManagedServer, Phase, READY_TIMEOUT, Role, START_TIMEOUT, ServerState};
use super::user_login::build_login_tool;
use crate::log;
use crate::mcp::client::McpClient;
use crate::mcp::client::dispatcher::ServerEvents;
use crate::memory::Reservation;
use crate::telemetry::metrics;
use crate::tool::ContentKind;
use crate::util::cancel::Cancel;
use crate::util::clock::Instant;
use crate::util::error::{Error, ErrorKind, Result};
use std::sync::Arc;
use std::time::Duration;

/// The backoff doubles from `MIN_BACKOFF` to `MAX_BACKOFF`.
const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// The minimum backoff when a waiting call requests an early restart.
const MIN_ON_DEMAND_BACKOFF: Duration = Duration::from_millis(400);

/// After this uptime, the backoff resets to `MIN_BACKOFF`.
const STABLE_UPTIME: Duration = Duration::from_secs(10);

/// The time for which a disconnected server remains `Restarting`, with its tools exposed.
const RESTART_GRACE_PERIOD: Duration = Duration::from_secs(30);

/// The handshake timeout doubles up to this limit, since a first `npx` run may download a lot.
const MAX_START_TIMEOUT: Duration = Duration::from_secs(240);

const LOGIN_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Rate-limits `tools/list`, in case a server sends a change notification after every listing.
const MIN_LISTING_INTERVAL: Duration = Duration::from_millis(100);

/// Supervises `server` until it is stopped. Returns immediately if its config entry is invalid.
pub fn supervise_server(server: &ManagedServer) {
    let mut launcher = match &server.config.transport {
        Ok(transport_config) => Launcher::new(server, transport_config),
        Err(error) => return server.report_failure(Phase::Failed, error),
    };
    let mut backoff = MIN_BACKOFF;
    let mut start_timeout = START_TIMEOUT;
    let mut disconnected_at = None;
    loop {
        let started = Instant::now();

        let reason = match start_server(server, &mut launcher, start_timeout) {
            Ok(client) => {
                let reason = monitor_connection(server, &client, start_timeout);
                client.close();
                let Some(reason) = reason else {
                    wait_for_start_request(server);
                    if server.stop.is_cancelled() {
                        return;
                    }
                    disconnected_at = Some(Instant::now());
                    continue;
                };
                disconnected_at = Some(Instant::now());
                if started.elapsed() > STABLE_UPTIME {
                    backoff = MIN_BACKOFF;
                }
                reason
            }
            Err(error) => {
                if error.kind == ErrorKind::TimedOut {
                    start_timeout = (2 * start_timeout).min(MAX_START_TIMEOUT);
                }
                error
            }
        };
        if server.stop.is_cancelled() {
            return;
        }
        let reason = match server.explain_denial(&reason.format_for_operator()) {
            Some(hint) => reason.with_hint(hint),
            None => reason,
        };

        if server.role == Role::Instance {
            // The user's next call creates a new instance.
            return server.report_failure(Phase::Failed, &reason);
        }
        if reason.kind == ErrorKind::LoginRequired {
            wait_for_login(server, &reason);
            if server.stop.is_cancelled() {
                return;
            }
            continue;
        }
        if disconnected_at.is_some_and(|time| time.elapsed() < RESTART_GRACE_PERIOD) {
            server.report_failure(Phase::Restarting, &reason);
        } else {
            server.report_failure(Phase::Failed, &reason);
        }
        wait_for_backoff(server, backoff);
        if server.stop.is_cancelled() {
            return;
        }
        backoff = (2 * backoff).min(MAX_BACKOFF);
        server.publish_state(|state| state.status.restarts += 1);
        metrics::record_restart(&server.config.key);
    }
}

/// Connects to `server` and publishes its tools.
fn start_server(
    server: &ManagedServer,
    launcher: &mut Launcher,
    timeout: Duration,
) -> Result<Arc<McpClient>> {
    let client = Arc::new(launcher.connect(timeout)?);
    let published = client
        .start_listening()
        .and_then(|()| publish_tools(server, &client, &server.stop.with_timeout(timeout)));
    match published {
        Ok(tool_count) => {
            let name = &server.config.display_name;
            let user_suffix = if server.role == Role::Instance {
                " for a new user"
            } else {
                ""
            };
            log!(
                Info,
                "server {name:?} is ready{user_suffix}: {tool_count} tools, MCP {}",
                client.version
            );
            Ok(client)
        }
        Err(error) => {
            client.close();
            Err(error)
        }
    }
}

/// Refreshes the tool list after each change. Returns the error that closed the connection, or
/// `None` if the server became idle.
fn monitor_connection(
    server: &ManagedServer,
    client: &Arc<McpClient>,
    timeout: Duration,
) -> Option<Error> {
    let dispatcher = client.get_dispatcher();
    let has_event = |events: &ServerEvents| {
        events.close_reason.is_some() || events.tools_changed || events.needs_health_check
    };
    while !server.stop.is_cancelled() {
        let remaining_time = get_time_until_idle(server);
        if remaining_time.is_zero() && release_if_unused(server) {
            return None;
        }
        let events = dispatcher.events.block_with_timeout(
            remaining_time.min(health::get_check_interval(server)),
            has_event,
        );
        let have_tools_changed =
            events.is_some_and(|mut events| std::mem::take(&mut events.tools_changed));
        if dispatcher.is_closed() {
            break;
        }
        if !have_tools_changed {
            if !get_time_until_idle(server).is_zero() {
                health::check_health(server, client);
            }
            continue;
        }
        if let Err(error) = publish_tools(server, client, &server.stop.with_timeout(timeout)) {
            log!(
                Debug,
                "server {:?} failed to refresh its tool list: {error}",
                server.config.display_name
            );
        }
        let _ = dispatcher.cancel.sleep(MIN_LISTING_INTERVAL);
    }
    Some(
        dispatcher
            .get_close_reason()
            .unwrap_or(Error::peer("the server was stopped")),
    )
}

/// Polls the token store until the login changes. Sends no requests to the server.
fn wait_for_login(server: &ManagedServer, reason: &Error) {
    let stamp = server.get_login_stamp();
    if server.has_user_logins() {
        // The first user to log in supplies the tools.
        let login_tool = build_login_tool(&server.config.display_name);
        server.publish_state(|state| {
            (state.status.phase, state.status.tools) = (Phase::Idle, vec![login_tool]);
        });
    } else {
        server.report_failure(Phase::NeedsLogin, reason);
    }
    while server.stop.sleep(LOGIN_POLL_INTERVAL).is_ok() && server.get_login_stamp() == stamp {}
}

fn get_time_until_idle(server: &ManagedServer) -> Duration {
    match server.config.idle_timeout {
        // A `perUser` server's configured instance is started only to list the tools.
        _ if server.config.per_user.is_some() => Duration::ZERO,
        Some(timeout) => timeout.saturating_sub(server.get_idle_time()),
        None => Duration::MAX,
    }
}

fn release_if_unused(server: &ManagedServer) -> bool {
    match server.role {
        Role::Configured => server.set_idle_if_unused(),
        Role::Instance => server.stop_if_unused(),
    }
}

fn wait_for_start_request(server: &ManagedServer) {
    log!(
        Info,
        "server {:?} is idle, and is stopped until the next call",
        server.config.display_name
    );
    server
        .state
        .block_until(|state| state.is_start_requested || server.stop.is_cancelled())
        .is_start_requested = false;
}

/// Lists and publishes the server's tools and instructions. Returns the tool count.
fn publish_tools(
    server: &ManagedServer,
    client: &Arc<McpClient>,
    cancel: &Cancel,
) -> Result<usize> {
    let tools = client
        .list_tools(cancel)
        .map_err(|error| error.with_context("cannot list its tools"))?;

    let tool_count = tools.len();
    let content_kinds = client.list_content_kinds();

    // Many servers declare resources but have none, and two unusable tools would confuse a model.
    let has_resources = content_kinds.contains(&ContentKind::Resources)
        && client
            .list_resources(&cancel.with_timeout(READY_TIMEOUT), &Reservation::default())
            .is_ok_and(|resources| !resources.is_empty());

    server.publish_state(|state| {
        state.client = Some(client.clone());
        state.tools_stale_at = client.get_tool_list_ttl().map(|ttl| Instant::now() + ttl);
        state.status.phase = Phase::Ready;
        state
            .status
            .last_error
            .take_if(|error| error.kind == ErrorKind::LoginRequired);
        state.status.tools = tools;
        state.status.has_resources = has_resources;
        state.status.content_kinds = content_kinds;
        state.status.instructions = client.get_instructions();
    });
    Ok(tool_count)
}

/// Waits for `duration`. Returns early if a call requests the server or the server is stopped.
fn wait_for_backoff(server: &ManagedServer, duration: Duration) {
    let deadline = server.stop.with_timeout(duration);
    if deadline.sleep(duration.min(MIN_ON_DEMAND_BACKOFF)).is_err() {
        return;
    }
    if let Ok(mut state) = server
        .state
        .wait_until(&deadline, |state: &ServerState| state.is_start_requested)
    {
        state.is_start_requested = false;
    }
}
