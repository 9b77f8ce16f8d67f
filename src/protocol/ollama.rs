//! Parses and serializes the parts of Ollama's `/api/chat` that differ from Chat Completions.

use super::chat_completions::build_schema_format;
use crate::codec::json::{Json, Object, Raw};
use crate::object;
use crate::types::{CompletionMetadata, FinishReason, ToolCall, Usage};
use std::time::Duration;

/// The content type of a stream, which is newline-delimited JSON.
pub const MIME: &str = "application/x-ndjson";

/// The internal parameter for Ollama-specific fields that other providers would reject, such as
/// `keep_alive`. Its contents are forwarded only to an Ollama upstream.
pub const OLLAMA_ONLY_PARAM: &str = "ollama";

/// Parameters that are top-level in Chat Completions and nested in `options` in Ollama.
pub const SHARED_OPTIONS: [&str; 6] = [
    "temperature",
    "top_p",
    "seed",
    "stop",
    "frequency_penalty",
    "presence_penalty",
];

/// Returns the Ollama `options` in `params`, for a request in any API format.
pub fn get_options<'a>(params: &'a Object) -> Raw<'a> {
    params
        .get(OLLAMA_ONLY_PARAM)
        .get("options")
        .or(params.get("options"))
}

/// Returns true if `a` and `b` name the same model, ignoring case and the default `:latest` tag.
pub fn is_same_model(a: &str, b: &str) -> bool {
    a.trim_end_matches(":latest")
        .eq_ignore_ascii_case(b.trim_end_matches(":latest"))
}

/// Appends `:latest` to `name` if it has no tag, as in Ollama's model list.
pub fn add_default_tag(name: &str) -> String {
    if name.contains(':') {
        name.into()
    } else {
        format!("{name}:latest")
    }
}

/// Converts Ollama's `format`, a schema or `"json"`, to a `response_format`.
pub fn parse_format(format: Raw) -> Option<Json<'static>> {
    if format.is_object() {
        Some(build_schema_format(None, format, None))
    } else if format.equals_str("json") {
        Some(object! {"type": "json_object"})
    } else {
        None
    }
}

/// Converts `response_format` to Ollama's `format`.
pub fn encode_format(response_format: Raw<'_>) -> Json<'_> {
    match response_format
        .get("json_schema")
        .get("schema")
        .as_non_null()
    {
        Some(schema) => schema.into(),
        None => Json::from_value("json"),
    }
}

/// Serializes `calls` as `tool_calls`, or returns `None` if it is empty. Ollama's `arguments` is an
/// object, not a string.
pub fn encode_calls(calls: &[ToolCall]) -> Option<Vec<Json<'static>>> {
    if calls.is_empty() {
        return None;
    }
    // Open WebUI treats a missing `index` as 0, and then merges the calls.
    let encode_call = |(index, call): (usize, &ToolCall)| {
        let function =
            object! {"index": index, "name": call.name, "arguments": call.parse_arguments()};
        object! {"id": call.id, "function": function}
    };
    Some(calls.iter().enumerate().map(encode_call).collect())
}

/// Parses the final `line` of a response. Tool calls arrive on earlier lines.
pub fn parse_completion_metadata(line: Raw) -> CompletionMetadata {
    let [reason, model, prompt, completion] =
        line.get_fields(["done_reason", "model", "prompt_eval_count", "eval_count"]);
    let [cached, nanoseconds] =
        line.get_fields(["prompt_eval_cached_count", "prompt_eval_duration"]);
    let mut usage = Usage::from_counts(prompt.as_number(), completion.as_number());
    if let Some(usage) = &mut usage {
        usage.set_default_cached_tokens(cached.as_number());
    }
    CompletionMetadata {
        finish_reason: if reason.equals_str("length") {
            FinishReason::Length
        } else {
            FinishReason::Stop
        },
        usage,
        prefill_duration: nanoseconds.as_number().map(Duration::from_nanos),
        generation_duration: line
            .get("eval_duration")
            .as_number()
            .map(Duration::from_nanos),
        model: model.as_string_or_empty().into(),
        ..CompletionMetadata::default()
    }
}

/// Builds the members that are specific to the final line of a response.
pub fn encode_completion_metadata(metadata: &CompletionMetadata) -> Json<'static> {
    let usage = metadata.usage.as_ref();
    let is_truncated = metadata.finish_reason == FinishReason::Length;
    object! {
        "done": true,
        "done_reason": if is_truncated { "length" } else { "stop" },
        "prompt_eval_count": usage.map(|usage| usage.prompt_tokens),
        "prompt_eval_duration": metadata.prefill_duration.map(|time| time.as_nanos() as u64),
        "eval_duration": metadata.generation_duration.map(|time| time.as_nanos() as u64),
        "prompt_eval_cached_count": usage.and_then(Usage::get_cached_tokens),
        "eval_count": usage.map(|usage| usage.completion_tokens),
    }
}

/// Returns the base64 payload of `data_url`, which is Ollama's image format.
pub fn strip_data_url_prefix(data_url: &str) -> &str {
    data_url.split_once(',').map_or(data_url, |(_, data)| data)
}
