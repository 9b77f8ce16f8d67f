//! Inserts notes among the client's messages, and drops spans in a compaction.

use super::{History, Span};
use crate::context::token_estimate::estimate_tokens;
use crate::types::{Message, Role};
use std::ops::Range;

impl<'a> History<'a> {
    /// Inserts `text` before the client's message with `client_index`, unless a compaction has
    /// passed that. Returns true if it was inserted.
    pub fn insert_note(&mut self, client_index: usize, text: &str) -> bool {
        let position = self
            .client_indices
            .iter()
            .rposition(|index| *index == Some(client_index));
        let Some(start) = position.filter(|_| Some(client_index) > self.compacted_index) else {
            return false;
        };
        let span_index = self.spans.partition_point(|span| span.range.start < start);
        self.replace_messages(start..start, Some(Message::from_text(Role::System, text)));
        let span = Span {
            range: start..start + 1,
            client_index,
            visible_response: None,
        };
        self.spans.insert(span_index, span);
        true
    }

    pub fn get_compacted_index(&self) -> Option<usize> {
        self.compacted_index
    }

    /// Drops the spans up to `client_index`. Rounds are replaced with their visible response.
    pub fn compact_through(&mut self, client_index: usize) {
        self.compacted_index = Some(client_index);
        while let Some(span) = self
            .spans
            .pop_front_if(|span| span.client_index <= client_index)
        {
            self.replace_messages(span.range, span.visible_response);
        }
    }

    /// Drops the oldest span. Returns false if there is none.
    pub fn drop_oldest_span(&mut self) -> bool {
        let oldest = self.spans.front().map(|span| span.client_index);
        oldest.map(|index| self.compact_through(index)).is_some()
    }

    /// Returns true if a span precedes the latest restored turn, which a follow-up most likely
    /// needs.
    pub fn has_old_spans(&self) -> bool {
        self.spans
            .iter()
            .skip(1)
            .any(|span| span.visible_response.is_some())
    }

    pub fn estimate_span_tokens(&self) -> usize {
        let estimate = |span: &Span| estimate_tokens(&self.messages[span.range.clone()], &[]);
        self.spans.iter().map(estimate).sum()
    }

    /// `range` must not overlap a span in `spans`.
    fn replace_messages(&mut self, range: Range<usize>, replacement: Option<Message<'a>>) {
        let (added, removed) = (usize::from(replacement.is_some()), range.len());
        for span in self
            .spans
            .iter_mut()
            .filter(|span| span.range.start >= range.end)
        {
            span.range = span.range.start + added - removed..span.range.end + added - removed;
        }
        self.turn_start = self.turn_start + added - removed;
        self.client_indices
            .splice(range.clone(), replacement.as_ref().map(|_| None));
        self.messages.splice(range, replacement);
    }
}
