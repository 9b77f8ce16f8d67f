//! Recognizes a probable sandbox denial in a server's output. The kernel does not report denials to
//! an unprivileged process, so the result is used only for a hint.

use std::path::PathBuf;

#[rustfmt::skip]
const PATH_ERRORS: [&str; 6] = [
    "permission denied", "eacces", "readonly database", "unable to open database", "exdev",
    "cross-device link",
];

#[rustfmt::skip]
const NETWORK_ERRORS: [&str; 7] = [
    "eai_again", "enotfound", "name resolution", "connect eacces", "fetch failed",
    "tunnel connection failed", "proxyerror",
];

/// npm and uv print these in their offline modes.
const CACHE_MISS_ERRORS: [&str; 2] = ["enotcached", "network was disabled"];

#[derive(Debug, PartialEq)]
pub enum Denial {
    /// With the path, if the message has one.
    Path(Option<PathBuf>),
    Network,
    /// A package is not in the private cache, and the package manager is offline.
    CacheMiss,
}

pub fn classify_output(output: &str) -> Option<Denial> {
    let contains_any = |text: &str, markers: &[&str]| {
        let text = text.to_lowercase();
        markers.iter().any(|marker| text.contains(marker))
    };
    if contains_any(output, &CACHE_MISS_ERRORS) {
        return Some(Denial::CacheMiss);
    }
    if contains_any(output, &NETWORK_ERRORS) {
        return Some(Denial::Network);
    }
    let mut lines = output
        .lines()
        .filter(|line| contains_any(line, &PATH_ERRORS));
    let path = lines.find_map(find_path);
    // Without a path, "permission denied" is more likely from a database or a remote API.
    (path.is_some() || contains_any(output, &PATH_ERRORS[1..])).then_some(Denial::Path(path))
}

/// Returns the first quoted text that looks like a path, or else the last absolute path.
fn find_path(line: &str) -> Option<PathBuf> {
    let mut quoted = line.split(['\'', '`']).skip(1).step_by(2);
    let mut words = line
        .split([' ', '"'])
        .map(|word| word.trim_end_matches([':', ',', '.']));
    let path =
        quoted.find(|text| text.starts_with('/') || (text.contains('.') && !text.contains(' ')));
    path.or_else(|| words.rfind(|word| word.starts_with('/')))
        .map(PathBuf::from)
}

#[test]
fn classify_output_finds_the_denied_path() {
    let denied_path = |path: &str| Some(Denial::Path(Some(path.into())));
    for (output, expected) in [
        (
            "Error: EACCES: permission denied, open '/h/My Notes/a'",
            denied_path("/h/My Notes/a"),
        ),
        (
            "PermissionError: [Errno 13] Permission denied: 'a.db'",
            denied_path("a.db"),
        ),
        (
            "/bin/sh: 1: cannot create /var/x: Permission denied",
            denied_path("/var/x"),
        ),
        (
            "attempt to write a readonly database",
            Some(Denial::Path(None)),
        ),
        ("getaddrinfo EAI_AGAIN example.com", Some(Denial::Network)),
        ("npm error code ENOTCACHED", Some(Denial::CacheMiss)),
        ("permission denied for table users", None),
        ("ENOENT: no such file '/a'", None),
    ] {
        assert_eq!(classify_output(output), expected, "{output}");
    }
}
