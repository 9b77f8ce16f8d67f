//! Truncates results, images and documents. Their full text stays available through paging.

use super::History;
use crate::context::paging::{MIN_PAGE_BYTES, format_first_page, search_passages};
use crate::context::token_estimate::{bytes_to_tokens, estimate_tokens};
use crate::tool::names::READ_RESULT;
use crate::types::context::RequestContext;
use crate::types::{Document, ImageRepresentation, Message, Role, ToolCall};
use std::slice;

/// The size to which a result from an earlier round of this turn is truncated if the context is
/// full.
const OLD_RESULT_BYTES: usize = 400;

/// The maximum length of the user message prefix that is the search query for a long result.
const MAX_QUERY_CHARS: usize = 4000;

/// The limit on the passages of a truncated document that are added for one later user message.
const MAX_PASSAGE_NOTE_BYTES: usize = 2000;

/// The limit on the searches of one request for such passages.
const MAX_PASSAGE_SEARCHES: usize = 64;

impl History<'_> {
    /// Drops the oldest tool image that precedes the latest round. Returns false if there is none.
    pub fn drop_oldest_image(&mut self) -> bool {
        let earlier_rounds = self.turn_start..self.find_latest_round_start();
        for image in self.messages[earlier_rounds]
            .iter_mut()
            .flat_map(Message::iter_images_mut)
        {
            if matches!(image.representation, ImageRepresentation::DataUrl(_)) {
                image.representation =
                    ImageRepresentation::Text("[an earlier image, left out to make room]".into());
                return true;
            }
        }
        false
    }

    /// Truncates the current turn's oldest result that exceeds twice `OLD_RESULT_BYTES`. Returns
    /// false if there is none.
    pub fn truncate_oldest_result(&mut self) -> bool {
        self.truncate_oldest_result_before(self.messages.len())
    }

    /// Like `truncate_oldest_result`, but only for a result that the model has read.
    pub fn truncate_oldest_read_result(&mut self) -> bool {
        self.truncate_oldest_result_before(self.find_latest_round_start())
    }

    fn truncate_oldest_result_before(&mut self, end: usize) -> bool {
        let latest_round_start = self.find_latest_round_start();
        for (index, message) in self.messages[..end]
            .iter_mut()
            .enumerate()
            .skip(self.turn_start)
        {
            let text = message.get_text();
            if message.role != Role::Tool || text.len() <= 2 * OLD_RESULT_BYTES {
                continue;
            }
            // The model has not read the latest round's results yet, so they are only halved.
            let max_bytes = if index < latest_round_start {
                OLD_RESULT_BYTES
            } else {
                text.len() / 2
            };
            let id = self.pages.store_result((*text).into());
            let truncated = format_first_page(&text, Some(&id), max_bytes, "");
            message.set_text(&truncated);
            return true;
        }
        false
    }

    /// Truncates `text`, the result of `call`, to `max_bytes`.
    pub fn truncate_result(
        &self,
        call: &ToolCall,
        text: String,
        max_bytes: usize,
        context: &RequestContext,
    ) -> String {
        // The result of `READ_RESULT` is already limited to one page.
        if text.len() <= max_bytes || call.name == READ_RESULT {
            return text;
        }
        self.truncate_text(
            &format!("a result of {}", call.name),
            (&text, &self.find_query(self.turn_start)),
            max_bytes,
            context,
        )
    }

    pub fn has_attachments(&self) -> bool {
        self.messages
            .iter()
            .flat_map(Message::iter_images)
            .next()
            .is_some()
    }

    pub fn has_files(&self) -> bool {
        self.messages.iter().any(Message::has_file)
    }

    /// Truncates the text of each newly converted document. `compute_limit` takes the tokens of the
    /// client's messages so far, and returns the bytes that the documents of one message may have.
    ///
    /// Nothing after a document affects its text, which so stays the same in every turn. Instead,
    /// each later user message is preceded by the passages that match it.
    pub fn truncate_documents(
        &mut self,
        compute_limit: impl Fn(usize) -> usize,
        context: &RequestContext,
    ) {
        if iter_documents_mut(&mut self.messages).all(|document| document.is_truncated) {
            return;
        }
        let mut client_tokens = 0;
        let mut full_texts: Vec<(String, usize)> = Vec::new();
        let mut notes = Vec::new();
        for position in 0..self.messages.len() {
            let client_index = self.client_indices.get(position).copied().flatten();
            let message = &self.messages[position];
            if let Some(index) = client_index.filter(|_| message.role == Role::User)
                && client_index > self.compacted_index
            {
                let remaining_count = MAX_PASSAGE_SEARCHES - notes.len();
                for (text, max_bytes) in full_texts.iter().take(remaining_count) {
                    let query = message.get_text_prefix(MAX_QUERY_CHARS);
                    notes.push((index, search_passages(text, &query, *max_bytes)));
                }
            }
            let truncated = self.truncate_documents_at(
                position,
                |own_tokens| compute_limit(client_tokens + own_tokens),
                context,
            );
            if !truncated.is_empty() {
                full_texts = truncated;
            }
            if client_index.is_some() {
                client_tokens += estimate_tokens(&self.messages[position..=position], &[]);
            }
        }
        for (index, passages) in notes.iter().filter(|(_, passages)| !passages.is_empty()) {
            let text = format!("Passages that match the next message:\n{passages}");
            self.insert_note(*index, &Document::wrap_in_tags(&text));
        }
    }

    /// Truncates the new documents of the message at `position`. Returns the full text of each one
    /// that was too long, with the byte limit for its passages.
    fn truncate_documents_at(
        &mut self,
        position: usize,
        compute_limit: impl Fn(usize) -> usize,
        context: &RequestContext,
    ) -> Vec<(String, usize)> {
        let message = slice::from_mut(&mut self.messages[position]);
        let message_tokens = estimate_tokens(message, &[]);
        let mut texts = Vec::new();
        for document in iter_documents_mut(message).filter(|document| !document.is_truncated) {
            texts.push(std::mem::take(&mut document.text));
        }
        if texts.is_empty() {
            return Vec::new();
        }
        let document_tokens = bytes_to_tokens(texts.iter().map(String::len).sum());
        let total_bytes = compute_limit(message_tokens.saturating_sub(document_tokens));
        let max_bytes = (total_bytes / texts.len()).max(MIN_PAGE_BYTES);
        let query = self.find_query(position + 1);
        let mut full_texts = Vec::new();
        for text in texts.iter_mut().filter(|text| text.len() > max_bytes) {
            let truncated = self.truncate_text("a document", (text, &query), max_bytes, context);
            let passage_bytes = (max_bytes / 4).min(MAX_PASSAGE_NOTE_BYTES);
            full_texts.push((std::mem::replace(text, truncated), passage_bytes));
        }
        let documents = iter_documents_mut(slice::from_mut(&mut self.messages[position]));
        for (document, text) in documents
            .filter(|document| !document.is_truncated)
            .zip(texts)
        {
            (document.text, document.is_truncated) = (text, true);
        }
        full_texts
    }

    /// Halves the longest document text, or else drops one of its images. Returns false if neither
    /// is possible.
    pub fn shrink_longest_document(&mut self) -> bool {
        let longest =
            iter_documents_mut(&mut self.messages).max_by_key(|document| document.text.len());
        if let Some(Document { text, .. }) =
            longest.filter(|document| document.text.len() > 4 * OLD_RESULT_BYTES)
        {
            let id = self.pages.store_result(text.as_str().into());
            *text = format_first_page(text, Some(&id), text.len() / 2, "");
            return true;
        }
        let Some(document) =
            iter_documents_mut(&mut self.messages).find(|document| !document.images.is_empty())
        else {
            return false;
        };
        document.images.pop();
        document.heading += " Its last image was left out to make room.";
        true
    }

    fn truncate_text(
        &self,
        label: &str,
        (text, query): (&str, &str),
        max_bytes: usize,
        context: &RequestContext,
    ) -> String {
        let bytes = text.len();
        context.record.add_note(format!(
            "truncated {label} from {bytes} to {max_bytes} bytes"
        ));
        let id = context
            .try_reserve_memory(text.len())
            .then(|| self.pages.store_result(text.into()));
        format_first_page(text, id.as_deref(), max_bytes, query)
    }

    /// Returns the start of the client's last user message before the position `end`.
    fn find_query(&self, end: usize) -> String {
        let messages = &self.messages[..end.min(self.turn_start)];
        let message = messages.iter().rfind(|message| message.role == Role::User);
        message.map_or_default(|message| message.get_text_prefix(MAX_QUERY_CHARS))
    }
}

fn iter_documents_mut<'m>(messages: &'m mut [Message]) -> impl Iterator<Item = &'m mut Document> {
    messages
        .iter_mut()
        .flat_map(Message::iter_images_mut)
        .filter_map(|image| match &mut image.representation {
            ImageRepresentation::Document(document) => Some(&mut **document),
            _ => None,
        })
}
