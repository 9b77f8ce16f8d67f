//! The request lifecycle: routing, authentication, handler dispatch and access logging.

use super::auth::{Auth, KeyIdentity};
use super::handler_context::HttpCall;
use super::responder::Responder;
use super::revocation::RevocationCheck;
use super::router;
use super::router::{AuthenticatedHandler, Handler, HttpRoute};
use super::server::{HttpServer, Incoming};
use super::{cors, errors};
use crate::config::servers::{OWNER_KEY_NAME, VISION_SERVER};
use crate::gateway::{Bridge, check_token_budget};
use crate::log;
use crate::store::{ActivityLog, Partition};
use crate::telemetry::activity::Detail;
use crate::telemetry::log;
use crate::telemetry::log::Level;
use crate::telemetry::metrics;
use crate::types::context::{Access, RequestContext};
use crate::util::cancel::Cancel;
use crate::util::clock::Instant;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::semaphore::Semaphore;
use crate::util::{ids, redaction};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;
use tiny_http::Method;

const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Time allowed for a cancelled request to send its error response.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Server {
    http_server: HttpServer,
    activity: Arc<ActivityLog>,
    /// Counts the in-flight requests that a graceful shutdown waits for.
    open_requests: Semaphore,
}

impl Server {
    /// Serves `listener` in the background.
    pub fn start(
        listener: TcpListener,
        tls: Option<Arc<rustls::ServerConfig>>,
        bridge: Arc<Bridge>,
        auth: Arc<Auth>,
    ) -> Result<Server> {
        let open_requests = Semaphore::new(usize::MAX);
        let heartbeat = bridge.initial_settings.heartbeat;
        let activity = Arc::new(ActivityLog::new(
            &bridge.state,
            bridge.initial_settings.activity_file.as_deref(),
        )?);
        let service = Service {
            activity: activity.clone(),
            bridge,
            auth,
            open_requests: open_requests.clone(),
        };
        let http_server = HttpServer::start(listener, tls, heartbeat, move |request| {
            service.handle_request(request);
        })?;
        Ok(Server {
            http_server,
            activity,
            open_requests,
        })
    }

    /// Stops accepting connections. Returns the number of in-flight requests.
    pub fn stop_accepting(&self) -> usize {
        self.http_server.stop_accepting();
        self.open_requests.used()
    }

    /// Waits for in-flight requests to complete. When `cancel` fires, the remaining requests get an
    /// error response: if their connections were only closed, clients would retry and tools would
    /// run twice.
    pub fn drain_requests(&self, cancel: &Cancel) {
        self.wait_for_requests(cancel);
        self.http_server.cancel_requests();
        self.wait_for_requests(&Cancel::from_timeout(CANCEL_TIMEOUT));
        self.activity.flush();
    }

    fn wait_for_requests(&self, cancel: &Cancel) {
        while self.open_requests.used() > 0 && cancel.sleep(DRAIN_POLL_INTERVAL).is_ok() {}
    }
}

struct Service {
    bridge: Arc<Bridge>,
    auth: Arc<Auth>,
    activity: Arc<ActivityLog>,
    open_requests: Semaphore,
}

impl Service {
    fn handle_request(&self, request: Incoming) {
        let started = Instant::now();
        let client_request_id = request
            .get_header("x-request-id")
            .filter(|id| is_valid_request_id(id));
        let id = client_request_id.map_or_else(ids::generate_request_id, String::from);
        let method = request.method.clone();
        let peer = request.exchange.peer;
        // Strip the query string, which routing ignores and which may contain an API key that must
        // not be logged.
        let url = request.url.split('?').next().unwrap_or("").to_string();
        let path = router::normalize_path(&url);
        let route = router::find_route(&method, path);

        let mut call = HttpCall {
            bridge: &self.bridge,
            auth: &self.auth,
            activity: &self.activity,
            key_label: None,
            path,
            responder: Responder::new(&request, &id),
            request,
            shutdown_guard: self.open_requests.try_acquire(),
        };
        if let Err(error) = self.dispatch_request(&mut call, route, &id) {
            let (status, body) = router::build_error_response(path, &error);
            call.responder.send_error(status, &body, error);
        }

        let HttpCall {
            responder,
            shutdown_guard: shutdown_hold,
            key_label,
            ..
        } = call;
        let status = responder.get_final_status();
        let is_poll = status == 200 && route.is_some_and(HttpRoute::is_polled);
        let counted_key = key_label.as_deref().filter(|_| !is_poll);
        metrics::record_request(
            route.map_or("other", |route| route.path),
            status,
            counted_key,
        );
        if !is_poll || log::is_enabled(Level::Debug) {
            log!(
                Info,
                "[{id}] {peer} {method} {}: {status} in {} ms{}{}",
                redaction::redact_and_truncate(&url, 200),
                started.elapsed().as_millis(),
                format_error_for_log(responder.error.as_ref()),
                key_label.map_or_default(|name| format!(", key {name}")),
            );
        }
        drop(shutdown_hold);
    }

    fn dispatch_request(
        &self,
        call: &mut HttpCall,
        route: Option<&HttpRoute>,
        id: &str,
    ) -> Result<()> {
        self.auth.check_origin(&call.request)?;
        // Allow any origin on routes that require a secret key, because a web page cannot know it.
        let is_open = route.is_some_and(|route| matches!(route.handler, Handler::Public(_)));
        if !is_open && self.auth.has_secret_key() && call.request.get_header("origin").is_some() {
            cors::allow_any_origin(&mut call.responder);
            if call.request.method == Method::Options {
                cors::handle_preflight(&call.request, &mut call.responder);
                return Ok(());
            }
        }

        let route = route.ok_or_else(|| router::build_no_route_error(call.path))?;
        match route.handler {
            Handler::Public(handler) => {
                check_method(call, route)?;
                handler(call)
            }
            Handler::Authenticated(handler) | Handler::Metered(handler) => {
                self.dispatch_authenticated(call, route, id, handler)
            }
        }
    }

    fn dispatch_authenticated(
        &self,
        call: &mut HttpCall,
        route: &HttpRoute,
        id: &str,
        handler: AuthenticatedHandler,
    ) -> Result<()> {
        let Bridge {
            quotas,
            state,
            usage_counters,
            ..
        } = &*self.bridge;
        let reload_count = self.bridge.get_reload_count();
        let keys = self.bridge.get_owner_snapshot().keys.clone();
        let identity = self.auth.check_key(&call.request, &keys)?;
        let key = identity.key.as_deref();
        let label = key.map_or_else(|| OWNER_KEY_NAME.into(), |key| quotas.get_label(key, state));
        call.key_label = Some(label.clone());
        check_method(call, route)?;
        // Per-key quotas are unnecessary if the owner key is the only key.
        let quota = (!keys.is_empty()).then(|| quotas.get_quota(&label));
        let _quota_scope = quota.as_ref().map(|quota| quota.memory.enter_scope());
        let mut context = create_context(call, id, &identity, &label);
        context.authorization = Some(Box::new(RevocationCheck {
            bridge: self.bridge.clone(),
            auth: self.auth.clone(),
            reload_count,
            key_digest: identity.digest,
            cancel: context.cancel.clone(),
        }));
        if matches!(route.handler, Handler::Authenticated(_)) {
            return handler(call, &mut context);
        }

        let mut activity_guard = self
            .activity
            .open_record(id, &label, route.path, &context.record);
        let check_limits = || {
            if let Some(tokens) = key.and_then(|key| key.tokens_per_day) {
                usage_counters.flush_increments(state, Some(&label));
                check_token_budget(tokens, &context.store)?;
            }
            let rate = key
                .and_then(|key| key.requests_per_minute)
                .zip(quota.as_ref());
            rate.map_or(Ok(()), |(rate, quota)| {
                quota.record_request(rate, &context.store)
            })
        };
        let result = check_limits().and_then(|()| handler(call, &mut context));
        if context.store.is_content_volatile {
            activity_guard.stored_detail = Detail::WithoutContent;
        }
        let error = result.as_ref().err().or(call.responder.error.as_ref());
        let status = error.map_or(call.responder.get_final_status(), errors::get_status);
        context
            .record
            .set_outcome(status, error.map(Error::to_string));
        result
    }
}

/// Returns true if the client-supplied request `id` is safe to log.
fn is_valid_request_id(id: &str) -> bool {
    (8..=64).contains(&id.len())
        && id
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn create_context(
    call: &HttpCall,
    id: &str,
    identity: &KeyIdentity,
    label: &str,
) -> RequestContext {
    let mut context = RequestContext::with_store(
        id,
        Access::Remote,
        call.request.exchange.cancel.create_child(),
        Partition::new(&call.bridge.state, label),
    );
    context.caller.key_name = identity.get_name().into();
    context.caller.approver = identity.key.as_ref().and_then(|key| key.approver.clone());
    context.caller.origin = call.request.get_origin();
    context.caller.key_id = identity.get_id();
    context.caller.may_use_see = identity
        .key
        .iter()
        .all(|key| key.scope.has_server(VISION_SERVER));
    context
}

fn check_method(call: &mut HttpCall, route: &HttpRoute) -> Result<()> {
    let HttpRoute { method, path, .. } = route;
    let is_head_for_get = call.request.method == Method::Head && *method == Method::Get;
    if call.request.method == *method || is_head_for_get {
        return Ok(());
    }
    call.responder.add_header("Allow", method.as_str());
    Err(Error::new(
        ErrorKind::MethodNotAllowed,
        format!("{path} requires the {method} method"),
    ))
}

fn format_error_for_log(error: Option<&Error>) -> String {
    match error {
        Some(error) if log::is_enabled(Level::Debug) || !errors::may_quote_prompt(&error.kind) => {
            format!(" ({error})")
        }
        _ => String::new(),
    }
}
