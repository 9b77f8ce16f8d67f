//! The tools that are exposed to the model.
//!
//! Chat templates put the tool list before the history, so a conversation keeps the list of its
//! first turn. If the catalog exceeds the `budget`, the `selector` picks the tools that match the
//! first message. Any other tool is a *later tool*: its definition arrives at the end of the
//! prompt, before a user message or as a result of the `finder`. See `later_tools`.
//!
//! Invariant: every change to a list that the model has received is recorded as a compaction.

mod budget;
mod finder;
mod later_tools;
mod list;
mod selector;

use super::history::History;
use super::paging::Pages;
use super::prefix::{Announcement, MessageKey, PromptPrefix};
use super::route::Route;
use crate::codec::json::Json;
use crate::provider::ModelSession;
use crate::telemetry::activity::{ExcludedTools, Record};
use crate::tool::names::{FIND_TOOLS, READ_RESULT};
use crate::tool::{Catalog, CatalogEntry, ExposedTool, arguments};
use crate::types::PendingToolCall;
use crate::types::context::RequestContext;
use crate::types::{ChatRequest, Message, Role, ToolCall, ToolChoice};
use crate::util::error::{Error, Result};
use crate::vision;
use budget::ToolBudget;
use later_tools::CallRoute;
use selector::{Query, Selector};
use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

/// The maximum number of tools that OpenAI and DeepSeek accept.
pub const MAX_EXPOSED_TOOLS: usize = 128;

/// The tools that older searches found are no longer tracked, and may be defined again.
const MAX_SEARCHES_REPLAYED: usize = 16;

pub struct ToolSet<'a> {
    /// The list: the client tools, followed by the bridge tools.
    pub tools: Vec<ExposedTool<'a>>,
    /// True if the model has received the list in this conversation.
    pub is_in_prefix: bool,
    /// The unlisted tools that a message defines.
    later_tools: Vec<Arc<CatalogEntry>>,
    /// True if one of them was defined for the latest user message.
    has_new_announcement: bool,
    route: &'a Route,
    catalog: &'a Arc<Catalog>,
    client_tool_count: usize,
    selector: Selector<'a>,
    call_route: CallRoute,
    prefix: PromptPrefix,
}

/// The result of validating one tool call. The approval check and the executor use the same value.
pub enum ValidatedCall {
    Valid {
        entry: Arc<CatalogEntry>,
        /// Coerced to the tool's schema.
        arguments: Json<'static>,
    },
    /// The error message that the model receives as the tool result.
    Invalid(String),
}

impl ValidatedCall {
    /// Returns true if executing the call changes nothing.
    pub fn is_read(&self) -> bool {
        match self {
            ValidatedCall::Valid { entry, .. } => entry.policy.is_read_only(),
            ValidatedCall::Invalid(_) => true,
        }
    }

    pub fn to_pending_call(&self) -> Option<PendingToolCall> {
        let ValidatedCall::Valid { entry, arguments } = self else {
            return None;
        };
        Some(PendingToolCall {
            name: entry.name.clone(),
            server: entry.server.clone(),
            arguments: arguments.clone(),
        })
    }
}

impl<'a> ToolSet<'a> {
    /// Builds the set, and inserts the definitions of later tools into `history`. `stored_prefix`
    /// is that of the conversation's previous turn.
    pub fn new(
        route: &'a Route,
        request: &'a ChatRequest,
        context: &'a RequestContext,
        model: &ModelSession,
        history: &mut History,
        stored_prefix: Option<PromptPrefix>,
    ) -> Result<ToolSet<'a>> {
        let tools: Vec<_> = request.tools.iter().map(ExposedTool::Client).collect();
        let budget = ToolBudget::new(route, model, &tools, &context.cancel);
        let mut tool_set = ToolSet {
            tools,
            is_in_prefix: stored_prefix.is_some(),
            later_tools: Vec::new(),
            has_new_announcement: false,
            route,
            catalog: &route.catalog,
            client_tool_count: request.tools.len(),
            selector: Selector::new(route, context, budget),
            call_route: CallRoute::for_model(&model.info),
            prefix: stored_prefix.unwrap_or_default(),
        };
        let find_cached_turn = || model.find_cached_turn(&route.name, context);
        if request.purpose.is_background {
            // A background request only borrows the list that is in the model's cache.
            let forbids_calls = request.tool_choice == ToolChoice::None;
            tool_set.adopt_cached_list(forbids_calls.then(find_cached_turn).flatten().as_deref());
            tool_set.insert_announcements(request, history);
        } else if tool_set.is_in_prefix && tool_set.restore_list(history) {
            tool_set.insert_announcements(request, history);
            tool_set.announce_tools_for_new_message(request, history);
        } else {
            tool_set.record_change(
                "the tools or their instructions have changed",
                &context.record,
            );
            tool_set.choose_list(history, find_cached_turn);
        }
        tool_set.apply_tool_choice(&request.tool_choice, &context.record)?;
        Ok(tool_set)
    }

    /// Returns what a later turn needs to build the same set.
    pub fn to_prefix(&self) -> PromptPrefix {
        PromptPrefix {
            digest: self.compute_digest(),
            ..self.prefix.clone()
        }
    }

    pub fn list_bridge_tool_names(&self) -> Vec<String> {
        let bridge_tools = &self.tools[self.client_tool_count..];
        bridge_tools
            .iter()
            .map(|tool| tool.get_name().into())
            .collect()
    }

    /// Returns the tools that the model may call in a round with the tool choice `choice`.
    pub fn get_tools_for_choice(&self, choice: &ToolChoice) -> Cow<'_, [ExposedTool<'_>]> {
        match choice {
            ToolChoice::None => Cow::Borrowed(&[]),
            ToolChoice::Named(name) => {
                let tools = self.tools.iter().filter(|tool| tool.get_name() == name);
                tools.cloned().collect()
            }
            ToolChoice::Auto | ToolChoice::Required if self.later_tools.is_empty() => {
                Cow::Borrowed(&self.tools)
            }
            ToolChoice::Auto | ToolChoice::Required => {
                let later_tools = self.later_tools.iter().cloned().map(ExposedTool::Bridge);
                self.tools.iter().cloned().chain(later_tools).collect()
            }
        }
    }

    pub fn record_tools(&self, record: &Record) {
        let mut excluded = self.catalog.excluded.clone();
        let (client_tools, bridge_tools) = self.tools.split_at(self.client_tool_count);
        if self.is_selective() || bridge_tools.len() < self.catalog.entries.len() {
            let exposed_names: HashSet<_> =
                bridge_tools.iter().map(ExposedTool::get_name).collect();
            let names = self.catalog.entries.iter().map(|entry| entry.name.as_str());
            let unexposed_names = names.filter(|name| !exposed_names.contains(name));
            let (shadowed, unmatched): (Vec<_>, Vec<_>) =
                unexposed_names.partition(|name| self.is_client_tool(name));
            for (reason, names) in [
                ("shadowed by a client tool with the same name", shadowed),
                (
                    "tool limit exceeded; other tools rank higher for this conversation",
                    unmatched,
                ),
            ] {
                excluded.extend((!names.is_empty()).then(|| ExcludedTools::new(reason, &names)));
            }
        }
        record.set_tool_set(
            bridge_tools
                .iter()
                .chain(client_tools)
                .map(ExposedTool::get_name),
            excluded,
        );
    }

    pub fn is_client_tool(&self, name: &str) -> bool {
        self.tools[..self.client_tool_count]
            .iter()
            .any(|tool| tool.get_name() == name)
    }

    /// Returns the callable bridge tool named `name`, even if it is not currently exposed.
    pub fn find_entry(&self, name: &str) -> Option<&Arc<CatalogEntry>> {
        let is_match = |entry: &&Arc<CatalogEntry>| entry.name == name;
        self.catalog
            .find_entry(name)
            .or_else(|| self.iter_defined_entries().find(is_match))
    }

    /// Returns true if the model may call the built-in `see` tool.
    pub fn has_see_tool(&self) -> bool {
        !self.prefix.omits_see
            && self
                .find_entry(vision::NAME)
                .is_some_and(|entry| vision::is_vision_tool(entry))
    }

    /// Returns the error message for the model after a call to the unknown tool `name`.
    pub fn format_unknown_tool_error(&self, name: &str) -> String {
        let names: Vec<_> = self.tools.iter().map(ExposedTool::get_name).collect();
        let names = names.join(", ");
        if name.is_empty() {
            format!("the call is malformed, and names no tool. The tools are: {names}")
        } else {
            format!("unknown tool {name:?}. The tools are: {names}")
        }
    }

    /// Replaces each call of the invoker with the call that it describes.
    pub fn unwrap_calls(&self, calls: &mut [ToolCall]) {
        if self.has_invoker() {
            calls.iter_mut().for_each(later_tools::unwrap_call);
        }
    }

    /// Returns `messages` as the model wrote them: with the invoker around calls of unlisted tools.
    /// Returns `None` if there is no such call.
    pub fn wrap_calls<'m>(&self, messages: &'m [Message<'m>]) -> Option<Vec<Message<'m>>> {
        let is_unlisted = |call: &ToolCall| !self.is_listed(&call.name);
        let mut calls = messages.iter().flat_map(|message| &message.calls);
        if !self.has_invoker() || !calls.any(is_unlisted) {
            return None;
        }
        let mut wrapped: Vec<_> = messages.iter().map(Message::as_borrowed).collect();
        let calls = wrapped.iter_mut().flat_map(|message| &mut message.calls);
        calls
            .filter(|call| is_unlisted(call))
            .for_each(later_tools::wrap_call);
        Some(wrapped)
    }

    /// Adds the tools that the searches in `messages` find as later tools.
    pub fn add_found_tools(&mut self, messages: &[Message]) {
        if !self.is_selective() {
            return;
        }
        let calls = messages.iter().rev().flat_map(|message| &message.calls);
        for call in calls
            .filter(|call| call.name == FIND_TOOLS)
            .take(MAX_SEARCHES_REPLAYED)
        {
            let query = call.parse_arguments().get("query").as_string_or_empty();
            for entry in self.selector.search_tools(&query) {
                self.add_later_tool(entry);
            }
        }
    }

    /// Makes the paging tool callable if `pages` contains a truncated result.
    pub fn add_page_reader(&mut self, pages: &Arc<Pages>, record: &Record) {
        let is_required = self.prefix.lists_page_reader || !pages.is_empty();
        if !is_required || self.find_entry(READ_RESULT).is_some() {
            return;
        }
        let is_callable =
            self.has_invoker() || (self.call_route == CallRoute::Direct && !self.tools.is_empty());
        if is_callable && !self.prefix.lists_page_reader {
            return self.add_later_tool(pages.build_reader_tool());
        }
        if !std::mem::replace(&mut self.prefix.lists_page_reader, true) {
            self.record_change("a result was truncated, and needs the paging tool", record);
        }
        self.push_tool(pages.build_reader_tool());
    }

    /// Returns true if the model may call a later tool by its own name.
    pub fn expects_direct_calls(&self) -> bool {
        self.call_route == CallRoute::Direct && !self.later_tools.is_empty()
    }

    /// Returns the tools that the model can call by name, although they are not listed: the later
    /// tools, and any other that it knows from the finder's description.
    pub fn list_unlisted_tools(&self) -> Vec<ExposedTool<'static>> {
        let others = self.catalog.entries.iter().filter(|_| self.is_selective());
        let unlisted = self
            .later_tools
            .iter()
            .chain(others)
            .filter(|entry| !self.is_listed(&entry.name));
        unlisted.cloned().map(ExposedTool::Bridge).collect()
    }

    /// Returns true if `call` shows that the model has overlooked a definition in a message: its
    /// arguments do not fit a later tool, or it repeats a call although the new message needed
    /// another tool. A server enforces only the schemas of listed tools.
    pub fn is_definition_overlooked(&self, call: &ToolCall, history: &History) -> bool {
        let is_repeated = || {
            let mut earlier_calls = history.messages.iter().flat_map(|message| &message.calls);
            earlier_calls
                .any(|earlier| earlier.name == call.name && earlier.arguments == call.arguments)
        };
        match self
            .later_tools
            .iter()
            .find(|entry| entry.name == call.name)
        {
            Some(entry) => {
                arguments::coerce_arguments(&call.arguments, entry.spec.schema.as_raw()).is_err()
            }
            None => self.has_new_announcement && !history.has_current_rounds() && is_repeated(),
        }
    }

    /// Moves the later tools into the list, for a model that cannot call them otherwise.
    /// Returns false if there are none.
    pub fn list_later_tools(&mut self, cause: &'static str, record: &Record) -> bool {
        let later_tools = std::mem::take(&mut self.later_tools);
        for entry in &later_tools {
            self.record_change(cause, record);
            self.extend_list(entry.clone());
        }
        !later_tools.is_empty()
    }

    fn record_change(&self, cause: &'static str, record: &Record) {
        if self.is_in_prefix {
            record.add_compaction(cause);
        }
    }

    fn insert_announcements(&mut self, request: &ChatRequest, history: &mut History) {
        self.add_found_tools(&history.messages);
        let mut announcements = std::mem::take(&mut self.prefix.announcements);
        announcements.retain(|announcement| {
            announcement.message.is_in(&request.messages) && self.announce(announcement, history)
        });
        self.prefix.announcements = announcements;
    }

    /// Defines the tools that the latest user message needs, if no response follows it yet.
    fn announce_tools_for_new_message(&mut self, request: &ChatRequest, history: &mut History) {
        if !self.is_selective() {
            return;
        }
        let response_index = request
            .messages
            .iter()
            .rposition(|message| message.role == Role::Assistant);
        let announced_index = self
            .prefix
            .announcements
            .last()
            .map(|last| last.message.index);
        let new_messages = history.iter_user_messages().rev();
        let mut queries = new_messages
            .take_while(|(index, _)| Some(*index) > response_index)
            .filter_map(|(index, message)| Some((index, Query::from_message(message)?)));
        let Some((index, mut query)) = queries
            .next()
            .filter(|(index, _)| Some(*index) > announced_index)
        else {
            return;
        };
        drop(queries);
        query.has_image = query.has_image
            && (!self.selector.budget.is_slow()
                || self.selector.has_visual_content(&request.messages[index]));
        let defined = Vec::from_iter(self.iter_defined_entries().cloned());
        let mut missing = self
            .selector
            .select_missing_tools(&query, &defined, &history.messages);
        missing.retain(|entry| !self.is_client_tool(&entry.name));
        let announcement = Announcement {
            message: MessageKey::new(&request.messages, index),
            tool_names: missing.iter().map(|entry| entry.name.clone()).collect(),
        };
        if self.announce(&announcement, history) {
            self.has_new_announcement = true;
            self.prefix.announcements.push(announcement);
        }
    }

    /// Inserts the definitions into `history`. Returns false if nothing was inserted.
    fn announce(&mut self, announcement: &Announcement, history: &mut History) -> bool {
        let names = announcement.tool_names.iter();
        let entries = Vec::from_iter(
            names
                .filter_map(|name| self.catalog.find_entry(name))
                .cloned(),
        );
        let is_inserted = !entries.is_empty()
            && history.insert_note(
                announcement.message.index,
                &self.call_route.format_definitions(&entries),
            );
        if is_inserted {
            for entry in entries {
                self.add_later_tool(entry);
            }
        }
        is_inserted
    }

    fn apply_tool_choice(&mut self, choice: &ToolChoice, record: &Record) -> Result<()> {
        match choice {
            ToolChoice::Named(name) if !self.is_listed(name) => {
                let Some(entry) = self.find_entry(name).cloned() else {
                    let message = format!("`tool_choice` specifies the unknown tool {name:?}");
                    return Err(Error::invalid(message));
                };
                self.record_change("`tool_choice` names an unlisted tool", record);
                self.later_tools.retain(|later| later.name != entry.name);
                self.extend_list(entry);
                Ok(())
            }
            ToolChoice::Required if self.tools.is_empty() => Err(Error::invalid(
                "`tool_choice` requires a tool, but no tools are available",
            )),
            _ => Ok(()),
        }
    }

    fn add_later_tool(&mut self, entry: Arc<CatalogEntry>) {
        let is_known = self
            .later_tools
            .iter()
            .any(|later| later.name == entry.name);
        if !is_known && !self.is_listed(&entry.name) {
            self.later_tools.push(entry);
        }
    }

    /// Iterates over the listed bridge tools and the later tools.
    fn iter_defined_entries(&self) -> impl Iterator<Item = &Arc<CatalogEntry>> {
        self.iter_listed_entries().chain(&self.later_tools)
    }

    fn iter_listed_entries(&self) -> impl Iterator<Item = &Arc<CatalogEntry>> {
        self.tools.iter().filter_map(|tool| match tool {
            ExposedTool::Bridge(entry) => Some(entry),
            ExposedTool::Client(_) => None,
        })
    }

    fn has_invoker(&self) -> bool {
        self.is_selective() && self.call_route == CallRoute::Invoker
    }

    pub fn is_selective(&self) -> bool {
        self.prefix.selection.is_some()
    }

    pub fn is_listed(&self, name: &str) -> bool {
        self.tools.iter().any(|tool| tool.get_name() == name)
    }
}
