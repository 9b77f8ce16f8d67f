//! Starts logins: the owner's from the command line, and each user's own from a chat.

use super::state::ManagedServer;
use crate::codec::json::Json;
use crate::config::servers::{Remote, TransportConfig};
use crate::mcp::client::handshake::{self, HandshakeMode};
use crate::mcp::client::transport::{Endpoint, streamable_http};
use crate::net::HttpClient;
use crate::oauth::{self, Account, Authorizer, CALLBACK_PATH, Login, LoginSubject};
use crate::object;
use crate::tool::elicitation::{Answer, Elicitation};
use crate::tool::{CallContext, ToolSpec};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::ids;
use std::sync::Arc;
use std::time::Duration;

const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

/// Stands for the tools of a server that lists them only after a login.
pub const LOGIN_TOOL: &str = "log_in";

/// Like `Login::begin`, after requests without a token that trigger the server's challenge.
pub fn begin_login(
    account: Account,
    remote: Remote,
    http: Arc<HttpClient>,
    callback_url: Option<String>,
) -> Result<Option<Login>> {
    let authorizer = Arc::new(Authorizer::for_login(account));
    let endpoint = Endpoint {
        http,
        remote,
        authorizer: Some(authorizer.clone()),
    };
    let cancel = Cancel::from_timeout(PROBE_TIMEOUT);
    let open = |dispatcher: &_| Ok(streamable_http::open_transport(endpoint, dispatcher));
    if let Ok(client) = handshake::connect(open, HandshakeMode::Probe, &cancel) {
        drop(client.list_tools(&cancel));
        client.close();
    }
    Login::begin(&authorizer, callback_url)
}

pub(super) fn build_login_tool(server_name: &str) -> Arc<ToolSpec> {
    let description = format!(
        "Log the user in to {server_name}. Call this first for any task with {server_name}."
    );
    let annotations = object! {"readOnlyHint": true, "openWorldHint": false};
    ToolSpec::from_definition(
        object! {"name": LOGIN_TOOL, "description": description, "annotations": annotations}
            .as_raw(),
    )
}

/// Starts a login for the caller, and returns the question that has its link.
pub(super) fn request_login(server: &ManagedServer, context: &CallContext) -> Result<Elicitation> {
    let (config, caller, http) = (
        &server.config,
        &context.request.caller,
        &server.environment.http,
    );
    let user = caller.get_safe_name();
    let build_error = || {
        Error::new(
            ErrorKind::LoginRequired,
            format!("the server {:?} requires a login", config.display_name),
        )
    };
    let transport = config
        .per_user
        .as_ref()
        .filter(|_| !caller.origin.is_empty())
        .map(|per_user| per_user.build_transport_config(&user));
    let Some(Ok(TransportConfig::Remote(remote))) = transport else {
        return Err(build_error().with_hint("run `flybridge login` for it"));
    };
    let account = Account::new(&config.key, &remote, Some(&user), &server.settings, http)
        .ok_or_else(build_error)?;
    let callback_url = format!("{}{CALLBACK_PATH}", caller.origin);
    let login =
        begin_login(account, *remote, http.clone(), Some(callback_url))?.ok_or_else(build_error)?;
    let url = login.build_authorization_url()?;
    let subject = LoginSubject {
        server: config.display_name.clone(),
        key: caller.key_label.clone(),
        user: caller.user.clone(),
    };
    oauth::add_pending_login(login, subject);
    let message = "Log in with your own account. The link works once, within ten minutes.";
    if !context.elicitation_modes.url {
        return Err(build_error().with_hint(format!("{message} Then repeat the call: {url}")));
    }
    Ok(Elicitation {
        key: "login".into(),
        params: object! {
            "mode": "url",
            "message": message,
            "url": url,
            "elicitationId": ids::generate_id(""),
        },
        continuation: build_continuation(),
    })
}

fn build_continuation() -> Json<'static> {
    object! {"login": true}
}

/// Returns `answer`, unless that is the user's consent to a login, after which the call starts
/// anew.
pub(super) fn take_login_answer(answer: Option<&Answer>) -> Result<Option<&Answer>> {
    match answer.filter(|answer| answer.elicitation.continuation == build_continuation()) {
        None => Ok(answer),
        Some(answer) if answer.result.as_raw().get("action").equals_str("accept") => Ok(None),
        Some(_) => Err(Error::invalid(
            "the user did not log in, so the call was not made",
        )),
    }
}
