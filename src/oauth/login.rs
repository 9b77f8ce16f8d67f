//! The authorization code flow, with PKCE. The caller displays the authorization URL, and passes
//! the redirect URL to `finish`.

use super::account::{Account, Body};
use super::authorizer::Authorizer;
use super::discovery::{IssuerInfo, discover_issuer};
use super::store::{Client, StoredLogin};
use super::tokens;
use crate::codec::form;
use crate::codec::json::Raw;
use crate::codec::url::{Url, is_loopback};
use crate::object;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use crate::util::ids::{compute_sha256, generate_secret};
use crate::util::redaction;
use crate::util::text::filter_non_empty;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

pub struct Login {
    authorizer: Arc<Authorizer>,
    issuer: IssuerInfo,
    stored: StoredLogin,
    redirect_uri: String,
    state: String,
    verifier: String,
    /// The loopback listener that receives the redirect from a local browser.
    pub listener: Option<TcpListener>,
}

impl Login {
    /// Starts a login from the challenge that `authorizer` captured. Returns `None` if a
    /// non-interactive grant has already completed the login. The redirect goes to `callback_url`,
    /// or to a loopback listener if that is `None`.
    pub fn begin(
        authorizer: &Arc<Authorizer>,
        callback_url: Option<String>,
    ) -> Result<Option<Login>> {
        let account = &authorizer.account;
        let challenge = authorizer.get_captured_challenge();
        let mut previous = account.store.read()?;
        if account.settings.client_secret.is_some()
            && authorizer.log_in_as_client(&mut previous, &challenge)?
        {
            return account
                .store
                .lock(&Cancel::default())?
                .write(&previous)
                .map(|()| None);
        }
        let issuer = discover_issuer(account, &challenge)?;
        let has_metadata =
            !issuer.metadata.as_raw().is_null() && account.settings.authorization_url.is_none();
        // Entra ID supports PKCE, but lists no methods.
        let methods = "code_challenge_methods_supported";
        let is_entra = issuer.metadata.as_raw().get(methods).is_null()
            && !issuer
                .metadata
                .as_raw()
                .get("cloud_instance_name")
                .is_null();
        if has_metadata && !is_entra && !issuer.has_list_value(methods, "S256") {
            return Err(
                Error::peer("the issuer metadata does not list the PKCE method S256")
                    .with_hint("to skip this check, set `oauth.authorizationUrl`"),
            );
        }

        let mut scope = account.select_scope(&previous.scope, &challenge, &issuer);
        if issuer.has_list_value("scopes_supported", "offline_access")
            && !scope.is_empty()
            && !scope.contains("offline_access")
        {
            scope += " offline_access";
        }
        let configured = Client::from_config(account, &issuer, &previous)?;
        // A client registration is valid only at its issuer.
        let registered = Some(previous.client).filter(|client| client.issuer == issuer.issuer);
        let (listener, redirect_uri) = match callback_url {
            Some(url) => (
                None,
                account
                    .settings
                    .redirect_uri
                    .as_ref()
                    .map_or(url, |configured| configured.as_uri().to_string()),
            ),
            None => bind_redirect_listener(account, registered.as_ref())?,
        };
        let client = match configured.or_else(|| get_metadata_document_client(account, &issuer)) {
            Some(client) => client,
            // If the login has expired, the client registration may have expired too.
            None => match registered.filter(|client| {
                client.redirect_uri == redirect_uri && !previous.access_token.is_empty()
            }) {
                Some(client) => client,
                None => register_client(account, &issuer, &redirect_uri, &scope)?,
            },
        };
        Ok(Some(Login {
            authorizer: authorizer.clone(),
            stored: StoredLogin::without_tokens(client, &issuer, &scope),
            issuer,
            redirect_uri,
            state: generate_secret()?,
            verifier: generate_secret()?,
            listener,
        }))
    }

    /// Builds the authorization URL for the user's browser.
    pub fn build_authorization_url(&self) -> Result<String> {
        let endpoint = self.issuer.authorization_url.as_ref().ok_or_else(|| {
            Error::peer(format!(
                "the metadata of {} has no `authorization_endpoint`",
                redaction::redact_and_truncate(&self.issuer.issuer, 200)
            ))
            .with_hint("set `oauth.clientId` and `oauth.clientSecret`")
        })?;
        self.authorizer.account.get_address_guard(endpoint)?;
        let code_challenge =
            BASE64_URL_SAFE_NO_PAD.encode(compute_sha256(self.verifier.as_bytes()));
        let mut fields = vec![
            ("response_type", "code"),
            ("client_id", &self.stored.client.id),
            ("redirect_uri", &self.redirect_uri),
            ("state", &self.state),
            ("scope", &self.stored.scope),
            ("resource", &self.stored.resource),
            ("code_challenge", &code_challenge),
            ("code_challenge_method", "S256"),
        ];
        fields.extend(
            self.authorizer
                .account
                .settings
                .authorization_params
                .iter()
                .map(|(name, value)| (&**name, &**value)),
        );
        let separator = if endpoint.as_uri().query().is_some() {
            '&'
        } else {
            '?'
        };
        Ok(format!(
            "{}{separator}{}",
            endpoint.as_uri(),
            form::encode_fields(&fields)
        ))
    }

    /// Returns true if the `state` parameter of `redirect_url` matches this login.
    pub fn matches_redirect(&self, redirect_url: &str) -> bool {
        form::get_field(extract_query(redirect_url), "state").as_ref() == Some(&self.state)
    }

    /// Exchanges the authorization code for tokens. `redirect_url` must have passed
    /// `matches_redirect`.
    pub fn finish(mut self, redirect_url: &str) -> Result<()> {
        let field = |name| form::get_field(extract_query(redirect_url), name);
        // Validates `iss` (RFC 9207) before reporting any error, since the error could be spoofed.
        let is_from_issuer = match field("iss") {
            Some(issuer) => issuer == self.issuer.issuer,
            None => !self
                .issuer
                .is_flag_set("authorization_response_iss_parameter_supported"),
        };
        if !is_from_issuer {
            return Err(Error::peer(
                "the redirect's `iss` parameter does not match the expected issuer",
            ));
        }
        let Some(code) = field("code") else {
            let reason = field("error_description")
                .or(field("error"))
                .unwrap_or_default();
            return Err(Error::peer(format!(
                "the login was rejected: {}",
                redaction::redact_and_truncate(&reason, 300)
            )));
        };
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("code_verifier", &self.verifier),
            ("redirect_uri", &self.redirect_uri),
        ];
        let locked = self.authorizer.account.store.lock(&Cancel::default())?;
        tokens::request_tokens(&self.authorizer.account, &mut self.stored, &grant)?;
        locked.write(&self.stored)
    }
}

fn extract_query(redirect_url: &str) -> &str {
    let redirect_url = redirect_url.trim().trim_matches(['"', '\'', '<', '>']);
    let query = redirect_url
        .split_once('?')
        .map_or(redirect_url, |(_, query)| query);
    query.split('#').next().unwrap_or("")
}

/// Returns a listener and the redirect URI. The listener is `None` if the URI cannot be bound
/// locally, so the user must paste the redirect URL.
fn bind_redirect_listener(
    account: &Account,
    registered: Option<&Client>,
) -> Result<(Option<TcpListener>, String)> {
    let bind = |url: &Url| {
        is_loopback(url.get_host())
            .then(|| TcpListener::bind((Ipv4Addr::LOCALHOST, url.get_port())).ok())
            .flatten()
    };
    if let Some(url) = &account.settings.redirect_uri {
        return Ok((bind(url), url.as_uri().to_string()));
    }
    if let Some(client) = registered
        && let Some(listener) = Url::parse(&client.redirect_uri)
            .ok()
            .and_then(|url| bind(&url))
    {
        return Ok((Some(listener), client.redirect_uri.clone()));
    }
    let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) = bound
        .map_err(|error| Error::invalid(format!("cannot bind the redirect listener: {error}")))?;
    Ok((Some(listener), format!("http://{address}/callback")))
}

fn get_metadata_document_client(account: &Account, issuer: &IssuerInfo) -> Option<Client> {
    let id = account.settings.client_metadata_url.clone()?;
    let client = Client {
        issuer: issuer.issuer.clone(),
        id,
        ..Client::default()
    };
    issuer
        .is_flag_set("client_id_metadata_document_supported")
        .then_some(client)
}

/// Performs dynamic client registration (RFC 7591).
fn register_client(
    account: &Account,
    issuer: &IssuerInfo,
    redirect_uri: &str,
    scope: &str,
) -> Result<Client> {
    let hint =
        "register a client with the issuer, and set `oauth.clientId` and `oauth.clientSecret`";
    let Some(url) = &issuer.registration_url else {
        return Err(
            Error::peer("the issuer does not support dynamic client registration").with_hint(hint),
        );
    };
    let methods = "token_endpoint_auth_methods_supported";
    let may_be_public =
        issuer.has_list_value(methods, "none") || issuer.metadata.as_raw().get(methods).is_null();
    let method = if may_be_public {
        "none"
    } else {
        tokens::select_auth_method(issuer)
    };
    let is_native = Url::parse(redirect_uri).is_ok_and(|url| is_loopback(url.get_host()));
    let request = object! {
        "client_name": "flybridge",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "scope": filter_non_empty(scope),
        "token_endpoint_auth_method": method,
        "application_type": if is_native { "native" } else { "web" },
    };
    let (status, response) = account.fetch_json(url, Body::Json(request.as_text()))?;
    let [id, secret, granted_method] = response
        .as_raw()
        .get_fields(["client_id", "client_secret", "token_endpoint_auth_method"])
        .map(Raw::as_string);
    let Some(id) = id else {
        let reason = tokens::format_error_response(status, response.as_raw());
        return Err(Error::peer(format!(
            "the issuer rejected the client registration: {reason}"
        ))
        .with_hint(hint));
    };
    // An issuer that returns a secret expects it, whichever method was requested.
    let has_secret = secret.as_ref().is_some_and(|secret| !secret.is_empty());
    let method = if has_secret {
        tokens::select_auth_method(issuer)
    } else {
        method
    };
    Ok(Client {
        issuer: issuer.issuer.clone(),
        id: id.into(),
        secret: secret.unwrap_or_default().into(),
        auth_method: granted_method.unwrap_or(method.into()).into(),
        redirect_uri: redirect_uri.into(),
    })
}
