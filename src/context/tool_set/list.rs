//! Chooses a conversation's tool list, and rebuilds it in later turns.

use super::budget::estimate_entry_tokens;
use super::finder::{self, ToolFinder};
use super::selector::Query;
use super::{MAX_EXPOSED_TOOLS, ToolSet, later_tools};
use crate::context::history::History;
use crate::context::prefix::Selection;
use crate::provider::CachedTurn;
use crate::tool::names::{FIND_TOOLS, READ_RESULT};
use crate::tool::{CatalogEntry, ExposedTool};
use crate::util::ids::{Sha256, encode_hex};
use crate::vision;
use std::collections::HashSet;
use std::sync::Arc;

/// A list that grows over several conversations has at most this many selected tools.
const MAX_SELECTED_TOOLS: usize = 40;

/// If a conversation has no stored list, this many of its latest user messages choose one.
const MAX_QUERY_MESSAGES: usize = 3;

impl ToolSet<'_> {
    /// Lists the tools that `prefix` specifies. Returns false if they are no longer the same, or no
    /// longer fit.
    pub(super) fn restore_list(&mut self, history: &History) -> bool {
        self.prefix.omits_see = self.prefix.omits_see && self.can_omit_see(history);
        self.build_list();
        // A selection has its best match even if that exceeds the budget.
        let is_unlimited = self.is_selective() || self.catalog.entries.len() <= 1;
        let max_tokens = if is_unlimited {
            usize::MAX
        } else {
            self.selector.budget.max_tokens
        };
        self.compute_digest() == self.prefix.digest && self.is_within(max_tokens)
    }

    /// Lists exactly the tools of `cached_turn`, as far as they still exist.
    pub(super) fn adopt_cached_list(&mut self, cached_turn: Option<&CachedTurn>) {
        let names = cached_turn
            .filter(|_| !self.catalog.entries.is_empty())
            .map_or_default(|turn| turn.tool_names.clone());
        self.is_in_prefix = cached_turn.is_some();
        self.prefix.omits_see =
            cached_turn.is_some() && !names.iter().any(|name| name == vision::NAME);
        self.prefix.lists_page_reader = names.iter().any(|name| name == READ_RESULT);
        let stored = self.prefix.selection.take();
        if names.iter().any(|name| name == FIND_TOOLS) {
            self.prefix.selection = Some(Selection {
                tool_names: names,
                ..stored.unwrap_or_else(|| self.create_empty_selection())
            });
        }
        self.build_list();
    }

    /// Chooses a new list for the latest messages of `history`.
    pub(super) fn choose_list(
        &mut self,
        history: &History,
        find_cached_turn: impl FnOnce() -> Option<Arc<CachedTurn>>,
    ) {
        let previous = self.prefix.selection.take();
        let announcements = std::mem::take(&mut self.prefix.announcements);
        let budget = self.selector.budget;
        // A small model calls `see` for any file, and then answers from a description of the page.
        self.prefix.omits_see = budget.is_slow() && self.can_omit_see(history);
        self.build_list();
        if self.is_within(budget.full_list_tokens) || self.catalog.entries.len() <= 1 {
            return;
        }
        let cached_turn = previous.is_none().then(find_cached_turn).flatten();
        let is_cached = |turn: &Arc<CachedTurn>| turn.tool_names == self.list_bridge_tool_names();
        if self.is_within(budget.cached_full_list_tokens)
            && cached_turn.as_ref().is_some_and(is_cached)
        {
            return;
        }
        let messages = history.iter_user_messages().rev();
        let queries = messages.filter_map(|(_, message)| Query::from_message(message));
        let mut query = self.selector.choose_query(queries.take(MAX_QUERY_MESSAGES));
        query.has_image = history.has_attachments() && !self.prefix.omits_see;
        // Without a usable ranking, a selection would hide the right tool.
        if self.is_within(budget.max_tokens) && !self.selector.can_rank(&query) {
            return;
        }

        let base_names: Vec<_> = match previous {
            Some(previous) => {
                let announced = announcements
                    .into_iter()
                    .flat_map(|announcement| announcement.tool_names);
                let mut seen = HashSet::new();
                let names = previous.tool_names.into_iter().chain(announced);
                names.filter(|name| seen.insert(name.clone())).collect()
            }
            None => cached_turn
                .filter(|turn| turn.tool_names.iter().any(|name| name == FIND_TOOLS))
                .map_or_default(|turn| turn.tool_names.clone()),
        };
        self.select_list(&query, &base_names);
        self.add_found_tools(&history.messages);
    }

    /// Returns true if `history` has attachments, and no message that needs `see`.
    fn can_omit_see(&self, history: &History) -> bool {
        let names_image =
            |(_, message)| Query::from_message(message).is_some_and(|query| query.names_image());
        history.has_attachments()
            && self.catalog.find_entry(vision::NAME).is_some()
            && !history
                .messages
                .iter()
                .any(|message| self.selector.has_visual_content(message))
            && !history.iter_user_messages().any(names_image)
    }

    /// Lists as many of `base_names` as fit, in their order, followed by what they lack for
    /// `query`. The model then only has to process the latter.
    fn select_list(&mut self, query: &Query, base_names: &[String]) {
        self.prefix.selection = Some(self.create_empty_selection());
        self.build_list();
        let helper_tokens = self.iter_listed_entries().map(estimate_entry_tokens).sum();
        let max_count = MAX_SELECTED_TOOLS.min(MAX_EXPOSED_TOOLS.saturating_sub(self.tools.len()));
        let base_entries = base_names
            .iter()
            .filter_map(|name| self.catalog.find_entry(name));
        let mut base = Vec::from_iter(base_entries.take(max_count).cloned());
        let entries = loop {
            if base.is_empty() {
                break self.selector.select_initial_tools(query, helper_tokens);
            }
            let entries = [
                base.clone(),
                self.selector.select_missing_tools(query, &base, &[]),
            ]
            .concat();
            let tokens = helper_tokens + entries.iter().map(estimate_entry_tokens).sum::<usize>();
            if entries.len() <= max_count && tokens <= self.selector.budget.grown_list_tokens {
                break entries;
            }
            base.pop();
        };
        if let Some(selection) = &mut self.prefix.selection {
            selection.tool_names = entries
                .iter()
                .take(max_count)
                .map(|entry| entry.name.clone())
                .collect();
        }
        self.build_list();
    }

    fn create_empty_selection(&self) -> Selection {
        // A byte limit, equal to about a tenth of the tokens.
        let max_bytes = self.selector.budget.new_list_tokens / 3;
        Selection {
            tool_names: Vec::new(),
            finder_description: finder::build_description(self.catalog, max_bytes),
        }
    }

    /// Replaces the listed bridge tools with those that `prefix` specifies.
    fn build_list(&mut self) {
        self.tools.truncate(self.client_tool_count);
        let catalog = self.catalog;
        let entries: Vec<_> = match &self.prefix.selection {
            None => catalog
                .entries
                .iter()
                .chain(&catalog.helpers)
                .cloned()
                .collect(),
            Some(selection) => {
                // The helpers come first, so that two selections share the longest prefix.
                let finder = ToolFinder::build_entry(
                    self.route,
                    selection,
                    self.selector.budget,
                    self.call_route,
                );
                let invoker = self.has_invoker().then(later_tools::build_invoker);
                let selected = selection
                    .tool_names
                    .iter()
                    .filter_map(|name| catalog.find_entry(name));
                let others = catalog.helpers.iter().chain(selected).cloned();
                [finder].into_iter().chain(invoker).chain(others).collect()
            }
        };
        for entry in entries {
            let is_omitted = self.prefix.omits_see && vision::is_vision_tool(&entry);
            // On a name collision, the client tool takes precedence.
            if !is_omitted && !self.is_client_tool(&entry.name) {
                self.tools.push(ExposedTool::Bridge(entry));
            }
        }
    }

    /// Appends `entry` to the list of this and later turns.
    pub(super) fn extend_list(&mut self, entry: Arc<CatalogEntry>) {
        match &mut self.prefix.selection {
            _ if entry.name == READ_RESULT => self.prefix.lists_page_reader = true,
            Some(selection) => selection.tool_names.push(entry.name.clone()),
            None => {}
        }
        self.push_tool(entry);
    }

    /// Appends `entry`, in place of the last tool of a server if the list is full. The paging tool
    /// stays last, where later turns put it.
    pub(super) fn push_tool(&mut self, entry: Arc<CatalogEntry>) {
        let is_from_server = |tool: &ExposedTool| match tool {
            ExposedTool::Bridge(entry) => entry.server.is_some(),
            ExposedTool::Client(_) => false,
        };
        if self.tools.len() >= MAX_EXPOSED_TOOLS
            && let Some(index) = self.tools.iter().rposition(is_from_server)
        {
            self.tools.remove(index);
        }
        let reader = self.tools.pop_if(|last| last.get_name() == READ_RESULT);
        self.tools.push(ExposedTool::Bridge(entry));
        self.tools.extend(reader);
    }

    /// Hashes what the config and the servers contribute to the prompt.
    pub(super) fn compute_digest(&self) -> String {
        let mut hasher = Sha256::default();
        hasher.add_field(&self.route.system_prompt);
        hasher.add_field(&self.catalog.instructions);
        let announcements = self.prefix.announcements.iter();
        let names = announcements.flat_map(|announcement| &announcement.tool_names);
        let announced = names.filter_map(|name| self.catalog.find_entry(name));
        for entry in self.iter_listed_entries().chain(announced) {
            if entry.name != READ_RESULT {
                hasher.update(&entry.get_definition_digest());
            }
        }
        encode_hex(&hasher.finish()[..8])
    }

    fn is_within(&self, max_tokens: usize) -> bool {
        let tokens: usize = self.iter_listed_entries().map(estimate_entry_tokens).sum();
        self.tools.len() <= MAX_EXPOSED_TOOLS && tokens <= max_tokens
    }
}
