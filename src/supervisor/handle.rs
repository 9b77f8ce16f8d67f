//! The interface through which requests use a server.

use super::child_env;
use super::held_calls::HeldCalls;
use super::instances::Instances;
use super::state::{
    ManagedServer, Phase, READY_TIMEOUT, Role, START_TIMEOUT, ServerState, ServerStatus, UsageGuard,
};
use super::user_login;
use crate::codec::json::{Json, Raw};
use crate::config::servers::ServerConfig;
use crate::config::settings::Settings;
use crate::mcp::client::{ClientStep, McpClient};
use crate::tool::elicitation::{Answer, CallStep};
use crate::tool::result::build_text_result;
use crate::tool::{CallContext, Tool, ToolSpec};
use crate::types::context::Caller;
use crate::util::cancel::Cancel;
use crate::util::clock::Instant;
use crate::util::error::{Error, ErrorKind, Result};
use crate::{log, object};
use std::sync::Arc;

/// Progress notifications reset a call's timeout, up to a total of this multiple of the timeout.
const MAX_TIMEOUT_FACTOR: u32 = 10;

/// A longer error result is not searched for a sandbox denial.
const MAX_DENIAL_BYTES: usize = 16 << 10;

/// A handle to a running server. Dropping the handle stops the server.
///
/// Each of the server's catalog entries references the handle, and each request references its
/// catalog. In-flight requests can therefore finish after a reload removes the server.
pub struct ServerHandle {
    server: Arc<ManagedServer>,
    instances: Instances,
    held_calls: HeldCalls,
}

impl ServerHandle {
    pub(super) fn new(server: Arc<ManagedServer>) -> ServerHandle {
        ServerHandle {
            server,
            instances: Instances::default(),
            held_calls: HeldCalls::default(),
        }
    }

    pub fn get_config(&self) -> &ServerConfig {
        &self.server.config
    }

    /// Returns true if the server is equivalent to one started with `config` and `settings`.
    pub fn matches_config(&self, config: &ServerConfig, settings: &Settings) -> bool {
        let current = &self.server.settings;
        let sandbox = self.server.state.lock().status.sandbox.clone();
        self.server.config == *config
            && !sandbox.is_some_and(|report| report.is_outdated())
            && current.tools.timeout == settings.tools.timeout
            && child_env::get_forwarded_settings(current)
                == child_env::get_forwarded_settings(settings)
    }

    pub fn get_status(&self) -> ServerStatus {
        self.server.state.lock().status.clone()
    }

    /// Like `get_status`, but also reports `NeedsLogin` if only some calls required a login.
    pub fn get_display_status(&self) -> ServerStatus {
        let mut status = self.get_status();
        let login_error = self.server.state.lock().login_error.clone();
        if let Some((_, error)) =
            login_error.filter(|(stamp, _)| *stamp == self.server.get_login_stamp())
        {
            (status.phase, status.last_error) = (Phase::NeedsLogin, Some(error));
        }
        status
    }

    /// Returns the number of running instances, or `None` unless the server is `perUser`.
    pub fn count_users(&self) -> Option<usize> {
        self.get_config()
            .per_user
            .as_ref()
            .map(|_| self.instances.count_running())
    }

    pub fn get_phase(&self) -> Phase {
        self.server.state.lock().status.phase
    }

    /// Returns true if the server is starting and `START_TIMEOUT` has not elapsed.
    pub fn is_starting(&self) -> bool {
        self.get_phase() == Phase::Starting && self.server.created.elapsed() < START_TIMEOUT
    }

    pub fn create_tool(self: &Arc<ServerHandle>, spec: &Arc<ToolSpec>) -> Arc<dyn Tool> {
        Arc::new(McpTool {
            server: self.clone(),
            spec: spec.clone(),
        })
    }

    /// Runs `request` against the server within `TOOL_TIMEOUT`. Retries once, and only if the
    /// server is known not to have executed the request.
    pub(super) fn run_with_client<T>(
        &self,
        context: &CallContext,
        request: impl Fn(&McpClient, &CallContext) -> Result<T>,
    ) -> Result<T> {
        let timeout = self.server.get_call_timeout();
        let overall_deadline = context
            .cancel
            .with_timeout(timeout.saturating_mul(MAX_TIMEOUT_FACTOR));
        let cancel = overall_deadline.with_timeout(timeout);
        let on_progress = |report: Raw| {
            cancel.reset_timeout();
            context.on_progress.inspect(|callback| callback(report));
        };
        let context = CallContext {
            cancel: cancel.clone(),
            on_progress: Some(&on_progress),
            ..context.clone()
        };
        let attempt = || {
            let guard = self.acquire_usage_guard(&context.request.caller)?;
            let client = wait_for_client(&guard.0, &context.cancel)?;
            let result = request(&client, &context);
            drop(guard);
            match result.as_ref().map_err(|error| (&error.kind, error)) {
                Err((ErrorKind::TimedOut | ErrorKind::Unreachable, _)) => client
                    .get_dispatcher()
                    .events
                    .update(|events| events.needs_health_check = true),
                Err((ErrorKind::LoginRequired, error)) if !self.server.has_user_logins() => {
                    let login_error = (self.server.get_login_stamp(), error.clone());
                    self.server.state.lock().login_error = Some(login_error);
                }
                _ => {}
            }
            result
        };

        let mut result = attempt();
        if result.as_ref().is_err_and(Error::is_unsent) {
            result = attempt();
        }
        if result.is_err()
            && let Err(timeout) = context.cancel.check()
            && timeout.kind == ErrorKind::TimedOut
        {
            return Err(
                Error::timed_out(format!("the call {timeout} (TOOL_TIMEOUT)"))
                    .with_hint("it was cancelled, but may have had an effect"),
            );
        }
        result
    }

    fn acquire_usage_guard(&self, caller: &Caller) -> Result<UsageGuard> {
        match &self.get_config().per_user {
            Some(per_user) => self
                .instances
                .acquire_instance(caller, &self.server, per_user),
            None => self
                .server
                .acquire_usage_guard()
                .ok_or_else(|| build_not_running_error(&self.server)),
        }
    }
}

/// Returns the connected client. Starts an idle server, and waits up to `READY_TIMEOUT` for a
/// restarting server.
fn wait_for_client(server: &ManagedServer, cancel: &Cancel) -> Result<Arc<McpClient>> {
    let get_connected_client = |state: &mut ServerState| {
        let client = state
            .client
            .clone()
            .filter(|client| !client.get_dispatcher().is_closed());
        state.is_start_requested = client.is_none();
        // A stale list is refreshed on use, not on a timer (MCP 2026-07-28, Caching).
        if state
            .tools_stale_at
            .take_if(|expiry| *expiry < Instant::now())
            .is_some()
        {
            client.as_ref()?.get_dispatcher().mark_tools_changed();
        }
        client
    };
    let phase = {
        let mut state = server.state.lock();
        if let Some(client) = get_connected_client(&mut state) {
            return Ok(client);
        }
        state.status.phase
    };
    // Wake the supervisor thread so that it observes `is_start_requested`.
    server.state.update(|_| ());

    let starts_on_demand = phase == Phase::Idle || server.role == Role::Instance;
    let timeout = if starts_on_demand {
        cancel.clone()
    } else {
        cancel.with_timeout(READY_TIMEOUT)
    };
    let outcome = server.state.wait_for(&timeout, |state| {
        let has_failed = starts_on_demand
            && matches!(
                state.status.phase,
                Phase::Failed | Phase::Restarting | Phase::NeedsLogin
            );
        get_connected_client(state)
            .map(Some)
            .or((has_failed || server.stop.is_cancelled()).then_some(None))
    });
    cancel.check()?;
    outcome
        .ok()
        .flatten()
        .ok_or_else(|| build_not_running_error(server))
}

fn build_not_running_error(server: &ManagedServer) -> Error {
    let name = &server.config.display_name;
    let last_error = server.state.lock().status.last_error.clone();
    if let Some(error) = last_error
        .clone()
        .filter(|error| error.kind == ErrorKind::LoginRequired && server.has_user_logins())
    {
        return error;
    }
    let reason = last_error.map_or_default(|error| error.message);
    Error::peer(format!("the server {name:?} is not running: {reason}"))
}

impl Drop for ServerHandle {
    fn drop(&mut self) {
        self.server.request_stop();
    }
}

/// A tool provided by an MCP server.
struct McpTool {
    server: Arc<ServerHandle>,
    spec: Arc<ToolSpec>,
}

impl Tool for McpTool {
    fn call(&self, arguments: Raw, context: &CallContext) -> Result<Json<'static>> {
        ClientStep::Step(self.advance_call(arguments, None, context)?).into_result()
    }

    fn advance_call(
        &self,
        arguments: Raw,
        answer: Option<&Answer>,
        context: &CallContext,
    ) -> Result<CallStep<Json<'static>>> {
        let ServerHandle {
            held_calls, server, ..
        } = &*self.server;
        let answer = user_login::take_login_answer(answer)?;
        let step = self.server.run_with_client(context, |client, context| {
            if self.spec.name == user_login::LOGIN_TOOL && server.has_user_logins() {
                return publish_user_tools(server, client, context);
            }
            if let Some(answer) = answer
                && let Some(call) = held_calls.take_call(&answer.elicitation)?
            {
                return client.resume_call(call, answer.result.clone(), context);
            }
            client.call_tool(&self.spec, arguments, answer, context)
        });
        if step
            .as_ref()
            .is_err_and(|error| error.kind == ErrorKind::LoginRequired)
            && server.has_user_logins()
        {
            return user_login::request_login(server, context).map(CallStep::Suspended);
        }
        match step? {
            ClientStep::Step(CallStep::Done(result)) => Ok(CallStep::Done(
                add_denial_hint(result.as_raw(), server).unwrap_or(result),
            )),
            ClientStep::Step(suspended) => Ok(suspended),
            ClientStep::Open(call, params) => {
                let caller = &context.request.caller;
                let guard = self.server.acquire_usage_guard(caller)?;
                held_calls
                    .hold_call(call, params, caller, guard)
                    .map(CallStep::Suspended)
            }
        }
    }
}

/// Makes the tools that a user's `client` lists those of `server`, for which the owner has no
/// login.
fn publish_user_tools(
    server: &ManagedServer,
    client: &McpClient,
    context: &CallContext,
) -> Result<ClientStep> {
    let tools = client.list_tools(&context.cancel)?;
    server.publish_state(|state| state.status.tools = tools);
    let text =
        "The user is logged in. The server's tools are available from the user's next message.";
    Ok(ClientStep::Step(CallStep::Done(build_text_result(text))))
}

/// Returns `result` with a hint, if it is an error that the server's sandbox may have caused.
fn add_denial_hint(result: Raw, server: &ManagedServer) -> Option<Json<'static>> {
    if result.as_text().len() > MAX_DENIAL_BYTES || result.get("isError").as_bool() != Some(true) {
        return None;
    }
    let mut content = result.get("content").to_item_list();
    let texts = content
        .iter()
        .map(|block| block.get("text").as_string_or_empty());
    let hint = server.explain_denial(&Vec::from_iter(texts).join("\n"))?;
    log!(Warn, "server {:?}: {hint}", server.config.display_name);
    let hint = object! {"type": "text", "text": hint};
    content.push(hint.as_raw());
    Some(object! {"content": content, "isError": true})
}
