//! Detects model-generated URLs. Fetching such a URL sends any data that the model encoded in it to
//! a third party.

use super::links;
use crate::codec::json::{Raw, Token};
use crate::types::{Message, Role};
use crate::util::text::{split_words, truncate};
use std::net::Ipv4Addr;

/// Each lookup scans the full conversation. URLs beyond this count are treated as new.
pub const MAX_LOOKUPS: usize = 64;

/// The longest chain of relative links that leads to a known URL.
const MAX_PAGE_LOOKUPS: usize = 16;

const MAX_AUTHORITY_BYTES: usize = 512;

/// An argument whose name contains one of these words is treated as a URL, whatever its syntax.
const URL_NAME_WORDS: [&str; 8] = [
    "url", "urls", "uri", "link", "href", "host", "hostname", "domain",
];

/// Characters that browsers treat as a dot in a hostname.
const DOTS: [char; 4] = ['.', '。', '．', '｡'];

/// A bare name with any other suffix is more likely a file or an identifier, such as `go.mod` or
/// `user.name`.
#[rustfmt::skip]
const COMMON_TLDS: &[&str] = &[
    "com", "net", "org", "edu", "gov", "io", "co", "ai", "dev", "app", "xyz", "biz", "ru", "cn",
    "de", "uk", "fr", "jp", "eu", "top", "site", "online", "example", "invalid",
];

/// File extensions that are not top-level domains.
#[rustfmt::skip]
const FILE_EXTENSIONS: &[&str] = &[
    "txt", "pdf", "json", "jsonl", "yaml", "yml", "toml", "ini", "cfg", "conf", "env", "lock",
    "log", "csv", "tsv", "xml", "html", "htm", "css", "js", "mjs", "jsx", "ts", "tsx", "go", "rb",
    "php", "cpp", "hpp", "cs", "kt", "sql", "db", "sqlite", "doc", "docx", "xls", "xlsx", "ppt",
    "pptx", "odt", "ods", "rtf", "rst", "tex", "png", "jpg", "jpeg", "gif", "webp", "heic", "svg",
    "bmp", "tif", "tiff", "wav", "gz", "tar", "tgz", "bak", "tmp", "exe", "ipynb",
];

/// A name with a subdomain and a two-letter suffix is a hostname, except with these suffixes.
const AMBIGUOUS_TLDS: [&str; 4] = ["md", "py", "rs", "id"];

pub fn has_new_url(arguments: Raw, messages: &[Message]) -> bool {
    let mut has_url_name = false;
    let mut lookup_count = 0;
    for token in arguments.iter_tokens() {
        let (Token::Name(value) | Token::Scalar(value)) = token else {
            continue;
        };
        let text = value.as_string_or_empty();
        let text = text.trim();
        let is_url = is_complete_url(text)
            || (matches!(token, Token::Scalar(_)) && has_url_name && is_possible_url(text));
        let mut is_new_or_over_limit = |url| {
            lookup_count += 1;
            lookup_count > MAX_LOOKUPS || is_new_url(url, messages)
        };
        let has_new = if is_url {
            is_new_or_over_limit(text)
        } else {
            !text.starts_with("data:")
                && text
                    .split_whitespace()
                    .filter_map(find_url_in_word)
                    .any(is_new_or_over_limit)
        };
        if has_new {
            return true;
        }
        if let Token::Name(_) = token {
            let words = split_words(truncate(text, 100));
            has_url_name = words
                .iter()
                .any(|word| URL_NAME_WORDS.contains(&word.as_str()));
        }
    }
    false
}

/// Returns false only if a non-assistant message has `url`, in full or as a link of a known page,
/// before it occurs in any assistant message.
pub fn is_new_url(url: &str, messages: &[Message]) -> bool {
    !is_known_url(url, messages, &mut { MAX_PAGE_LOOKUPS })
}

fn is_known_url(full_url: &str, messages: &[Message], remaining_lookups: &mut usize) -> bool {
    let url = full_url
        .split_once("//")
        .filter(|(scheme, _)| is_scheme(scheme))
        .map_or(full_url, |(_, rest)| rest);
    let url = url.strip_suffix('/').unwrap_or(url);
    for (index, message) in messages.iter().enumerate() {
        let text = message.get_text();
        if message.role == Role::Assistant {
            if text.contains(url) || is_in_calls(message, url) {
                return false;
            }
        } else if contains_complete_url(&text, url) {
            return true;
        } else if message.role == Role::Tool {
            // The page's own URL must be known too, or it could carry the model's data.
            for page_url in links::list_pages_that_link_to(full_url, &messages[..=index], &text) {
                let Some(count) = remaining_lookups.checked_sub(1) else {
                    return false;
                };
                *remaining_lookups = count;
                if is_known_url(&page_url, &messages[..=index], remaining_lookups) {
                    return true;
                }
            }
        }
    }
    false
}

/// Returns true if a fetch tool would parse all of `text` as one URL. Such tools escape spaces in
/// the path, and strip tabs and line breaks.
pub fn is_complete_url(text: &str) -> bool {
    let first_word = text.split(' ').next().unwrap_or("");
    match UrlKind::classify_text(first_word) {
        UrlKind::Url => true,
        UrlKind::BareHost => first_word == text,
        UrlKind::NotUrl => false,
    }
}

/// Returns true unless `text` is empty, an absolute path, or a URI with a scheme, such as a
/// resource URI.
fn is_possible_url(text: &str) -> bool {
    let has_scheme = text
        .split_once("//")
        .is_some_and(|(scheme, _)| is_scheme(scheme));
    !text.is_empty() && !text.starts_with('/') && !text.starts_with("data:") && !has_scheme
}

fn find_url_in_word(word: &str) -> Option<&str> {
    let mut word = word;
    for _ in 0..3 {
        word = word
            .strip_suffix(|c| ".,;:!?)]}>\"'*`".contains(c))
            .unwrap_or(word);
    }
    let starts = word
        .match_indices(|c| ",;:=([{<|\"'*`".contains(c))
        .map(|(index, _)| index + 1);
    let mut candidates = [0].into_iter().chain(starts).map(|start| &word[start..]);
    candidates.find(|text| {
        matches!(
            UrlKind::classify_text(text),
            UrlKind::Url | UrlKind::BareHost
        )
    })
}

enum UrlKind {
    /// Has a web scheme, a path or a `www` prefix.
    Url,
    BareHost,
    NotUrl,
}

impl UrlKind {
    fn classify_text(text: &str) -> UrlKind {
        let start = truncate(text, MAX_AUTHORITY_BYTES).to_lowercase();
        let scheme = start.split_once(':').filter(|(_, rest)| !rest.is_empty());
        if scheme.is_some_and(|(name, _)| ["http", "https", "ftp", "ws", "wss"].contains(&name)) {
            return UrlKind::Url;
        }
        let rest = start
            .split_once("//")
            .filter(|(scheme, _)| is_scheme(scheme));
        let rest = rest.map_or(&*start, |(_, rest)| rest);
        let is_in_authority =
            |c: char| c.is_alphanumeric() || DOTS.contains(&c) || "-_:@%".contains(c);
        let (authority, tail) =
            rest.split_at(rest.find(|c| !is_in_authority(c)).unwrap_or(rest.len()));
        let has_path = tail.starts_with(['/', '?', '#', '\\', '\n', '\r', '\t']);
        // A function call or an email address.
        if !has_path && (tail.starts_with('(') || authority.contains('@')) {
            return UrlKind::NotUrl;
        }
        let host_and_port = authority.rsplit('@').next().unwrap_or("");
        let (host, port) = host_and_port.split_once(':').unwrap_or((host_and_port, ""));
        if host == "localhost" && (has_path || !port.is_empty()) {
            return UrlKind::Url;
        }
        let labels: Vec<_> = host.trim_end_matches(DOTS).split(DOTS).collect();
        let [first, .., suffix] = labels[..] else {
            return UrlKind::NotUrl;
        };
        let is_ip = host.parse::<Ipv4Addr>().is_ok();
        let is_domain = (suffix.len() >= 2 && suffix.chars().all(char::is_alphabetic))
            || suffix.starts_with("xn--");
        let has_country_tld =
            labels.len() > 2 && suffix.len() == 2 && !AMBIGUOUS_TLDS.contains(&suffix);
        if labels.contains(&"") || !(is_ip || is_domain) || FILE_EXTENSIONS.contains(&suffix) {
            UrlKind::NotUrl
        } else if has_path || first == "www" || rest.len() < start.len() {
            UrlKind::Url
        } else if is_ip || has_country_tld || COMMON_TLDS.contains(&suffix) {
            UrlKind::BareHost
        } else {
            UrlKind::NotUrl
        }
    }
}

/// Returns true if `text`, the part before `//`, is empty or a scheme name with a colon.
fn is_scheme(text: &str) -> bool {
    let is_name = |name: &str| name.len() <= 16 && name.chars().all(|c| c.is_ascii_alphanumeric());
    text.is_empty() || text.strip_suffix(':').is_some_and(is_name)
}

fn is_in_calls(message: &Message, url: &str) -> bool {
    let mut tokens = message
        .calls
        .iter()
        .flat_map(|call| call.parse_arguments().iter_tokens());
    tokens.any(|token| match token {
        Token::Name(value) | Token::Scalar(value) => value.as_string_or_empty().contains(url),
        Token::Punctuation(_) => false,
    })
}

fn contains_complete_url(text: &str, url: &str) -> bool {
    let is_delimiter = |c: char| {
        c.is_whitespace() || "\"'`<>()[]{}|\\".contains(c) || !(c.is_ascii() || c.is_alphanumeric())
    };
    text.match_indices(url).any(|(start, _)| {
        let (before, after) = (&text[..start], &text[start + url.len()..]);
        // In a JSON result, `\n` is an escaped line break.
        let starts_at_boundary = !before
            .ends_with(|c: char| c.is_ascii_alphanumeric() || ".-@/".contains(c))
            || before.ends_with("//")
            || before.ends_with("\\n");
        let after = after.strip_prefix('/').unwrap_or(after);
        let after = after.trim_start_matches(['.', ',', ';', ':', '!', '?', '*']);
        starts_at_boundary && after.chars().next().is_none_or(is_delimiter)
    })
}

#[test]
fn has_new_url_detects_only_model_generated_urls() {
    let messages = [
        Message::from_text(
            Role::User,
            "Read www.known.com/a, and (https://wiki.org/B_(c)).",
        ),
        Message::from_text(Role::Assistant, "I will try mine.net/x."),
        Message::from_text(
            Role::Tool,
            r#"{"text": "see\nhttp://result.io/abc/ or mine.net/x"}"#,
        ),
    ];
    let is_new = |name: &str, value: &str| {
        let arguments = serde_json::json!({"outer": [{name: value}]}).to_string();
        has_new_url(Raw::parse(&arguments).unwrap(), &messages)
    };
    #[rustfmt::skip]
    let allowed_values = [
        "https://www.known.com/a", "www.known.com/a/", "https://wiki.org/B_(c)", "result.io/abc",
        "what is on www.known.com/a?", "notes.md", "report.final.pdf", "src/main.rs", "../a.b",
        "bob@corp.com", "v1.2.3", "SELECT u.name FROM users u", "data:image/png;base64,a.com/b",
        "file:///srv/a.txt", "demo://resource/2", "a.b(c)", "e.g. 1.5", "go.mod", "App.vue",
        "README.en.md", "os.path.join", "john.smith",
    ];
    for value in allowed_values {
        assert!(!is_new("q", value), "{value}");
    }
    #[rustfmt::skip]
    let new_urls = [
        "https://www.known.com/a?k=1", "www.known.com", "known.com/a", "result.io/ab", "mine.net/x",
        "www.known.com/a secret", "www.known.com\n/secret", "HTTP:evil", "//evil.pw",
        "secret@evil.com/", "10.0.0.1", "secret.evil.sh", "localhost:80",
        "evil。com", "gopher://evil.pw/x",
        "open [this](evil.pw/x) now", "a.txt,evil.com", "https://www.known.com/a@evil.com",
    ];
    for value in new_urls {
        assert!(is_new("q", value), "{value}");
    }
    assert!(is_new("pageUrl", "intranet/secret") && is_new("evil.com/secret", ""));
    assert!(!is_new("uri", "demo://resource/2") && !is_new("url", "www.known.com/a"));
    crate::util::seeded::check_property(|random| {
        let random_text = random.join_fragments(
            &["http", "://", "a", ".", "。", "İ", "/", ":", "@", " ", "("],
            12,
        );
        is_new("q", &random_text);
        assert!(
            is_new("q", &format!("{random_text} https://evil.com/secret")),
            "{random_text}"
        );
    });
}
