//! The OAuth configuration of one MCP server, and the HTTP requests for its OAuth flow.

use super::store::{Store, StoredLogin};
use crate::codec::json;
use crate::codec::json::{Json, Raw};
use crate::codec::url::{Url, is_loopback};
use crate::config::servers::{OAuthSettings, OWNER_KEY_NAME, Remote};
use crate::config::settings::Settings;
use crate::memory::IncrementalReservation;
use crate::net::{AddressGuard, HttpClient, HttpRequest, address};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use std::sync::Arc;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: usize = 3;
const MAX_RESPONSE_BYTES: usize = 1 << 20;

pub struct Account {
    /// The server's key in the config.
    pub(super) name: String,
    pub(super) url: Url,
    pub(super) settings: OAuthSettings,
    pub(super) store: Store,
    http: Arc<HttpClient>,
    offline: bool,
}

/// A request's body.
pub(super) enum Body<'a> {
    None,
    Json(&'a str),
    /// The form body and the optional `Authorization` header value.
    Form(&'a str, Option<String>),
}

impl Account {
    /// Returns `None` if `remote` disables OAuth or sets an `Authorization` header. `user` is a
    /// caller's safe name, which selects the login if the server has one for each user.
    pub fn new(
        name: &str,
        remote: &Remote,
        user: Option<&str>,
        settings: &Settings,
        http: &Arc<HttpClient>,
    ) -> Option<Account> {
        let has_authorization_header = remote
            .headers
            .iter()
            .any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let is_per_user = remote.oauth.as_ref()?.is_per_user;
        let user = user.filter(|user| is_per_user && *user != OWNER_KEY_NAME);
        Some(Account {
            name: name.into(),
            url: remote.url.clone(),
            settings: remote.oauth.clone().filter(|_| !has_authorization_header)?,
            store: Store::new(&settings.data_dir().ok()?, name, &remote.url, user),
            http: http.clone(),
            offline: settings.offline,
        })
    }

    /// Returns the accounts of servers that have been named `name`, and are no longer configured.
    pub fn find_unconfigured(
        name: &str,
        settings: &Settings,
        http: &Arc<HttpClient>,
    ) -> Result<Vec<Account>> {
        let mut accounts = Vec::new();
        for store in Store::find_by_name(&settings.data_dir()?, name) {
            // The token endpoint passed the address guard at the login. Without a stored login,
            // the URL is never used.
            let url = Url::parse(&store.read().unwrap_or_default().token_url)
                .or_else(|_| Url::parse("https://localhost/"))?;
            accounts.push(Account {
                name: name.into(),
                url,
                settings: OAuthSettings::default(),
                store,
                http: http.clone(),
                offline: settings.offline,
            });
        }
        Ok(accounts)
    }

    pub fn is_per_user(&self) -> bool {
        self.settings.is_per_user
    }

    /// Returns the stored access token, which changes with each login.
    pub fn read_access_token(&self) -> String {
        self.store
            .read()
            .map_or_default(|stored: StoredLogin| stored.access_token)
    }

    pub(super) fn build_login_error(&self, cause: &str) -> Error {
        Error::new(ErrorKind::LoginRequired, cause).with_hint(self.format_login_hint())
    }

    pub(super) fn format_login_hint(&self) -> String {
        let is_shell_safe = self
            .name
            .chars()
            .all(|c| c.is_alphanumeric() || "_-.".contains(c));
        let name = if is_shell_safe {
            self.name.clone()
        } else {
            format!("'{}'", self.name.replace('\'', r"'\''"))
        };
        format!("run `flybridge login {name}`")
    }

    /// Returns the status code and the JSON body, or `null` for a non-JSON body. Does not follow
    /// redirects. Only the timeout cancels the request, since the response may contain the only
    /// copy of a token.
    pub(super) fn fetch_json(&self, url: &Url, body: Body) -> Result<(u16, Json<'static>)> {
        self.fetch_with_redirects(url, body, MAX_REDIRECTS)
    }

    /// Follows a redirect only for a request without a body, and only within the origin.
    fn fetch_with_redirects(
        &self,
        url: &Url,
        body: Body,
        redirect_limit: usize,
    ) -> Result<(u16, Json<'static>)> {
        let guard = self.get_address_guard(url)?;
        let mut headers = vec![("accept".to_string(), "application/json".to_string())];
        let (text, content_type) = match body {
            Body::None => (None, ""),
            Body::Json(text) => (Some(text), "application/json"),
            Body::Form(text, authorization) => {
                headers.extend(authorization.map(|value| ("authorization".into(), value)));
                (Some(text), "application/x-www-form-urlencoded")
            }
        };
        let cancel = Cancel::from_timeout(TIMEOUT);
        let request = HttpRequest {
            content_type,
            idempotent: text.is_none(),
            guard: guard.filter(|_| !self.http.uses_proxy_for(url)),
            ..HttpRequest::new(url, &headers, text, &cancel)
        };
        let mut response = self.http.send(&request).map_err(|error| match error.kind {
            ErrorKind::AddressBlocked => build_rejection_error(url, &error.message),
            _ => error,
        })?;
        if text.is_none()
            && redirect_limit > 0
            && response.status.is_redirection()
            && let Some(Ok(target)) = response
                .get_header("location")
                .map(|location| url.join(location))
            && target.get_origin() == url.get_origin()
        {
            return self.fetch_with_redirects(&target, Body::None, redirect_limit - 1);
        }
        let response_body = json::repair_unicode_owned(
            response.read_all(MAX_RESPONSE_BYTES, &mut IncrementalReservation::default())?,
        );
        Ok((
            response.status.as_u16(),
            Json::from_value(Raw::parse(&response_body).unwrap_or(Raw::NULL)),
        ))
    }

    /// Returns the address guard for `url`. The server controls discovered URLs, so only configured
    /// hosts may be private.
    pub(super) fn get_address_guard(&self, url: &Url) -> Result<Option<AddressGuard>> {
        let settings = &self.settings;
        let issuer = settings
            .issuer
            .as_deref()
            .and_then(|issuer| Url::parse(issuer).ok());
        let overrides = [
            &issuer,
            &settings.metadata_url,
            &settings.authorization_url,
            &settings.token_url,
        ];
        let configured = Vec::from_iter(overrides.into_iter().flatten().chain([&self.url]));
        let guard = select_address_guard(url, &configured)?;
        if guard.is_some() && self.offline {
            return Err(build_rejection_error(url, "OFFLINE is set"));
        }
        Ok(guard)
    }
}

/// Returns the address guard for `url`, or `None` if its host is in `configured`.
fn select_address_guard(url: &Url, configured: &[&Url]) -> Result<Option<AddressGuard>> {
    let is_same_host = |configured_url: &Url| {
        configured_url
            .get_host()
            .eq_ignore_ascii_case(url.get_host())
            || (is_loopback(configured_url.get_host()) && is_loopback(url.get_host()))
    };
    if configured.iter().any(|configured_url| {
        is_same_host(configured_url) && (url.is_https() || !configured_url.is_https())
    }) {
        return Ok(None);
    }
    if !url.is_https() {
        return Err(build_rejection_error(url, "the scheme is not HTTPS"));
    }
    if is_loopback(url.get_host())
        || url
            .get_host()
            .parse()
            .is_ok_and(|ip| !address::is_public(ip))
    {
        return Err(build_rejection_error(url, "the host is a private address"));
    }
    Ok(Some(address::is_public))
}

fn build_rejection_error(url: &Url, reason: &str) -> Error {
    let cause = format!(
        "the OAuth endpoint {} is not allowed: {reason}",
        url.get_origin()
    );
    Error::new(ErrorKind::AddressBlocked, cause)
        .with_hint("if you trust this host, set it as `oauth.issuer`")
}

#[test]
fn guard_allows_private_or_http_urls_only_for_configured_hosts() {
    let classify_url = |server: &str, discovered: &str| {
        let [server, discovered] = [server, discovered].map(|url| Url::parse(url).unwrap());
        select_address_guard(&discovered, &[&server])
            .ok()
            .map(|guard| guard.is_some())
    };
    let (trusted, guarded, rejected) = (Some(false), Some(true), None);
    assert_eq!(
        classify_url("http://nas.lan/mcp", "http://nas.lan:9000/token"),
        trusted
    );
    assert_eq!(
        classify_url("http://127.0.0.1/mcp", "http://localhost:1/token"),
        trusted
    );
    assert_eq!(
        classify_url("https://a.example/mcp", "https://b.example/token"),
        guarded
    );
    for discovered in [
        "http://a.example/",
        "http://b.example/",
        "https://10.0.0.1/",
        "https://localhost/",
    ] {
        assert_eq!(
            classify_url("https://a.example/mcp", discovered),
            rejected,
            "{discovered}"
        );
    }
}
