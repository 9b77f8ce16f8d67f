//! Translates a user's words into the terms that tool definitions use.

use super::search::{extract_distinct_stems, extract_stems};
use std::sync::LazyLock;

/// Everyday words, and the terms that they imply.
const IMPLIED_TERMS: [(&str, &str); 12] = [
    ("folder", "directory"),
    ("say contain", "read"),
    ("save", "write"),
    ("append change correct modify replace", "edit"),
    ("find locate", "search"),
    ("rename", "move"),
    ("erase forget remove", "delete"),
    ("make", "create"),
    ("remember recall memorize forget", "memory"),
    ("repo repository", "git"),
    ("website webpage", "url page"),
    ("clock date", "time"),
];

/// Frequent English words that are not also frequent in another language.
const ENGLISH_WORDS: [&str; 22] = [
    "about", "and", "are", "can", "does", "from", "how", "is", "it", "my", "of", "please",
    "thanks", "that", "the", "this", "to", "what", "which", "who", "with", "you",
];

/// Returns the distinct stems of `query` and of the terms that it implies. A path implies
/// reading it; its own words say nothing about the tool.
pub fn extract_query_stems(query: &str) -> Vec<u64> {
    static RULES: LazyLock<[(Vec<u64>, &str); IMPLIED_TERMS.len()]> =
        LazyLock::new(|| IMPLIED_TERMS.map(|(words, terms)| (extract_stems(words), terms)));
    let mut text = remove_paths(query);
    let stems = extract_distinct_stems(&text);
    for (_, terms) in RULES
        .iter()
        .filter(|(words, _)| words.iter().any(|word| stems.contains(word)))
    {
        text.extend([" ", terms]);
    }
    for path in query.split_whitespace().filter_map(parse_path) {
        let has_extension = path
            .rsplit('/')
            .next()
            .is_some_and(|name| name.contains('.'));
        text += if has_extension {
            " read text file"
        } else {
            " list directory"
        };
    }
    extract_distinct_stems(&text)
}

pub fn remove_paths(query: &str) -> String {
    Vec::from_iter(
        query
            .split_whitespace()
            .filter(|word| parse_path(word).is_none()),
    )
    .join(" ")
}

pub fn is_english(query: &str) -> bool {
    let mut words = query.split(|c: char| !c.is_alphanumeric());
    words.any(|word| {
        ENGLISH_WORDS
            .iter()
            .any(|english| english.eq_ignore_ascii_case(word))
    })
}

/// Returns `word` without the punctuation around it, if it is a path.
fn parse_path(word: &str) -> Option<&str> {
    let path = word.trim_start_matches(['"', '\'', '`', '(']);
    let path = path.trim_end_matches(['"', '\'', '`', ')', '.', ',', ':', ';', '?', '!']);
    ["/", "~/", "./"]
        .iter()
        .any(|prefix| path.starts_with(prefix))
        .then_some(path)
}

#[test]
fn paths_and_everyday_words_imply_terms() {
    assert_eq!(
        extract_query_stems("Rename `/srv/time.txt`, in the folder ~/git."),
        extract_distinct_stems("rename move read text file folder list directory")
    );
}
