//! Records the decisions that shape a conversation's prompt, so that every later turn repeats them.
//!
//! The record has no content of the conversation. Losing it costs only the model's prompt cache.
//!
//! This is a stored format, version 1: `PromptPrefix::to_json`, in the namespace `prefixes.1`.

use crate::codec::json::{Json, Raw};
use crate::object;
use crate::store::{Namespace, Partition};
use crate::types::{Message, Role, order};
use crate::util::ids::compute_short_hash;

const NAMESPACE: Namespace = Namespace("prefixes.1");

/// The number of characters of a message that its key covers.
const KEY_CHARS: usize = 200;

const ID_MESSAGE_COUNT: usize = 2;

#[derive(Clone, Default, PartialEq)]
pub struct PromptPrefix {
    /// `None` if every tool of the catalog is listed.
    pub selection: Option<Selection>,
    pub lists_page_reader: bool,
    /// True if `see` is not listed, because the conversation's attachments have only text.
    pub omits_see: bool,
    /// Covers the definitions of the listed and the announced tools, and the bridge's system
    /// prompt.
    pub digest: String,
    pub announcements: Vec<Announcement>,
    /// The last message whose additions a compaction has dropped.
    pub compacted_through: Option<MessageKey>,
    /// True if it was loaded from the first turn's record, which another conversation may replace.
    pub is_shared: bool,
}

#[derive(Clone, PartialEq)]
pub struct Selection {
    pub tool_names: Vec<String>,
    pub finder_description: String,
}

/// The tools whose definitions precede one user message.
#[derive(Clone, PartialEq)]
pub struct Announcement {
    pub message: MessageKey,
    pub tool_names: Vec<String>,
}

/// Identifies one of the client's messages. The hash detects an edit, or another conversation that
/// began with the same message.
#[derive(Clone, PartialEq)]
pub struct MessageKey {
    pub index: usize,
    hash: String,
}

impl MessageKey {
    pub fn new(messages: &[Message], index: usize) -> MessageKey {
        // Clients reformat a response, so the latest user message stands for it.
        let user_message = messages
            .iter()
            .take(index + 1)
            .rfind(|message| message.role == Role::User);
        let text = user_message.map_or_default(|message| message.get_text_prefix(KEY_CHARS));
        MessageKey {
            index,
            hash: compute_short_hash(text.as_bytes(), 8),
        }
    }

    pub fn is_in(&self, messages: &[Message]) -> bool {
        self.index < messages.len() && *self == MessageKey::new(messages, self.index)
    }

    fn to_json(&self) -> Json<'static> {
        object! {"index": self.index, "hash": self.hash}
    }

    fn from_json(json: Raw) -> Option<MessageKey> {
        Some(MessageKey {
            index: json.get("index").as_number()?,
            hash: json.get("hash").as_string()?.into(),
        })
    }
}

/// Adds the first `message_count` user messages to `root_id`. Conversations that begin alike, and a
/// subagent with its parent's id, so get a record each.
fn build_record_id(root_id: &str, messages: &[Message], message_count: usize) -> String {
    let user_messages = messages.iter().filter(|message| message.role == Role::User);
    let texts = user_messages
        .take(message_count)
        .map(|message| message.get_text_prefix(KEY_CHARS));
    format!(
        "{root_id}-{}",
        compute_short_hash(Vec::from_iter(texts).join("\0").as_bytes(), 16)
    )
}

impl PromptPrefix {
    /// Loads the record of the turn before the one that `messages` request.
    pub fn load(root_id: &str, messages: &[Message], store: &Partition) -> Option<PromptPrefix> {
        let read = |message_count| {
            let id = build_record_id(root_id, messages, message_count);
            let text = store.get(NAMESPACE, &id).ok()??;
            Raw::parse(&text).ok().map(PromptPrefix::from_json)
        };
        let is_first_turn = order::split_system_prompt(messages).1.len() <= 1;
        (!is_first_turn).then(|| {
            read(ID_MESSAGE_COUNT).or_else(|| {
                Some(PromptPrefix {
                    is_shared: true,
                    ..read(1)?
                })
            })
        })?
    }

    pub fn save(&self, root_id: &str, messages: &[Message], store: &Partition) {
        let id = build_record_id(root_id, messages, ID_MESSAGE_COUNT);
        let _ = store.put(NAMESPACE, &id, self.to_json().into_text());
    }

    fn to_json(&self) -> Json<'static> {
        let announcements = self.announcements.iter().map(|announcement| {
            object! {"tools": announcement.tool_names, ..announcement.message.to_json()}
        });
        let selection = self.selection.as_ref();
        object! {
            "tools": selection.map(|selection| &selection.tool_names),
            "finder": selection.map(|selection| &selection.finder_description),
            "reader": self.lists_page_reader,
            "omits_see": self.omits_see.then_some(true),
            "digest": self.digest,
            "announcements": Json::from_items(announcements),
            "compacted": self.compacted_through.as_ref().map(MessageKey::to_json),
        }
    }

    fn from_json(json: Raw) -> PromptPrefix {
        let [tools, finder, reader, digest, announcements, compacted] = json.get_fields([
            "tools",
            "finder",
            "reader",
            "digest",
            "announcements",
            "compacted",
        ]);
        let parse_names = |names: Raw| {
            names
                .iter_items()
                .map(|name| name.as_string_or_empty().into())
                .collect()
        };
        let announcements = announcements.iter_items().filter_map(|announcement| {
            Some(Announcement {
                message: MessageKey::from_json(announcement)?,
                tool_names: parse_names(announcement.get("tools")),
            })
        });
        PromptPrefix {
            selection: tools.is_array().then(|| Selection {
                tool_names: parse_names(tools),
                finder_description: finder.as_string_or_empty().into(),
            }),
            lists_page_reader: reader.is_true(),
            omits_see: json.get("omits_see").is_true(),
            digest: digest.as_string_or_empty().into(),
            announcements: announcements.collect(),
            compacted_through: MessageKey::from_json(compacted),
            is_shared: false,
        }
    }
}

#[test]
fn stored_format_round_trips() {
    let text = concat!(
        r#"{"tools":["a"],"finder":"Search.","reader":true,"digest":"d","#,
        r#""announcements":[{"tools":["b"],"index":2,"hash":"h"}],"#,
        r#""compacted":{"index":1,"hash":"i"}}"#,
    );
    let prefix = PromptPrefix::from_json(Raw::parse(text).unwrap());
    assert_eq!(prefix.to_json().as_text(), text);
}
