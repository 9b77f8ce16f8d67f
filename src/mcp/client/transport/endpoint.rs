//! Code shared by both HTTP transports: the server's URL and headers, and status code handling.

use crate::codec::json::Json;
use crate::codec::sse;
use crate::codec::url::Url;
use crate::config::servers::Remote;
use crate::mcp::headers::Headers;
use crate::net::{HttpClient, HttpRequest, HttpResponse};
use crate::oauth::Authorizer;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::redaction;
use std::sync::Arc;
use std::time::Duration;
use ureq::http::{Method, StatusCode};

const MAX_REDIRECTS: usize = 3;

/// The timeout for sending a response to a server-initiated request, such as `ping`.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Endpoint {
    pub http: Arc<HttpClient>,
    pub remote: Remote,
    pub authorizer: Option<Arc<Authorizer>>,
}

impl Endpoint {
    /// Sends a request. If the server rejects the access token, it has not executed the request, so
    /// the request is retried once with a new token.
    pub fn send_request(
        &self,
        method: &Method,
        url: &Url,
        headers: Headers,
        body: Option<&Json>,
        cancel: &Cancel,
    ) -> Result<HttpResponse> {
        let send_with = |token: Option<&str>| {
            let mut headers = headers.clone();
            headers.extend(token.map(|token| ("authorization".into(), format!("Bearer {token}"))));
            self.send_with_redirects(method, url, headers, body, cancel)
        };
        let Some(authorizer) = &self.authorizer else {
            return send_with(None);
        };
        let token = authorizer.get_token()?;
        let response = send_with(token.as_deref())?;
        let challenge = response.get_header("www-authenticate");
        // With configured headers and no OAuth challenge, a rejection applies to the static key.
        if challenge.is_none() && token.is_none() && !self.remote.headers.is_empty() {
            return Ok(response);
        }
        let rejection = (response.status.as_u16(), challenge.unwrap_or(""));
        let Some(token) = authorizer.renew_rejected_token(token.as_deref(), rejection, cancel)?
        else {
            return Ok(response);
        };
        match send_with(Some(&token))? {
            response if response.status == StatusCode::UNAUTHORIZED => {
                Err(authorizer.build_rejection_error())
            }
            response => Ok(response),
        }
    }
    /// Sends a request with `headers` plus the configured headers. Follows only same-origin
    /// redirects, because the headers contain credentials.
    fn send_with_redirects(
        &self,
        method: &Method,
        url: &Url,
        mut headers: Headers,
        body: Option<&Json>,
        cancel: &Cancel,
    ) -> Result<HttpResponse> {
        let accept = match *method {
            Method::GET => sse::MIME,
            _ => "application/json, text/event-stream",
        };
        headers.push(("accept".into(), accept.into()));
        let request_header_count = headers.len();
        for (name, value) in &self.remote.headers {
            if !headers[..request_header_count]
                .iter()
                .any(|(existing, _)| existing.eq_ignore_ascii_case(name))
            {
                headers.push((name.clone(), value.clone()));
            }
        }

        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.http.send(&HttpRequest {
                method: method.clone(),
                connect_timeout: self.remote.connect_timeout,
                read_timeout: self.remote.sse_read_timeout.unwrap_or(Duration::MAX),
                // A POST may be a tool call.
                idempotent: body.is_none(),
                ..HttpRequest::new(&url, &headers, body.map(Json::as_text), cancel)
            })?;
            let is_redirect = match response.status.as_u16() {
                307 | 308 => true,
                // These statuses would change a POST into a GET.
                301..=303 => body.is_none(),
                _ => false,
            };
            match response.get_header("location") {
                Some(location) if is_redirect => {
                    url = self.resolve_same_origin_url(&url, location)?;
                }
                _ => return Ok(response),
            }
        }
        Err(Error::peer("the server redirects without end"))
    }

    pub fn resolve_same_origin_url(&self, base: &Url, reference: &str) -> Result<Url> {
        let url = base.join(reference)?;
        if url.get_origin() != self.remote.url.get_origin() {
            return Err(Error::peer(format!(
                "the server points to another origin, {}",
                url.get_origin()
            ))
            .with_hint("if you trust that, make it the `url`"));
        }
        Ok(url)
    }
}

pub fn build_status_error(status: StatusCode, body: &str) -> Error {
    let body = body.trim();
    let summary = if body.starts_with('<') {
        "an HTML page".into()
    } else {
        redaction::redact_and_truncate(body, 200)
    };
    let status = status.as_u16();
    let message = format!("the server answered HTTP {status} ({summary})");
    let error = Error::new(ErrorKind::McpFailed, message);
    match status {
        401 | 403 => error
            .with_kind(ErrorKind::McpKeyRejected)
            .with_hint("check its key in `headers`"),
        // MCP 2025-11-25, Transports, "Backwards Compatibility".
        400 | 404 | 405 | 406 => error
            .with_kind(ErrorKind::TransportMismatch)
            .with_hint("check its `url`, and its log"),
        _ => error.with_hint("check its `url`, and its log"),
    }
}
