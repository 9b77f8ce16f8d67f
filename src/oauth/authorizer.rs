//! Provides the access token for each request to an MCP server.
//!
//! The store is read for each request, so a running process detects a login or a logout.
//!
//! Invariant: a token is refreshed once, regardless of how many threads and processes observe its
//! expiry. Issuers that rotate refresh tokens treat reuse as a compromise, and revoke the grant.

use super::account::Account;
use super::challenge::{Challenge, merge_scopes};
use super::discovery::discover_issuer;
use super::refresh::{EarlyRefresh, InFlight};
use super::store::{Client, StoredLogin};
use super::tokens;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::sync::lock;
use crate::util::{clock, redaction};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Covers the current tokens and their most recent predecessors.
const MAX_REDACTED_SECRETS: usize = 8;

/// How long a background refresh waits for another thread or process to release the store.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Authorizer {
    pub account: Account,
    /// Set during a login, which sends no token and only captures the server's challenge.
    challenge_capture: Option<Mutex<Option<Challenge>>>,
    redacted_secrets: Mutex<VecDeque<String>>,
    write_failure: WriteFailure,
    early_refresh: EarlyRefresh,
}

/// What a refresh does when the token file cannot be written.
#[derive(Clone, Copy, PartialEq)]
pub enum WriteFailure {
    /// Keep the new tokens in memory, and retry the write. For a long-running process.
    Buffer,
    /// Do not refresh, since the new tokens would be lost at exit.
    Fail,
}

impl Authorizer {
    pub fn new(account: Account, write_failure: WriteFailure) -> Authorizer {
        Authorizer {
            account,
            challenge_capture: None,
            redacted_secrets: Mutex::default(),
            write_failure,
            early_refresh: EarlyRefresh::default(),
        }
    }

    pub fn for_login(account: Account) -> Authorizer {
        Authorizer {
            challenge_capture: Some(Mutex::default()),
            ..Authorizer::new(account, WriteFailure::Fail)
        }
    }

    pub(super) fn get_captured_challenge(&self) -> Challenge {
        self.challenge_capture
            .as_ref()
            .and_then(|captured| lock(captured).clone())
            .unwrap_or_default()
    }

    /// Returns the access token, or `None` if no login is stored. The server may not require one.
    pub fn get_token(self: &Arc<Self>) -> Result<Option<String>> {
        if self.challenge_capture.is_some() {
            return Ok(None);
        }
        let mut stored = self.account.store.read()?;
        let is_due = stored
            .renew_at
            .is_some_and(|time| time <= clock::get_unix_time());
        if is_due && !stored.refresh_token.is_empty() {
            let (authorizer, stale_token) = (self.clone(), stored.access_token);
            self.early_refresh.run_refresh(move || {
                let cancel = Cancel::from_timeout(LOCK_TIMEOUT);
                authorizer
                    .renew_token(&stale_token, &Challenge::default(), &cancel)
                    .map(drop)
            });
            stored = self.account.store.read()?;
        }
        self.register_secrets(&stored);
        Ok(Some(stored.access_token).filter(|token| !token.is_empty()))
    }

    /// Returns a new token after the server responded to `rejected_token` with `status` and the
    /// `WWW-Authenticate` value `header`. Returns `None` if the response is not a token error.
    pub fn renew_rejected_token(
        &self,
        rejected_token: Option<&str>,
        (status, header): (u16, &str),
        cancel: &Cancel,
    ) -> Result<Option<String>> {
        let challenge = Challenge::parse(header);
        if status != 401 && !(status == 403 && challenge.is_insufficient_scope) {
            return Ok(None);
        }
        if let Some(captured) = &self.challenge_capture {
            *lock(captured) = Some(challenge);
            return Err(self
                .account
                .build_login_error("the server requires a login"));
        }
        self.renew_token(rejected_token.unwrap_or(""), &challenge, cancel)
            .map(Some)
    }

    /// Builds the error for a server that also rejected the renewed token.
    pub fn build_rejection_error(&self) -> Error {
        self.account
            .build_login_error("the server rejected the access token")
    }

    fn renew_token(
        &self,
        stale_token: &str,
        challenge: &Challenge,
        cancel: &Cancel,
    ) -> Result<String> {
        let account = &self.account;
        let has_secret = account.settings.client_secret.is_some();
        if stale_token.is_empty()
            && !has_secret
            && challenge.scope.is_empty()
            && account.read_access_token().is_empty()
        {
            return Err(self.build_first_login_error());
        }
        let locked = account.store.lock(cancel)?;
        let _in_flight = InFlight::begin();
        let mut stored = account.store.read()?;
        if stored.access_token != stale_token && !stored.access_token.is_empty() {
            self.register_secrets(&stored);
            return Ok(stored.access_token);
        }
        if self.write_failure == WriteFailure::Fail && !stored.refresh_token.is_empty() {
            locked.write(&stored)?;
        }
        let previous = stored.clone();
        // The next login also requests these scopes.
        if challenge.is_insufficient_scope || account.settings.scopes.is_empty() {
            stored.scope = merge_scopes([&*stored.scope, &challenge.scope]);
        }

        let result = if !stored.refresh_token.is_empty() && !challenge.is_insufficient_scope {
            self.refresh_tokens(&mut stored)
        } else if has_secret && self.log_in_as_client(&mut stored, challenge)? {
            Ok(())
        } else if challenge.is_insufficient_scope {
            Err(account.build_login_error(&format!(
                "the server requires additional scopes ({})",
                challenge.scope
            )))
        } else {
            Err(self.build_first_login_error())
        };
        self.register_secrets(&stored);
        if stored != previous {
            locked.write_or_buffer(&stored);
        }
        result.map(|()| stored.access_token)
    }

    fn build_first_login_error(&self) -> Error {
        self.account
            .build_login_error("the server requires a login")
            .with_hint("or set an API key in `headers`")
    }

    fn refresh_tokens(&self, stored: &mut StoredLogin) -> Result<()> {
        let token = stored.refresh_token.clone();
        let result = tokens::request_tokens(
            &self.account,
            stored,
            &[("grant_type", "refresh_token"), ("refresh_token", &token)],
        );
        if result
            .as_ref()
            .is_err_and(|error| error.kind == ErrorKind::LoginRequired)
        {
            stored.access_token.clear();
            stored.refresh_token.clear();
        }
        result
    }

    /// Runs the client credentials grant. Returns false if the server does not use that grant.
    pub(super) fn log_in_as_client(
        &self,
        stored: &mut StoredLogin,
        challenge: &Challenge,
    ) -> Result<bool> {
        let account = &self.account;
        let issuer = discover_issuer(account, challenge)?;
        let supports_grant = |name| issuer.has_list_value("grant_types_supported", name);
        let is_only_grant =
            supports_grant("client_credentials") && !supports_grant("authorization_code");
        let uses_client_credentials = account.settings.uses_client_credentials || is_only_grant;
        let Some(client) =
            Client::from_config(account, &issuer, stored)?.filter(|_| uses_client_credentials)
        else {
            return Ok(false);
        };
        let scope = account.select_scope(&stored.scope, challenge, &issuer);
        *stored = StoredLogin::without_tokens(client, &issuer, &scope);
        let grant = [("grant_type", "client_credentials"), ("scope", &scope)];
        tokens::request_tokens(account, stored, &grant).map_err(|error| {
            error.with_context("check `oauth.clientId` and `oauth.clientSecret`")
        })?;
        Ok(true)
    }

    /// Registers the secrets in `stored` for redaction. Evicts the oldest secrets, so that token
    /// rotation does not grow the list without bound.
    fn register_secrets(&self, stored: &StoredLogin) {
        let mut redacted_secrets = lock(&self.redacted_secrets);
        for secret in [
            &stored.access_token,
            &stored.refresh_token,
            &stored.client.secret,
        ] {
            if !secret.is_empty() && !redacted_secrets.contains(secret) {
                redaction::register_secret(secret);
                redacted_secrets.push_back(secret.clone());
            }
        }
        while redacted_secrets.len() > MAX_REDACTED_SECRETS
            && let Some(oldest) = redacted_secrets.pop_front()
        {
            redaction::unregister_secret(&oldest);
        }
    }
}
