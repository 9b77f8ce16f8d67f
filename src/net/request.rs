//! The parameters of an outbound HTTP request.

use crate::codec::url::Url;
use crate::util::cancel::Cancel;
use std::net::IpAddr;
use std::time::Duration;
use ureq::http::Method;

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns true if a connection to the IP address is allowed.
pub type AddressGuard = fn(IpAddr) -> bool;

pub struct HttpRequest<'a> {
    pub method: Method,
    pub url: &'a Url,
    pub headers: &'a [(String, String)],
    pub body: Option<&'a str>,
    pub content_type: &'static str,
    pub cancel: &'a Cancel,
    /// Applies separately to each resolved IP address.
    pub connect_timeout: Duration,
    /// The idle timeout for the response head and for each body chunk.
    pub read_timeout: Duration,
    /// If true, the request is retried when a pooled connection is stale.
    pub idempotent: bool,
    /// A guarded request never uses a proxy, because the guard could not check the target IP
    /// address.
    pub guard: Option<AddressGuard>,
}

impl<'a> HttpRequest<'a> {
    /// Creates a POST request if `json_body` is set, and a GET request otherwise.
    pub fn new(
        url: &'a Url,
        headers: &'a [(String, String)],
        json_body: Option<&'a str>,
        cancel: &'a Cancel,
    ) -> HttpRequest<'a> {
        HttpRequest {
            method: if json_body.is_some() {
                Method::POST
            } else {
                Method::GET
            },
            url,
            headers,
            body: json_body,
            content_type: "application/json",
            cancel,
            connect_timeout: DEFAULT_CONNECT_TIMEOUT,
            read_timeout: Duration::MAX,
            idempotent: true,
            guard: None,
        }
    }
}
