//! Hashes the content of a conversation, independently of the client's encoding.
//!
//! A [`Fingerprint`] is a SHA-256 of every message, and determines whether rounds are restored.
//! Computing it for every request would dominate the cost of a long conversation, so records are
//! indexed by a cheap *tag* of the first and last messages.
//!
//! Digests and tags are stored, so changing their computation requires a new format version.

use crate::context::trace::REASONING_BLOCKS;
use crate::types::context::Caller;
use crate::types::{Message, Part, Role, ToolCall, order};
use crate::util::ids::{Digest, Sha256, encode_hex};

/// The number of characters of a message that a tag covers.
const TAG_CHARS: usize = 200;

/// A shorter id, such as `call_0`, is a counter.
pub const MIN_UNIQUE_ID_BYTES: usize = 8;

/// A response as the client receives or resends it.
#[derive(Clone, Copy)]
pub struct VisibleResponse<'a> {
    pub text: &'a str,
    pub calls: &'a [ToolCall],
    pub id: Option<&'a str>,
}

impl<'a> VisibleResponse<'a> {
    /// What a client has after a turn that failed before any text.
    pub const EMPTY: VisibleResponse<'static> = VisibleResponse {
        text: "",
        calls: &[],
        id: None,
    };

    /// `text` is the decoded text of `message`.
    pub fn from_message(message: &'a Message, text: &'a str) -> VisibleResponse<'a> {
        VisibleResponse {
            text,
            calls: &message.calls,
            id: message.response_id.as_deref(),
        }
    }
}

/// An incremental hash that is seeded with a scope, so that hashes of different scopes differ.
#[derive(Clone, Default)]
pub struct Fingerprint {
    hasher: Sha256,
    /// If true, system messages are skipped, since the id identifies the conversation. Many clients
    /// change them in each request.
    has_conversation_id: bool,
}

impl Fingerprint {
    pub fn for_caller(model: &str, caller: &Caller) -> Fingerprint {
        let mut hasher = Sha256::default();
        hasher.update(&caller.compute_digest());
        hasher.add_field(model);
        Fingerprint {
            hasher,
            has_conversation_id: caller.conversation.is_some(),
        }
    }

    /// Returns an id that is the same in every turn of the conversation that `messages` begin.
    pub fn build_root_id(&self, messages: &[Message]) -> String {
        let first = order::split_system_prompt(messages)
            .1
            .first()
            .filter(|_| !self.has_conversation_id);
        to_id(&self.clone().add_text_prefixes([first]).to_digest())
    }

    /// Returns the tag of `messages`, without their system prompt, followed by `response`.
    pub fn build_tag(&self, messages: &[Message], response: VisibleResponse) -> String {
        to_id(&self.hash_outline(order::split_system_prompt(messages).1, response))
    }

    /// Returns the tag of the system prompt of `messages`.
    pub fn build_system_tag(&self, messages: &[Message]) -> String {
        let system = messages
            .first()
            .filter(|first| first.role == Role::System && !self.has_conversation_id);
        if system.is_none() {
            return "00000000".into();
        }
        encode_hex(
            &Fingerprint::default()
                .add_text_prefixes([system])
                .to_digest()[..4],
        )
    }

    /// Returns the tag under which version 0.2.0 recorded `response`.
    pub fn build_legacy_tag(&self, messages: &[Message], response: VisibleResponse) -> u64 {
        u64::from_le_bytes(self.hash_outline(messages, response).as_chunks().0[0])
    }

    fn hash_outline(&self, messages: &[Message], response: VisibleResponse) -> Digest {
        let mut fingerprint = self.clone();
        fingerprint
            .hasher
            .update(&(messages.len() as u64).to_le_bytes());
        fingerprint
            .add_text_prefixes([messages.first(), messages.last()])
            .add_response(response);
        fingerprint.to_digest()
    }

    fn add_text_prefixes<const N: usize>(
        &mut self,
        messages: [Option<&Message>; N],
    ) -> &mut Fingerprint {
        for message in messages.into_iter().flatten() {
            let text = message.content.iter_texts().next();
            self.hasher.add_field(
                text.map_or_default(|text| text.decode_prefix(TAG_CHARS))
                    .trim(),
            );
        }
        self
    }

    /// Returns the digest of `response` alone, or `None` if it has no id and no unique call ids.
    pub fn compute_id_digest(&self, response: VisibleResponse) -> Option<Digest> {
        let has_unique_calls = response
            .calls
            .first()
            .is_some_and(|call| call.id.len() >= MIN_UNIQUE_ID_BYTES);
        let ids = if has_unique_calls {
            response.calls.iter().map(|call| call.id.as_str()).collect()
        } else {
            vec![response.id?]
        };
        let mut fingerprint = self.clone();
        for id in ids {
            fingerprint.hasher.add_field(id);
        }
        fingerprint.add_response(response);
        Some(fingerprint.to_digest())
    }

    pub fn add_messages(&mut self, messages: &[Message]) {
        for message in messages {
            let text = message.get_text();
            match message.role {
                Role::Assistant => self.add_response(VisibleResponse::from_message(message, &text)),
                Role::System if self.has_conversation_id => continue,
                _ => self.add_text(&message.role, &text),
            }
            for part in message.content.as_parts() {
                match part {
                    Part::Text(_) => {}
                    Part::Image(image) => self.hasher.add_field(&image.url),
                    Part::Other(part) => self.hasher.add_field(part.as_text()),
                }
            }
        }
    }

    /// Hashes `response` without its call ids and, if it has calls, without its text, because some
    /// clients regenerate the ids or drop the text.
    pub fn add_response(&mut self, response: VisibleResponse) {
        let text = if response.calls.is_empty() {
            normalize_response_text(response.text)
        } else {
            String::new()
        };
        self.add_text(&Role::Assistant, &text);
        self.hasher
            .update(&(response.calls.len() as u64).to_le_bytes());
        for call in response.calls {
            self.hasher.add_field(&call.name);
            // Normalize the arguments: clients reserialize them with different order and
            // whitespace.
            match call.parse_arguments().to_tree() {
                Some(mut arguments) => {
                    arguments.sort_all_objects();
                    self.hasher.add_field(&arguments.to_string());
                }
                None => self.hasher.add_field(&call.arguments),
            }
        }
    }

    /// Returns the digest of the data added so far.
    pub fn to_digest(&self) -> Digest {
        self.hasher.clone().finish()
    }

    fn add_text(&mut self, role: &Role, text: &str) {
        self.hasher.add_field(role.as_str());
        self.hasher.add_field(text.trim());
    }
}

/// Returns the record id for `digest`.
pub fn to_id(digest: &Digest) -> String {
    encode_hex(&digest[..16])
}

/// Strips reasoning blocks and whitespace from `response`, because clients add or remove them.
fn normalize_response_text(response: &str) -> String {
    let mut text = response.to_string();
    if response.contains('<') {
        for (open, close) in REASONING_BLOCKS {
            text = strip_blocks(&text, open, close);
        }
    }
    text.split_ascii_whitespace().collect()
}

fn strip_blocks(text: &str, open: &str, close: &str) -> String {
    let mut segments = text.split(open);
    let mut stripped = segments.next().unwrap_or("").to_string();
    for segment in segments {
        stripped += segment
            .split_once(close)
            .map_or(segment, |(_, after)| after);
    }
    stripped
}

#[test]
fn hashes_match_stored_format() {
    let messages = [
        Message::from_text(Role::System, "It is"),
        Message::from_text(Role::User, "Go."),
    ];
    let response = VisibleResponse {
        text: "Done.",
        ..VisibleResponse::EMPTY
    };
    let mut scope = Fingerprint::default();
    scope.hasher.update(&[7; 32]);
    scope.hasher.add_field("Seraphina");
    assert_eq!(
        scope.build_legacy_tag(&messages, response),
        10_525_607_409_876_276_432
    );
    let tag = scope.build_tag(&messages, response) + &scope.build_system_tag(&messages);
    assert_eq!(tag, "97f09bcaff381024afb83f8ddf08064bcd936fde");
    scope.add_messages(&messages);
    assert_eq!(
        to_id(&scope.to_digest()),
        "14aa8467d2df38c81e924f7b32bd6557"
    );
}
