//! Remembers the parameter values that a provider has rejected, so that a caller who sends the same
//! value in every request pays for one failed request only.

use super::prompt::Prompt;
use crate::codec::json::{Object, Raw};
use crate::types::context::Caller;
use crate::util::error::Error;
use crate::util::ids::{Digest, Sha256};
use crate::util::lru::Lru;
use std::time::Duration;

const TTL: Option<Duration> = Some(Duration::from_secs(3600));
const MAX_ENTRIES: usize = 1024;

/// A field and its replacement. `None` omits the field.
pub type Correction = (String, Option<u64>);

#[derive(Default)]
pub struct CorrectionCache(Lru<Digest, Option<u64>>);

impl CorrectionCache {
    pub fn find_corrections(&self, prompt: &Prompt, caller: &Caller) -> Vec<Correction> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let corrections = prompt.params.iter().filter_map(|(name, value)| {
            Some((
                name.into(),
                *self.0.peek(&compute_key(name, value, caller))?,
            ))
        });
        let applies =
            |(name, replacement): &Correction| replacement.is_some() || prompt.may_omit_param(name);
        corrections.filter(applies).collect()
    }

    /// Records the `corrections` with which a request with `params` has succeeded.
    pub fn record_corrections(
        &mut self,
        corrections: &[Correction],
        params: &Object,
        caller: &Caller,
    ) {
        for (name, replacement) in corrections
            .iter()
            .filter(|(name, _)| params.contains_key(name))
        {
            // An entry is not renewed, since the provider's limits or the credit may change.
            let key = compute_key(name, params.get(name), caller);
            if self.0.peek(&key) != Some(replacement) {
                self.0.truncate(MAX_ENTRIES - 1);
                self.0.insert(key, *replacement, 0, TTL);
            }
        }
    }
}

fn compute_key(name: &str, value: Raw, caller: &Caller) -> Digest {
    let mut key = Sha256::default();
    key.update(&caller.compute_digest());
    key.add_field(name);
    key.add_field(value.as_text());
    key.finish()
}

/// Returns a lower `max_tokens`, if `error` is OpenRouter's for a limit that the credit does not
/// cover. Half of the covered amount leaves credit for the next requests.
pub fn find_affordable_limit(error: &Error, params: &Object) -> Option<Correction> {
    error
        .as_upstream_error()
        .filter(|upstream| upstream.needs_payment())?;
    let digits = error.message.split_once("can only afford ")?.1;
    let limit = digits
        .split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse::<u64>()
        .ok()?
        / 2;
    let is_lower = params
        .get("max_tokens")
        .as_number()
        .is_none_or(|current: u64| limit < current);
    (limit > 0 && is_lower).then(|| ("max_tokens".into(), Some(limit)))
}
