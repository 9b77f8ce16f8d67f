//! Splits text into passages at line, sentence or record boundaries, and searches the passages.

use crate::tool::selection::search;
use crate::util::text::truncate;

pub const MAX_PASSAGE_BYTES: usize = 300;

/// A shorter sentence lacks context, and is merged with the next sentence.
const MIN_SENTENCE_BYTES: usize = 80;

const MAX_MATCHES: usize = 8;
const BATCH_PASSAGES: usize = 2000;

/// Returns the end offset of the page that starts at `offset`. Prefers a line boundary, then a word
/// boundary, in the last quarter of the page.
pub fn find_page_end(full_text: &str, offset: usize, max_bytes: usize) -> usize {
    // A page must contain at least one character, or paging would not terminate.
    let page = truncate(&full_text[offset..], max_bytes.max(char::MAX_LEN_UTF8));
    if offset + page.len() < full_text.len() {
        for separator in ['\n', ' '] {
            if let Some(index) = page.rfind(separator)
                && index + 1 > max_bytes / 4 * 3
            {
                return offset + index + 1;
            }
        }
    }
    offset + page.len()
}

/// Returns the passages that match `query`, best first and one per line, within `max_bytes`.
pub fn search_passages(text: &str, query: &str, max_bytes: usize) -> String {
    if query.is_empty() {
        return String::new();
    }
    // The search index takes far more memory than the text, so passages are searched in batches.
    // Each batch includes the best matches of the previous batches.
    let mut passages = split_passages(text)
        .map(str::trim)
        .filter(|passage| !passage.is_empty())
        .peekable();
    let mut best = Vec::new();
    while passages.peek().is_some() {
        best.extend(passages.by_ref().take(BATCH_PASSAGES));
        best = search::find_best_matches(query, &best, MAX_MATCHES);
    }

    let mut bytes = 0;
    best.retain(|passage| {
        bytes += passage.len() + 1;
        bytes <= max_bytes
    });
    best.join("\n")
}

/// Returns the trailing complete passages of `text`, within `max_bytes`.
pub fn get_last_passages(text: &str, max_bytes: usize) -> &str {
    let start = text.floor_char_boundary(text.len().saturating_sub(max_bytes + MAX_PASSAGE_BYTES));
    let mut tail = &text[start..];
    while tail.len() > max_bytes {
        tail = &tail[get_passage_length(tail)..];
    }
    tail.trim()
}

/// Splits `text` into passages, so that a match includes only its immediate context.
fn split_passages(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (passage, rest) = text.split_at(get_passage_length(text));
        text = rest;
        (!passage.is_empty()).then_some(passage)
    })
}

/// Returns the byte length of the first passage of `text`.
fn get_passage_length(text: &str) -> usize {
    let max_length = find_page_end(text, 0, MAX_PASSAGE_BYTES);
    for length in 1..max_length {
        let (before, after) = text.as_bytes().split_at(length);
        let is_boundary = match before {
            // An indented line continues the previous line.
            [.., b'\n'] => !matches!(after, [b' ' | b'\t', ..]),
            // Split between two objects of a JSON array.
            [.., b'}', b','] => after.trim_ascii_start().starts_with(b"{"),
            [.., b'.' | b'?' | b'!', b' '] => length >= MIN_SENTENCE_BYTES,
            _ => false,
        };
        if is_boundary {
            return length;
        }
    }
    max_length
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::seeded::check_property;
    use serde_json::{Value, json};

    #[test]
    fn search_returns_complete_records_in_score_order() {
        let record = |n| json!({"id": n, "kind": "bolt", "size": format!("s{n}")});
        let records: Value = (0..200).map(record).collect();
        for text in [records.to_string(), format!("{records:#}")] {
            let actual =
                search_passages(&text, "How big is bolt 150?", 1000).replace([' ', '\n'], "");
            assert_eq!(actual, r#"{"id":150,"kind":"bolt","size":"s150"},"#);
        }
        let text = "red hat\nblue cap\nred cap\nx\ny\n";
        assert_eq!(search_passages(text, "red cap", 16), "red cap\nred hat");
    }

    #[test]
    fn concatenated_passages_equal_input() {
        check_property(|random| {
            let full_text =
                random.join_fragments(&["word ", "天天天", "\n", "\n  ", "x. ", "},", "{"], 900);
            assert_eq!(split_passages(&full_text).collect::<String>(), full_text);
        });
    }

    #[test]
    fn concatenated_pages_equal_input() {
        check_property(|random| {
            let full_text = random.join_fragments(&["word ", "天天天", "\n", "x"], 200);
            let length = random.generate_below(90);
            let mut offset = 0;
            let mut joined = String::new();
            while offset < full_text.len() {
                let end = find_page_end(&full_text, offset, length);
                assert!(end > offset && end - offset <= length.max(4));
                joined += &full_text[offset..end];
                offset = end;
            }
            assert_eq!(joined, full_text);
        });
    }
}
