//! Pages tool results that exceed the context. The model receives the start, the end, and the
//! passages that match the user's message, and can read or search the rest with
//! `bridge_read_result`.

mod passages;

use super::tool_history::ResultReference;
use crate::codec::json::{Json, Raw};
use crate::store::parse_record;
use crate::store::{self, Namespace, Partition};
use crate::tool::names::READ_RESULT;
use crate::tool::result::build_text_result;
use crate::tool::{CallContext, CatalogEntry, Tool, ToolSpec};
use crate::types::Message;
use crate::util::error::{Error, Result};
use crate::util::ids::compute_short_hash;
use crate::util::sync::lock;
pub use passages::search_passages;
use passages::{MAX_PASSAGE_BYTES, find_page_end, get_last_passages};
use serde_json::json;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Bytes reserved for the truncation marker at the end of a page.
const TRUNCATION_MARKER_BYTES: usize = 200;

/// A shorter page would consist mostly of the truncation marker.
pub const MIN_PAGE_BYTES: usize = 600;

/// A stored format, version 1: a JSON string for each content hash.
const NAMESPACE: Namespace = Namespace("results.1");

const SHORT_ID_BYTES: usize = 7;

/// Stores the full text of each result that was truncated in one turn.
#[derive(Default)]
pub struct Pages {
    results: Mutex<Vec<FullResult>>,
    page_bytes: AtomicUsize,
}

#[derive(Clone)]
struct FullResult {
    reference: ResultReference,
    /// `None` for a result of an earlier turn, which is loaded when the model reads it.
    text: Option<Arc<str>>,
    is_saved: bool,
}

impl Pages {
    pub fn is_empty(&self) -> bool {
        lock(&self.results).is_empty()
    }

    /// Sets the page size of `bridge_read_result`.
    pub fn set_page_bytes(&self, bytes: usize) {
        self.page_bytes.store(bytes, Relaxed);
    }

    /// Stores `text` and returns its id. The id is a content hash, so it is stable across turns.
    pub fn store_result(&self, text: Arc<str>) -> String {
        let hash = format!("r{}", compute_short_hash(text.as_bytes(), 32));
        let mut results = lock(&self.results);
        if let Some(existing) = results
            .iter_mut()
            .find(|result| result.reference.hash == hash)
        {
            (existing.text, existing.is_saved) = (Some(text), false);
            return existing.reference.id.clone();
        }
        // A short id is easier for a model to copy, but can collide.
        let short_id = &hash[..SHORT_ID_BYTES];
        let is_taken = results.iter().any(|result| result.reference.id == short_id);
        let id = String::from(if is_taken { &hash } else { short_id });
        let reference = ResultReference {
            id: id.clone(),
            hash,
            bytes: text.len(),
        };
        results.push(FullResult {
            reference,
            text: Some(text),
            is_saved: false,
        });
        id
    }

    pub fn add_stored_result(&self, reference: ResultReference) {
        lock(&self.results).push(FullResult {
            reference,
            text: None,
            is_saved: true,
        });
    }

    /// Writes the results whose ids occur in `messages` to `store`, and returns their references.
    pub fn save_referenced_results(
        &self,
        messages: &[Message],
        store: &Partition,
    ) -> Vec<ResultReference> {
        let mut references = Vec::new();
        for FullResult {
            reference,
            text,
            is_saved,
        } in lock(&self.results).iter_mut()
        {
            let mut contents = messages
                .iter()
                .flat_map(|message| message.content.iter_texts());
            if !contents.any(|text| text.as_text().contains(&reference.id)) {
                continue;
            }
            if !*is_saved
                && let Some(text) = text
                && let Some(_memory) = store::reserve_write_memory(text.len())
            {
                *is_saved = store
                    .put_content(NAMESPACE, &reference.hash, Json::from_value(&**text))
                    .is_ok();
            }
            references.push(reference.clone());
        }
        references
    }

    pub fn build_reader_tool(self: &Arc<Pages>) -> Arc<CatalogEntry> {
        let schema = json!({
            "properties": {
                "id": {"type": "string"},
                "offset": {"type": "integer"},
                "find": {"type": "string", "description": "Words to search for"},
            },
            "required": ["id"],
        });
        let description = "Read on in a result that was cut, or search it.";
        CatalogEntry::new_internal_helper(
            ToolSpec::new(READ_RESULT, description, &schema),
            self.clone(),
        )
    }
}

impl FullResult {
    fn load_text(&self, context: &CallContext) -> Result<Arc<str>> {
        if let Some(text) = &self.text {
            return Ok(text.clone());
        }
        // The stored JSON, the decoded text and its shared copy.
        context
            .memory
            .grow(3 * self.reference.bytes, &context.cancel)?;
        let json = context
            .request
            .store
            .get_content(NAMESPACE, &self.reference.hash)?;
        let json =
            json.ok_or_else(|| Error::invalid("the rest of this result is no longer stored"))?;
        Ok(parse_record(&json)?.as_string_or_empty().into())
    }
}

impl Tool for Pages {
    fn call(&self, arguments: Raw, context: &CallContext) -> Result<Json<'static>> {
        let [id, offset, query] = arguments.get_fields(["id", "offset", "find"]);
        let result = lock(&self.results)
            .iter()
            .find(|result| id.equals_str(&result.reference.id))
            .cloned();
        let Some(result) = result else {
            return Err(Error::invalid(format!(
                "there is no result with the id {}",
                id.as_text()
            )));
        };
        let (id, text) = (&result.reference.id, result.load_text(context)?);
        let max_bytes = self.page_bytes.load(Relaxed);

        let query = query.as_string_or_empty();
        if !query.is_empty() {
            return Ok(match search_passages(&text, &query, max_bytes).as_str() {
                "" => build_text_result("Nothing in the result matches."),
                matches => build_text_result(matches),
            });
        }
        let offset = text.floor_char_boundary(offset.as_number().unwrap_or(0));
        if offset == text.len() {
            return Ok(build_text_result(&format!(
                "The result ends at offset {offset}."
            )));
        }
        Ok(build_text_result(&format_page(
            Some(id),
            &text,
            offset,
            max_bytes,
        )))
    }
}

/// Returns at most `max_bytes` of `full_text`. `id` is `None` if the result was not stored.
/// Includes the end and the best matches for `query`, because small models rarely request more
/// pages.
pub fn format_first_page(
    full_text: &str,
    id: Option<&str>,
    max_bytes: usize,
    query: &str,
) -> String {
    let tail = get_last_passages(full_text, (max_bytes / 10).min(2 * MAX_PASSAGE_BYTES));
    let tail = format_section("It ends with", tail);
    let matches = search_passages(full_text, query, max_bytes / 4);
    let matches = format_section("Its best matches for the question", &matches);
    // A small model ignores matches that follow a long prefix.
    let start_bytes = if matches.is_empty() {
        max_bytes
    } else {
        max_bytes / 2
    };
    format_page(id, full_text, 0, start_bytes.saturating_sub(tail.len())) + &tail + &matches
}

/// Returns the page at `offset`. If text remains, appends the call that reads the next page.
fn format_page(id: Option<&str>, full_text: &str, offset: usize, max_bytes: usize) -> String {
    let end = find_page_end(
        full_text,
        offset,
        max_bytes.saturating_sub(TRUNCATION_MARKER_BYTES),
    );
    let text = &full_text[offset..end];
    let length = full_text.len();
    if end == length {
        return text.into();
    }
    let Some(id) = id else {
        return format!(
            "{text}\n[cut at {end} of {length} bytes; MEMORY_LIMIT has no room for the rest]"
        );
    };
    let arguments = format!(r#"{{"id": "{id}", "offset": {end}}}"#);
    format!(
        "{text}\n[cut at {end} of {length} bytes; for more, call {READ_RESULT} with {arguments}]"
    )
}

fn format_section(title: &str, text: &str) -> String {
    if text.is_empty() {
        String::new()
    } else {
        format!("\n\n{title}:\n{text}")
    }
}

#[test]
fn first_page_includes_tail_and_respects_max_bytes() {
    let log: String = (0..900).map(|n| format!("step {n} done\n")).collect();
    let page = format_first_page(&log, Some("r123456"), 1000, "What about 450?");
    assert!(page.starts_with("step 0 done\n"));
    assert!(page.contains("\nstep 450 done") && page.contains("\nstep 899 done"));
    crate::util::seeded::check_property(|random| {
        let full_text =
            random.join_fragments(&["word ", "天天天", "\n", "\n  ", "x. ", "},", "{"], 900);
        let limit = 400 + random.generate_below(900);
        assert!(format_first_page(&full_text, Some("r123456"), limit, "word").len() <= limit);
    });
}
