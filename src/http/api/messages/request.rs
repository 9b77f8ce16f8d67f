//! Decodes an Anthropic Messages request.

use super::response::MessageEncoder;
use crate::codec::json::{Json, Object, Raw};
use crate::http::api::list_unknown_params;
use crate::http::api::{
    DecodedRequest, UnsupportedContent, build_hosted_tool_error, build_placeholder, split_body,
};
use crate::protocol::chat_completions;
use crate::protocol::chat_completions::{
    CACHE_CONTROL, build_named_tool_choice, build_schema_format, build_tool_definition,
};
use crate::types::{Content, Message, Part, Role, ToolCall};
use crate::util::error::Result;
use base64::prelude::{BASE64_STANDARD, Engine};

/// Maps Anthropic parameter names to Chat Completions names, for parameters whose values need no
/// conversion. Other parameters are dropped, because other providers would reject them.
const PARAMS: [(&str, &str); 7] = [
    ("model", "model"),
    ("stream", "stream"),
    ("max_tokens", "max_tokens"),
    ("temperature", "temperature"),
    ("top_p", "top_p"),
    ("top_k", "top_k"),
    ("stop_sequences", "stop"),
];

pub fn decode_request<'a>(body: &'a str, default_model: &str) -> Result<DecodedRequest<'a>> {
    let ([system, raw_messages, tools, tool_choice], other_params) = split_body(
        body,
        default_model,
        ["system", "messages", "tools", "tool_choice"],
    )?;

    let mut messages = Vec::new();
    let raw_messages: Vec<_> = raw_messages.iter_items().collect();
    let last_assistant_index = raw_messages
        .iter()
        .rposition(|message| message.get("role").equals_str("assistant"));
    for (index, &message) in raw_messages.iter().enumerate() {
        let is_new = Some(index) > last_assistant_index;
        parse_message(
            message,
            if is_new {
                UnsupportedContent::Reject
            } else {
                UnsupportedContent::Replace
            },
            &mut messages,
        )?;
    }
    let cache_control = find_cache_control(system);
    let mut system = Message::new(Role::System, parse_content(system)?);
    system.extra.set(CACHE_CONTROL, cache_control);
    if !messages.is_empty() && !system.get_text().is_empty() {
        messages.insert(0, system);
    }

    let mut params = Object::default();
    for (anthropic_name, openai_name) in PARAMS {
        params.set(openai_name, other_params.get(anthropic_name));
    }
    params.set("user", other_params.get("metadata").get("user_id"));
    params.set(
        "reasoning_effort",
        other_params.get("output_config").get("effort"),
    );
    params.set("response_format", parse_format(&other_params));
    let (definitions, ignored_tools) = parse_tools(tools)?;
    params.set("tools", definitions);
    let [kind, name, is_serial] =
        tool_choice.get_fields(["type", "name", "disable_parallel_tool_use"]);
    if let Some(forced) = ignored_tools
        .iter()
        .find(|ignored| name.equals_str(ignored))
    {
        return Err(build_hosted_tool_error(forced));
    }
    if kind.equals_str("tool") {
        params.set("tool_choice", build_named_tool_choice(name));
    } else {
        params.set("tool_choice", kind);
    }
    if is_serial.is_true() {
        params.set("parallel_tool_calls", false);
    }

    let mut request = chat_completions::parse_request(messages, params)?;
    request.ignored_tools = ignored_tools;
    let known = [
        &PARAMS.map(|(name, _)| name)[..],
        &["metadata", "output_config", "output_format"],
    ];
    request.lost_params = list_unknown_params(&other_params, &known.concat());
    let encoder = MessageEncoder::new(&request.model);
    Ok((request, Box::new(encoder)))
}

fn parse_format(params: &Object) -> Option<Json<'static>> {
    let format = params
        .get("output_config")
        .get("format")
        .or(params.get("output_format"));
    Some(build_schema_format(
        None,
        format.get("schema").as_non_null()?,
        None,
    ))
}

/// Returns the tool definitions and the names of the ignored tools.
fn parse_tools(tools: Raw) -> Result<(Vec<Json<'static>>, Vec<String>)> {
    let mut definitions = Vec::new();
    let mut ignored = Vec::new();
    for tool in tools.iter_items() {
        let [name, description, schema] = tool.get_fields(["name", "description", "input_schema"]);
        // A tool without `input_schema` is hosted by Anthropic.
        if schema.is_object() {
            definitions.push(build_tool_definition(name, description, schema));
        } else {
            ignored.push(name.or(tool.get("type")).as_string_or_empty().into_owned());
        }
    }
    // Claude Code sends web searches with only a hosted tool, and displays any response as the
    // search results.
    if definitions.is_empty()
        && let Some(name) = ignored.first()
    {
        return Err(build_hosted_tool_error(name));
    }
    Ok((definitions, ignored))
}

/// Appends `message` to `messages`. It may expand to several messages, because Anthropic tool
/// results are content blocks of a user message.
fn parse_message<'a>(
    message: Raw<'a>,
    policy: UnsupportedContent,
    messages: &mut Vec<Message<'a>>,
) -> Result<()> {
    let [role, content] = message.get_fields(["role", "content"]);
    let role = chat_completions::parse_role(role)?;
    let mut calls = Vec::new();
    let mut reasoning = String::new();
    let mut results = Vec::new();
    let cache_control = find_cache_control(content);
    let content = Content::from_raw(content, |block| {
        match &*block.get("type").as_string_or_empty() {
            "tool_use" => calls.push(parse_tool_use(block)),
            "tool_result" => results.push(parse_tool_result(block)?),
            "thinking" | "redacted_thinking" => {
                reasoning += &block.get("thinking").as_string_or_empty();
            }
            // Claude Code appends content that its tools have read after the tool results.
            _ if !results.is_empty() => {
                return parse_part(block, UnsupportedContent::Replace).map(Some);
            }
            _ => return parse_part(block, policy).map(Some),
        }
        Ok(None)
    })?;

    let has_only_results = !results.is_empty() && content.as_parts().is_empty();
    messages.append(&mut results);
    if !has_only_results {
        let mut message = Message::new(role, content.into_simplified());
        message.calls = calls;
        message.set_reasoning(&reasoning);
        messages.push(message);
    }
    if let Some(last) = messages.last_mut() {
        last.extra.set(CACHE_CONTROL, cache_control);
    }
    Ok(())
}

/// Returns the last `cache_control` of the blocks in `content`. It moves to the end of the message,
/// because the blocks are joined.
fn find_cache_control(content: Raw<'_>) -> Option<Raw<'_>> {
    let markers = content.iter_items().map(|block| block.get(CACHE_CONTROL));
    markers.filter(|marker| marker.is_object()).last()
}

fn parse_tool_use(block: Raw) -> ToolCall {
    let [id, name, input] = block.get_fields(["id", "name", "input"]);
    ToolCall::new(&name.as_string_or_empty(), input).with_id(id)
}

fn parse_tool_result(block: Raw<'_>) -> Result<Message<'_>> {
    let [id, content, is_error] = block.get_fields(["tool_use_id", "content", "is_error"]);
    let mut message = Message::from_tool_result(&id.as_string_or_empty(), parse_content(content)?);
    if is_error.is_true() {
        message.set_text(&format!("Error: {}", message.get_text()));
    }
    Ok(message)
}

fn parse_content(content: Raw<'_>) -> Result<Content<'_>> {
    Ok(Content::from_raw(content, |block| {
        parse_part(block, UnsupportedContent::Replace).map(Some)
    })?
    .into_simplified())
}

fn parse_part(block: Raw<'_>, policy: UnsupportedContent) -> Result<Part<'_>> {
    let [kind, text, source] = block.get_fields(["type", "text", "source"]);
    let get_title = || block.get("title").as_string_or_empty();
    let [source_kind, data, url] = source.get_fields(["type", "data", "url"]);
    match (
        &*kind.as_string_or_empty(),
        &*source_kind.as_string_or_empty(),
    ) {
        ("text", _) => Ok(Part::from_text(text.or(Json::from_value("").as_raw()))),
        ("image", "base64") => Ok(Part::from_base64_image(data)),
        ("image", "url") => Ok(Part::from_image_url(url.as_string_or_empty(), None)),
        ("document", "base64") => Ok(Part::from_file_data(data, &get_title())),
        ("document", "url") => Ok(Part::from_file_url(url.as_string_or_empty(), &get_title())),
        ("document" | "image", "file")
            if let Some(part) = Part::from_upload_id(source.get("file_id")) =>
        {
            Ok(part)
        }
        ("document", "text") if data.is_string() && !data.equals_str("") => {
            let base64 = BASE64_STANDARD.encode(&*data.as_string_or_empty());
            Ok(Part::from_file_url(
                format!("data:text/plain;base64,{base64}").into(),
                &get_title(),
            ))
        }
        ("document", "text" | "content") => Ok(wrap_document(source.get("content"))),
        ("search_result", _) => Ok(wrap_document(block.get("content"))),
        ("tool_reference", _) => {
            let name = block.get("tool_name").as_string_or_empty();
            Ok(Part::from_text(format!(
                "[the tool {name} can be called now]"
            )))
        }
        (kind, _) => build_placeholder(&format!("{kind} block"), policy).map(Part::from_text),
    }
}

/// Wraps `content` in `<document>` tags, which mark it as retrieved text for both the model and
/// `clients::has_retrieved_text`.
fn wrap_document(content: Raw<'_>) -> Part<'_> {
    let [open, close] = ["<document>", "</document>"].map(Json::from_value);
    let blocks = content.to_item_list().into_iter();
    let texts = blocks
        .map(|block| block.get("text").or(block))
        .filter(|text| text.is_string());
    let lines = [open.as_raw()]
        .into_iter()
        .chain(texts)
        .chain([close.as_raw()]);
    Part::from_text(Json::join_strings(lines))
}
