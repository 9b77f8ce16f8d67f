//! Detects misspelled setting names and config keys.

use std::fmt::Display;

/// Returns `key` in lowercase without punctuation, because MCP hosts differ in both:
/// `streamableHttp`, `streamable-http`, `streamable_http`.
pub fn normalize_key(key: &str) -> String {
    let letters = key.chars().filter(char::is_ascii_alphanumeric);
    letters.map(|c| c.to_ascii_lowercase()).collect()
}

/// Returns the name in `known_names` that `name` most likely misspells, ignoring case and
/// punctuation. Names of 8 or more characters match within 2 edits, and shorter ones within 1.
pub fn find_near_miss<'a>(name: &str, known_names: &[&'a str]) -> Option<&'a str> {
    let name = normalize_key(name);
    let candidates = known_names.iter().filter_map(|known_name| {
        let normalized = normalize_key(known_name);
        let max_distance = if normalized.len() >= 8 { 2 } else { 1 };
        let distance = compute_edit_distance(&name, &normalized, max_distance)?;
        Some((distance, *known_name))
    });
    candidates.min().map(|(_, known_name)| known_name)
}

pub fn format_warning(location: impl Display, name: &str, known_name: &str) -> String {
    format!("{location}: {name:?} is unknown and has no effect; did you mean {known_name:?}?")
}

/// Returns the number of insertions, deletions, substitutions and adjacent transpositions between
/// two ASCII strings, or `None` if it exceeds `max_distance`.
pub fn compute_edit_distance(left: &str, right: &str, max_distance: usize) -> Option<usize> {
    let prefix_length = left
        .bytes()
        .zip(right.bytes())
        .take_while(|(a, b)| a == b)
        .count();
    let (left, right) = (&left[prefix_length..], &right[prefix_length..]);
    if left.is_empty() || right.is_empty() {
        return Some(left.len() + right.len()).filter(|distance| *distance <= max_distance);
    }
    let remaining_distance = max_distance.checked_sub(1)?;
    let is_transposed = matches!(
        (left.as_bytes(), right.as_bytes()),
        ([a, b, ..], [c, d, ..]) if a == d && b == c
    );
    let edits = [(1, 0), (0, 1), (1, 1)]
        .into_iter()
        .chain(is_transposed.then_some((2, 2)));
    let distances = edits.filter_map(|(left_start, right_start)| {
        compute_edit_distance(
            &left[left_start..],
            &right[right_start..],
            remaining_distance,
        )
    });
    distances.min().map(|distance| distance + 1)
}

#[test]
fn find_near_miss_matches_typos_only() {
    let known_names = ["TOOL_APPROVAL", "OFFLINE", "environment", "env", "args"];
    for (name, expected) in [
        ("TOOL_APROVAL", Some("TOOL_APPROVAL")),
        ("TOOLS_APROVAL", Some("TOOL_APPROVAL")),
        ("TOOLAPPROVAL", Some("TOOL_APPROVAL")),
        ("OFLFINE", Some("OFFLINE")),
        ("enviroment", Some("environment")),
        ("envs", Some("env")),
        ("ONLINE", None),
        ("tags", None),
    ] {
        assert_eq!(find_near_miss(name, &known_names), expected, "{name}");
    }
}
