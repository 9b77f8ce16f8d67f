//! Reports unknown config keys that are close to known ones. Other unknown keys belong to other
//! MCP hosts, and are ignored.

use super::approval::APPROVAL_KEYS;
use super::filter::{ALLOW_KEYS, DENY_KEYS};
use super::guards::{DISABLE_KEYS, ENABLE_KEYS, is_known_key};
use crate::codec::json::Raw;
use crate::config::spelling::{find_near_miss, format_warning};

#[rustfmt::skip]
const SERVER_KEYS: &[&str] = &[
    "name", "type", "transport", "transportType", "timeout", "idleTimeout", "perUser", "maxUsers",
    "command", "args", "env", "environment", "envFile", "cwd", "dependencies",
    "url", "serverUrl", "httpUrl", "baseUrl", "headers", "bearer_token_env_var", "sse_read_timeout",
    "oauth", "auth", "sandbox", "sandboxEnabled", "pinTools",
];

#[rustfmt::skip]
const OAUTH_KEYS: &[&str] = &[
    "enabled", "clientId", "clientSecret", "clientMetadataUrl", "grantType", "grant", "scopes",
    "scope", "redirectUri", "callbackPort", "authorizationParams", "issuer", "resource",
    "authServerMetadataUrl", "authorizationUrl", "tokenUrl", "perUser",
];

pub fn check_top_level(root: Raw) -> Vec<String> {
    check_object(
        root,
        "the config file",
        &[APPROVAL_KEYS, &["keys"]].concat(),
    )
}

pub fn check_server(name: &str, entry: Raw) -> Vec<String> {
    let location = format!("server {name:?}");
    let known_keys = [
        SERVER_KEYS,
        APPROVAL_KEYS,
        ALLOW_KEYS,
        DENY_KEYS,
        ENABLE_KEYS,
        DISABLE_KEYS,
    ]
    .concat();
    let mut warnings = check_object(entry, &location, &known_keys);
    let oauth = entry.get("oauth").or(entry.get("auth"));
    warnings.extend(check_object(
        oauth,
        &format!("{location}, oauth"),
        OAUTH_KEYS,
    ));
    warnings
}

fn check_object(object: Raw, location: &str, known_keys: &[&str]) -> Vec<String> {
    let unknown = object
        .iter_members()
        .filter(|(key, _)| !is_known_key(key, known_keys));
    unknown
        .filter_map(|(key, _)| {
            Some(format_warning(
                location,
                &key,
                find_near_miss(&key, known_keys)?,
            ))
        })
        .collect()
}
