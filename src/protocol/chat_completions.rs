//! Parses and serializes the OpenAI Chat Completions format.

use crate::codec::json::{Json, Object, ObjectWriter, Raw, ToJson};
use crate::object;
use crate::types::{
    ChatRequest, ClientTool, CompletionMetadata, Content, FinishReason, ImageRepresentation,
    MAX_CALLS, Message, Part, Role, ToolCall, ToolChoice, Usage, UserClaims,
};
use crate::util::error::{Error, ErrorKind, Result};
use serde_json::Value;

/// The `data` payload of the final stream event.
pub const DONE: &str = "[DONE]";

/// The parameter by which OpenAI routes a request to its prompt cache.
pub const CACHE_KEY_PARAM: &str = "prompt_cache_key";

/// The member of a message or a part that marks the end of a prefix that Anthropic is to cache.
pub const CACHE_CONTROL: &str = "cache_control";

pub const MAX_MODEL_NAME_CHARS: usize = 256;
const MAX_IMAGES: usize = 1000;

/// Validates `params`, and extracts the parameters that the tool loop uses.
///
/// The other API adapters convert their parameters to this format, and then call this function.
pub fn parse_request<'a>(
    messages: Vec<Message<'a>>,
    mut params: Object<'a>,
) -> Result<ChatRequest<'a>> {
    if messages.is_empty() {
        return Err(Error::invalid(
            "`messages` must be an array with at least one message",
        ));
    }
    if params
        .take("n")
        .as_raw()
        .as_number::<f64>()
        .is_some_and(|n| n > 1.0)
    {
        return Err(Error::invalid(
            "`n` greater than 1 is not supported, because each completion would run the tools",
        )
        .with_hint("send separate requests"));
    }
    check_counts(&messages)?;
    let tools = parse_tools(params.take("tools").as_raw())?;
    let stream = params.take("stream");
    let stream = match stream.as_raw().as_bool() {
        Some(stream) => stream,
        None if stream.as_raw().is_null() => false,
        None => return Err(Error::invalid("`stream` must be true or false")),
    };
    let format = params.take("response_format");
    let is_plain_text = format.as_raw().is_null() || format.as_raw().get("type").equals_str("text");
    Ok(ChatRequest {
        // Truncate the name, because it is echoed in each stream event and in errors.
        model: params
            .take("model")
            .as_raw()
            .decode_prefix(MAX_MODEL_NAME_CHARS),
        user: parse_user_claims(&params),
        messages,
        tools,
        tool_choice: parse_tool_choice(params.take("tool_choice").as_raw())?,
        response_format: if is_plain_text { None } else { Some(format) },
        stream,
        params,
        ..ChatRequest::default()
    })
}

/// Limits the tool call and image counts, because lookups by call id or image handle are linear.
fn check_counts(messages: &[Message]) -> Result<()> {
    for message in messages {
        check_call_count(message.calls.len())?;
    }
    if messages.iter().flat_map(Message::iter_images).count() > MAX_IMAGES {
        return Err(Error::invalid(format!(
            "a request may have at most {MAX_IMAGES} images"
        )));
    }
    Ok(())
}

fn check_call_count(count: usize) -> Result<()> {
    if count > MAX_CALLS {
        return Err(Error::invalid(format!(
            "a message may have at most {MAX_CALLS} tool calls"
        )));
    }
    Ok(())
}

/// Extracts the fields that identify the end user. The values may have any JSON type.
pub fn parse_user_claims(params: &Object) -> UserClaims {
    let claims = [
        params.get("user"),
        params.get("safety_identifier"),
        params.get(CACHE_KEY_PARAM),
        params.get("metadata").get("user_id"),
    ];
    let claims = claims.map(|claim| claim.as_non_null().map_or_default(Raw::as_string_or_json));
    let all = claims.join("\n");
    let [user, safety_identifier, _, user_id] = claims;
    let ids = [user, safety_identifier, user_id]
        .into_iter()
        .filter(|id| !id.is_empty());
    UserClaims {
        ids: ids.map(String::from).collect(),
        combined: all,
    }
}

const SHARED_INLINED_BYTES: usize = 128 << 10;

fn parse_tools(tools: Raw) -> Result<Vec<ClientTool>> {
    if !tools.is_null() && !tools.is_array() {
        return Err(Error::invalid("`tools` must be an array"));
    }
    // `$ref` inlining can grow exponentially, so the limit covers the entire request: each tool
    // gets a multiple of its size, plus an equal share of `SHARED_INLINED_BYTES`.
    let has_reference = |tool: &Raw| tool.as_text().contains("$ref");
    let shared_bytes =
        SHARED_INLINED_BYTES / tools.iter_items().filter(has_reference).count().max(1);
    let mut client_tools = Vec::new();
    for tool in tools.iter_items() {
        let [kind, function] = tool.get_fields(["type", "function"]);
        if kind.equals_str("custom") {
            return Err(
                Error::invalid("`tools` of the type \"custom\" are not supported")
                    .with_hint("define them with the type \"function\""),
            );
        }
        client_tools.push(ClientTool {
            name: function.get("name").as_string_or_empty().into(),
            definition: Json::from_value(tool),
            max_inlined_bytes: 2 * tool.as_text().len() + shared_bytes,
        });
    }
    Ok(client_tools)
}

pub fn build_tool_definition(
    name: impl ToJson,
    description: impl ToJson,
    schema: Raw,
) -> Json<'static> {
    let function = object! {"name": name, "description": description, "parameters": schema};
    object! {"type": "function", "function": function}
}

fn parse_tool_choice(choice: Raw) -> Result<ToolChoice> {
    if let Some(name) = choice.get("function").get("name").as_string() {
        return Ok(ToolChoice::Named(name.into()));
    }
    match choice.as_string().as_deref() {
        None if choice.is_null() => Ok(ToolChoice::Auto),
        Some("auto") => Ok(ToolChoice::Auto),
        Some("none") => Ok(ToolChoice::None),
        // Mistral and Anthropic use `any` for `required`.
        Some("required" | "any") => Ok(ToolChoice::Required),
        _ => Err(Error::invalid(
            "`tool_choice` must be \"auto\", \"none\", \"required\" or a function",
        )),
    }
}

/// Builds the `tool_choice` that forces a call to the tool `name`.
pub fn build_named_tool_choice(name: impl ToJson) -> Json<'static> {
    object! {"type": "function", "function": object! {"name": name}}
}

/// Builds the `response_format` that requires JSON conforming to `schema`.
pub fn build_schema_format(name: Option<&str>, schema: Raw, strict: Option<bool>) -> Json<'static> {
    let schema = object! {"name": name.unwrap_or("answer"), "schema": schema, "strict": strict};
    object! {"type": "json_schema", "json_schema": schema}
}

pub fn parse_message(message: Raw<'_>) -> Result<Message<'_>> {
    // Drop `images`: it is tool output that was sent for display and that the client echoes.
    let ([role, content, calls, _], extra) =
        Object::partition_members(message, ["role", "content", "tool_calls", "images"]);
    check_call_count(calls.iter_items().count())?;
    Ok(Message {
        role: parse_role(role)?,
        content: Content::from_raw(content, |part| Ok(Some(parse_part(part))))?,
        calls: calls.iter_items().map(parse_call).collect(),
        extra,
        response_id: None,
    })
}

pub fn parse_role(role: Raw) -> Result<Role> {
    match role.as_string() {
        Some(name) => Ok(Role::parse(&name)),
        None => Err(Error::invalid(
            "each element of `messages` must be an object with a `role`",
        )),
    }
}

fn parse_part(part: Raw<'_>) -> Part<'_> {
    let [image, text, file] = part.get_fields(["image_url", "text", "file"]);
    let [url, detail] = image.get_fields(["url", "detail"]);
    // Some clients send `image_url` as a string instead of an object.
    if let Some(url) = url.or(image).as_string() {
        Part::from_image_url(url, detail.as_string().map(String::from))
    } else if text.is_string() {
        Part::Text(part.into())
    } else if part.is_string() {
        Part::from_text(part)
    } else {
        parse_file_part(file).unwrap_or(Part::Other(part.into()))
    }
}

/// Parses a file's content or the id of an upload. Returns `None` for the id of a provider's file.
pub fn parse_file_part(file: Raw<'_>) -> Option<Part<'_>> {
    let [data, name, id] = file.get_fields(["file_data", "filename", "file_id"]);
    let content = data
        .is_string()
        .then(|| Part::from_file_data(data, &name.as_string_or_empty()));
    content.or_else(|| Part::from_upload_id(id))
}

/// Writes `content` to `message`. Each image must already be converted to a data URL or a file.
pub fn write_content(message: &mut ObjectWriter, content: &Content) {
    match content {
        Content::Null => message.write_member("content", Value::Null),
        Content::Text(text) => message.write_member("content", text),
        Content::Parts(parts) => message.write_object_array("content", parts, write_part),
    }
}

pub fn write_part(writer: &mut ObjectWriter, part: &Part) {
    match part {
        Part::Text(part) | Part::Other(part) => writer.extend_members(part),
        Part::Image(image) if image.representation == ImageRepresentation::File => {
            let data = format!(
                "data:application/pdf;base64,{}",
                image.get_base64().unwrap_or("")
            );
            writer.write_member("type", "file");
            writer.write_member(
                "file",
                object! {"filename": image.file_name, "file_data": data},
            );
        }
        Part::Image(image) => {
            let ImageRepresentation::DataUrl(url) = &image.representation else {
                unreachable!("images must be converted or replaced before the upstream request");
            };
            writer.write_member("type", "image_url");
            writer.write_member(
                "image_url",
                ImageUrl {
                    url,
                    detail: &image.detail,
                },
            );
        }
    }
}

/// Serializes directly into the output, because `object!` would make another copy of the image.
struct ImageUrl<'a> {
    url: &'a str,
    detail: &'a Option<String>,
}

impl ToJson for ImageUrl<'_> {
    fn write_json(&self, out: &mut String) {
        out.push_str(r#"{"url":"#);
        self.url.write_json(out);
        if let Some(detail) = self.detail {
            out.push_str(r#","detail":"#);
            detail.write_json(out);
        }
        out.push('}');
    }
}

/// The fields of a tool call or a streamed tool call delta. Ollama uses the same fields.
pub struct CallFields<'a> {
    pub id: Raw<'a>,
    pub index: Option<u64>,
    pub name: Raw<'a>,
    pub arguments: Raw<'a>,
    pub extra: Object<'a>,
}

impl<'a> CallFields<'a> {
    pub fn parse(call: Raw<'a>) -> CallFields<'a> {
        let ([id, index, function, _], extra) =
            Object::partition_members(call, ["id", "index", "function", "type"]);
        let [name, arguments] = function.get_fields(["name", "arguments"]);
        CallFields {
            id,
            index: index.as_number(),
            name,
            arguments,
            extra,
        }
    }
}

fn parse_call(call: Raw) -> ToolCall {
    let fields = CallFields::parse(call);
    let mut call = ToolCall::new(&fields.name.as_string_or_empty(), fields.arguments);
    call.extra = fields.extra.into_owned();
    call.with_id(fields.id)
}

/// Serializes `call`. `index` is required in a stream.
pub fn encode_call(call: &ToolCall, index: Option<usize>) -> Json<'static> {
    object! {
        "index": index,
        "id": call.id,
        "type": "function",
        "function": object! {"name": call.name, "arguments": call.arguments},
        ..call.extra
    }
}

/// Parses a `finish_reason`. Returns an error if `reason` indicates that generation failed.
pub fn parse_finish_reason(reason: &str) -> Result<FinishReason> {
    match reason {
        "length" | "max_tokens" | "model_length" => Ok(FinishReason::Length),
        "content_filter" => Ok(FinishReason::ContentFilter),
        _ if reason.to_lowercase().contains("malformed_function_call") => Err(Error::new(
            ErrorKind::UnusableResponse,
            "the upstream could not parse the model's tool call",
        )),
        "error" | "abort" | "insufficient_system_resource" => Err(Error::peer(format!(
            "the upstream aborted the completion with finish_reason {reason}"
        ))),
        _ => Ok(FinishReason::Stop),
    }
}

pub fn format_finish_reason(metadata: &CompletionMetadata) -> &'static str {
    match metadata.finish_reason {
        // The deprecated `functions` parameter is passed through, and so is `function_call`.
        FinishReason::Stop if metadata.message_extra.contains_key("function_call") => {
            "function_call"
        }
        FinishReason::Stop if metadata.calls.is_empty() => "stop",
        FinishReason::Stop => "tool_calls",
        FinishReason::Length => "length",
        FinishReason::ContentFilter => "content_filter",
    }
}

/// Parses `usage`. Returns `None` if it has no token counts.
pub fn parse_usage(usage: Raw) -> Option<Usage> {
    let ([prompt, completion, _], details) = Object::partition_members(
        usage,
        ["prompt_tokens", "completion_tokens", "total_tokens"],
    );
    let mut parsed = Usage {
        details: details.into_owned(),
        ..Usage::from_counts(prompt.as_number(), completion.as_number())?
    };
    // DeepSeek, and proxies for Anthropic.
    let [hits, reads] = usage.get_fields(["prompt_cache_hit_tokens", "cache_read_input_tokens"]);
    parsed.set_default_cached_tokens(hits.or(reads).as_number());
    Some(parsed)
}

pub fn encode_usage(usage: &Usage) -> Json<'static> {
    object! {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens(),
        ..usage.details
    }
}
