//! How many prompt tokens the definitions of bridge tools may take.

use crate::context::route::Route;
use crate::context::token_estimate::{bytes_to_tokens, estimate_tokens};
use crate::provider::ModelSession;
use crate::tool::{CatalogEntry, ExposedTool};
use crate::util::cancel::Cancel;
use std::sync::Arc;

/// How long a user waits for a local model to process a new list.
const LIST_SECONDS: f64 = 5.0;

/// About five tools and the helpers. Also applies while a local model's speed is unknown.
const MIN_LIST_TOKENS: usize = 1000;

/// A model that gets fewer tokens of new definitions is *slow*.
const MIN_FAST_TOKENS: usize = 3000;

/// A cached list costs no prefill, but slows down each generated token.
const MAX_GROWTH_FACTOR: usize = 3;

#[derive(Clone, Copy)]
pub struct ToolBudget {
    /// The limit that the context length and `TOOL_TOKENS` set.
    pub max_tokens: usize,
    /// A catalog up to this size is listed in full.
    pub full_list_tokens: usize,
    /// A catalog up to this size stays listed in full while it is in the model's cache.
    pub cached_full_list_tokens: usize,
    /// The limit for a selection that is not in the model's cache.
    pub new_list_tokens: usize,
    /// The limit for a selection that extends a cached one.
    pub grown_list_tokens: usize,
}

impl ToolBudget {
    pub fn new(
        route: &Route,
        model: &ModelSession,
        client_tools: &[ExposedTool],
        cancel: &Cancel,
    ) -> ToolBudget {
        let client_tokens = estimate_tokens(&[], client_tools);
        // Bridge tools get half of the context, but at most 3/4 of what the client tools leave.
        let context_tokens = model
            .get_context_length(cancel)
            .map_or(usize::MAX, |length| {
                (length / 2).min(length.saturating_sub(client_tokens) / 4 * 3)
            });
        let configured_tokens = route.tool_settings.max_definition_tokens;
        let max_tokens = context_tokens.min(configured_tokens.unwrap_or(usize::MAX));
        if configured_tokens.is_some() || !model.info.runs_locally {
            return ToolBudget {
                max_tokens,
                full_list_tokens: max_tokens,
                cached_full_list_tokens: max_tokens,
                new_list_tokens: max_tokens,
                grown_list_tokens: max_tokens,
            };
        }
        let speed = model.get_prefill_speed().unwrap_or(0.0);
        let tokens = ((speed * LIST_SECONDS) as usize)
            .max(MIN_LIST_TOKENS)
            .min(max_tokens);
        let catalog_tokens: usize = route
            .catalog
            .entries
            .iter()
            .map(estimate_entry_tokens)
            .sum();
        ToolBudget {
            max_tokens,
            // A selection that saves less than a third is not worth the risk of a missing tool.
            full_list_tokens: max_tokens.min(tokens.saturating_add(tokens / 2)),
            cached_full_list_tokens: max_tokens.min(tokens.saturating_mul(MAX_GROWTH_FACTOR)),
            new_list_tokens: tokens,
            grown_list_tokens: tokens
                .saturating_mul(MAX_GROWTH_FACTOR)
                .min(catalog_tokens / 4 * 3)
                .clamp(tokens, max_tokens),
        }
    }

    pub fn is_slow(self) -> bool {
        self.new_list_tokens < MIN_FAST_TOKENS.min(self.max_tokens)
    }
}

pub fn estimate_entry_tokens(entry: &Arc<CatalogEntry>) -> usize {
    bytes_to_tokens(entry.get_definition().as_text().len())
}
