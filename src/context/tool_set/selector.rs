//! Selects the tools that match a user message or a search.

use super::budget::{ToolBudget, estimate_entry_tokens};
use crate::config::servers::VISION_SERVER;
use crate::context::attachments::images;
use crate::context::embedding::Similarities;
use crate::context::route::Route;
use crate::tool::selection::{query, search};
use crate::tool::{CatalogEntry, Ranking};
use crate::types::Message;
use crate::types::context::RequestContext;
use crate::util::text::truncate;
use crate::{clients, vision};
use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// The most tools to select at a time.
#[derive(Clone, Copy)]
struct Counts {
    initial: usize,
    per_message: usize,
    per_search: usize,
    per_url: usize,
}

/// Small models choose less accurately from a longer list.
const FAST_COUNTS: Counts = Counts {
    initial: 24,
    per_message: 6,
    per_search: 6,
    per_url: 2,
};
const SLOW_COUNTS: Counts = Counts {
    initial: 5,
    per_message: 4,
    per_search: 3,
    per_url: 1,
};

const MAX_MATCHES_EXAMINED: usize = 10;
const MAX_USED_TOOLS: usize = 4;

/// The ratios of another tool's score to a tool's own, above which the other one can stand for it.
const DEFINED_SCORE_RATIO: f32 = 0.8;
const BETTER_SCORE_RATIO: f32 = 1.15;

/// The ratio of the two best scores above which the best tool is clearly the intended one.
const CLEAR_LEAD: f32 = 1.5;

pub struct Selector<'a> {
    route: &'a Route,
    context: &'a RequestContext,
    pub budget: ToolBudget,
    /// Loaded on demand, because that may wait for the embedding model.
    similarities: OnceCell<Option<Similarities<'a>>>,
}

#[derive(Default)]
pub struct Query {
    /// The user's own text, without the reminders and documents that clients insert.
    text: String,
    pub has_image: bool,
}

impl Query {
    /// Returns `None` if `message` has no input of the user.
    pub fn from_message(message: &Message) -> Option<Query> {
        let text: String = truncate(
            &clients::extract_user_input(message),
            search::MAX_QUERY_BYTES,
        )
        .into();
        let has_image = message.iter_images().next().is_some();
        (has_image || !text.is_empty()).then_some(Query { text, has_image })
    }

    pub fn names_image(&self) -> bool {
        let text = self.text.to_lowercase();
        [".png", ".jpg", ".jpeg", ".webp", ".gif", ".heic"]
            .iter()
            .any(|extension| text.contains(extension))
    }

    fn has_url(&self) -> bool {
        self.text.contains("://") || self.text.contains("www.")
    }
}

impl<'a> Selector<'a> {
    pub fn new(route: &'a Route, context: &'a RequestContext, budget: ToolBudget) -> Selector<'a> {
        Selector {
            route,
            context,
            budget,
            similarities: OnceCell::new(),
        }
    }

    /// Returns true if `message` has an attachment that `see` can tell more about than its text.
    pub fn has_visual_content(&self, message: &Message) -> bool {
        images::has_visual_content(message, &self.route.vision_tool, self.context)
    }

    /// Returns the first of `queries` that matches a tool, or else the first.
    pub fn choose_query(&self, queries: impl Iterator<Item = Query>) -> Query {
        let mut queries = Vec::from_iter(queries);
        let has_match =
            |query: &Query| query.has_url() || self.rank_tools(&query.text, &[]).match_count > 0;
        let index = (queries.len() > 1)
            .then(|| queries.iter().position(has_match))
            .flatten();
        queries
            .drain(index.unwrap_or(0)..)
            .next()
            .unwrap_or_default()
    }

    /// Returns false if `query` seems to be in another language than the tools, and there are no
    /// embeddings to bridge that. A URL selects a tool in any language.
    pub fn can_rank(&self, query: &Query) -> bool {
        query.has_url()
            || self.route.catalog.index().shares_language_with(&query.text)
            || self.compute_similarities(&query.text).is_some()
    }

    /// Selects the tools of a new list whose helpers take `helper_tokens`: first those that `query`
    /// asks for, and then others by rank.
    pub fn select_initial_tools(
        &self,
        query: &Query,
        helper_tokens: usize,
    ) -> Vec<Arc<CatalogEntry>> {
        let mut ranking = self.rank_tools(&query.text, &[]);
        let requested = self.select_from_ranking(query, &ranking, &[]);
        if ranking.related_count == 0 {
            ranking.order = rank_by_diversity(&self.route.catalog.entries);
        } else if self.budget.is_slow() {
            ranking.order.truncate(ranking.related_count);
        }
        let mut selected = Vec::new();
        let mut free_tokens = self.budget.new_list_tokens.saturating_sub(helper_tokens);
        let max_count = self.get_counts().initial;
        let ranked = self
            .iter_entries(&ranking.order)
            .take(2 * max_count)
            .cloned();
        for entry in &Vec::from_iter(requested.into_iter().chain(ranked)) {
            let tokens = estimate_entry_tokens(entry);
            let fits = selected.is_empty() || (selected.len() < max_count && tokens <= free_tokens);
            if fits && !contains_entry(&selected, entry) {
                free_tokens = free_tokens.saturating_sub(tokens);
                selected.push(entry.clone());
            }
        }
        selected
    }

    /// Selects the tools that `query` asks for, and that none of `defined` can stand for.
    /// `messages` are those of the conversation.
    pub fn select_missing_tools(
        &self,
        query: &Query,
        defined: &[Arc<CatalogEntry>],
        messages: &[Message],
    ) -> Vec<Arc<CatalogEntry>> {
        let calls = messages.iter().rev().flat_map(|message| &message.calls);
        let used_tools = calls.filter_map(|call| self.route.catalog.find_index(&call.name));
        let used_tools = Vec::from_iter(used_tools.take(MAX_USED_TOOLS));
        self.select_from_ranking(query, &self.rank_tools(&query.text, &used_tools), defined)
    }

    /// For a slow model, a needless definition costs more than the rest of a typical follow-up. So
    /// a match is selected only if its name has a word of `query` that no better tool's name has,
    /// or if it is far ahead of all others.
    fn select_from_ranking(
        &self,
        query: &Query,
        ranking: &Ranking,
        defined: &[Arc<CatalogEntry>],
    ) -> Vec<Arc<CatalogEntry>> {
        let mut selected = self.select_required_tools(query, ranking, defined);
        let query_stems = query::extract_query_stems(&query.text);
        let list_stems = |entry: &CatalogEntry| {
            let stems = search::extract_stems(&entry.spec.name);
            Vec::from_iter(stems.into_iter().filter(|stem| query_stems.contains(stem)))
        };
        let matches = self.iter_entries(&ranking.order[..ranking.match_count]);
        let matches = Vec::from_iter(matches.zip(&ranking.scores).take(MAX_MATCHES_EXAMINED));
        for (rank, &(entry, &score)) in matches.iter().enumerate() {
            if selected.len() >= self.get_counts().per_message {
                break;
            }
            // A stem is covered by one tool that can stand for this one, or by two that tie with
            // it.
            let count_coverage = |stem: &u64| -> usize {
                let others = matches
                    .iter()
                    .filter(|(other, _)| list_stems(other).contains(stem));
                let weigh = |&(other, &other_score): &(&Arc<CatalogEntry>, &f32)| {
                    let is_exact = list_stems(other) == search::extract_stems(&other.spec.name);
                    match (
                        contains_entry(defined, other),
                        contains_entry(&selected, other),
                    ) {
                        (true, _) if is_exact || other_score > DEFINED_SCORE_RATIO * score => 2,
                        (_, true) if is_exact || other_score > BETTER_SCORE_RATIO * score => 2,
                        (_, is_selected) => usize::from(is_selected),
                    }
                };
                others.map(weigh).sum()
            };
            let is_far_ahead = rank == 0
                && ranking
                    .scores
                    .get(1)
                    .is_some_and(|next| score > CLEAR_LEAD * next)
                && self.has_evidence(entry, &query_stems, defined);
            let is_requested = list_stems(entry)
                .iter()
                .any(|stem| count_coverage(stem) < 2)
                || is_far_ahead
                || !self.budget.is_slow();
            if is_requested && !contains_entry(defined, entry) && !contains_entry(&selected, entry)
            {
                selected.push(entry.clone());
            }
        }
        if selected.is_empty() {
            return self.select_server_tools(&query_stems, ranking, defined);
        }
        selected
    }

    /// Returns false if only one word of its description speaks for `entry`, and `defined` has
    /// other tools of its server. Most such matches are accidental.
    fn has_evidence(
        &self,
        entry: &CatalogEntry,
        query_stems: &[u64],
        defined: &[Arc<CatalogEntry>],
    ) -> bool {
        let stems =
            search::extract_stems(truncate(&entry.spec.description, search::MAX_QUERY_BYTES));
        matches!(self.similarities.get(), Some(Some(_)))
            || query_stems
                .iter()
                .filter(|stem| stems.contains(stem))
                .count()
                > 1
            || defined.iter().all(|other| other.server != entry.server)
    }

    /// If `query_stems` name the best match's server, of which `defined` has no tool, selects one
    /// of its tools for each verb. This covers "remember that", which names no tool of `memory`.
    fn select_server_tools(
        &self,
        query_stems: &[u64],
        ranking: &Ranking,
        defined: &[Arc<CatalogEntry>],
    ) -> Vec<Arc<CatalogEntry>> {
        let matches = || self.iter_entries(&ranking.order[..ranking.match_count]);
        let Some(server) = matches().next().and_then(|best| best.server.as_deref()) else {
            return Vec::new();
        };
        let is_named = search::extract_stems(server)
            .iter()
            .any(|stem| query_stems.contains(stem));
        if !is_named || defined.iter().any(|entry| entry.is_from(server)) {
            return Vec::new();
        }
        let mut verbs = HashSet::new();
        let get_verb =
            |entry: &CatalogEntry| search::extract_stems(&entry.spec.name).first().copied();
        matches()
            .filter(|entry| entry.is_from(server) && verbs.insert(get_verb(entry)))
            .take(self.get_counts().per_message)
            .cloned()
            .collect()
    }

    /// Returns the results of the finder for `query`.
    pub fn search_tools(&self, query: &str) -> Vec<Arc<CatalogEntry>> {
        let ranking = self.rank_tools(query, &[]);
        let matches = self.iter_entries(&ranking.order[..ranking.match_count]);
        matches
            .take(self.get_counts().per_search)
            .cloned()
            .collect()
    }

    /// Selects the tools for an image or a URL in `query`, unless `defined` has one.
    fn select_required_tools(
        &self,
        query: &Query,
        ranking: &Ranking,
        defined: &[Arc<CatalogEntry>],
    ) -> Vec<Arc<CatalogEntry>> {
        let see = self.route.catalog.find_entry(vision::NAME);
        let see = see.filter(|see| query.has_image && see.is_from(VISION_SERVER));
        let mut selected = Vec::from_iter(see.filter(|see| !contains_entry(defined, see)).cloned());
        if query.has_url() && !defined.iter().any(|entry| entry.spec.requires_url()) {
            let url_tools = self
                .iter_entries(&ranking.order)
                .filter(|entry| entry.spec.requires_url());
            // A tool that only reads needs no approval, and is what most messages with a URL need.
            let (reading, others): (Vec<_>, Vec<_>) = url_tools
                .cloned()
                .partition(|entry| entry.policy.is_read_only());
            selected.extend(
                reading
                    .into_iter()
                    .take(1)
                    .chain(others)
                    .take(self.get_counts().per_url),
            );
        }
        selected
    }

    fn rank_tools(&self, query: &str, used_tools: &[usize]) -> Ranking {
        let similarities = self.compute_similarities(query);
        self.route
            .catalog
            .index()
            .rank_tools(query, similarities.as_deref(), used_tools)
    }

    fn compute_similarities(&self, query: &str) -> Option<Vec<f32>> {
        let load = || {
            self.route
                .embedder
                .as_ref()?
                .load_similarities(&self.route.catalog, self.context)
        };
        let similarities = self.similarities.get_or_init(load).as_ref()?;
        similarities.embed_query(query);
        similarities.get_cached_scores(query)
    }

    fn iter_entries(&self, indices: &[usize]) -> impl Iterator<Item = &'a Arc<CatalogEntry>> {
        let entries = &self.route.catalog.entries;
        indices.iter().map(|&index| &entries[index])
    }

    fn get_counts(&self) -> Counts {
        if self.budget.is_slow() {
            SLOW_COUNTS
        } else {
            FAST_COUNTS
        }
    }
}

/// Ranks the tools for a message that matches none. Small models rarely search, so each server in
/// turn contributes its most distinctive name.
fn rank_by_diversity(entries: &[Arc<CatalogEntry>]) -> Vec<usize> {
    let names = Vec::from_iter(entries.iter().map(|entry| entry.spec.name.as_str()));
    let mut order = search::sort_by_rarest_stem(&names);
    let mut counts = HashMap::<_, usize>::new();
    let mut rank_in_server = vec![0; entries.len()];
    for &index in &order {
        let count = counts.entry(&entries[index].server).or_default();
        (rank_in_server[index], *count) = (*count, *count + 1);
    }
    order.sort_by_key(|&index| rank_in_server[index]);
    order
}

fn contains_entry(entries: &[Arc<CatalogEntry>], entry: &CatalogEntry) -> bool {
    entries.iter().any(|other| other.name == entry.name)
}
