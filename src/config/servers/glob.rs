//! Glob patterns in which `*` matches any substring.

pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name
        .strip_prefix(prefix)
        .and_then(|name| name.strip_suffix(suffix));
    let Some(mut unmatched) = inner else {
        return false;
    };
    for segment in middle.split('*') {
        match unmatched.split_once(segment) {
            Some((_, after)) => unmatched = after,
            None => return false,
        }
    }
    true
}

/// Matches ignoring case and treating all punctuation as `_`, as providers do in tool names.
pub fn matches_loosely(pattern: &str, name: &str) -> bool {
    matches(&normalize_name(pattern), &normalize_name(name))
}

pub fn equals_loosely(a: &str, b: &str) -> bool {
    normalize_name(a) == normalize_name(b)
}

fn normalize_name(text: &str) -> String {
    text.to_lowercase()
        .replace(|c: char| !c.is_alphanumeric() && c != '*', "_")
}

#[test]
fn wildcard_matches_any_substring() {
    for (pattern, name, expected) in [
        ("*", "", true),
        ("write_*", "write_file", true),
        ("*_file", "read_files", false),
        ("a*b*c", "a-c-b-c", true),
        ("ab*ba", "aba", false),
        ("read", "read_file", false),
    ] {
        assert_eq!(matches(pattern, name), expected, "{pattern} {name}");
    }
}
