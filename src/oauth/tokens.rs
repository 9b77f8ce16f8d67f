//! Requests to a token endpoint (RFC 6749, sections 4 to 6).

use super::account::{Account, Body};
use super::discovery::IssuerInfo;
use super::store::{Client, StoredLogin};
use crate::codec::form;
use crate::codec::json::{Json, Raw};
use crate::codec::url::Url;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::{clock, redaction};
use base64::prelude::{BASE64_STANDARD, Engine};

const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";

/// A token is renewed this long before expiry, or a tenth of its TTL before if that is less.
const MAX_MARGIN_SECONDS: u64 = 60;

impl Client {
    /// Returns the client specified in the config. Its secret is not copied to the store.
    ///
    /// The credentials are bound to the issuer in `previous`, the first issuer that received them
    /// (MCP 2026-07-28, Authorization, client registration). Only the config can select another
    /// issuer.
    pub fn from_config(
        account: &Account,
        issuer: &IssuerInfo,
        previous: &StoredLogin,
    ) -> Result<Option<Client>> {
        let Some(id) = account.settings.client_id.clone() else {
            return Ok(None);
        };
        let origin = issuer.token_url.get_origin();
        let is_same_issuer = previous.client.issuer == issuer.issuer
            && Url::parse(&previous.token_url).is_ok_and(|url| url.get_origin() == origin);
        if previous.client.id == id && !is_same_issuer && !issuer.is_configured {
            let cause = format!(
                "the server now advertises the issuer {:?} at {origin}, \
                 but `oauth.clientId` is bound to {:?}",
                redaction::redact_and_truncate(&issuer.issuer, 200),
                previous.client.issuer
            );
            return Err(Error::new(ErrorKind::LoginRequired, cause)
                .with_hint("if you trust the new issuer, set it as `oauth.issuer`"));
        }
        Ok(Some(Client {
            issuer: issuer.issuer.clone(),
            id,
            auth_method: select_auth_method(issuer).into(),
            ..Client::default()
        }))
    }
}

/// Selects the client authentication method. Basic is the default (RFC 8414, section 2).
pub fn select_auth_method(issuer: &IssuerInfo) -> &'static str {
    let supports = |method| issuer.has_list_value("token_endpoint_auth_methods_supported", method);
    if supports(POST) && !supports(BASIC) {
        POST
    } else {
        BASIC
    }
}

/// Posts `fields` to an endpoint of the issuer, authenticated as `client`.
pub fn post_as_client(
    account: &Account,
    client: &Client,
    url: &Url,
    fields: &[(&str, &str)],
) -> Result<(u16, Json<'static>)> {
    let Client {
        id,
        auth_method,
        secret,
        ..
    } = client;
    let is_configured = account.settings.client_id.as_ref() == Some(id);
    let secret = account
        .settings
        .client_secret
        .as_ref()
        .filter(|_| is_configured)
        .unwrap_or(secret);
    let mut fields = fields.to_vec();
    let mut authorization = None;
    if auth_method == BASIC && !secret.is_empty() {
        let pair = format!(
            "{}:{}",
            form::percent_encode(id),
            form::percent_encode(secret)
        );
        authorization = Some(format!("Basic {}", BASE64_STANDARD.encode(pair)));
    } else {
        fields.extend([
            ("client_id", &**id),
            (
                "client_secret",
                if auth_method == "none" { "" } else { secret },
            ),
        ]);
    }
    account.fetch_json(
        url,
        Body::Form(&form::encode_fields(&fields), authorization),
    )
}

/// Exchanges `grant` for tokens and writes them to `stored`. Returns `LoginNeeded` only for
/// an expired or revoked grant: `invalid_grant` (RFC 6749, section 5.2), or Slack's equivalent.
pub fn request_tokens(
    account: &Account,
    stored: &mut StoredLogin,
    grant: &[(&str, &str)],
) -> Result<()> {
    let url = Url::parse(&stored.token_url)?;
    let fields = [grant, &[("resource", &stored.resource)]].concat();
    let (status, response) = post_as_client(account, &stored.client, &url, &fields)?;

    // Slack nests a user's tokens.
    let grants = [response.as_raw(), response.as_raw().get("authed_user")];
    let tokens = grants
        .into_iter()
        .find(|grant| grant.get("access_token").is_string());
    let [access_token, refresh_token, expires_in] =
        tokens
            .unwrap_or(Raw::NULL)
            .get_fields(["access_token", "refresh_token", "expires_in"]);
    let is_usable =
        |token: &str| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    let Some(access_token) = access_token.as_string().filter(|token| is_usable(token)) else {
        let cause = format!(
            "{} returned no access token: {}",
            url.get_origin(),
            format_error_response(status, response.as_raw())
        );
        let code = response.as_raw().get("error").as_string_or_empty();
        return Err(match (status, &*code) {
            (429 | 500.., _) | (_, "" | "temporarily_unavailable" | "server_error") => {
                Error::peer(cause)
            }
            (_, "invalid_grant" | "invalid_refresh_token") => account.build_login_error(&cause),
            (_, code) => {
                if code == "invalid_client" {
                    // Makes the next login register a new client.
                    stored.client.redirect_uri.clear();
                }
                Error::peer(cause)
                    .with_hint(format!("if this persists, {}", account.format_login_hint()))
            }
        });
    };
    stored.access_token = access_token.into();
    // If the response has no refresh token, the previous refresh token remains valid.
    if let Some(token) = refresh_token.as_string().filter(|token| !token.is_empty()) {
        stored.refresh_token = token.into();
    }
    let seconds = expires_in.as_string_or_json().parse::<u64>().ok();
    stored.renew_at = seconds.map(|seconds| {
        clock::get_unix_time().saturating_add(seconds - (seconds / 10).min(MAX_MARGIN_SECONDS))
    });
    Ok(())
}

pub fn format_error_response(status: u16, response: Raw) -> String {
    let [error, description] = response
        .get_fields(["error", "error_description"])
        .map(Raw::as_string_or_empty);
    redaction::redact_and_truncate(
        format!("HTTP {status} {error} {description}").trim_end(),
        300,
    )
    .into()
}
