//! Encodes an Ollama response.

use crate::codec::json::{Json, Raw};
use crate::http::api::{Ping, ResponseEncoder, build_extension_fields};
use crate::object;
use crate::protocol::ollama::{
    MIME, encode_calls, encode_completion_metadata, strip_data_url_prefix,
};
use crate::types::ImageOutput;
use crate::types::{CollectedResponse, CompletionMetadata};
use crate::util::clock;
use crate::util::clock::Instant;
use crate::util::error::Error;
use crate::util::text::filter_non_empty;

/// Bodies of this size or larger skip the extra parse that detects a preload request.
const MAX_PRELOAD_BYTES: usize = 1024;

/// The Ollama endpoint that received the request.
#[derive(Clone, Copy, PartialEq)]
pub enum OllamaEndpoint {
    Chat,
    /// `/api/generate`: takes one prompt, and returns text without a `message` wrapper.
    Generate,
}

impl OllamaEndpoint {
    /// Builds the members of a response line that contain `text` and `extra_fields`, such as
    /// `thinking`.
    fn build_content_fields(self, text: &str, extra_fields: &Json) -> Json<'static> {
        match self {
            OllamaEndpoint::Chat => {
                object! {"message": object! {"role": "assistant", "content": text, ..extra_fields}}
            }
            OllamaEndpoint::Generate => object! {"response": text, ..extra_fields},
        }
    }
}

/// Returns the model name and the response if `body` is a preload request: a request without
/// messages or a prompt, which only loads or unloads a model. Otherwise returns `None`.
pub fn build_preload_response(
    body: &str,
    endpoint: OllamaEndpoint,
) -> Option<(String, Json<'static>)> {
    if body.len() >= MAX_PRELOAD_BYTES {
        return None;
    }
    let [model, messages, prompt, images, keep_alive] = Raw::parse_object(body).ok()?.get_fields([
        "model",
        "messages",
        "prompt",
        "images",
        "keep_alive",
    ]);
    let is_empty = match endpoint {
        OllamaEndpoint::Chat => {
            messages.is_null() || (messages.is_array() && messages.first().is_null())
        }
        OllamaEndpoint::Generate => {
            (prompt.is_null() || prompt.equals_str("")) && images.first().is_null()
        }
    };
    if !is_empty {
        return None;
    }
    let model = model.as_string()?;
    let is_unload = matches!(&*keep_alive.as_string_or_json(), "0" | "0s");
    let response = object! {
        ..build_envelope(&model),
        ..endpoint.build_content_fields("", &object! {}),
        "done": true,
        "done_reason": if is_unload { "unload" } else { "load" },
    };
    Some((model.into(), response))
}

pub fn build_error_body(error: &Error) -> Json<'static> {
    object! {"error": error.to_string()}
}

/// Builds the members that are common to every response line.
fn build_envelope(model: &str) -> Json<'static> {
    object! {"model": model, "created_at": clock::format_rfc3339(clock::get_unix_time())}
}

pub struct OllamaEncoder {
    endpoint: OllamaEndpoint,
    envelope: Json<'static>,
    started: Instant,
}

impl OllamaEncoder {
    pub fn new(model: &str, endpoint: OllamaEndpoint) -> OllamaEncoder {
        OllamaEncoder {
            endpoint,
            envelope: build_envelope(model),
            started: Instant::now(),
        }
    }

    fn write_chunk(&self, out: &mut String, text: &str, extra_fields: &Json) {
        let content = self.endpoint.build_content_fields(text, extra_fields);
        write_line(out, &object! {..self.envelope, ..content, "done": false});
    }

    /// Builds the `images` array. Only `/api/chat` responses have that field.
    fn encode_images(&self, metadata: &CompletionMetadata) -> Option<Json<'static>> {
        let images = metadata.images.iter().map(|url| strip_data_url_prefix(url));
        (self.endpoint == OllamaEndpoint::Chat && !metadata.images.is_empty())
            .then(|| Json::from_items(images))
    }

    fn build_final_line(
        &self,
        text: &str,
        extra_fields: &Json,
        metadata: &CompletionMetadata,
    ) -> Json<'static> {
        object! {
            ..self.envelope,
            ..self.endpoint.build_content_fields(text, extra_fields),
            "total_duration": self.started.elapsed().as_nanos() as u64,
            ..build_extension_fields(metadata),
            ..encode_completion_metadata(metadata)
        }
    }
}

impl ResponseEncoder for OllamaEncoder {
    fn get_image_output(&self) -> ImageOutput {
        ImageOutput::Supported
    }

    fn encode_response(
        &mut self,
        response: &CollectedResponse,
        metadata: &CompletionMetadata,
    ) -> Json<'static> {
        let extra_fields = object! {
            "thinking": filter_non_empty(&response.reasoning),
            "tool_calls": encode_calls(&metadata.calls),
            "images": self.encode_images(metadata),
        };
        self.build_final_line(&response.text, &extra_fields, metadata)
    }

    fn write_start(&mut self, _: &mut String) {}

    fn write_text(&mut self, text: &str, out: &mut String) {
        self.write_chunk(out, text, &object! {});
    }

    fn write_reasoning(&mut self, text: &str, out: &mut String) {
        self.write_chunk(out, "", &object! {"thinking": text});
    }

    fn write_end(&mut self, metadata: &CompletionMetadata, out: &mut String) {
        if let Some(calls) = encode_calls(&metadata.calls) {
            self.write_chunk(out, "", &object! {"tool_calls": calls});
        }
        let extra_fields = object! {"images": self.encode_images(metadata)};
        write_line(out, &self.build_final_line("", &extra_fields, metadata));
    }

    /// Writes `error` as content too, because Open WebUI ignores the `error` field in a stream.
    fn write_error(&mut self, error: &Error, out: &mut String) {
        self.write_text(&format!("\n[error: {error}]"), out);
        write_line(out, &build_error_body(error));
    }

    fn get_content_type(&self) -> &'static str {
        MIME
    }

    /// Uses an empty content chunk as the ping, because clients parse every line as JSON.
    fn create_ping(&self) -> Ping {
        let mut line = String::new();
        self.write_chunk(&mut line, "", &object! {});
        Box::new(move || line.clone())
    }
}

fn write_line(out: &mut String, line: &Json) {
    out.extend([&line.to_single_line(), "\n"]);
}
