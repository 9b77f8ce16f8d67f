//! Heuristics that classify names and values as secret.

use crate::util::text::split_words;

/// Keywords that identify a secret's name. They also match as a suffix, as in `PGPASSWORD`.
const SECRET_WORDS: [&str; 10] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "credential",
    "credentials",
    "authorization",
    "cookie",
];

/// Keywords that match only as complete words, since they occur in `monkey`, `bypass` and `author`.
const SHORT_SECRET_WORDS: [&str; 9] = [
    "key",
    "keys",
    "pass",
    "pwd",
    "pw",
    "pat",
    "auth",
    "sig",
    "signature",
];

/// A name with one of these suffixes denotes metadata of a secret, not the secret itself.
const METADATA_SUFFIXES: [&str; 21] = [
    "file", "path", "dir", "url", "uri", "host", "server", "endpoint", "sock", "mode", "type",
    "method", "scheme", "name", "user", "username", "email", "id", "prefix", "limit", "provider",
];

/// Returns true if a variable, option, header or parameter called `name` contains a secret.
pub fn is_secret_name(name: &str) -> bool {
    let words = split_words(name);
    let is_secret_word = |word: &String| {
        SHORT_SECRET_WORDS.contains(&word.as_str())
            || SECRET_WORDS.iter().any(|suffix| word.ends_with(suffix))
    };
    let has_metadata_suffix = words
        .last()
        .is_some_and(|last| METADATA_SUFFIXES.contains(&last.as_str()));
    words.iter().any(is_secret_word) && !has_metadata_suffix
}

/// Returns true if `value` could occur in normal text, such as `postgres`, `not-needed` or `1234`.
pub fn is_low_entropy(value: &str) -> bool {
    const MIN_DISTINCT_BYTES: usize = 7;
    const MAX_LOW_ENTROPY_BYTES: usize = 12;
    let is_word = value.bytes().enumerate().all(|(index, byte)| {
        byte.is_ascii_lowercase() || byte == b'-' || (index == 0 && byte.is_ascii_uppercase())
    });
    let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
    value.len() < MIN_DISTINCT_BYTES
        || (value.len() <= MAX_LOW_ENTROPY_BYTES && (is_word || is_number))
}

/// Returns true if `value` has the format of a generated token.
pub fn is_high_entropy(value: &str) -> bool {
    const MIN_RANDOM_BYTES: usize = 20;
    let has_mixed_run = value
        .split(|c: char| !c.is_ascii_alphanumeric())
        .any(|run| {
            run.len() >= 12
                && run.contains(|c: char| c.is_ascii_digit())
                && run.contains(|c: char| c.is_ascii_alphabetic())
        });
    value.len() >= MIN_RANDOM_BYTES && has_mixed_run && !value.contains([' ', '/'])
}

#[test]
fn is_secret_name_matches_keywords_and_skips_metadata_suffixes() {
    for name in [
        "API_KEY",
        "--api-key",
        "X-Api-Key",
        "PGPASSWORD",
        "npm_config__authToken",
        "clientSecret",
    ] {
        assert!(is_secret_name(name), "{name}");
    }
    for name in [
        "X-Team",
        "AUTHOR",
        "MAX_TOKENS",
        "KEYBOARD",
        "TOKEN_FILE",
        "--auth-mode",
        "SSH_AUTH_SOCK",
    ] {
        assert!(!is_secret_name(name), "{name}");
    }
}
