//! Checks that a model server is reachable and accepts the API key, for `/status` and `/metrics`.
//!
//! Checks run on demand, so an idle process sends no requests. A check uses no tokens.

use super::endpoint::Endpoint;
use super::errors;
use super::info::{ModelInfo, ServerKind};
use crate::codec::url::is_loopback;
use crate::object;
use crate::util::cancel::Cancel;
use crate::util::clock::Instant;
use crate::util::error::{Error, ErrorKind, Result, UpstreamError};
use crate::util::sync::Monitor;
use std::time::Duration;

const LOCAL_TTL: Duration = Duration::from_secs(1);

/// Limits the check rate for a hosted server. A failed chat request invalidates the result.
const HOSTED_TTL: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Health(Monitor<HealthState>);

#[derive(Default)]
struct HealthState {
    error: Option<Error>,
    /// Why chat requests fail, although the server answers checks. Only a success clears it.
    request_error: Option<Error>,
    fresh_until: Option<Instant>,
    is_checking: bool,
}

impl Health {
    pub fn get_error(&self) -> Option<Error> {
        let state = self.0.lock();
        state.error.clone().or_else(|| state.request_error.clone())
    }

    pub(super) fn get_check_error(&self) -> Option<Error> {
        self.0.lock().error.clone()
    }

    /// Records the outcome of a model request.
    pub(super) fn record_outcome(&self, error: Option<&Error>) {
        let mut state = self.0.lock();
        match error {
            None => (state.error, state.request_error) = (None, None),
            Some(error) if error.kind == ErrorKind::ModelKeyRejected => {
                state.error = Some(error.clone());
            }
            Some(error)
                if error
                    .as_upstream_error()
                    .is_some_and(UpstreamError::affects_every_request) =>
            {
                state.request_error = Some(error.clone());
            }
            // The error may be specific to one request, so only invalidate the cached result.
            Some(_) => state.fresh_until = None,
        }
    }

    /// Returns true if a check is due. The caller must then call `finish_check`.
    pub(super) fn begin_check(&self) -> bool {
        let mut state = self.0.lock();
        let is_fresh = state
            .fresh_until
            .is_some_and(|until| Instant::now() < until);
        !is_fresh && !std::mem::replace(&mut state.is_checking, true)
    }

    pub(super) fn finish_check(&self, endpoint: &Endpoint, error: Option<Error>) {
        let url = &endpoint.settings.base_url;
        let is_hosted = url.is_https() && !is_loopback(url.get_host());
        let ttl = if is_hosted { HOSTED_TTL } else { LOCAL_TTL };
        self.0.update(|state| {
            (state.error, state.is_checking) = (error, false);
            state.fresh_until = Some(Instant::now() + ttl);
        });
    }

    /// Blocks until the running check, if any, finishes.
    pub fn wait_for_check(&self, cancel: &Cancel) {
        drop(self.0.wait_until(cancel, |state| !state.is_checking));
    }

    pub(super) fn check_server(
        &self,
        endpoint: &Endpoint,
        info: &ModelInfo,
        cancel: &Cancel,
    ) -> Result<()> {
        let list_url = match info.server_kind {
            ServerKind::Ollama => info.urls.root.join("api/tags")?,
            ServerKind::LlamaCpp | ServerKind::OpenAiCompatible => info.urls.api.join("models")?,
        };
        let mut needs_key_check = self
            .get_error()
            .is_some_and(|error| error.kind == ErrorKind::ModelKeyRejected);
        if let Err(error) = endpoint.query_json(&list_url, None, cancel) {
            match error.as_upstream_error() {
                Some(upstream) if upstream.is_auth_failure() => needs_key_check = true,
                // The route does not exist, or the server is overloaded.
                Some(upstream) if !upstream.is_outage() => {}
                _ => return Err(error),
            }
        }
        if needs_key_check {
            check_key(endpoint, info, cancel)
        } else {
            Ok(())
        }
    }
}

/// Validates the API key with an empty chat request, which uses no tokens. The model list is
/// insufficient: some servers serve it without authentication, and some keys lack access to it.
fn check_key(endpoint: &Endpoint, info: &ModelInfo, cancel: &Cancel) -> Result<()> {
    let body = object! {"model": info.name, "messages": crate::codec::json::Raw::EMPTY_ARRAY};
    let response = endpoint.post_json(&info.urls.chat, body.as_text(), cancel)?;
    if response.status.is_success() {
        return Ok(());
    }
    let error = errors::from_response(response);
    if error
        .as_upstream_error()
        .is_some_and(UpstreamError::is_auth_failure)
    {
        return Err(error);
    }
    Ok(())
}
