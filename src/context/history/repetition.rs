//! Detects a model that repeats the same calls.

use super::History;
use crate::types::{Message, Role, ToolCall};
use crate::util::text::split_words;

impl History<'_> {
    /// Counts the trailing consecutive rounds that have identical calls and results.
    pub fn count_identical_rounds(&self) -> usize {
        let rounds = self
            .get_turn_messages()
            .chunk_by(|_, next| next.role == Role::Tool);
        let mut latest_first = rounds.rev().peekable();
        let latest = latest_first.peek().copied().unwrap_or_default();
        latest_first
            .take_while(|round| is_same_round(round, latest))
            .count()
    }

    /// Returns true if a result of the latest round contains a keyword that indicates pending work.
    pub fn is_polling(&self) -> bool {
        const PENDING_KEYWORDS: [&str; 7] = [
            "running",
            "pending",
            "progress",
            "queued",
            "processing",
            "waiting",
            "building",
        ];
        let mut results = self.messages[self.find_latest_round_start()..]
            .iter()
            .skip(1);
        results.any(|result| {
            let text = result.get_text_prefix(500);
            // "is not running" and "running: false" report a state that no wait will change.
            let is_pending = |clause: &str| {
                let words = split_words(&clause.replace("n't", " not"));
                let has_any =
                    |list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
                has_any(&PENDING_KEYWORDS)
                    && !has_any(&["false", "never", "no", "none", "not", "nothing"])
            };
            !text.starts_with("Error: ") && text.split(['.', ',', ';', '\n']).any(is_pending)
        })
    }
}

/// Compares two rounds, each an assistant message and its tool results. Ignores call ids and the
/// assistant's text.
fn is_same_round(a: &[Message], b: &[Message]) -> bool {
    let ([response_a, results_a @ ..], [response_b, results_b @ ..]) = (a, b) else {
        return false;
    };
    let is_same_call = |a: &ToolCall, b: &ToolCall| a.name == b.name && a.arguments == b.arguments;
    let is_same_result = |a: &Message, b: &Message| {
        a.get_text() == b.get_text()
            && a.iter_images()
                .map(|image| &image.url)
                .eq(b.iter_images().map(|image| &image.url))
    };
    a.len() == b.len()
        && response_a
            .calls
            .iter()
            .zip(&response_b.calls)
            .all(|(a, b)| is_same_call(a, b))
        && results_a
            .iter()
            .zip(results_b)
            .all(|(a, b)| is_same_result(a, b))
}
