//! Outgoing HTTP: connection pools, proxies, trust roots, cancellation and the SSRF guard.
//!
//! Invariant: no other module calls ureq. Redirects are never followed here, so request headers are
//! sent only to the request's URL.

pub mod address;
mod agents;
mod buffers;
mod client;
mod request;
mod response;
mod socket;

pub use client::HttpClient;
pub use request::{AddressGuard, HttpRequest};
pub use response::HttpResponse;
