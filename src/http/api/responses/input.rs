//! Decodes the `input` of a Responses request. Consecutive reasoning, text and tool call items are
//! merged into one assistant message.

use super::stored::parse_item_id;
use super::tools::{ClientTools, TOOL_SEARCH, flatten_name, wrap_custom_input};
use crate::codec::json::{Json, Raw};
use crate::http::api::{UnsupportedContent, build_placeholder};
use crate::protocol::chat_completions;
use crate::types::Document;
use crate::types::{Content, Message, Part, Role, ToolCall};
use crate::util::error::{Error, Result};

/// Converts `items` to messages. Adds the tool definitions that some items contain to `tools`.
pub fn parse_items<'a>(items: &[Raw<'a>], tools: &mut ClientTools) -> Result<Vec<Message<'a>>> {
    let mut reader = InputReader {
        messages: Vec::new(),
        assistant_items: None,
        tools,
    };
    for (index, &item) in items.iter().enumerate() {
        let is_last = index + 1 == items.len();
        reader.add_item(
            item,
            if is_last {
                UnsupportedContent::Reject
            } else {
                UnsupportedContent::Replace
            },
        )?;
    }
    reader.flush_assistant_message();
    if reader.messages.is_empty() {
        return Err(Error::invalid(
            "`input` must be a string, or an array with at least one message",
        ));
    }
    Ok(reader.messages)
}

struct InputReader<'a, 't> {
    messages: Vec<Message<'a>>,
    assistant_items: Option<AssistantItems<'a>>,
    tools: &'t mut ClientTools,
}

#[derive(Default)]
struct AssistantItems<'a> {
    texts: Vec<Content<'a>>,
    reasoning: String,
    calls: Vec<ToolCall>,
    response_id: Option<String>,
}

impl<'a> InputReader<'a, '_> {
    fn add_item(&mut self, item: Raw<'a>, policy: UnsupportedContent) -> Result<()> {
        let [kind, role, content, output, tools] =
            item.get_fields(["type", "role", "content", "output", "tools"]);
        match &*kind.as_string_or_empty() {
            "" if item.is_string() => {
                self.push(Message::new(Role::User, Content::Text(item.into())));
            }
            "" | "message" if role.equals_str("assistant") => {
                let content = parse_content(content, UnsupportedContent::Replace)?;
                self.get_assistant_items(item).texts.push(content);
            }
            "" | "message" if !role.as_string_or_empty().is_empty() => {
                let role = chat_completions::parse_role(role)?;
                self.push(Message::new(role, parse_content(content, policy)?));
            }
            "" | "message" => return Err(Error::invalid("a message in `input` is missing `role`")),
            "reasoning" => {
                let assistant = self.get_assistant_items(item);
                for part in item.get("summary").iter_items().chain(content.iter_items()) {
                    assistant.reasoning += &part.get("text").as_string_or_empty();
                }
            }
            "function_call" | "custom_tool_call" | "tool_search_call" => {
                self.get_assistant_items(item).calls.push(parse_call(item));
            }
            "function_call_output" | "custom_tool_call_output" => {
                self.push_result(item, parse_content(output, UnsupportedContent::Replace)?);
            }
            "tool_search_output" => {
                let names = self.tools.add_tools(tools).join(", ");
                self.push_result(item, Content::from_text(&format!("Tools found: [{names}]")));
            }
            "agent_message" => self.push(parse_agent_message(item)),
            "additional_tools" => drop(self.tools.add_tools(tools)),
            kind => {
                let text = build_placeholder(&format!("{kind} item"), policy)?;
                self.get_assistant_items(item)
                    .texts
                    .push(Content::from_text(&format!("{text}\n")));
            }
        }
        Ok(())
    }

    fn get_assistant_items(&mut self, item: Raw) -> &mut AssistantItems<'a> {
        let assistant = self.assistant_items.get_or_insert_default();
        if let Some((id, _)) = parse_item_id(&item.get("id").as_string_or_empty()) {
            assistant.response_id = Some(id);
        }
        assistant
    }

    fn push_result(&mut self, item: Raw, content: Content<'a>) {
        self.push(Message::from_tool_result(
            &item.get("call_id").as_string_or_empty(),
            content,
        ));
    }

    fn push(&mut self, message: Message<'a>) {
        self.flush_assistant_message();
        self.messages.push(message);
    }

    fn flush_assistant_message(&mut self) {
        let Some(mut assistant) = self.assistant_items.take() else {
            return;
        };
        let content = match assistant.texts.len() {
            1 => assistant.texts.remove(0),
            _ => Content::Text(Json::concat_strings(
                assistant.texts.iter().flat_map(Content::iter_texts),
            )),
        };
        let mut message = Message::new(Role::Assistant, content);
        message.set_reasoning(&assistant.reasoning);
        message.calls = assistant.calls;
        message.response_id = assistant.response_id;
        self.messages.push(message);
    }
}

/// Converts a message between Codex's agents. Only OpenAI encrypts one, so here `encrypted_content`
/// is what the other model wrote. The tags mark it as text that is not the user's.
fn parse_agent_message(item: Raw) -> Message<'static> {
    let [author, content] = item.get_fields(["author", "content"]);
    let mut text = format!("Message from the agent {}:", author.as_text());
    let parts = content
        .iter_items()
        .map(|part| part.get("text").or(part.get("encrypted_content")));
    for part in parts.chain([content]).filter_map(Raw::as_string) {
        text.extend(["\n", &part]);
    }
    Message::from_text(Role::User, &Document::wrap_in_tags(&text))
}

fn parse_call(item: Raw) -> ToolCall {
    let [kind, id, namespace, name, arguments, input] =
        item.get_fields(["type", "call_id", "namespace", "name", "arguments", "input"]);
    let name = flatten_name(namespace, &name.as_string().unwrap_or(TOOL_SEARCH.into()));
    let call = if kind.equals_str("custom_tool_call") {
        ToolCall::new(&name, wrap_custom_input(input).as_raw())
    } else {
        ToolCall::new(&name, arguments)
    };
    call.with_id(id)
}

fn parse_content(content: Raw<'_>, policy: UnsupportedContent) -> Result<Content<'_>> {
    Ok(Content::from_raw(content, |part| parse_part(part, policy).map(Some))?.into_simplified())
}

fn parse_part(part: Raw<'_>, policy: UnsupportedContent) -> Result<Part<'_>> {
    let [kind, text, refusal, url, detail] =
        part.get_fields(["type", "text", "refusal", "image_url", "detail"]);
    if let Some(url) = url.as_string() {
        Ok(Part::from_image_url(
            url,
            detail.as_string().map(String::from),
        ))
    } else if text.or(refusal).is_string() {
        Ok(Part::from_text(text.or(refusal)))
    } else if let Some(file) = chat_completions::parse_file_part(part) {
        Ok(file)
    } else if let Some(url) = part.get("file_url").as_string() {
        Ok(Part::from_file_url(
            url,
            &part.get("filename").as_string_or_empty(),
        ))
    } else {
        build_placeholder(&format!("{} part", kind.as_string_or_empty()), policy)
            .map(Part::from_text)
    }
}
