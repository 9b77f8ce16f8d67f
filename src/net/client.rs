//! The outbound HTTP client.

use super::agents::Agents;
use super::request::HttpRequest;
use super::response::HttpResponse;
use super::socket::SocketControl;
use crate::codec::url::Url;
use crate::config::vars::Vars;
use crate::util::error::{ErrorKind, Result};
use ureq::Agent;
use ureq::http::{self, HeaderValue, header};

/// A single instance serves the process, so that all requests share its connection pools.
pub struct HttpClient {
    agents: Agents,
}

impl HttpClient {
    pub fn new(vars: &Vars) -> Result<HttpClient> {
        Ok(HttpClient {
            agents: Agents::new(vars)?,
        })
    }

    pub fn uses_proxy_for(&self, url: &Url) -> bool {
        self.agents.uses_proxy_for(url)
    }

    /// Returns the proxy that a request to `url` uses, if any.
    pub fn find_proxy(&self, url: &Url) -> Result<Option<ureq::Proxy>> {
        if self.uses_proxy_for(url) {
            self.agents.get_proxy(url).clone()
        } else {
            Ok(None)
        }
    }

    /// Sends `request` and waits for the response head. An HTTP error status returns `Ok`.
    pub fn send(&self, request: &HttpRequest) -> Result<HttpResponse> {
        let agent = self.agents.select_agent(request);
        let agent = agent.map_err(|error| error.with_kind(ErrorKind::Unreachable))?;
        let mut control = SocketControl::from_request(request);
        loop {
            let error = match control.run_scoped(|| run_request(agent, request)) {
                Ok(response) => return Ok(HttpResponse::new(response, request.url, control)),
                Err(error) => error,
            };
            // The server may close an idle connection during the send, possibly after reading the
            // request. So retry only once, on a new connection.
            let was_stale = matches!(error, ureq::Error::Io(_))
                && !control.has_connected
                && !control.bypasses_pool;
            if !was_stale || !request.idempotent || request.cancel.is_cancelled() {
                return Err(control.convert_error(error, request.url));
            }
            control.bypasses_pool = true;
        }
    }

    pub fn close_idle_connections(&self) {
        // ureq prunes a pool only when it runs a request. This request has no `SocketControl`, so
        // it fails before the DNS lookup.
        for agent in self.agents.list_pooled_agents() {
            let _ = agent.get("https://sweep.invalid").call();
        }
    }
}

fn run_request(
    agent: &Agent,
    request: &HttpRequest,
) -> Result<http::Response<ureq::Body>, ureq::Error> {
    let mut head = http::Request::builder()
        .method(request.method.clone())
        .uri(request.url.as_uri().clone());
    for (name, value) in request.headers {
        head = head.header(name, value);
    }
    let Some(body) = request.body else {
        return agent.run(head.body(())?);
    };
    // This replaces any `Content-Type` from the user's config.
    if let Some(headers) = head.headers_mut() {
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static(request.content_type),
        );
    }
    agent.run(head.body(body)?)
}
