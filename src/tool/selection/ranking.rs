//! Ranks a catalog's tools for a query by keyword score and, if available, embedding similarity.

use super::query::{extract_query_stems, is_english, remove_paths};
use super::search::{TextIndex, count_matches, extract_stems};
use crate::tool::spec::ToolSpec;
use crate::util::text::truncate;
use std::collections::HashMap;

/// The `b` parameter of BM25, at its usual value.
const LENGTH_EFFECT: f32 = 0.75;

/// The weight of a term in a tool's name, relative to a term in its description.
const NAME_WEIGHT: usize = 2;

/// The weight of the best score on a tool's server. A task usually needs several tools from one
/// server.
const SERVER_WEIGHT: f32 = 0.3;

/// The weight of the keyword score relative to the similarity, after both are standardized.
const KEYWORD_WEIGHT: f32 = 0.35;

/// The factor for the keyword scores on a server that the conversation has used.
const USED_SERVER_FACTOR: f32 = 1.6;

const MAX_DESCRIPTION_BYTES: usize = 2000;

#[derive(Default)]
pub struct ToolIndex {
    text_index: TextIndex,
    /// The server index of each tool.
    servers: Vec<usize>,
    /// The indexes of the tools that call themselves deprecated. They rank last.
    deprecated_tools: Vec<usize>,
}

/// The tools ordered by relevance to one query.
pub struct Ranking {
    /// Tool indexes, best first.
    pub order: Vec<usize>,
    /// The number of leading entries of `order` that match the query.
    pub match_count: usize,
    /// Like `match_count`, but includes weak matches and the other tools of a matching server.
    pub related_count: usize,
    /// The score of each entry of `order`.
    pub scores: Vec<f32>,
}

impl ToolIndex {
    /// `tools` contains the server key and the spec of each tool.
    pub fn new(tools: &[(&str, &ToolSpec)]) -> ToolIndex {
        let mut server_indexes = HashMap::new();
        let servers = tools.iter().map(|(server, _)| {
            let next_index = server_indexes.len();
            *server_indexes.entry(*server).or_insert(next_index)
        });
        let documents = tools.iter().map(|(server, spec)| {
            let mut terms = extract_stems(&spec.name).repeat(NAME_WEIGHT);
            terms.extend(extract_stems(server));
            terms.extend(extract_stems(truncate(
                &spec.description,
                MAX_DESCRIPTION_BYTES,
            )));
            terms
        });
        let is_deprecated = |index: &usize| {
            let description = &tools[*index].1.description;
            description.contains("DEPRECATED") || description.starts_with("Deprecated")
        };
        ToolIndex {
            text_index: TextIndex::new(documents, LENGTH_EFFECT),
            servers: servers.collect(),
            deprecated_tools: (0..tools.len()).filter(is_deprecated).collect(),
        }
    }

    /// Returns true if keywords can rank the tools for `query`: it is English, is too short to
    /// tell, or a third of its words occur in the definitions.
    pub fn shares_language_with(&self, query: &str) -> bool {
        let stems = extract_stems(&remove_paths(query));
        let known_count = stems
            .iter()
            .filter(|stem| self.text_index.contains_stem(**stem))
            .count();
        is_english(query)
            || (stems.len() <= 2 && query.is_ascii())
            || 3 * known_count >= stems.len()
    }

    /// `similarities` contains the cosine similarity of each tool to `query`. `used_tools`
    /// are the indexes of the tools that the conversation has called.
    pub fn rank_tools(
        &self,
        query: &str,
        similarities: Option<&[f32]>,
        used_tools: &[usize],
    ) -> Ranking {
        let mut scores = self.text_index.score_documents(&extract_query_stems(query));
        for (score, server) in scores.iter_mut().zip(&self.servers) {
            if used_tools
                .iter()
                .any(|index| self.servers[*index] == *server)
            {
                *score *= USED_SERVER_FACTOR;
            }
        }
        for index in &self.deprecated_tools {
            scores[*index] = 0.0;
        }
        let mut match_count = count_matches(&scores);

        if let Some(similarities) = similarities {
            let z_scores = compute_z_scores(similarities);
            // Some tool is always nearest, so only an outlier (z-score above 3) counts as a match.
            match_count = match_count.max(z_scores.iter().filter(|score| **score > 3.0).count());
            let pairs = compute_z_scores(&scores).into_iter().zip(z_scores);
            scores = pairs
                .map(|(keyword_score, similarity)| KEYWORD_WEIGHT * keyword_score + similarity)
                .collect();
        }
        let mut server_max_scores = vec![f32::MIN; self.servers.len()];
        for (server, score) in self.servers.iter().zip(&scores) {
            server_max_scores[*server] = server_max_scores[*server].max(*score);
        }
        let total_score = |index: usize| match self.deprecated_tools.binary_search(&index) {
            Ok(_) => f32::MIN,
            Err(_) => scores[index] + SERVER_WEIGHT * server_max_scores[self.servers[index]],
        };
        let mut order = Vec::from_iter(0..scores.len());

        order.sort_by(|&a, &b| total_score(b).total_cmp(&total_score(a)));
        Ranking {
            match_count,
            related_count: order.partition_point(|index| total_score(*index) > 0.0),
            scores: order.iter().copied().map(total_score).collect(),
            order,
        }
    }
}

/// Returns the z-score of each of `values`.
fn compute_z_scores(values: &[f32]) -> Vec<f32> {
    let count = values.len() as f32;
    let mean = values.iter().sum::<f32>() / count;
    let variance = values
        .iter()
        .map(|value| (value - mean).powi(2))
        .sum::<f32>()
        / count;
    values
        .iter()
        .map(|value| (value - mean) / variance.sqrt().max(f32::EPSILON))
        .collect()
}
