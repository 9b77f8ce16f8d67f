//! Measures how fast a local server processes prompt tokens that are not in its cache.

use crate::types::CompletionMetadata;
use std::collections::VecDeque;
use std::time::Duration;

const MAX_SAMPLES: usize = 8;

/// The duration of a shorter prompt is mostly overhead.
const MIN_SAMPLE_TOKENS: u64 = 64;

/// The speed is unknown until the samples have this many tokens in total.
const MIN_TOTAL_TOKENS: u64 = 256;

#[derive(Default)]
pub struct PrefillSpeed {
    /// The computed tokens and the duration of the latest requests.
    samples: VecDeque<(u64, Duration)>,
    /// The tokens of the previous request and its response, which bound the next cache hit.
    pub previous_tokens: Option<u64>,
}

impl PrefillSpeed {
    /// Records that the model is not loaded, so that the server's cache is empty.
    pub fn record_unload(&mut self) {
        self.previous_tokens = Some(0);
    }

    /// Adds the sample in `metadata`.
    pub fn add_response(&mut self, metadata: &CompletionMetadata) {
        let Some(usage) = &metadata.usage else {
            return;
        };
        let previous_tokens = self.previous_tokens.replace(usage.total_tokens());
        // Older versions of Ollama do not report cache hits. Assuming the largest possible hit
        // never overestimates the speed.
        if let Some(cached_tokens) = usage.get_cached_tokens().or(previous_tokens)
            && let Some(duration) = metadata.prefill_duration.filter(|time| !time.is_zero())
            && let tokens @ MIN_SAMPLE_TOKENS.. = usage.prompt_tokens.saturating_sub(cached_tokens)
        {
            self.samples.push_front((tokens, duration));
            self.samples.truncate(MAX_SAMPLES);
        }
    }

    pub fn get_tokens_per_second(&self) -> Option<f64> {
        let tokens: f64 = self.samples.iter().map(|(count, _)| *count as f64).sum();
        let seconds: f64 = self
            .samples
            .iter()
            .map(|(_, time)| time.as_secs_f64())
            .sum();
        (tokens >= MIN_TOTAL_TOKENS as f64).then(|| tokens / seconds)
    }
}

#[test]
fn cache_hits_do_not_inflate_speed() {
    let build_metadata = |prompt_tokens, milliseconds| CompletionMetadata {
        usage: crate::types::Usage::from_counts(Some(prompt_tokens), Some(0)),
        prefill_duration: Some(Duration::from_millis(milliseconds)),
        ..CompletionMetadata::default()
    };
    let mut speed = PrefillSpeed::default();
    speed.add_response(&build_metadata(2000, 10));
    speed.add_response(&build_metadata(2000, 10));
    assert_eq!(speed.get_tokens_per_second(), None);
    speed.add_response(&build_metadata(2300, 3000));
    assert_eq!(speed.get_tokens_per_second(), Some(100.0));
    speed.record_unload();
    speed.add_response(&build_metadata(700, 2000));
    assert_eq!(speed.get_tokens_per_second(), Some(200.0));
}
