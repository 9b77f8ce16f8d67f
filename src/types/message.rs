//! One message of a conversation.

use super::call::ToolCall;
use super::content::{Content, Image, ImageRepresentation, Part};
use crate::codec::json::Raw;
use crate::codec::json::{Json, Object};
use crate::util::text::filter_non_empty;
use std::borrow::Cow;

/// Caps the counted size of audio and file parts, whose base64 length does not predict tokens.
const MAX_OPAQUE_PART_BYTES: usize = 4000;

#[derive(Debug, Clone, PartialEq)]
pub struct Message<'a> {
    pub role: Role,
    pub content: Content<'a>,
    pub calls: Vec<ToolCall>,
    /// All other fields, such as `tool_call_id` and `reasoning_content`.
    pub extra: Object<'a>,
    /// The ID of the bridge's response, in protocols where the client echoes it with the message.
    pub response_id: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
    /// An unknown role, which is forwarded to the model.
    Other(String),
}

impl Role {
    pub fn parse(name: &str) -> Role {
        match name {
            // `developer` is OpenAI's newer name, which some chat templates silently drop.
            "system" | "developer" => Role::System,
            "user" => Role::User,
            "assistant" => Role::Assistant,
            "tool" => Role::Tool,
            other => Role::Other(other.into()),
        }
    }

    pub fn as_str(&self) -> &str {
        match self {
            Role::System => "system",
            Role::User => "user",
            Role::Assistant => "assistant",
            Role::Tool => "tool",
            Role::Other(name) => name,
        }
    }
}

impl<'a> Message<'a> {
    pub fn new(role: Role, content: Content<'a>) -> Message<'a> {
        Message {
            role,
            content,
            calls: Vec::new(),
            extra: Object::default(),
            response_id: None,
        }
    }

    pub fn from_text(role: Role, text: &str) -> Message<'a> {
        Message::new(role, Content::from_text(text))
    }

    pub fn from_tool_result(call_id: &str, content: Content<'a>) -> Message<'a> {
        let mut message = Message::new(Role::Tool, content);
        message.extra.set("tool_call_id", call_id);
        message
    }

    /// Returns the `tool_call_id` of a tool result.
    pub fn get_call_id(&self) -> Cow<'_, str> {
        self.extra.get("tool_call_id").as_string_or_empty()
    }

    pub fn get_reasoning(&self) -> Cow<'_, str> {
        self.extra.get("reasoning_content").as_string_or_empty()
    }

    pub fn set_reasoning(&mut self, reasoning: &str) {
        self.extra
            .set("reasoning_content", filter_non_empty(reasoning));
    }

    /// Returns the decoded text parts, joined with newlines.
    pub fn get_text(&self) -> Cow<'_, str> {
        let mut texts = self.content.iter_texts();
        let Some(first) = texts.next() else {
            return "".into();
        };
        let mut joined = first.as_string_or_empty();
        for text in texts {
            joined.to_mut().extend(["\n", &text.as_string_or_empty()]);
        }
        joined
    }

    /// Decodes only the first `count` characters of the text.
    pub fn get_text_prefix(&self, count: usize) -> String {
        let mut prefix = String::new();
        for text in self.content.iter_texts() {
            let remaining_chars = count.saturating_sub(prefix.chars().count());
            if remaining_chars == 0 {
                break;
            }
            if !prefix.is_empty() {
                prefix.push('\n');
            }
            prefix += &text.decode_prefix(remaining_chars);
        }
        prefix
    }

    /// Replaces the text, and keeps the other parts.
    pub fn set_text(&mut self, text: &str) {
        if let Content::Parts(parts) = &mut self.content {
            parts.retain(|part| !matches!(part, Part::Text(_)));
            parts.insert(0, Part::from_text(text));
        } else {
            self.content = Content::from_text(text);
        }
    }

    pub fn iter_images(&self) -> impl Iterator<Item = &Image<'a>> {
        self.content
            .as_parts()
            .iter()
            .filter_map(|part| match part {
                Part::Image(image) => Some(image),
                Part::Text(_) | Part::Other(_) => None,
            })
    }

    pub fn iter_images_mut(&mut self) -> impl Iterator<Item = &mut Image<'a>> {
        self.content
            .as_parts_mut()
            .iter_mut()
            .filter_map(|part| match part {
                Part::Image(image) => Some(image),
                Part::Text(_) | Part::Other(_) => None,
            })
    }

    pub fn is_blank(&self) -> bool {
        let is_blank_text =
            |text: Raw| text.as_text().len() < 64 && text.as_string_or_empty().trim().is_empty();
        self.calls.is_empty()
            && !self.content.has_attachment()
            && self.content.iter_texts().all(is_blank_text)
    }

    pub fn has_file(&self) -> bool {
        self.iter_images()
            .any(|image| image.representation == ImageRepresentation::File)
    }

    /// Iterates over the data URLs that are sent to the model as image input.
    pub fn iter_data_urls(&self) -> impl Iterator<Item = &str> {
        self.iter_images()
            .flat_map(|image| image.representation.get_data_urls())
            .map(|url| &**url)
    }

    /// Returns a copy that borrows this message's long strings.
    pub fn as_borrowed(&self) -> Message<'_> {
        Message {
            role: self.role.clone(),
            content: self.content.as_borrowed(),
            calls: self.calls.clone(),
            extra: self.extra.as_borrowed(),
            response_id: self.response_id.clone(),
        }
    }

    /// Returns an owned copy, which can outlive the request.
    pub fn to_stored(&self) -> Message<'static> {
        Message {
            role: self.role.clone(),
            content: self.content.to_stored(),
            calls: self.calls.clone(),
            extra: self.extra.clone().into_owned(),
            response_id: self.response_id.clone(),
        }
    }

    /// Estimates the serialized JSON size, including the images that are sent to the model.
    pub fn estimate_json_bytes(&self) -> usize {
        const VALUE_OVERHEAD_BYTES: usize = 64;
        let mut bytes = VALUE_OVERHEAD_BYTES + self.iter_data_urls().map(str::len).sum::<usize>();
        if let Content::Text(text) = &self.content {
            bytes += text.as_text().len();
        }
        for part in self.content.as_parts() {
            bytes += VALUE_OVERHEAD_BYTES
                + match part {
                    Part::Text(part) | Part::Other(part) => part.as_text().len(),
                    Part::Image(image) if image.representation == ImageRepresentation::File => {
                        image.url.len()
                    }
                    Part::Image(image) => image.representation.count_text_bytes(),
                };
        }
        for call in &self.calls {
            // The arguments are escaped a second time.
            bytes += 2 * VALUE_OVERHEAD_BYTES
                + call.id.len()
                + call.name.len()
                + call.arguments.len() * 5 / 4;
        }
        for (name, value) in self.extra.iter() {
            bytes += name.len() + value.as_text().len() + 4;
        }
        bytes
    }

    /// Estimates the bytes of text that a model reads for this message, excluding images.
    pub fn estimate_text_bytes(&self) -> usize {
        let mut bytes = match &self.content {
            Content::Null => 0,
            Content::Text(text) => estimate_decoded_length(text),
            Content::Parts(parts) => parts.iter().map(estimate_part_bytes).sum(),
        };
        for call in &self.calls {
            bytes += call.name.len() + call.arguments.len();
        }
        for (_, value) in self.extra.iter() {
            bytes += value.as_text().len();
        }
        bytes
    }
}

fn estimate_part_bytes(part: &Part) -> usize {
    match part {
        Part::Text(part) => estimate_decoded_length(part),
        Part::Other(part) => estimate_decoded_length(part).min(MAX_OPAQUE_PART_BYTES),
        Part::Image(image) => image.representation.count_text_bytes(),
    }
}

/// Estimates the decoded length of `json`. Python clients encode every non-ASCII character as a
/// six-byte escape, which is counted as two bytes.
fn estimate_decoded_length(json: &Json) -> usize {
    let escapes = memchr::memmem::find_iter(json.as_text().as_bytes(), br"\u").count();
    json.as_text().len().saturating_sub(4 * escapes)
}
