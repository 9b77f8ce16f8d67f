//! The entries of `keys`: additional API keys, each with only the permissions that it lists.

use super::glob;
use super::models::NamedModel;
use super::scope::{Scope, ServerNames};
use super::section::Section;
use crate::codec::json::Json;
use crate::config::vars::Vars;
use crate::config::{jsonc, values};
use crate::object;
use crate::util::error::{Error, Result};
use crate::util::ids::{Digest, compute_sha256, encode_hex};
use crate::util::{clock, redaction};
use std::sync::Arc;

/// The key name of `API_KEY`.
pub const OWNER_KEY_NAME: &str = "owner";

/// The value of `API_KEY` that disables authentication.
pub const NO_KEY: &str = "none";

/// The placeholder key in MCPBridge's example settings, which many installations still use.
const WELL_KNOWN_KEY: &str = "your_api_key_here";

#[rustfmt::skip]
const FIELDS: [&str; 8] = [
    "key", "keyHash", "models", "defaultModel", "requestsPerMinute", "tokensPerDay", "expires",
    "approver",
];

const HASH_PREFIX: &str = "sha256:";

pub struct NamedKey {
    pub name: String,
    /// An error, such as an unset variable, disables only this key.
    pub digest: Result<Digest>,
    /// The model names or patterns that are allowed in addition to the default model.
    pub models: Vec<String>,
    pub scope: Scope,
    pub requests_per_minute: Option<usize>,
    pub tokens_per_day: Option<usize>,
    /// The Unix time from which the key is rejected.
    pub expires_at: Option<u64>,
    /// The entry of `models` that replaces the default model.
    pub default_model: Option<String>,
    /// The name of the key that decides this key's approval requests.
    pub approver: Option<String>,
}

pub fn is_secret_key(key: &str) -> bool {
    !key.eq_ignore_ascii_case(NO_KEY) && key != WELL_KNOWN_KEY
}

/// Parses the object under `keys`.
pub(super) fn parse_keys(
    keys: &Section,
    servers: &[ServerNames],
    models: &[NamedModel],
) -> Result<Vec<NamedKey>> {
    let owner_key = keys.vars.parse("API_KEY", values::parse_secret)?;
    let mut parsed_keys = Vec::<NamedKey>::new();
    for (name, object) in keys.object.iter_members() {
        if name == OWNER_KEY_NAME {
            return Err(
                Error::invalid(format!("the key name {name:?} is reserved for API_KEY"))
                    .with_hint("choose another name"),
            );
        }
        let key = Section::new(object, keys.vars)
            .and_then(|entry| NamedKey::from_section(&name, &entry, servers))
            .and_then(|key| key.check_references(keys, models).map(|()| key))
            .map_err(|error| error.with_context(format!("key {name:?}")))?;
        let is_same = |digest: Digest| key.digest == Ok(digest);
        let duplicate = parsed_keys
            .iter()
            .find(|other| other.name == name || other.digest.clone().is_ok_and(is_same));
        let is_owner_key = owner_key
            .iter()
            .any(|secret| is_same(compute_sha256(secret.as_bytes())));
        if let Some(duplicate) = duplicate
            .map(|duplicate| &*duplicate.name)
            .or(is_owner_key.then_some(OWNER_KEY_NAME))
        {
            let cause = format!("the keys {duplicate:?} and {name:?} have the same name or value");
            return Err(Error::invalid(cause).with_hint("make each name and value unique"));
        }
        parsed_keys.push(key);
    }
    if !parsed_keys.is_empty() && owner_key.is_some_and(|key| !is_secret_key(&key)) {
        return Err(
            Error::invalid("`keys` has no effect, because API_KEY is not a secret")
                .with_hint("set a secret API_KEY, or unset it to generate one"),
        );
    }
    Ok(parsed_keys)
}

/// Returns the names of the keys in `keys` that `config_text` and `vars` no longer define with the
/// same secret. It reads only the secrets, so that it works on a config with other errors. `None`
/// if `config_text` is not a JSON object.
pub fn find_revoked_keys(
    keys: &[Arc<NamedKey>],
    config_text: &str,
    vars: &Vars,
) -> Option<Vec<String>> {
    let json = jsonc::parse(config_text).ok()?;
    let entries = Section::new(json.as_raw(), vars).ok()?.get(&["keys"]);
    let is_defined = |key: &NamedKey| {
        let digest =
            Section::new(entries.get(&key.name), vars).and_then(|entry| parse_key_digest(&entry));
        digest == key.digest
    };
    let revoked = keys
        .iter()
        .filter(|key| key.digest.is_ok() && !is_defined(key));
    Some(revoked.map(|key| key.name.clone()).collect())
}

impl NamedKey {
    fn from_section(name: &str, entry: &Section, servers: &[ServerNames]) -> Result<NamedKey> {
        let mut scope = Scope::from_section(entry, &FIELDS, servers)?;
        scope.servers.get_or_insert_default();
        // An empty variable must not lift a restriction.
        for field in ["tokensPerDay", "expires", "defaultModel", "approver"] {
            if entry.has_key(&[field]) && entry.get_string(&[field])?.is_none() {
                return Err(Error::invalid(format!("`{field}` is empty"))
                    .with_hint("give it a value, or remove it"));
            }
        }
        Ok(NamedKey {
            name: name.into(),
            digest: parse_key_digest(entry)
                .map_err(|error| error.with_context(format!("key {name:?} is disabled"))),
            models: entry.get_strings(&["models"])?.unwrap_or_default(),
            scope,
            requests_per_minute: entry.parse(&["requestsPerMinute"], values::parse_count)?,
            tokens_per_day: entry.parse(&["tokensPerDay"], values::parse_count)?,
            expires_at: entry.parse(&["expires"], parse_expiry)?,
            default_model: entry.get_string(&["defaultModel"])?,
            approver: entry.get_string(&["approver"])?,
        })
    }

    fn check_references(&self, keys: &Section, models: &[NamedModel]) -> Result<()> {
        if let Some(name) = &self.default_model
            && (name.contains('*') || !models.iter().any(|model| model.name == *name))
        {
            return Err(
                Error::invalid(format!("`defaultModel`: `models` has no entry {name:?}"))
                    .with_hint("add the model to the top-level `models`"),
            );
        }
        if let Some(name) = self
            .approver
            .as_ref()
            .filter(|name| *name != OWNER_KEY_NAME)
            && (*name == self.name || !keys.object.get(name).is_object())
        {
            return Err(Error::invalid(format!(
                "`approver`: there is no other key named {name:?}"
            ))
            .with_hint("name another key, or \"owner\""));
        }
        Ok(())
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at
            .is_some_and(|time| clock::get_unix_time() >= time)
    }

    /// Returns `active`, `expired` or `disabled`.
    pub fn get_state(&self) -> &'static str {
        match self.digest {
            Err(_) => "disabled",
            Ok(_) if self.has_expired() => "expired",
            Ok(_) => "active",
        }
    }

    /// Describes the key, without its secret.
    pub fn to_json(&self) -> Json<'static> {
        object! {
            "name": self.name,
            "state": self.get_state(),
            "error": self.digest.as_ref().err().map(ToString::to_string),
            "servers": self.scope.servers,
            "default_model": self.default_model,
            "read_only": self.scope.approval_rules.is_read_only,
            "requests_per_minute": self.requests_per_minute,
            "tokens_per_day": self.tokens_per_day,
            "expires": self.format_expiry(),
            "approver": self.approver,
        }
    }

    /// Returns the last day on which the key is valid, in UTC.
    pub fn format_expiry(&self) -> Option<String> {
        self.expires_at.map(|time| clock::format_date(time - 1))
    }

    /// Returns a key without permissions, for a request that is in flight when `name` is revoked.
    pub fn new_revoked(name: &str) -> NamedKey {
        NamedKey {
            name: name.into(),
            digest: Err(Error::invalid("the key has been revoked")),
            models: Vec::new(),
            scope: Scope {
                servers: Some(Vec::new()),
                ..Scope::default()
            },
            requests_per_minute: None,
            tokens_per_day: None,
            expires_at: None,
            default_model: None,
            approver: None,
        }
    }

    /// Returns true if `models` matches `name`, ignoring case and `:latest` as Ollama does.
    pub fn allows_model(&self, name: &str) -> bool {
        let normalize = |name: &str| name.trim_end_matches(":latest").to_lowercase();
        self.models
            .iter()
            .any(|pattern| glob::matches(&normalize(pattern), &normalize(name)))
    }
}

/// Returns the value of `keyHash` for `secret`.
pub fn format_key_hash(secret: &str) -> String {
    HASH_PREFIX.to_string() + &encode_hex(&compute_sha256(secret.as_bytes()))
}

/// Returns a prefix of a key's `digest`, which identifies its value in stored records.
pub fn format_key_id(digest: &Digest) -> String {
    encode_hex(&digest[..8])
}

fn parse_expiry(text: &str) -> Result<u64> {
    let period = clock::parse_utc_period(text.trim());
    period
        .map(|period| period.end)
        .ok_or_else(|| Error::invalid("expected a date such as 2027-06-30"))
}

fn parse_key_hash(text: &str) -> Result<Digest> {
    let text = text.trim().to_lowercase();
    let digits = text.strip_prefix(HASH_PREFIX).unwrap_or_default();
    let parse_byte = |&[high, low]: &[u8; 2]| {
        Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
    };
    let (pairs, rest) = digits.as_bytes().as_chunks();
    let bytes: Option<Vec<u8>> = pairs.iter().map(parse_byte).collect();
    bytes
        .filter(|_| rest.is_empty())
        .and_then(|bytes| bytes.try_into().ok())
        .ok_or_else(|| {
            Error::invalid(format!("expected {HASH_PREFIX} and 64 hexadecimal digits"))
                .with_hint("`flybridge key add` writes one")
        })
}

fn parse_key_digest(entry: &Section) -> Result<Digest> {
    if let Some(digest) = entry.parse(&["keyHash"], parse_key_hash)? {
        if entry.has_key(&["key"]) {
            return Err(Error::invalid("it has both `key` and `keyHash`").with_hint("remove one"));
        }
        return Ok(digest);
    }
    let key = entry
        .parse(&["key"], values::parse_secret)?
        .filter(|key| is_secret_key(key));
    let key = key.ok_or_else(|| Error::invalid("`key` must be set to a secret value"))?;
    redaction::register_secret(&key);
    Ok(compute_sha256(key.as_bytes()))
}
