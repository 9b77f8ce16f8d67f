//! `POST /v1/chat/completions`.
//!
//! A turn may consume several upstream streams. The client receives one re-encoded stream, with one
//! id, one role and one finish reason.

use super::{DecodedRequest, ResponseEncoder, build_extension_fields, split_body};
use crate::codec::json::{Json, ObjectWriter, Raw, ToJson};
use crate::codec::sse;
use crate::http::errors;
use crate::object;
use crate::protocol::chat_completions;
use crate::protocol::chat_completions::{DONE, encode_call, encode_usage, format_finish_reason};
use crate::types::ImageOutput;
use crate::types::{CollectedResponse, CompletionMetadata};
use crate::util::error::{Error, Result};
use crate::util::text::filter_non_empty;
use crate::util::{clock, ids};
use serde_json::Value;

pub fn decode_request<'a>(body: &'a str, default_model: &str) -> Result<DecodedRequest<'a>> {
    let ([messages, stream_options], params) =
        split_body(body, default_model, ["messages", "stream_options"])?;
    let messages = messages
        .iter_items()
        .map(chat_completions::parse_message)
        .collect::<Result<_>>()?;
    let mut request = chat_completions::parse_request(messages, params)?;
    request.has_client_params = true;
    request.forbids_storage = request.params.get("store").is_false();
    let encoder = CompletionEncoder {
        envelope: object! {
            "id": ids::generate_id("chatcmpl-"),
            "object": if request.stream { "chat.completion.chunk" } else { "chat.completion" },
            "created": clock::get_unix_time(),
            "model": request.model,
        },
        include_usage: stream_options.get("include_usage").is_true(),
        token_prefix: String::new(),
    };
    Ok((request, Box::new(encoder)))
}

struct CompletionEncoder {
    /// The leading members of the response and of every stream chunk.
    envelope: Json<'static>,
    include_usage: bool,
    /// The serialized prefix of a token event, up to the opening brace of `delta`.
    token_prefix: String,
}

impl ResponseEncoder for CompletionEncoder {
    fn get_image_output(&self) -> ImageOutput {
        ImageOutput::Supported
    }

    fn encode_response(
        &mut self,
        response: &CollectedResponse,
        metadata: &CompletionMetadata,
    ) -> Json<'static> {
        let mut message = ObjectWriter::default();
        message.write_member("role", "assistant");
        if response.text.is_empty() && !metadata.calls.is_empty() {
            message.write_member("content", Value::Null);
        } else {
            message.write_member("content", &response.text);
        }
        message.write_member("reasoning_content", filter_non_empty(&response.reasoning));
        if !metadata.calls.is_empty() {
            let calls: Vec<_> = metadata
                .calls
                .iter()
                .map(|call| encode_call(call, None))
                .collect();
            message.write_member("tool_calls", calls);
        }
        message.write_member("images", encode_images(metadata));
        message.extend_members(&metadata.message_extra);

        let choice = object! {
            "index": 0,
            "message": message.finish(),
            "finish_reason": format_finish_reason(metadata),
            ..metadata.choice_extra
        };
        object! {
            ..self.envelope,
            "choices": [choice],
            "usage": metadata.usage.as_ref().map(encode_usage),
            ..build_extension_fields(metadata),
            ..metadata.top_level_extra
        }
    }

    fn write_start(&mut self, out: &mut String) {
        let open_envelope = self.envelope.as_text().trim_end_matches('}');
        self.token_prefix = format!(r#"data: {open_envelope},"choices":[{{"index":0,"delta":{{"#);
        self.write_delta(out, &object! {"role": "assistant", "content": ""});
    }

    fn write_text(&mut self, text: &str, out: &mut String) {
        self.write_token(out, r#""content":"#, text);
    }

    fn write_reasoning(&mut self, text: &str, out: &mut String) {
        self.write_token(out, r#""reasoning_content":"#, text);
    }

    fn write_end(&mut self, metadata: &CompletionMetadata, out: &mut String) {
        if let Some(images) = encode_images(metadata) {
            self.write_delta(out, &object! {"images": images});
        }
        for (index, call) in metadata.calls.iter().enumerate() {
            self.write_delta(
                out,
                &object! {"tool_calls": [encode_call(call, Some(index))]},
            );
        }
        if !metadata.message_extra.is_empty() {
            self.write_delta(out, &Json::from_value(&metadata.message_extra));
        }
        let choice = object! {
            "index": 0,
            "delta": Raw::EMPTY_OBJECT,
            "finish_reason": format_finish_reason(metadata),
            ..metadata.choice_extra
        };
        let final_chunk = object! {
            "choices": [choice],
            ..build_extension_fields(metadata),
            ..metadata.top_level_extra
        };
        self.write_chunk(out, &final_chunk);

        // Some clients index `choices[0]`, so send this chunk only if `include_usage` is set.
        if self.include_usage
            && let Some(usage) = &metadata.usage
        {
            self.write_chunk(
                out,
                &object! {"choices": Raw::EMPTY_ARRAY, "usage": encode_usage(usage)},
            );
        }
        write_done(out);
    }

    fn write_error(&mut self, error: &Error, out: &mut String) {
        sse::write_event(out, None, &errors::build_openai_body(error));
        write_done(out);
    }

    fn has_refusal_field(&self) -> bool {
        true
    }
}

impl CompletionEncoder {
    /// Equivalent to `write_delta` with one member, but does not allocate, because it runs for
    /// every streamed token.
    fn write_token(&self, out: &mut String, key: &str, text: &str) {
        out.extend([&self.token_prefix, key]);
        text.write_json(out);
        out.push_str("},\"finish_reason\":null}]}\n\n");
    }

    fn write_delta(&self, out: &mut String, delta: &Json) {
        let choice = object! {"index": 0, "delta": delta, "finish_reason": Value::Null};
        self.write_chunk(out, &object! {"choices": [choice]});
    }

    fn write_chunk(&self, out: &mut String, members: &Json) {
        let mut chunk = ObjectWriter::default();
        chunk.extend_members(&self.envelope);
        chunk.extend_members(members);
        sse::write_event(out, None, &chunk.finish());
    }
}

/// Builds the `images` field in OpenRouter's format, which Open WebUI renders. OpenAI defines no
/// format for images in a response.
fn encode_images(metadata: &CompletionMetadata) -> Option<Json<'static>> {
    let parts = metadata
        .images
        .iter()
        .map(|url| object! {"type": "image_url", "image_url": object! {"url": &**url}});
    (!metadata.images.is_empty()).then(|| Json::from_items(parts))
}

fn write_done(out: &mut String) {
    out.extend(["data: ", DONE, "\n\n"]);
}
