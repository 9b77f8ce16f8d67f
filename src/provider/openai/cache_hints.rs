//! Decides which prompt cache hints a hosted model gets: Anthropic's markers, or OpenAI's key.
//!
//! Both are served by many gateways under any URL, so the model's name decides.

use crate::codec::json::{Json, ObjectWriter, Raw};
use crate::object;
use crate::protocol::chat_completions::{CACHE_CONTROL, write_content, write_part};
use crate::provider::info::ModelInfo;
use crate::types::{Content, Message, Part, Role, build_text_block};

/// Anthropic rejects a request with more.
const MAX_MARKERS: usize = 4;

pub fn supports_markers(info: &ModelInfo) -> bool {
    let name = info.name.to_lowercase();
    !info.server_kind.is_local() && (name.contains("claude") || name.contains("anthropic"))
}

pub fn supports_key(info: &ModelInfo) -> bool {
    let name = info.name.trim_start_matches("openai/");
    let is_openai_name =
        name.starts_with("gpt-") || matches!(name.as_bytes(), [b'o', b'1'..=b'9', ..]);
    !info.server_kind.is_local() && is_openai_name && !name.contains("oss")
}

/// Returns the marker for each index of `messages` that gets one: the client's, and one at the end,
/// so that the next round reads this one from the cache. Without any from the client, the system
/// prompt gets one too, which covers the tools.
pub fn place_markers<'a>(messages: &'a [Message]) -> Vec<(usize, Json<'a>)> {
    let mut markers: Vec<(usize, Json)> = Vec::new();
    let mut part_marker_count = 0;
    let mut last_marked_index = None;
    for (index, message) in messages.iter().enumerate() {
        let count = message
            .content
            .as_parts()
            .iter()
            .filter(|part| has_marker(part))
            .count();
        let marker = message.extra.get(CACHE_CONTROL).as_non_null();
        markers.extend(
            marker
                .filter(|_| count == 0)
                .map(|marker| (index, marker.into())),
        );
        part_marker_count += count;
        if count > 0 || marker.is_some() {
            last_marked_index = Some(index);
        }
    }
    let build_marker = || object! {"type": "ephemeral"};
    if last_marked_index.is_none() && messages.len() > 1 && messages[0].role == Role::System {
        markers.push((0, build_marker()));
    }
    let last_index = messages.len().checked_sub(1);
    if last_marked_index != last_index {
        markers.extend(last_index.map(|index| (index, build_marker())));
    }
    // The first marker is shared between conversations, and the last ones are nearest to the end.
    while markers.len() > MAX_MARKERS.saturating_sub(part_marker_count) {
        markers.remove(usize::from(markers.len() > 1));
    }
    markers
}

fn has_marker(part: &Part) -> bool {
    match part {
        Part::Text(json) | Part::Other(json) => json.as_raw().get(CACHE_CONTROL).is_object(),
        Part::Image(_) => false,
    }
}

/// Writes `content` with `marker` in its last part. Empty text cannot have a marker.
pub fn write_marked_content(writer: &mut ObjectWriter, content: &Content, marker: Raw) {
    let text_part;
    let parts = match content {
        Content::Text(text) if text.as_text() != r#""""# => {
            text_part = [Part::Text(build_text_block(text))];
            &text_part[..]
        }
        Content::Parts(parts) => parts,
        Content::Null | Content::Text(_) => return write_content(writer, content),
    };
    writer.write_object_array(
        "content",
        parts.iter().enumerate(),
        |writer, (index, part)| {
            write_part(writer, part);
            if index + 1 == parts.len() {
                writer.write_member(CACHE_CONTROL, marker);
            }
        },
    );
}
