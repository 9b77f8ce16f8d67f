//! Builds the model's message list from the client's messages, the restored tool rounds of earlier
//! turns, and the rounds of the current turn.

mod repetition;
mod spans;
mod truncation;

use super::paging::Pages;
use super::route::Route;
use super::tool_history::{Position, ToolOrigin, ToolRounds};
use super::trace;
use crate::store;
use crate::tool::names::READ_RESOURCE;
use crate::tool::{CatalogEntry, TaintLevel};
use crate::types::context::RequestContext;
use crate::types::model_response::ModelResponse;
use crate::types::{Content, Message, Role};
use crate::util::text::filter_non_empty;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

/// Beyond this, a turn's rounds are stored without their images.
const MAX_STORED_IMAGE_BYTES: usize = 4 << 20;

const UNAVAILABLE_RESULTS_NOTE: &str =
    "(Tools may have run here, but their results are no longer at hand.)";

/// Maps the index of a client message to its edit.
pub type Edits = BTreeMap<usize, Edit>;

/// A modification of one client message before it is sent to the model.
#[derive(Default)]
pub struct Edit {
    pub is_omitted: bool,
    pub text: Option<String>,
    /// Stored rounds, which are restored while they fit in the context.
    pub rounds: Option<ToolRounds>,
    /// True if tools have run, but `rounds` cannot be restored.
    pub has_lost_rounds: bool,
    pub position: Position,
}

impl Edit {
    pub fn omit_message() -> Edit {
        Edit {
            is_omitted: true,
            ..Edit::default()
        }
    }

    pub fn replace_text(text: String) -> Edit {
        Edit {
            text: Some(text),
            ..Edit::default()
        }
    }
}

pub struct History<'a> {
    pub messages: Vec<Message<'a>>,
    /// Never decreases, even if messages are truncated or dropped.
    pub taint_level: TaintLevel,
    /// The full text of each truncated result.
    pub pages: Arc<Pages>,
    /// The tools of the current turn whose calls were sent without a result.
    pub uncertain_tools: Vec<String>,
    tool_origins: Vec<ToolOrigin>,
    /// Ordered from oldest to newest.
    spans: VecDeque<Span<'a>>,
    /// The spans up to this index of the client's messages have been dropped.
    compacted_index: Option<usize>,
    /// For each message before `turn_start`, its index among the client's messages, if it is one.
    client_indices: Vec<Option<usize>>,
    /// The index in `messages` of the current turn's first round.
    turn_start: usize,
}

/// Messages that the bridge has added among the client's, and that a compaction can drop.
struct Span<'a> {
    range: Range<usize>,
    /// The index of the client's message that the span belongs to.
    client_index: usize,
    /// For the rounds of an earlier turn: the response that the client received. `None` for a note.
    visible_response: Option<Message<'a>>,
}

impl<'a> History<'a> {
    /// `default_prompt` is the model's built-in system prompt, which any system message overrides.
    pub fn new(
        route: &Route,
        default_prompt: &str,
        client_messages: &'a [Message<'a>],
        mut edits: Edits,
        taint_level: TaintLevel,
    ) -> History<'a> {
        let mut history = History {
            taint_level,
            messages: Vec::with_capacity(client_messages.len() + 4),
            pages: Arc::default(),
            uncertain_tools: Vec::new(),
            tool_origins: Vec::new(),
            spans: VecDeque::new(),
            compacted_index: None,
            client_indices: Vec::with_capacity(client_messages.len() + 1),
            turn_start: 0,
        };
        let mut client_messages = client_messages
            .iter()
            .map(Message::as_borrowed)
            .enumerate()
            .peekable();

        let has_client_prompt = client_messages
            .peek()
            .is_some_and(|(_, first)| first.role == Role::System);
        let uses_default_prompt = !has_client_prompt && route.system_prompt.is_empty();
        let first = if uses_default_prompt {
            default_prompt
        } else {
            &route.system_prompt
        };
        let bridge_prompts = [first, &route.catalog.instructions];
        let system_prompts: Vec<_> = bridge_prompts
            .into_iter()
            .filter_map(filter_non_empty)
            .map(String::from)
            .collect();
        if !system_prompts.is_empty() {
            history.messages.push(Message::from_text(
                Role::System,
                &system_prompts.join("\n\n"),
            ));
        }

        for (index, message) in client_messages {
            let edit = edits.remove(&index).unwrap_or_default();
            if let Some(message) = history.apply_edit(index, message, edit) {
                history.client_indices.resize(history.messages.len(), None);
                history.client_indices.push(Some(index));
                history.messages.push(message);
            }
        }
        history.client_indices.resize(history.messages.len(), None);
        history.turn_start = history.messages.len();
        history.uncertain_tools.clear();
        history.tool_origins.clear();
        history
    }

    /// Appends what `edit` adds for the client's `message`, which has `index`. Returns the message
    /// if it is to follow.
    fn apply_edit(
        &mut self,
        index: usize,
        mut message: Message<'a>,
        edit: Edit,
    ) -> Option<Message<'a>> {
        if edit.is_omitted {
            return None;
        }
        if let Some(text) = &edit.text {
            message.set_text(text);
        }
        trace::strip_trace(&mut message);
        let build_note = || Message::from_text(Role::Assistant, UNAVAILABLE_RESULTS_NOTE);
        match (edit.rounds, edit.position) {
            (Some(rounds), Position::Replace) => {
                self.restore_rounds(index, rounds, message);
                return None;
            }
            (Some(rounds), Position::Before) => {
                self.restore_rounds(index.saturating_sub(1), rounds, build_note());
            }
            (None, _) if !edit.has_lost_rounds => return Some(message),
            (None, _) if message.role == Role::Assistant => {
                message
                    .set_text(format!("{}\n{UNAVAILABLE_RESULTS_NOTE}", message.get_text()).trim());
            }
            (None, _) => self.messages.push(build_note()),
        }
        (message.role != Role::Assistant || !message.is_blank()).then_some(message)
    }

    fn restore_rounds(
        &mut self,
        client_index: usize,
        rounds: ToolRounds,
        visible_response: Message<'a>,
    ) {
        let start = self.messages.len();
        self.append_rounds(rounds);
        // Use the client's call ids: its results refer to them, and some clients generate new ids.
        if let Some(response) = self.messages.last_mut() {
            for (stored_call, client_call) in response.calls.iter_mut().zip(&visible_response.calls)
            {
                stored_call.id.clone_from(&client_call.id);
            }
        }
        self.spans.push_back(Span {
            range: start..self.messages.len(),
            client_index,
            visible_response: Some(visible_response),
        });
    }

    /// Iterates over the client's user messages that the model receives, with their indices among
    /// the client's messages.
    pub fn iter_user_messages(&self) -> impl DoubleEndedIterator<Item = (usize, &Message<'a>)> {
        let pairs = self.client_indices.iter().zip(&self.messages);
        pairs.filter_map(|(index, message)| {
            index.zip((message.role == Role::User).then_some(message))
        })
    }

    pub fn append_rounds(&mut self, rounds: ToolRounds) {
        self.taint_level = self.taint_level.max(rounds.taint_level);
        self.messages.extend(rounds.messages);
        self.uncertain_tools.extend(rounds.uncertain_tools);
        self.tool_origins.extend(rounds.tool_origins);
        for reference in rounds.full_results {
            self.pages.add_stored_result(reference);
        }
    }

    /// Records that the current turn calls `entry`, unless its results come from no server.
    pub fn record_tool_origin(&mut self, entry: &CatalogEntry) {
        let origin = ToolOrigin {
            exposed_name: entry.name.clone(),
            server: entry.server.clone(),
            tool_name: entry.spec.name.clone(),
        };
        if (entry.server.is_some() || entry.name == READ_RESOURCE)
            && !self.tool_origins.contains(&origin)
        {
            self.tool_origins.push(origin);
        }
    }

    /// Removes the latest round, and returns its assistant message.
    pub fn pop_latest_round(&mut self) -> Option<Message<'a>> {
        self.messages.drain(self.find_latest_round_start()..).next()
    }

    /// Returns the current turn's rounds, followed by `response` and `results`, one for each call.
    pub fn build_rounds_with_response<'r>(
        &self,
        response: &Message,
        results: impl Iterator<Item = &'r str>,
        context: &RequestContext,
    ) -> ToolRounds {
        let results = response.calls.iter().zip(results);
        let results = results
            .map(|(call, result)| Message::from_tool_result(&call.id, Content::from_text(result)));
        self.collect_rounds([response.to_stored()].into_iter().chain(results), context)
    }

    /// Returns the current turn's latest message that contains an image.
    pub fn find_latest_image_result(&self) -> Option<&Message<'a>> {
        let has_image =
            |message: &&Message| message.iter_images().any(|image| image.file_name.is_none());
        self.get_turn_messages().iter().rfind(has_image)
    }

    /// Returns the current turn's messages that the client will not resend, or `None` if the model
    /// does not need them.
    pub fn collect_hidden_rounds(
        &self,
        last_response: &ModelResponse,
        context: &RequestContext,
    ) -> Option<ToolRounds> {
        // After a client tool call, a provider may require the reasoning or signature to be resent.
        let calls = &last_response.metadata.calls;
        let has_opaque_fields = !last_response.reasoning.is_empty()
            || !last_response.metadata.message_extra.is_empty()
            || calls.iter().any(|call| !call.extra.is_empty());
        if self.get_turn_messages().is_empty() && (calls.is_empty() || !has_opaque_fields) {
            return None;
        }
        Some(self.collect_rounds([last_response.to_message()], context))
    }

    /// Returns the current turn's rounds, followed by `last_messages`. Saves their full results.
    pub fn collect_rounds(
        &self,
        last_messages: impl IntoIterator<Item = Message<'static>>,
        context: &RequestContext,
    ) -> ToolRounds {
        let images = self
            .get_turn_messages()
            .iter()
            .flat_map(Message::iter_images);
        let image_bytes: usize = images.map(|image| image.url.len()).sum();
        let stores_images = image_bytes <= MAX_STORED_IMAGE_BYTES
            && store::reserve_write_memory(image_bytes).is_some();
        let to_stored = |message: &Message| {
            if stores_images || message.iter_images().next().is_none() {
                return message.to_stored();
            }
            let text = format!(
                "{}\n[an earlier image, left out to make room]",
                message.get_text()
            );
            Message::from_tool_result(&message.get_call_id(), Content::from_text(&text))
        };
        let messages = Vec::from_iter(
            self.get_turn_messages()
                .iter()
                .map(to_stored)
                .chain(last_messages),
        );
        ToolRounds {
            taint_level: self.taint_level,
            full_results: self
                .pages
                .save_referenced_results(&messages, &context.store),
            uncertain_tools: self.uncertain_tools.clone(),
            tool_origins: self.tool_origins.clone(),
            messages,
        }
    }

    pub fn has_current_rounds(&self) -> bool {
        !self.get_turn_messages().is_empty()
    }

    fn get_turn_messages(&self) -> &[Message<'a>] {
        &self.messages[self.turn_start..]
    }

    fn find_latest_round_start(&self) -> usize {
        let offset = self
            .get_turn_messages()
            .iter()
            .rposition(|message| message.role != Role::Tool);
        self.turn_start + offset.unwrap_or(0)
    }
}
