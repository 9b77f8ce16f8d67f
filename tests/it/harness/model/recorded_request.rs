//! A chat request that the mock model received, in OpenAI or Ollama format.

use std::fmt::{self, Display};
use std::ops::Deref;

use crate::harness::*;

/// Derefs to the JSON body.
#[derive(Clone)]
pub struct RecordedRequest {
    pub http: HttpMessage,
    body: Value,
}

impl RecordedRequest {
    pub(super) fn new(http: &HttpMessage) -> Self {
        Self {
            http: http.clone(),
            body: http.parse_json(),
        }
    }

    pub fn is_native(&self) -> bool {
        self.http.get_path() == "/api/chat"
    }

    pub fn is_streaming(&self) -> bool {
        self["stream"].as_bool().unwrap_or(self.is_native())
    }

    /// Estimates the token count at four bytes per token.
    pub fn estimate_tokens(&self) -> usize {
        (self.get_prompt_text().len() + self["tools"].to_string().len()) / 4
    }

    pub fn get_messages(&self) -> &[Value] {
        self["messages"].get_items()
    }

    pub fn get_roles(&self) -> Vec<String> {
        self["messages"].collect_field("role")
    }

    /// Returns the text of each message with `role`.
    pub fn get_texts_by_role(&self, role: &str) -> Vec<String> {
        self.get_messages()
            .iter()
            .filter(|message| message["role"] == role)
            .map(get_message_text)
            .collect()
    }

    pub fn get_tool_results(&self) -> Vec<String> {
        self.get_texts_by_role("tool")
    }

    /// Returns the text of all messages.
    pub fn get_prompt_text(&self) -> String {
        self.get_messages()
            .iter()
            .map(get_message_text)
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// Returns the tool calls in the message history.
    pub fn get_tool_calls(&self) -> Vec<&Value> {
        self.get_messages()
            .iter()
            .flat_map(|message| message["tool_calls"].get_items_or_empty())
            .collect()
    }

    pub fn get_functions(&self) -> impl Iterator<Item = &Value> {
        self["tools"]
            .get_items_or_empty()
            .iter()
            .map(|tool| &tool["function"])
    }

    pub fn get_tool_names(&self) -> Vec<String> {
        self.get_functions()
            .map(|function| function["name"].get_text().into())
            .collect()
    }

    pub fn has_tool(&self, name: &str) -> bool {
        self.get_functions()
            .any(|function| function["name"] == name)
    }

    #[track_caller]
    pub fn get_schema(&self, name: &str) -> Value {
        let function = self
            .get_functions()
            .find(|function| function["name"] == name);
        function.expect("the tool to be in `tools`")["parameters"].clone()
    }

    /// Returns true if the prompt begins with that of `previous`: the same tools, and its messages.
    pub fn extends(&self, previous: &RecordedRequest) -> bool {
        self["tools"] == previous["tools"]
            && self.get_messages().starts_with(previous.get_messages())
    }

    /// Returns the decoded bytes of each image.
    pub fn get_images(&self) -> Vec<Vec<u8>> {
        let file = |url: &str| decode_base64(url.rsplit(',').next().unwrap());
        self.get_messages()
            .iter()
            .flat_map(get_image_urls)
            .map(file)
            .collect()
    }

    /// Asserts that the request has exactly one image, and returns its [`summarize_image`] string.
    #[track_caller]
    pub fn summarize_only_image(&self) -> String {
        let images = self.get_images();
        assert_eq!(images.len(), 1, "{self:.1000}");
        summarize_image(&images[0])
    }

    /// Returns the validation error that the strictest providers would report for this request.
    pub(super) fn find_validation_error(&self) -> Option<&'static str> {
        let (names, openai) = (self.get_tool_names(), !self.is_native());
        let is_duplicate = |name| names.iter().filter(|other| *other == name).count() > 1;
        let has_no_properties =
            |function: &Value| !function["parameters"]["properties"].is_object();
        let has_invalid_arguments = |call: &&Value| match &call["function"]["arguments"] {
            Value::String(text) if openai => serde_json::from_str::<Value>(text).is_err(),
            arguments => openai || !arguments.is_object(),
        };
        let mut urls = self
            .get_messages()
            .iter()
            .flat_map(get_image_urls)
            .zip(self.get_images());
        let is_unsupported_image =
            |file: &Vec<u8>| !matches!(image::guess_format(file), Ok(Png | Jpeg));
        let checks = [
            (names.len() > 128, "over 128 tools"),
            (
                names.iter().any(|name| !is_valid_name(name)),
                "an illegal function name",
            ),
            (names.iter().any(is_duplicate), "duplicate function names"),
            (
                self.get_functions().any(has_no_properties),
                "a schema without properties",
            ),
            (
                openai && self["tools"] == json!([]),
                "an empty list of functions",
            ),
            (
                names.is_empty() && self.get("tool_choice").is_some(),
                "`tool_choice` without `tools`",
            ),
            (
                !self.is_streaming() && self.get("stream_options").is_some(),
                "`stream_options` without `stream`",
            ),
            (
                self.get_tool_calls().iter().any(has_invalid_arguments),
                "malformed arguments in the history",
            ),
            (
                openai && !self.has_paired_tool_results(),
                "unpaired tool calls and results",
            ),
            (
                self.get_messages().iter().any(has_misplaced_image),
                "an image outside a user message",
            ),
            (
                self.get_images().iter().any(is_unsupported_image),
                "an image that is neither PNG nor JPEG",
            ),
            (
                self.get_images().iter().any(|file| file.len() > 4 << 20),
                "an image over 4 MB",
            ),
            (
                openai && urls.any(|(url, file)| url != build_data_url(&file)),
                "an image with the wrong MIME type",
            ),
        ];
        checks
            .into_iter()
            .find(|(found, _)| *found)
            .map(|(_, error)| error)
    }

    /// Returns true if each tool call has an id and exactly one result directly after its message.
    fn has_paired_tool_results(&self) -> bool {
        let mut pending_ids = Vec::new();
        for message in self.get_messages() {
            if message["role"] == "tool" {
                let id = message["tool_call_id"].get_text_or_empty();
                match pending_ids
                    .iter()
                    .position(|pending| pending == id && !id.is_empty())
                {
                    Some(index) => pending_ids.remove(index),
                    None => return false,
                };
            } else if pending_ids.is_empty() {
                pending_ids = message["tool_calls"].collect_optional_field("id");
            } else {
                return false;
            }
        }
        pending_ids.is_empty()
    }
}

fn is_valid_name(name: &str) -> bool {
    let is_valid_char = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    (1..=64).contains(&name.len()) && name.chars().all(is_valid_char)
}

fn has_misplaced_image(message: &Value) -> bool {
    message["role"] != "user" && get_image_urls(message).next().is_some()
}

fn get_message_text(message: &Value) -> String {
    message["content"].get_text_or_empty().to_owned()
        + &message["content"].collect_optional_field("text").concat()
}

/// Returns data URLs, or plain base64 for Ollama.
fn get_image_urls(message: &Value) -> impl Iterator<Item = &str> {
    let parts = message["content"]
        .get_items_or_empty()
        .iter()
        .map(|part| &part["image_url"]["url"]);
    parts
        .chain(message["images"].get_items_or_empty())
        .filter_map(Value::as_str)
}

impl Deref for RecordedRequest {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.body
    }
}

impl Display for RecordedRequest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.http.get_text())
    }
}
