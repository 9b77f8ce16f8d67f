//! Detects secrets in configuration values.

use super::heuristics::{is_high_entropy, is_secret_name};
use super::registry::{MIN_SECRET_BYTES, register_secret};
use std::path::Path;

/// Characters that terminate a name or a value in a header, a connection string, a query or JSON.
const DELIMITERS: [char; 11] = [' ', '\t', '\n', '"', '\'', ';', '&', ',', '?', '{', '}'];

/// Authentication schemes that precede the secret in an `Authorization` header.
const SCHEMES: [&str; 5] = ["bearer", "basic", "token", "apikey", "bot"];

/// Registers the `value` of a variable, an option or a header if `name` denotes a secret. Also
/// registers any secrets embedded in `value`.
pub fn register_named_value(name: &str, value: &str) {
    if is_secret_name(name) && !is_existing_path(value) {
        match value.split_once(' ') {
            Some((scheme, token)) if is_scheme(scheme) => register_secret(token.trim()),
            _ => register_secret(value),
        }
    }
    register_embedded_secrets(value);
}

/// Like `register_named_value`, but also registers a high-entropy `value`, because services use
/// arbitrary header names for API keys.
pub fn register_header(name: &str, value: &str) {
    register_named_value(name, value);
    if is_high_entropy(value) && !name.to_lowercase().ends_with("-id") {
        register_secret(value);
    }
}

/// Registers the secrets embedded in `text`: `name=value`, `name: value` and URL passwords.
pub fn register_embedded_secrets(text: &str) {
    for secret in find_embedded_secrets(text) {
        register_secret(secret);
    }
}

/// Registers high-entropy path segments and query values of `url`. Some hosted MCP servers accept
/// the API key there, under any name.
pub fn register_url_path(url: &str) {
    for segment in url
        .split(['/', '?', '&', '='])
        .skip(3)
        .filter(|segment| is_high_entropy(segment))
    {
        register_secret(segment);
    }
}

fn find_embedded_secrets(text: &str) -> Vec<&str> {
    let urls = text.match_indices("://");
    let mut secrets = Vec::from_iter(
        urls.filter_map(|(index, _)| find_url_password(&text[..index], &text[index + 3..])),
    );
    for (index, _) in text.match_indices(['=', ':']) {
        let before = text[..index].trim_end_matches(['"', '\'', ' ']);
        let name = before
            .rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-')
            .next();
        // In `https://token:x@host` and `//auth:8080`, the word is not a parameter name.
        let is_in_authority = name.is_some_and(|name| before.ends_with(&format!("//{name}")));
        if name.is_some_and(is_secret_name) && !is_in_authority {
            secrets.extend(parse_first_value(&text[index + 1..]));
        }
    }
    secrets
}

/// Returns the password in `user:password@host/…`, the `rest` of a URL after `scheme://`. Without a
/// colon, the user name may be a token.
fn find_url_password<'a>(scheme: &str, rest: &'a str) -> Option<&'a str> {
    let url = rest.split([' ', '"', '\n']).next()?.split("://").next()?;
    let authority = url.split(['/', '?', '#']).next()?;
    let user_info = match authority.rsplit_once('@') {
        Some((user_info, _)) if scheme.ends_with("http") || scheme.ends_with("https") => user_info,
        // An unescaped `/`, `?` or `#` in the password ends the authority early.
        _ if has_password_prefix(scheme, authority) => strip_host(url)?,
        found => found?.0,
    };
    match user_info.split_once(':') {
        Some((user, "" | "x-oauth-basic")) => Some(user),
        // Too short to search for by itself, so it is redacted together with the user name.
        Some((_, password)) if password.len() < MIN_SECRET_BYTES => Some(&url[..=user_info.len()]),
        Some((_, password)) => Some(password),
        None => Some(user_info).filter(|user| is_high_entropy(user)),
    }
}

/// Returns true if `authority` begins with `user:password`. In an HTTP URL, digits are a port.
fn has_password_prefix(scheme: &str, authority: &str) -> bool {
    let is_http = scheme.ends_with("http") || scheme.ends_with("https");
    let user_info = authority.split('@').next().unwrap_or(authority);
    let is_port = |text: &str| is_http && text.parse::<u16>().is_ok();
    !authority.starts_with('[')
        && user_info
            .split_once(':')
            .is_some_and(|(_, rest)| !is_port(rest))
}

/// Returns the text before the last `@` that is not in a query parameter, such as `?user=a@b`.
fn strip_host(url: &str) -> Option<&str> {
    let is_in_query = |prefix: &str| {
        prefix
            .split_once('?')
            .is_some_and(|(path, query)| path.contains(['@', '/']) && query.contains('='))
    };
    let mut prefixes = url.rmatch_indices('@').map(|(index, _)| &url[..index]);
    prefixes.find(|prefix| !is_in_query(prefix))
}

fn parse_first_value(text: &str) -> Option<&str> {
    let text = text.trim_start();
    let value = match text.chars().next()? {
        quote @ ('"' | '\'') => text[1..].split(quote).next()?,
        _ => match text.split_once(' ') {
            Some((scheme, rest)) if is_scheme(scheme) => {
                rest.trim_start().split(DELIMITERS).next()?
            }
            _ => text.split(DELIMITERS).next()?,
        },
    };
    match value.split_once(' ') {
        Some((scheme, token)) if is_scheme(scheme) => Some(token),
        _ => Some(value).filter(|value| !is_existing_path(value) && !value.starts_with('$')),
    }
}

fn is_scheme(word: &str) -> bool {
    SCHEMES
        .iter()
        .any(|scheme| scheme.eq_ignore_ascii_case(word))
}

/// Returns true for a path, as in `SSH_KEY=/home/me/.ssh/id`. Checks that the file exists, because
/// base64 may also begin with a slash.
fn is_existing_path(value: &str) -> bool {
    value.starts_with("~/") || (value.contains('/') && Path::new(value).exists())
}

#[test]
fn finds_secrets_in_headers_urls_and_connection_strings() {
    for (text, expected) in [
        ("Authorization: Bearer abc.def", vec!["abc.def"]),
        ("Authorization:Bearer abc", vec!["abc"]),
        (
            r#"{"Authorization": "Bearer abc", "Notion-Version": "2022"}"#,
            vec!["abc"],
        ),
        (
            "host=db user=me password=hunter22 dbname=x",
            vec!["hunter22"],
        ),
        ("host=db password='two words'", vec!["two words"]),
        ("Server=db;Uid=me;Pwd=hunter22;", vec!["hunter22"]),
        ("postgres://me:p@ss@db/x?sslmode=require", vec!["p@ss"]),
        ("https://token:abcd@host/simple", vec!["abcd"]),
        ("postgres://me:a/b@db/x", vec!["me:a/b@"]),
        ("postgres://me:12/34@db/x", vec!["12/34"]),
        ("postgres://me:/a?b#c@db/x?user=a@b", vec!["/a?b#c"]),
        ("postgres://me:p@ss/word@db/x", vec!["p@ss/word"]),
        ("postgres://db:5432/x?user=a@b", vec![]),
        ("https://me:ab/cd@host/", vec!["ab/cd"]),
        ("http://registry:4873/@scope/name", vec![]),
        ("https://host/mcp?team=engineering&api_key=abc", vec!["abc"]),
        ("--token=abc", vec!["abc"]),
        ("http://auth:8080/mcp", vec![]),
        ("ssh://git@host/repo", vec![]),
    ] {
        assert_eq!(find_embedded_secrets(text), expected, "{text}");
    }
}
