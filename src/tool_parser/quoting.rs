//! Distinguishes a tool call that the model generated from one that it quoted from its input.
//!
//! A web page or a file can contain the text of a tool call. A model that is asked to display or
//! translate that text does not intend to make the call.

use crate::codec::json::Unescaper;
use crate::types::{MAX_CALLS, Message, Role, ToolCall};
use std::rc::Rc;

/// A call parsed from a model's text.
pub struct ParsedCall {
    pub call: ToolCall,
    /// The source text of the call. The calls of one array share one source.
    pub source: Rc<str>,
}

/// Returns the calls whose source text occurs in no non-assistant message of `input`.
pub fn remove_quoted_calls(parsed: Vec<ParsedCall>, input: &[Message]) -> Vec<ToolCall> {
    // A response with more than `MAX_CALLS` calls is rejected later.
    if parsed.is_empty() || parsed.len() > MAX_CALLS {
        return parsed.into_iter().map(|parsed| parsed.call).collect();
    }
    let mut groups: Vec<_> = parsed
        .chunk_by(|a, b| Rc::ptr_eq(&a.source, &b.source))
        .map(|group| (normalize_text(&group[0].source), group))
        .collect();
    for message in input
        .iter()
        .filter(|message| message.role != Role::Assistant)
    {
        let text = normalize_text(&message.get_text());
        groups.retain(|(source, _)| !text.contains(source));
    }
    let retained = groups.into_iter().flat_map(|(_, group)| group);
    retained.map(|parsed| parsed.call.clone()).collect()
}

/// Removes whitespace, quotes and escapes, which a model may alter when it copies `text`. Unescapes
/// twice, since a result often contains JSON nested in a JSON string.
fn normalize_text(text: &str) -> String {
    let mut normalized = Unescaper::default().push(text).into_owned();
    if normalized.contains('\\') {
        normalized = Unescaper::default().push(&normalized).into_owned();
    }
    normalized.retain(|c| c.is_alphanumeric() || "{}<>:=(".contains(c));
    normalized
}
