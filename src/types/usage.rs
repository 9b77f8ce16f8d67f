//! Token counts, and their sum over the rounds of a turn.

use crate::codec::json::{Object, Raw};
use serde_json::Value;

const PROMPT_DETAILS: &str = "prompt_tokens_details";

#[derive(Debug, Clone, Default)]
pub struct Usage {
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
    /// Other usage fields from the provider, such as cached tokens or cost.
    pub details: Object<'static>,
}

impl Usage {
    /// Returns `None` if both counts are `None`.
    pub fn from_counts(
        prompt_tokens: Option<u64>,
        completion_tokens: Option<u64>,
    ) -> Option<Usage> {
        prompt_tokens.or(completion_tokens)?;
        Some(Usage {
            prompt_tokens: prompt_tokens.unwrap_or(0),
            completion_tokens: completion_tokens.unwrap_or(0),
            details: Object::default(),
        })
    }

    pub fn total_tokens(&self) -> u64 {
        self.prompt_tokens.saturating_add(self.completion_tokens)
    }

    /// Returns how many of `prompt_tokens` came from the prompt cache, if the upstream reports it.
    pub fn get_cached_tokens(&self) -> Option<u64> {
        let count = self.details.get(PROMPT_DETAILS).get("cached_tokens");
        Some(self.prompt_tokens.min(count.as_number()?))
    }

    /// Adopts `count` from a provider-specific field, unless the standard field has a value.
    pub fn set_default_cached_tokens(&mut self, count: Option<u64>) {
        if count.is_some() && self.get_cached_tokens().is_none() {
            let mut details = Object::from_raw(self.details.get(PROMPT_DETAILS)).into_owned();
            details.set("cached_tokens", count);
            self.details.set(PROMPT_DETAILS, details);
        }
    }

    pub fn add(&mut self, other: &Usage) {
        self.prompt_tokens = self.prompt_tokens.saturating_add(other.prompt_tokens);
        self.completion_tokens = self
            .completion_tokens
            .saturating_add(other.completion_tokens);
        for (name, addend) in other.details.iter() {
            match (
                self.details.get(name).as_non_null().and_then(Raw::to_tree),
                addend.to_tree(),
            ) {
                (Some(mut sum), Some(addend)) => {
                    add_detail(&mut sum, addend);
                    self.details.set(name.to_string(), sum);
                }
                _ => self.details.set(name.to_string(), addend),
            }
        }
    }
}

/// Adds the numbers in `addend` to `sum` recursively. Other non-null values replace the old value.
fn add_detail(sum: &mut Value, addend: Value) {
    match (sum, addend) {
        (_, Value::Null) => {}
        (Value::Object(sum), Value::Object(addend)) => {
            for (name, addend) in addend {
                add_detail(sum.entry(name).or_insert(Value::Null), addend);
            }
        }
        (sum @ Value::Number(_), Value::Number(addend)) => {
            *sum = match (sum.as_u64(), addend.as_u64()) {
                (Some(a), Some(b)) => a.saturating_add(b).into(),
                _ => (sum.as_f64().unwrap_or(0.0) + addend.as_f64().unwrap_or(0.0)).into(),
            };
        }
        (sum, addend) => *sum = addend,
    }
}
