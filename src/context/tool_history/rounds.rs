//! The tool rounds of one turn, and their stored form.
//!
//! This is a stored format, version 1: the JSON of `serialize_rounds`, in the namespace `rounds.1`.

use super::fingerprint::Fingerprint;
use crate::codec::json::{Json, Object, Raw};
use crate::object;
use crate::store::Namespace;
use crate::tool::TaintLevel;
use crate::types::context::RequestContext;
use crate::types::{Content, Message, Part, Role, ToolCall};
use crate::util::error::Result;
use crate::util::ids::encode_hex;

const NAMESPACE: Namespace = Namespace("rounds.1");

/// The stored text, the messages, and the request to the model.
const LOADED_COPIES: usize = 3;

/// Replaces the result of a tool that the config no longer permits.
const FORBIDDEN_RESULT: &str = "(This result is no longer available.)";

#[derive(Default)]
pub struct ToolRounds {
    /// Of the whole conversation, up to the end of these rounds.
    pub taint_level: TaintLevel,
    /// Each response with calls and their results, and possibly a final response.
    pub messages: Vec<Message<'static>>,
    /// The truncated results that the messages refer to.
    pub full_results: Vec<ResultReference>,
    /// The tools whose calls were sent without a result, of which the user has not been told.
    pub uncertain_tools: Vec<String>,
    pub tool_origins: Vec<ToolOrigin>,
}

/// Identifies the tool that a name in the rounds referred to.
#[derive(Clone, PartialEq)]
pub struct ToolOrigin {
    pub exposed_name: String,
    /// `None` for a helper tool.
    pub server: Option<String>,
    pub tool_name: String,
}

/// Locates the full text of a truncated result.
#[derive(Debug, Clone, PartialEq)]
pub struct ResultReference {
    /// The id that the model uses.
    pub id: String,
    pub hash: String,
    pub bytes: usize,
}

/// Locates stored rounds.
#[derive(Clone, PartialEq)]
pub struct RoundsReference {
    id: String,
    bytes: usize,
    /// Equal for rounds that differ only in their call ids.
    pub content_hash: String,
}

impl ToolRounds {
    /// Stores the rounds under `id`, replacing any earlier version.
    pub fn save(&self, id: &str, context: &RequestContext) -> Result<RoundsReference> {
        let mut fingerprint = Fingerprint::default();
        fingerprint.add_messages(&self.messages);
        let json = serialize_rounds(self);
        let reference = RoundsReference {
            id: id.into(),
            bytes: json.as_text().len(),
            content_hash: encode_hex(&fingerprint.to_digest()[..16]),
        };
        context.store.put_content(NAMESPACE, id, json)?;
        Ok(reference)
    }

    /// Returns `None` if there is no other round.
    pub fn without_last_round(mut self) -> Option<ToolRounds> {
        let start = self
            .messages
            .iter()
            .rposition(|message| message.role != Role::Tool)?;
        self.messages.truncate(start);
        (start > 0).then_some(self)
    }

    /// Replaces the results of the tools for which `is_permitted` is false.
    pub fn remove_forbidden_results(&mut self, is_permitted: impl Fn(&ToolOrigin) -> bool) {
        let forbidden_names: Vec<_> = self
            .tool_origins
            .iter()
            .filter(|origin| !is_permitted(origin))
            .map(|origin| &origin.exposed_name)
            .collect();
        if forbidden_names.is_empty() {
            return;
        }
        for round in self
            .messages
            .chunk_by_mut(|_, next| next.role == Role::Tool)
        {
            if let [response, results @ ..] = round {
                let pairs = response.calls.iter().zip(results);
                for (_, result) in pairs.filter(|(call, _)| forbidden_names.contains(&&call.name)) {
                    result.content = Content::from_text(FORBIDDEN_RESULT);
                }
            }
        }
        self.full_results.retain(|result| {
            self.messages
                .iter()
                .any(|message| message.get_text().contains(&result.id))
        });
    }
}

impl RoundsReference {
    pub(super) fn get_memory_bytes(&self) -> usize {
        LOADED_COPIES * self.bytes
    }

    /// Returns `None` if the rounds have been evicted.
    pub(super) fn load(&self, context: &RequestContext) -> Result<Option<ToolRounds>> {
        let text = context.store.get_content(NAMESPACE, &self.id)?;
        Ok(text.and_then(|text| Raw::parse(&text).ok().map(parse_rounds)))
    }

    pub fn to_json(&self) -> Json<'static> {
        object! {"id": self.id, "bytes": self.bytes, "hash": self.content_hash}
    }

    pub fn from_json(json: Raw) -> Option<RoundsReference> {
        let [id, bytes, hash] = json.get_fields(["id", "bytes", "hash"]);
        Some(RoundsReference {
            id: id.as_string()?.into(),
            bytes: bytes.as_number()?,
            content_hash: hash.as_string()?.into(),
        })
    }
}

fn serialize_rounds(rounds: &ToolRounds) -> Json<'static> {
    let origins = rounds.tool_origins.iter().map(|origin| {
        object! {"name": origin.exposed_name, "server": origin.server, "tool": origin.tool_name}
    });
    let full_results = rounds
        .full_results
        .iter()
        .map(|result| object! {"id": result.id, "hash": result.hash, "bytes": result.bytes});
    object! {
        ..rounds.taint_level.to_json(),
        "uncertain": rounds.uncertain_tools,
        "tools": Json::from_items(origins),
        "full_results": Json::from_items(full_results),
        "messages": Json::from_items(rounds.messages.iter().map(serialize_message)),
    }
}

fn parse_rounds(json: Raw) -> ToolRounds {
    let [tools, full_results, messages] = json.get_fields(["tools", "full_results", "messages"]);
    let origins = tools.iter_items().map(|tool| {
        let [exposed_name, tool_name] = read_strings(tool, ["name", "tool"]);
        let server = tool.get("server").as_string().map(String::from);
        ToolOrigin {
            exposed_name,
            server,
            tool_name,
        }
    });
    ToolRounds {
        taint_level: TaintLevel::from_json(json),
        messages: messages.iter_items().map(parse_message).collect(),
        full_results: full_results
            .iter_items()
            .map(|result| {
                let [id, hash] = read_strings(result, ["id", "hash"]);
                ResultReference {
                    id,
                    hash,
                    bytes: result.get("bytes").as_number().unwrap_or(0),
                }
            })
            .collect(),
        uncertain_tools: json
            .get("uncertain")
            .iter_items()
            .map(|name| name.as_string_or_empty().into())
            .collect(),
        tool_origins: origins.collect(),
    }
}

fn serialize_message(message: &Message) -> Json<'static> {
    let calls = message.calls.iter().map(|call| {
        object! {"id": call.id, "name": call.name, "arguments": call.arguments, "extra": call.extra}
    });
    let content = match &message.content {
        Content::Null => Raw::NULL.into(),
        Content::Text(text) => text.as_raw().into(),
        Content::Parts(parts) => Json::from_items(parts.iter().map(serialize_part)),
    };
    object! {
        "role": message.role.as_str(),
        "content": content,
        "calls": Json::from_items(calls),
        "extra": message.extra,
    }
}

fn parse_message(json: Raw) -> Message<'static> {
    let [role, content, calls, extra] = json.get_fields(["role", "content", "calls", "extra"]);
    let content = Content::from_raw(content, |part| Ok(Some(parse_part(part))));
    let calls = calls.iter_items().map(|call| {
        let [id, name, arguments] = read_strings(call, ["id", "name", "arguments"]);
        ToolCall {
            id,
            name,
            arguments,
            extra: parse_object(call.get("extra")),
        }
    });
    Message {
        calls: calls.collect(),
        extra: parse_object(extra),
        ..Message::new(
            Role::parse(&role.as_string_or_empty()),
            content.unwrap_or(Content::Null).to_stored(),
        )
    }
}

fn serialize_part(part: &Part) -> Json<'static> {
    match part {
        Part::Text(text) => object! {"text": text},
        Part::Other(other) => object! {"other": other},
        Part::Image(image) => {
            object! {"url": image.url, "detail": image.detail, "file_name": image.file_name}
        }
    }
}

fn parse_part(json: Raw<'_>) -> Part<'_> {
    let [text, other, url, detail, file_name] =
        json.get_fields(["text", "other", "url", "detail", "file_name"]);
    match url.as_string() {
        Some(url) if file_name.is_string() => {
            Part::from_file_url(url, &file_name.as_string_or_empty())
        }
        Some(url) => Part::from_image_url(url, detail.as_string().map(String::from)),
        None if text.is_null() => Part::Other(other.into()),
        None => Part::Text(text.into()),
    }
}

fn parse_object(json: Raw) -> Object<'static> {
    let mut object = Object::default();
    for (name, value) in json.iter_members() {
        object.set(name, value);
    }
    object.into_owned()
}

fn read_strings<const N: usize>(json: Raw, names: [&'static str; N]) -> [String; N] {
    json.get_fields(names)
        .map(|value| value.as_string_or_empty().into())
}

#[test]
fn rounds_survive_serialization() {
    crate::util::seeded::check_property(|random| {
        let mut response = Message::new(Role::Assistant, Content::Null);
        response.set_reasoning(&random.generate_text());
        response.calls.push(ToolCall {
            arguments: random.generate_text(),
            ..ToolCall::new(&random.generate_text(), Raw::NULL)
        });
        response.calls[0]
            .extra
            .set("signature", random.generate_text());
        let parts = vec![
            Part::from_text(random.generate_text()),
            Part::from_image_url(random.generate_text(), Some("low".into())),
            Part::from_file_url("data:;base64,JVBER".into(), ""),
            Part::Other(object! {"type": "audio"}),
        ];
        let rounds = ToolRounds {
            taint_level: [TaintLevel::Untainted, TaintLevel::Tainted][random.generate_below(2)],
            messages: vec![
                response,
                Message::from_tool_result("id", Content::Parts(parts)),
                Message::from_text(Role::Assistant, &random.generate_text()),
            ],
            full_results: vec![ResultReference {
                id: "r1".into(),
                hash: "hash".into(),
                bytes: 9,
            }],
            uncertain_tools: Vec::new(),
            tool_origins: Vec::new(),
        };
        let parsed = parse_rounds(serialize_rounds(&rounds).as_raw());
        assert_eq!(
            (parsed.taint_level, parsed.messages, parsed.full_results),
            (rounds.taint_level, rounds.messages, rounds.full_results)
        );
    });
}
