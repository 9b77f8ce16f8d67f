//! Carries a turn's tool rounds over to the later turns of its conversation.
//!
//! A client receives only the final response, and sends only that back. So the rounds are stored,
//! and restored in place of that response. The rounds of a turn that failed or was stopped come
//! from the `journal`.
//!
//! Everything is scoped by the model's name and the caller: its key, and the user and conversation
//! that the client names. Within a scope, a response is found by its own id or those of its calls,
//! or else by an exact digest of the messages up to it.
//!
//! Invariant: no conversation receives another's rounds. If a lookup is ambiguous, the model is
//! told that the results are unavailable.

mod fingerprint;
mod journal;
mod marks;
mod rounds;

pub use fingerprint::{MIN_UNIQUE_ID_BYTES, VisibleResponse};
pub use journal::{Attempt, Identity, Journal, Lookup, Status};
pub use rounds::{ResultReference, RoundsReference, ToolOrigin, ToolRounds};

use super::route::Route;
use crate::store::Namespace;
use crate::tool::TaintLevel;
use crate::types::context::RequestContext;
use crate::types::{Message, Role};
use crate::util::clock::get_unix_milliseconds;
use crate::util::error::Result;
use crate::util::ids;
use fingerprint::{Fingerprint, to_id};
use marks::{MAX_MARKS, Mark};
use std::cell::OnceCell;

/// Has an empty record for each conversation with rounds, so that others need no further lookups.
const CONVERSATIONS: Namespace = Namespace("conversations.1");

const AMBIGUITY_WINDOW_MILLISECONDS: u64 = 3_600_000;

/// The tool history of one request's conversation.
pub struct ToolHistory<'a> {
    context: &'a RequestContext,
    route: &'a Route,
    messages: &'a [Message<'a>],
    scope: Fingerprint,
    started_at: u64,
    /// The marks of each assistant message, once they have been read.
    marks: Vec<OnceCell<Marks>>,
    has_rounds: OnceCell<bool>,
    root_id: OnceCell<String>,
}

#[derive(Default)]
struct Marks {
    list: Vec<Mark>,
    /// The digest of the ids that they were found by, if they were not found by text.
    id_digest: Option<String>,
}

/// What is stored for one of the client's messages.
pub struct Restoration {
    pub index: usize,
    pub position: Position,
    /// `None` if tools have run, but their results are unavailable.
    pub rounds: Option<ToolRounds>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Position {
    #[default]
    /// The message is the response that ended the rounds.
    Replace,
    /// The rounds belong to an interrupted turn before the message.
    Before,
}

impl<'a> ToolHistory<'a> {
    pub fn new(
        route: &'a Route,
        messages: &'a [Message<'a>],
        context: &'a RequestContext,
    ) -> ToolHistory<'a> {
        ToolHistory {
            context,
            route,
            messages,
            scope: Fingerprint::for_caller(&route.name, &context.caller),
            started_at: get_unix_milliseconds(),
            marks: messages.iter().map(|_| OnceCell::new()).collect(),
            has_rounds: OnceCell::new(),
            root_id: OnceCell::new(),
        }
    }

    fn get_identity(&self) -> Identity {
        match self.context.caller.conversation {
            Some(_) => Identity::Conversation,
            None => Identity::Anonymous,
        }
    }

    /// Returns an id that is the same in every turn of the conversation. Without an id from the
    /// client, conversations of one caller that begin with the same message share it.
    pub fn get_root_id(&self) -> &str {
        self.root_id
            .get_or_init(|| self.scope.build_root_id(self.messages))
    }

    /// Returns false if no turn of this conversation is known to have rounds or a journal.
    pub fn has_stored_rounds(&self) -> bool {
        let read = || self.context.store.get(CONVERSATIONS, self.get_root_id());
        *self
            .has_rounds
            .get_or_init(|| read().is_ok_and(|record| record.is_some()))
    }

    pub fn mark_conversation(&self) {
        let _ = self
            .context
            .store
            .put(CONVERSATIONS, self.get_root_id(), String::new());
    }

    pub fn open_request_journal(&self) -> Journal<'a> {
        let mut fingerprint = self.scope.clone();
        fingerprint.add_messages(self.messages);
        self.open_journal(&fingerprint)
    }

    pub fn open_approval_journal(&self, approval_id: &str) -> Journal<'a> {
        let id = format!(
            "{}-{approval_id}",
            to_id(&self.context.caller.compute_digest())
        );
        Journal::new(self.context, id, Identity::Approval, self.started_at)
    }

    fn open_journal(&self, fingerprint: &Fingerprint) -> Journal<'a> {
        Journal::new(
            self.context,
            to_id(&fingerprint.to_digest()),
            self.get_identity(),
            self.started_at,
        )
    }

    /// Loads rounds, without the results that the config now forbids.
    pub fn load_rounds(&self, reference: &RoundsReference) -> Result<Option<ToolRounds>> {
        if !self
            .context
            .try_reserve_memory(reference.get_memory_bytes())
        {
            return Ok(None);
        }
        self.load_reserved_rounds(reference)
    }

    /// Like `load_rounds`, but waits for memory, since the request cannot do without the rounds.
    pub fn load_required_rounds(&self, reference: &RoundsReference) -> Result<Option<ToolRounds>> {
        self.context
            .memory
            .grow(reference.get_memory_bytes(), &self.context.cancel)?;
        self.load_reserved_rounds(reference)
    }

    fn load_reserved_rounds(&self, reference: &RoundsReference) -> Result<Option<ToolRounds>> {
        let mut rounds = reference.load(self.context)?;
        if let Some(rounds) = &mut rounds {
            rounds.remove_forbidden_results(|origin| {
                self.route
                    .configured_catalog
                    .permits_tool(origin.server.as_deref(), &origin.tool_name)
            });
        }
        Ok(rounds)
    }

    /// Records that the request got `response`, and the `rounds` behind it.
    pub fn record_response(
        &self,
        response: VisibleResponse,
        rounds: Option<&ToolRounds>,
        taint: TaintLevel,
    ) -> Result<()> {
        let store = &self.context.store;
        let text_prefix = self.build_full_tag(self.messages, response);
        let id_digest = self.scope.compute_id_digest(response).as_ref().map(to_id);
        let saved = rounds
            .map(|rounds| rounds.save(&ids::generate_ordered_id(), self.context))
            .transpose();
        let reference = saved.clone().unwrap_or_default();
        if let Some(digest) = id_digest {
            Mark::new(
                taint,
                reference.clone().map(|rounds| (digest.clone(), rounds)),
            )
            .save(&digest, store)?;
        }
        let Some(reference) = reference else {
            return Mark::new(taint, None)
                .save(&text_prefix, store)
                .and(saved.map(drop));
        };
        let compute_legacy_tag = || self.scope.build_legacy_tag(self.messages, response);
        if self.get_identity() == Identity::Anonymous && store.has_legacy_tag(compute_legacy_tag) {
            Mark::new(TaintLevel::Tainted, None).save(&text_prefix, store)?;
        }
        let mut fingerprint = self.scope.clone();
        fingerprint.add_messages(self.messages);
        fingerprint.add_response(response);
        self.mark_conversation();
        Mark::new(taint, Some((to_id(&fingerprint.to_digest()), reference)))
            .save(&text_prefix, store)
    }

    /// Returns the marks of the assistant message at `index`. A failed read finds none.
    fn get_marks(&self, index: usize) -> &Marks {
        self.marks[index].get_or_init(|| {
            let (earlier, text) = (&self.messages[..index], self.messages[index].get_text());
            let response = VisibleResponse::from_message(&self.messages[index], &text);
            let list_marks =
                |prefix: &str| Mark::list(prefix, &self.context.store).unwrap_or_default();
            let id_digest = self.scope.compute_id_digest(response).as_ref().map(to_id);
            match id_digest.as_deref().map_or_default(list_marks) {
                list if !list.is_empty() => Marks { list, id_digest },
                _ => Marks {
                    list: list_marks(&self.build_full_tag(earlier, response)),
                    id_digest: None,
                },
            }
        })
    }

    /// Returns the highest level of the conversations in which the bridge gave the response at
    /// `index`. A response of which it has no record is tainted.
    pub fn get_taint_level(&self, index: usize) -> TaintLevel {
        let marks = match &self.get_marks(index).list {
            marks if marks.is_empty() => &self.list_marks_under_any_system_prompt(index),
            marks => marks,
        };
        let max_level = marks.iter().map(|mark| mark.taint_level).max();
        max_level
            .filter(|_| marks.len() < MAX_MARKS)
            .unwrap_or(TaintLevel::Tainted)
    }

    /// Returns what is stored for the request's messages.
    pub fn list_restorations(&self) -> Vec<Restoration> {
        let mut found = Vec::new();
        let mut digests = PrefixDigests {
            fingerprint: self.scope.clone(),
            messages: self.messages,
            hashed_count: 0,
        };
        let mut awaits_response = false;
        for (index, message) in self.messages.iter().enumerate() {
            let is_response = message.role == Role::Assistant;
            let has_ids = message.response_id.is_some() || !message.calls.is_empty();
            let has_content = is_response && !message.is_blank();
            if has_content
                && (has_ids || self.has_stored_rounds())
                && !self.get_marks(index).list.is_empty()
            {
                found.push((
                    index,
                    Position::Replace,
                    self.select_mark(index, &mut digests),
                ));
            } else if awaits_response
                && (is_response || message.role == Role::User)
                && self.has_stored_rounds()
            {
                let has_other_rounds = || {
                    self.list_marks_under_any_system_prompt(index)
                        .iter()
                        .any(|mark| mark.rounds.is_some())
                };
                found.push(match self.find_interrupted_rounds(index, &mut digests) {
                    Lookup::Absent if has_content && has_other_rounds() => {
                        (index, Position::Replace, Lookup::Unavailable)
                    }
                    lookup => (index, Position::Before, lookup),
                });
            }
            if message.role != Role::System {
                awaits_response = !is_response;
            }
        }
        // The latest rounds are loaded first, in case not all fit in memory.
        let restorations = found
            .into_iter()
            .rev()
            .filter_map(|(index, position, lookup)| {
                let rounds = match lookup {
                    Lookup::Absent => return None,
                    Lookup::Found(reference) => self.load_rounds(&reference).unwrap_or_default(),
                    Lookup::Unavailable => None,
                };
                Some(Restoration {
                    index,
                    position,
                    rounds,
                })
            });
        restorations.collect()
    }

    fn select_mark(&self, index: usize, digests: &mut PrefixDigests) -> Lookup<RoundsReference> {
        let Marks { list, id_digest } = self.get_marks(index);
        if list.iter().all(|mark| mark.rounds.is_none()) {
            return Lookup::Absent;
        }
        let digest = id_digest
            .clone()
            .unwrap_or_else(|| to_id(&digests.advance_to(index + 1).to_digest()));
        let mut candidates = list.clone();
        candidates.retain(|mark| {
            mark.rounds
                .as_ref()
                .is_none_or(|(other, _)| *other == digest)
        });
        candidates.sort_by_key(|mark| mark.created_at);
        let is_unique = (candidates.len() == 1 || self.get_identity() == Identity::Conversation)
            && list.len() < MAX_MARKS;
        match candidates.pop().map(|mark| mark.rounds) {
            Some(Some((_, reference))) if is_unique => Lookup::Found(reference),
            Some(None) if is_unique => Lookup::Absent,
            _ => Lookup::Unavailable,
        }
    }

    /// Returns the rounds of a turn that answered the messages before `index`, and was interrupted.
    fn find_interrupted_rounds(
        &self,
        index: usize,
        digests: &mut PrefixDigests,
    ) -> Lookup<RoundsReference> {
        let attempt = match self
            .open_journal(digests.advance_to(index))
            .find_interrupted_attempt()
        {
            Ok(Lookup::Found(attempt)) => attempt,
            Ok(Lookup::Unavailable) => return Lookup::Unavailable,
            Ok(Lookup::Absent) | Err(_) => return Lookup::Absent,
        };
        if self.is_ambiguous(&attempt, index) {
            return Lookup::Unavailable;
        }
        attempt.rounds.map_or(Lookup::Absent, Lookup::Found)
    }

    /// Returns true if `attempt`, at the first `message_count` messages, may be another
    /// conversation's: one with the same messages has failed without rounds, which leaves a mark.
    pub fn is_ambiguous(&self, attempt: &Attempt, message_count: usize) -> bool {
        if self.get_identity() != Identity::Anonymous || attempt.rounds.is_none() {
            return false;
        }
        // A retry is preceded by its own failures.
        let window = if attempt.is_retry {
            0
        } else {
            AMBIGUITY_WINDOW_MILLISECONDS
        };
        let tag = self.build_full_tag(&self.messages[..message_count], VisibleResponse::EMPTY);
        let marks = Mark::list(&tag, &self.context.store);
        !marks.is_ok_and(|marks| {
            marks
                .iter()
                .all(|mark| mark.created_at + window <= attempt.updated_at)
        })
    }

    fn build_full_tag(&self, messages: &[Message], response: VisibleResponse) -> String {
        self.scope.build_tag(messages, response) + &self.scope.build_system_tag(messages)
    }

    /// Returns true if the response at `index` was given in several conversations that differ only
    /// in what the user cannot see: the system prompt or the rounds.
    pub fn is_response_ambiguous(&self, index: usize) -> bool {
        self.list_marks_under_any_system_prompt(index).len() > 1
    }

    fn list_marks_under_any_system_prompt(&self, index: usize) -> Vec<Mark> {
        let text = self.messages[index].get_text();
        let tag = self.scope.build_tag(
            &self.messages[..index],
            VisibleResponse::from_message(&self.messages[index], &text),
        );
        Mark::list(&tag, &self.context.store).unwrap_or_default()
    }
}

/// Hashes ever longer prefixes of `messages`, each message once.
struct PrefixDigests<'a> {
    fingerprint: Fingerprint,
    messages: &'a [Message<'a>],
    hashed_count: usize,
}

impl PrefixDigests<'_> {
    fn advance_to(&mut self, count: usize) -> &Fingerprint {
        self.fingerprint
            .add_messages(&self.messages[self.hashed_count..count]);
        self.hashed_count = count;
        &self.fingerprint
    }
}
