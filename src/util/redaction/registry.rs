//! Stores the registered secrets and searches text for them.

use super::heuristics::{is_low_entropy, is_secret_name};
use crate::util::text;
use memchr::memmem::Finder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use std::borrow::Cow;
use std::ops::Range;
use std::sync::{PoisonError, RwLock};

/// The placeholder that replaces a secret.
pub const PLACEHOLDER: &str = "[secret]";

/// Shorter values, such as `x` or `on`, are treated as placeholders and not registered.
pub const MIN_SECRET_BYTES: usize = 4;

/// Only this prefix of a longer secret is matched.
pub const MAX_SECRET_BYTES: usize = 8 << 10;

/// Flag values and placeholders, which are never registered, even under a secret's name.
const IGNORED_VALUES: [&str; 7] = [
    "none",
    "null",
    "true",
    "false",
    "auto",
    "required",
    "your_api_key_here",
];

const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

static REGISTRY: RwLock<Registry> = RwLock::new(Registry(Vec::new()));

#[derive(Default)]
struct Registry(Vec<Secret>);

struct Secret {
    full_value: Finder<'static>,
    /// The longest alphanumeric substring, which no JSON encoder escapes.
    unescaped_part: Finder<'static>,
    /// A password such as `postgres` is redacted only if the surrounding text labels it as a
    /// secret.
    is_low_entropy: bool,
}

pub fn register_secret(secret: &str) {
    REGISTRY
        .write()
        .unwrap_or_else(PoisonError::into_inner)
        .add_secret(secret);
}

/// Unregisters `secret` in all its encodings. Used for tokens that were rotated long ago.
pub fn unregister_secret(secret: &str) {
    let mut variants = Registry::default();
    variants.add_secret(secret);
    let is_variant = |registered: &Secret| {
        variants
            .0
            .iter()
            .any(|variant| variant.full_value.needle() == registered.full_value.needle())
    };
    REGISTRY
        .write()
        .unwrap_or_else(PoisonError::into_inner)
        .0
        .retain(|registered| !is_variant(registered));
}

/// Returns `text` with each registered secret replaced by [`PLACEHOLDER`].
pub fn redact_secrets(text: &str) -> Cow<'_, str> {
    REGISTRY
        .read()
        .unwrap_or_else(PoisonError::into_inner)
        .redact_prefix(text, text.len())
}

/// Redacts `text` and truncates it to `max_bytes`. Use this for a peer's text instead of
/// `text::truncate`, which could split a secret and leave a prefix that no longer matches.
pub fn redact_and_truncate(text: &str, max_bytes: usize) -> Cow<'_, str> {
    let registry = REGISTRY.read().unwrap_or_else(PoisonError::into_inner);
    let prefix = registry.redact_prefix(text, max_bytes);
    if text.len() > max_bytes {
        prefix + "…"
    } else {
        prefix
    }
}

/// A fast pre-check on escaped `json`. Returns false only if none of its strings contains a secret.
pub fn may_contain_secret(json: &str) -> bool {
    let registry = REGISTRY.read().unwrap_or_else(PoisonError::into_inner);
    registry
        .0
        .iter()
        .any(|secret| secret.unescaped_part.find(json.as_bytes()).is_some())
}

impl Registry {
    /// Adds `secret` and its URL-encoded, URL-decoded and JSON-escaped variants.
    fn add_secret(&mut self, secret: &str) {
        let secret = text::truncate(secret.trim(), MAX_SECRET_BYTES);
        if IGNORED_VALUES
            .iter()
            .any(|word| word.eq_ignore_ascii_case(secret))
        {
            return;
        }
        let quoted = serde_json::Value::from(secret).to_string();
        self.add_variant(secret);
        self.add_variant(&quoted[1..quoted.len() - 1]);
        self.add_variant(&percent_decode_str(secret).decode_utf8_lossy());
        self.add_variant(&utf8_percent_encode(secret, RESERVED_IN_URLS).to_string());
        // A private key may be printed or read line by line.
        for line in secret
            .lines()
            .filter(|line| line.len() >= 40 && !line.contains(' '))
        {
            self.add_variant(line);
        }
    }

    fn add_variant(&mut self, variant: &str) {
        let is_registered = self
            .0
            .iter()
            .any(|registered| registered.full_value.needle() == variant.as_bytes());
        if is_registered || !(MIN_SECRET_BYTES..=MAX_SECRET_BYTES).contains(&variant.len()) {
            return;
        }
        let runs = variant.split(|c: char| !c.is_ascii_alphanumeric());
        let longest_run = runs.max_by_key(|run| run.len()).unwrap_or("");
        self.0.push(Secret {
            full_value: Finder::new(variant).into_owned(),
            unescaped_part: Finder::new(longest_run).into_owned(),
            is_low_entropy: is_low_entropy(variant),
        });
    }

    /// Returns the first `max_bytes` of `text`, redacted. A secret that starts within this prefix
    /// is redacted completely.
    fn redact_prefix<'a>(&self, text: &'a str, max_bytes: usize) -> Cow<'a, str> {
        let prefix = text::truncate(text, max_bytes);
        let mut found =
            self.find_secret_ranges(text::truncate(text, prefix.len() + MAX_SECRET_BYTES));
        found.retain(|range| range.start < prefix.len());
        if found.is_empty() {
            return prefix.into();
        }
        found.sort_by_key(|range| range.start);
        let mut redacted = String::with_capacity(prefix.len());
        let mut copied = 0;
        for range in found {
            // Secrets may overlap, as a header value overlaps its token.
            if range.start >= copied {
                redacted.extend([&prefix[copied..range.start], PLACEHOLDER]);
            }
            copied = copied.max(range.end);
        }
        (redacted + prefix.get(copied..).unwrap_or("")).into()
    }

    fn find_secret_ranges(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        for secret in &self.0 {
            for start in secret.full_value.find_iter(text.as_bytes()) {
                let end = start + secret.full_value.needle().len();
                if !secret.is_low_entropy || is_labeled_secret(&text[..start], &text[end..]) {
                    found.push(start..end);
                }
            }
        }
        found
    }
}

/// Returns true if the text `before` and `after` a value matches `password=VALUE`, `the token is
/// VALUE` or `user:VALUE@host`.
fn is_labeled_secret(before: &str, after: &str) -> bool {
    const MAX_LABEL_BYTES: usize = 64;
    if before.ends_with(char::is_alphanumeric) || after.starts_with(char::is_alphanumeric) {
        return false;
    }
    if before.ends_with(':') && after.starts_with('@') {
        return true;
    }
    let line = text::get_suffix(before, MAX_LABEL_BYTES)
        .rsplit('\n')
        .next()
        .unwrap_or("");
    let is_name_char = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let words = line
        .rsplit(|c| !is_name_char(c))
        .filter(|word| !word.is_empty());
    let label_words = if line.trim_end_matches([' ', '"', '\'']).ends_with('=') {
        1
    } else {
        2
    };
    words
        .take(label_words)
        .any(|word| word == "Bearer" || is_secret_name(word))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::seeded::check_property;

    fn build_registry(secrets: &[&str]) -> Registry {
        let mut registry = Registry::default();
        for secret in secrets {
            registry.add_secret(secret);
        }
        registry
    }

    #[test]
    fn common_word_is_redacted_only_when_labeled_as_secret() {
        let registry = build_registry(&["postgres", "p@ss/w0rd"]);
        for (text, expected) in [
            ("postgres is running", "postgres is running"),
            ("the token is postgres", "the token is [secret]"),
            (
                "DB_PASSWORD=postgres\nDB_USER=postgres",
                "DB_PASSWORD=[secret]\nDB_USER=postgres",
            ),
            (
                "postgres://postgres:postgres@db",
                "postgres://postgres:[secret]@db",
            ),
            (
                r#"["--password", "postgres"]"#,
                r#"["--password", "[secret]"]"#,
            ),
            ("p@ss/w0rd, or p%40ss%2Fw0rd", "[secret], or [secret]"),
        ] {
            assert_eq!(registry.redact_prefix(text, usize::MAX), expected);
        }
    }

    #[test]
    fn truncation_never_leaks_a_partial_secret() {
        let registry = build_registry(&["XYZ12345", "345QRSTU"]);
        check_property(|random| {
            let text = random.join_fragments(&["é", " ", "a", "XYZ12345", "XYZ12345QRSTU"], 8);
            let prefix = registry.redact_prefix(&text, random.generate_below(text.len() + 1));
            assert!(
                !prefix.contains(|c: char| c.is_ascii_uppercase() || c.is_ascii_digit()),
                "{prefix}"
            );
        });
    }
}
