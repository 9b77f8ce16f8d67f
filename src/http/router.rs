//! The routing table.

use super::api::{messages, ollama};
use super::errors;
use super::handler_context::HttpCall;
use super::handlers::{activity, approvals, chat, embeddings, files, login, mcp, models, status};
use super::ui;
use crate::codec::json::Json;
use crate::types::context::RequestContext;
use crate::util::error::{Error, ErrorKind, Result};
use tiny_http::Method::{self, Delete, Get, Post};

pub struct HttpRoute {
    pub method: Method,
    /// The path without the optional `/v1` prefix. A path that ends in `/` matches as a prefix.
    pub path: &'static str,
    pub handler: Handler,
}

type PublicHandler = fn(&mut HttpCall) -> Result<()>;
pub type AuthenticatedHandler = fn(&mut HttpCall, &mut RequestContext) -> Result<()>;

/// A handler receives a `RequestContext` only after authentication, and tool calls require one.
#[derive(Clone, Copy)]
pub enum Handler {
    Public(PublicHandler),
    Authenticated(AuthenticatedHandler),
    /// An authenticated handler that may call a model or a tool. Its requests count against the
    /// key's rate limit and are recorded in the activity log.
    Metered(AuthenticatedHandler),
}

static ROUTES: [HttpRoute; 31] = [
    define_public_route("/", status::get_index),
    define_public_route("/page/", ui::serve_asset),
    define_public_route("/oauth/callback", login::handle_callback),
    define_public_route("/health", status::get_health),
    define_public_route("/status", status::get_status),
    define_authenticated_route(Get, "/status/details", status::get_details),
    define_authenticated_route(Get, "/activity", activity::list_requests),
    define_authenticated_route(Get, "/approvals", approvals::list_requests),
    define_authenticated_route(Post, "/approvals/decisions", approvals::record_decision),
    define_authenticated_route(Get, "/approvals/", approvals::get_request),
    define_authenticated_route(Get, "/metrics", status::get_metrics),
    define_metered_route("/mcp", mcp::handle_mcp_request),
    // OpenAI API.
    define_metered_route("/chat/completions", chat::handle_chat_completions),
    define_metered_route("/responses", chat::handle_responses),
    define_metered_route("/embeddings", embeddings::handle_openai_request),
    define_authenticated_route(Get, "/models", models::list_models),
    define_authenticated_route(Get, "/models/", models::retrieve_model),
    define_authenticated_route(Get, "/files", files::list_files),
    define_metered_route("/files", files::upload_file),
    define_authenticated_route(Get, "/files/", files::get_file),
    define_authenticated_route(Delete, "/files/", files::delete_file),
    // Anthropic API.
    define_metered_route("/messages", chat::handle_messages),
    define_authenticated_route(Post, "/messages/count_tokens", chat::count_tokens),
    // Ollama API.
    define_metered_route("/api/chat", chat::handle_ollama_chat),
    define_metered_route("/api/generate", chat::handle_ollama_generate),
    define_metered_route("/api/embed", embeddings::handle_ollama_request),
    define_metered_route("/api/embeddings", embeddings::handle_legacy_ollama_request),
    define_authenticated_route(Post, "/api/show", models::show_model),
    define_authenticated_route(Get, "/api/tags", models::list_tags),
    define_authenticated_route(Get, "/api/ps", models::list_running_models),
    define_authenticated_route(Get, "/api/version", models::get_version),
];

/// Paths that the status page polls every few seconds. Logging them would flood the log.
const POLLED_PATHS: [&str; 5] = [
    "/page/",
    "/status",
    "/status/details",
    "/activity",
    "/approvals",
];

impl HttpRoute {
    pub fn is_polled(&self) -> bool {
        POLLED_PATHS.contains(&self.path)
    }
}

/// Ollama's model management routes.
const OLLAMA_MANAGEMENT: [&str; 6] = ["pull", "push", "create", "copy", "delete", "blobs"];

const fn define_public_route(path: &'static str, handler: PublicHandler) -> HttpRoute {
    HttpRoute {
        method: Get,
        path,
        handler: Handler::Public(handler),
    }
}

const fn define_authenticated_route(
    method: Method,
    path: &'static str,
    handler: AuthenticatedHandler,
) -> HttpRoute {
    HttpRoute {
        method,
        path,
        handler: Handler::Authenticated(handler),
    }
}

const fn define_metered_route(path: &'static str, handler: AuthenticatedHandler) -> HttpRoute {
    HttpRoute {
        method: Post,
        path,
        handler: Handler::Metered(handler),
    }
}

/// Strips the `/v1` prefix and trailing slashes from `path`. A base URL may include `/v1`, and the
/// client may append it again.
pub fn normalize_path(path: &str) -> &str {
    match path.trim_end_matches('/').trim_start_matches("/v1") {
        "" => "/",
        path => path,
    }
}

/// Returns the route for `method` and `path`, or else the first one for `path`.
pub fn find_route(method: &Method, path: &str) -> Option<&'static HttpRoute> {
    let routes = ROUTES.iter().filter(|route| {
        let is_prefix = route.path != "/" && route.path.ends_with('/');
        path == route.path || (is_prefix && path.starts_with(route.path))
    });
    routes.min_by_key(|route| route.method != *method)
}

pub fn build_no_route_error(path: &str) -> Error {
    let ollama_route = path
        .strip_prefix("/api/")
        .and_then(|rest| rest.split('/').next());
    if ollama_route.is_some_and(|name| OLLAMA_MANAGEMENT.contains(&name)) {
        return Error::new(
            ErrorKind::RouteNotImplemented,
            "flybridge does not manage models",
        )
        .with_hint("manage models in Ollama directly, and choose a model name from /api/tags");
    }
    Error::new(
        ErrorKind::RouteNotFound,
        "no route matches the request path",
    )
    .with_hint(
        "send chat requests to /v1/chat/completions, /v1/responses, /v1/messages or /api/chat",
    )
}

/// Returns the HTTP status and body for `error`, in the API format of `path`.
pub fn build_error_response(path: &str, error: &Error) -> (u16, Json<'static>) {
    if path.starts_with("/api/") {
        (errors::get_status(error), ollama::build_error_body(error))
    } else if path.starts_with("/messages") {
        (
            errors::get_agent_status(error),
            messages::build_error_body(error),
        )
    } else if path.starts_with("/responses") {
        (
            errors::get_agent_status(error),
            errors::build_responses_body(error),
        )
    } else {
        (errors::get_status(error), errors::build_openai_body(error))
    }
}
