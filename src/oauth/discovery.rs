//! Finds a server's issuer and its endpoints (RFC 9728 and RFC 8414).

use super::account::{Account, Body};
use super::challenge::{Challenge, merge_scopes};
use super::store::{Client, StoredLogin};
use crate::codec::json::{Json, Raw};
use crate::codec::url::Url;
use crate::util::error::{Error, Result};
use crate::util::redaction::redact_and_truncate;

pub struct IssuerInfo {
    /// The server's resource identifier at the issuer.
    pub resource: String,
    /// The scope to request if neither the config nor the challenge specifies a scope.
    pub default_scope: String,
    pub issuer: String,
    /// True if the config selects the token endpoint, directly or through the issuer metadata.
    pub is_configured: bool,
    pub token_url: Url,
    pub authorization_url: Option<Url>,
    pub registration_url: Option<Url>,
    pub metadata: Json<'static>,
}

impl IssuerInfo {
    /// Returns true if the metadata array `name` contains `value`.
    pub fn has_list_value(&self, name: &str, value: &str) -> bool {
        self.metadata
            .as_raw()
            .get(name)
            .iter_items()
            .any(|item| item.equals_str(value))
    }

    pub fn is_flag_set(&self, name: &str) -> bool {
        self.metadata.as_raw().get(name).is_true()
    }
}

pub fn discover_issuer(account: &Account, challenge: &Challenge) -> Result<IssuerInfo> {
    let settings = &account.settings;
    let document = fetch_resource_metadata(account, challenge)?;
    let [resource, issuers, scopes] =
        document
            .as_raw()
            .get_fields(["resource", "authorization_servers", "scopes_supported"]);
    let resource = match resource.as_string() {
        _ if let Some(configured) = &settings.resource => configured.clone(),
        Some(resource) => validate_resource(&account.url, &resource)?,
        None => format_origin(&account.url) + account.url.get_path().trim_end_matches('/'),
    };
    // In MCP 2025-03-26 the server is its own issuer.
    let advertised_issuer = issuers
        .first()
        .as_string()
        .map_or_else(|| format_origin(&account.url), String::from);
    let configured = settings
        .issuer
        .as_deref()
        .and_then(|issuer| fetch_configured_issuer(account, issuer));
    let is_configured =
        configured.is_some() || settings.token_url.is_some() || settings.metadata_url.is_some();
    let (base, metadata) = if let Some(configured) = configured {
        configured
    } else {
        let base = Url::parse(&advertised_issuer)?;
        let metadata = fetch_issuer_metadata(account, &base);
        (base, metadata)
    };

    let has_both_endpoints = settings.token_url.is_some() && settings.authorization_url.is_some();
    let metadata = match metadata {
        Err(_) if has_both_endpoints => Raw::NULL.into(),
        metadata => metadata?,
    };
    let expected = settings.issuer.clone().unwrap_or(advertised_issuer);
    let skips_issuer_check =
        has_both_endpoints || (settings.metadata_url.is_some() && settings.issuer.is_none());
    let issuer = metadata
        .as_raw()
        .get("issuer")
        .as_string()
        .map(String::from);
    if !metadata.as_raw().is_null() && !skips_issuer_check {
        check_issuer(issuer.as_deref().unwrap_or(""), &expected)?;
    }

    let is_legacy = document.as_raw().is_null() && metadata.as_raw().is_null();
    let endpoint = |name: &str, default_path: &str| match metadata.as_raw().get(name).as_string() {
        Some(reference) => base.join(&reference).map(Some),
        None => Ok(is_legacy.then(|| base.with_path(default_path))),
    };
    let token_url = settings
        .token_url
        .clone()
        .map_or_else(|| endpoint("token_endpoint", "token"), |url| Ok(Some(url)))?;
    Ok(IssuerInfo {
        resource,
        default_scope: Vec::from_iter(scopes.iter_items().filter_map(Raw::as_string)).join(" "),
        issuer: issuer.unwrap_or(expected),
        is_configured,
        token_url: token_url.ok_or_else(|| {
            Error::peer(format!("{} publishes no OAuth metadata", base.get_origin()))
                .with_hint("set `oauth.authorizationUrl` and `oauth.tokenUrl`")
        })?,
        authorization_url: settings
            .authorization_url
            .clone()
            .or(endpoint("authorization_endpoint", "authorize")?),
        registration_url: endpoint("registration_endpoint", "register")?,
        metadata,
    })
}

/// Fetches the metadata of `oauth.issuer`, which takes precedence over the issuer that the server
/// advertises. Returns `None` if `issuer` publishes no metadata.
fn fetch_configured_issuer(
    account: &Account,
    issuer: &str,
) -> Option<(Url, Result<Json<'static>>)> {
    let url = Url::parse(issuer).ok()?;
    let metadata = fetch_issuer_metadata(account, &url);
    let is_absent = metadata
        .as_ref()
        .is_ok_and(|metadata| metadata.as_raw().is_null());
    (!is_absent).then_some((url, metadata))
}

/// Returns the origin of `url` without the default port, as in resource and issuer identifiers.
fn format_origin(url: &Url) -> String {
    let default_port = if url.is_https() { ":443" } else { ":80" };
    url.get_origin().trim_end_matches(default_port).into()
}

fn fetch_resource_metadata(account: &Account, challenge: &Challenge) -> Result<Json<'static>> {
    if !challenge.metadata_url.is_empty() {
        return fetch_first_document(account, &[account.url.join(&challenge.metadata_url)?]);
    }
    let root = Url::parse(&account.url.get_origin())?;
    let paths = [account.url.get_path().trim_end_matches('/'), ""];
    fetch_first_document(
        account,
        &paths.map(|path| root.with_path(&format!(".well-known/oauth-protected-resource{path}"))),
    )
}

pub fn fetch_issuer_metadata(account: &Account, issuer: &Url) -> Result<Json<'static>> {
    let path = issuer.get_path().trim_end_matches('/');
    let mut urls = vec![
        issuer.with_path(&format!(".well-known/oauth-authorization-server{path}")),
        issuer.with_path(&format!(".well-known/openid-configuration{path}")),
        issuer.with_path(&format!("{path}/.well-known/openid-configuration")),
    ];
    urls.dedup();
    fetch_first_document(
        account,
        &account
            .settings
            .metadata_url
            .clone()
            .map_or(urls, |url| vec![url]),
    )
}

/// Returns the first JSON object served at one of `urls`, or `null`.
fn fetch_first_document(account: &Account, urls: &[Url]) -> Result<Json<'static>> {
    for url in urls {
        match account.fetch_json(url, Body::None)? {
            (200, document) if document.as_raw().is_object() => return Ok(document),
            (status @ 500.., _) => {
                return Err(Error::peer(format!(
                    "{} returned HTTP {status}",
                    url.get_origin()
                )));
            }
            _ => {}
        }
    }
    Ok(Raw::NULL.into())
}

/// Checks that `resource` is a prefix of the `server` URL. Otherwise a server could obtain a token
/// issued for another resource.
fn validate_resource(server: &Url, resource: &str) -> Result<String> {
    let to_path_prefix = |url: &Url| {
        format!(
            "{}{}/",
            url.get_origin(),
            url.get_path().trim_end_matches('/')
        )
    };
    if Url::parse(resource)
        .is_ok_and(|url| to_path_prefix(server).starts_with(&to_path_prefix(&url)))
    {
        return Ok(resource.into());
    }
    Err(Error::peer(format!(
        "the server metadata specifies another resource, {:?}",
        redact_and_truncate(resource, 200)
    ))
    .with_hint("if the resource is the same server, set it as `url` or `oauth.resource`"))
}

/// Compares `actual` with `expected`. Ignores the trailing slash of a bare origin, since Google's
/// metadata is inconsistent about it.
fn check_issuer(actual: &str, expected: &str) -> Result<()> {
    let is_bare = Url::parse(expected).is_ok_and(|url| url.get_path() == "/");
    if actual == expected
        || (is_bare && actual.trim_end_matches('/') == expected.trim_end_matches('/'))
    {
        return Ok(());
    }
    let [actual, expected] = [actual, expected].map(|issuer| redact_and_truncate(issuer, 200));
    Err(Error::peer(format!(
        "the metadata of {expected} specifies another issuer, {actual:?}"
    ))
    .with_hint("if you trust that issuer, set it as `oauth.issuer`"))
}

impl Account {
    /// Returns the configured scope, or else the scope that the server requests. Always includes
    /// `previous_scope`, so that no permission is lost.
    pub(super) fn select_scope(
        &self,
        previous_scope: &str,
        challenge: &Challenge,
        issuer: &IssuerInfo,
    ) -> String {
        let configured = self.settings.scopes.join(" ");
        let choices = [
            &*configured,
            &challenge.scope,
            previous_scope,
            &issuer.default_scope,
        ];
        merge_scopes([
            previous_scope,
            choices
                .into_iter()
                .find(|scope| !scope.is_empty())
                .unwrap_or(""),
        ])
    }
}

impl StoredLogin {
    pub fn without_tokens(client: Client, issuer: &IssuerInfo, scope: &str) -> StoredLogin {
        StoredLogin {
            client,
            token_url: issuer.token_url.as_uri().to_string(),
            resource: issuer.resource.clone(),
            scope: scope.into(),
            ..StoredLogin::default()
        }
    }
}
