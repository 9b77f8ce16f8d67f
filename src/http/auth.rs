//! API key authentication, and the `Host` and `Origin` checks that apply without a secret key.

use super::key_file;
use super::server::Incoming;
use crate::codec::url::is_loopback;
use crate::config::servers::{NO_KEY, NamedKey, OWNER_KEY_NAME, format_key_id, is_secret_key};
use crate::config::settings::Settings;
use crate::config::values;
use crate::config::vars::Vars;
use crate::log;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::ids::{Digest, compute_sha256};
use crate::util::sync::lock;
use aws_lc_rs::constant_time::verify_slices_are_equal;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

/// The bridge's API key and its source.
pub enum ApiKey {
    None,
    Configured(String),
    Generated { key: String, file: PathBuf },
}

impl ApiKey {
    /// Returns the `configured` key, or else the key in `DATA_DIR/api-key`, which is generated if
    /// it is missing.
    pub fn load(configured: Option<&str>, settings: &Settings) -> Result<ApiKey> {
        let Some(key) = configured else {
            let data_directory = settings
                .data_dir()
                .map_err(|error| error.with_hint("or set API_KEY"))?;
            let file = data_directory.join("api-key");
            let key = key_file::read_or_create_key(&file)?;
            check_exposure(&key, &settings.host)?;
            return Ok(ApiKey::Generated { key, file });
        };
        check_exposure(key, &settings.host)?;
        if key.eq_ignore_ascii_case(NO_KEY) {
            Ok(ApiKey::None)
        } else {
            Ok(ApiKey::Configured(key.into()))
        }
    }

    fn as_str(&self) -> Option<&str> {
        match self {
            ApiKey::None => None,
            ApiKey::Configured(key) | ApiKey::Generated { key, .. } => Some(key),
        }
    }
}

/// Returns an error if `key` is not secret and `host` is not a loopback address.
pub fn check_exposure(key: &str, host: &str) -> Result<()> {
    if is_secret_key(key) || is_loopback(host) {
        return Ok(());
    }
    let cause = format!("API_KEY is not secret, so any client that can reach {host} can run tools");
    Err(Error::invalid(cause)
        .with_hint("set a secret API_KEY, unset it to generate one, or set API_HOST=127.0.0.1"))
}

/// The identity of the API key that authenticated a request.
pub struct KeyIdentity {
    /// The SHA-256 of the key. `None` if the bridge requires no key.
    pub digest: Option<Digest>,
    /// The restricted key, or `None` for the owner key.
    pub key: Option<Arc<NamedKey>>,
}

impl KeyIdentity {
    /// Returns a hash prefix that identifies the key's value. It is empty if there is no key.
    pub fn get_id(&self) -> String {
        self.digest.as_ref().map_or_default(format_key_id)
    }

    pub fn get_name(&self) -> &str {
        self.key.as_ref().map_or(OWNER_KEY_NAME, |key| &key.name)
    }
}

pub struct Auth(Mutex<AuthMode>);

#[derive(Clone, Copy, PartialEq)]
enum AuthMode {
    Open,
    /// Keys are compared by fixed-length digest, so the comparison does not leak the key length.
    WellKnown(Digest),
    Secret(Digest),
    /// `API_KEY` was changed to an invalid value, so no owner key is accepted.
    Closed,
}

impl AuthMode {
    fn from_key(key: &ApiKey) -> AuthMode {
        match key.as_str() {
            None => AuthMode::Open,
            Some(key) if is_secret_key(key) => AuthMode::Secret(compute_sha256(key.as_bytes())),
            Some(key) => AuthMode::WellKnown(compute_sha256(key.as_bytes())),
        }
    }
}

impl Auth {
    pub fn new(key: &ApiKey) -> Auth {
        Auth(Mutex::new(AuthMode::from_key(key)))
    }

    /// Reloads `API_KEY` from `vars`, even if the rest of the config is invalid.
    pub fn reload_key(&self, vars: &Vars, initial_settings: &Settings) {
        let key = vars
            .parse("API_KEY", values::parse_secret)
            .and_then(|key| ApiKey::load(key.as_deref(), initial_settings));
        let rule = key.as_ref().map_or(AuthMode::Closed, AuthMode::from_key);
        if std::mem::replace(&mut *lock(&self.0), rule) == rule {
            return;
        }
        match key {
            Ok(ApiKey::Generated { file, .. }) => log!(
                Warn,
                "API_KEY is unset, so the key is now read from {}",
                file.display()
            ),
            Ok(_) => log!(
                Info,
                "API_KEY has changed, and the previous key is no longer valid"
            ),
            Err(error) => log!(
                Error,
                "{error}; no owner key is accepted until API_KEY is valid"
            ),
        }
    }

    pub fn has_secret_key(&self) -> bool {
        matches!(*lock(&self.0), AuthMode::Secret(_) | AuthMode::Closed)
    }

    pub fn check_key(&self, request: &Incoming, keys: &[Arc<NamedKey>]) -> Result<KeyIdentity> {
        let candidates = extract_api_keys(request);
        let digests: Vec<_> = candidates
            .iter()
            .map(|key| compute_sha256(key.as_bytes()))
            .collect();
        self.check_digests(&digests, keys)
    }

    /// Returns the identity of the key whose SHA-256 digest is in `candidates`.
    pub fn check_digests(
        &self,
        candidates: &[Digest],
        keys: &[Arc<NamedKey>],
    ) -> Result<KeyIdentity> {
        let owner_digest = match *lock(&self.0) {
            AuthMode::Open if keys.is_empty() => {
                return Ok(KeyIdentity {
                    digest: None,
                    key: None,
                });
            }
            AuthMode::WellKnown(digest) if keys.is_empty() => Some(digest),
            AuthMode::Secret(digest) => Some(digest),
            // A non-secret owner key would bypass the restrictions on `keys`.
            AuthMode::Open | AuthMode::WellKnown(_) | AuthMode::Closed => None,
        };
        let named_keys = keys
            .iter()
            .filter_map(|key| Some((*key.digest.as_ref().ok()?, Some(key))));
        // Compare every key, so that timing leaks nothing. The owner key is compared first, so that
        // a restricted key with the same value takes precedence.
        let mut matched = None;
        for (digest, key) in owner_digest
            .map(|digest| (digest, None))
            .into_iter()
            .chain(named_keys)
        {
            for candidate in candidates {
                if verify_slices_are_equal(candidate, &digest).is_ok() {
                    matched = Some((digest, key));
                }
            }
        }
        match matched {
            Some((_, Some(key))) if key.has_expired() => {
                let cause = format!(
                    "the API key expired after {}",
                    key.format_expiry().unwrap_or_default()
                );
                Err(Error::new(ErrorKind::KeyInvalid, cause)
                    .with_hint("ask the owner to change its `expires`"))
            }
            Some((digest, key)) => Ok(KeyIdentity {
                digest: Some(digest),
                key: key.cloned(),
            }),
            None if owner_digest.is_none() => Err(Error::new(
                ErrorKind::KeyInvalid,
                "API_KEY has been changed to an invalid value",
            )
            .with_hint("see the bridge's log")),
            None if candidates.is_empty() => {
                Err(Error::new(ErrorKind::KeyMissing, "the API key is missing")
                    .with_hint("send it as `Authorization: Bearer KEY` or `X-API-Key: KEY`"))
            }
            None => Err(Error::new(ErrorKind::KeyInvalid, "the API key is invalid")
                .with_hint("use a key from the owner, API_KEY, or the key in DATA_DIR/api-key")),
        }
    }

    /// Rejects cross-site requests if no secret key is set, because any web page could otherwise
    /// call the bridge. Checks `Origin` against CSRF, and `Host` against DNS rebinding.
    pub fn check_origin(&self, request: &Incoming) -> Result<()> {
        if self.has_secret_key() {
            return Ok(());
        }
        let host = request.get_header("host").map(split_port);
        let is_local_origin = |origin: &str| match origin
            .strip_prefix(request.get_scheme())
            .and_then(|rest| rest.strip_prefix("://"))
            .map(split_port)
        {
            Some((name, port)) => {
                is_loopback(name) && host.is_some_and(|(_, host_port)| host_port == port)
            }
            None => false,
        };
        let is_local_host = host.is_none_or(|(name, _)| is_loopback(name));
        if is_local_host && request.get_header("origin").is_none_or(is_local_origin) {
            return Ok(());
        }
        let message = "a cross-site Host or Origin header is rejected unless API_KEY is secret";
        Err(Error::new(ErrorKind::CrossOriginRequest, message).with_hint("set API_KEY"))
    }
}

/// Returns the keys in `X-API-Key` and `Authorization`. Some clients send both headers, with a
/// placeholder in one.
fn extract_api_keys<'a>(request: &'a Incoming) -> Vec<&'a str> {
    let mut keys = Vec::from_iter(request.get_header("x-api-key"));
    if let Some((scheme, key)) = request
        .get_header("authorization")
        .and_then(|value| value.split_once(' '))
        && scheme.eq_ignore_ascii_case("bearer")
    {
        keys.push(key);
    }
    keys.into_iter()
        .map(str::trim)
        .filter(|key| !key.is_empty())
        .collect()
}

fn split_port(authority: &str) -> (&str, &str) {
    match authority.rsplit_once(':') {
        // A `]` after the colon means that the colon is inside an IPv6 address.
        Some((host, port)) if !port.contains(']') => (host, port),
        _ => (authority, "80"),
    }
}
