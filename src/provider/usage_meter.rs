//! Estimates the usage of a round whose server reports none, for example because it broke off.

use super::prompt::Prompt;
use crate::types::{Event, Sink, Usage};

const BYTES_PER_TOKEN: usize = 4;

/// A sink that counts the text that passes through it.
pub struct UsageMeter<'a> {
    next: &'a mut dyn Sink,
    byte_count: usize,
}

impl<'a> UsageMeter<'a> {
    pub fn new(next: &'a mut dyn Sink) -> UsageMeter<'a> {
        UsageMeter {
            next,
            byte_count: 0,
        }
    }

    pub fn estimate_usage(&self, prompt: &Prompt) -> Usage {
        let texts = prompt
            .messages
            .iter()
            .flat_map(|message| message.content.iter_texts());
        let definitions = prompt
            .tools
            .iter()
            .map(|tool| tool.get_definition().as_text().len());
        let prompt_bytes: usize = texts
            .map(|text| text.as_text().len())
            .chain(definitions)
            .sum();
        Usage {
            prompt_tokens: prompt
                .estimated_tokens
                .max(prompt_bytes.div_ceil(BYTES_PER_TOKEN)) as u64,
            completion_tokens: self.byte_count.div_ceil(BYTES_PER_TOKEN) as u64,
            ..Usage::default()
        }
    }
}

impl Sink for UsageMeter<'_> {
    fn send_event(&mut self, event: Event) {
        if let Event::Text(text) | Event::Reasoning(text) = event {
            self.byte_count += text.len();
        }
        self.next.send_event(event);
    }

    fn flush(&mut self) {
        self.next.flush();
    }
}
