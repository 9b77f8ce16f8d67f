//! Estimates the token count of a prompt without a tokenizer, because tokenizers differ by model.

use crate::tool::ExposedTool;
use crate::types::{ImageRepresentation, Message};
use crate::vision::TOKENS_PER_IMAGE;

/// The overhead of the role and the message delimiters.
const TOKENS_PER_MESSAGE: usize = 4;

/// Counts 3.5 bytes per token, which slightly overestimates prose and is accurate for JSON.
pub fn bytes_to_tokens(bytes: usize) -> usize {
    bytes * 2 / 7
}

pub fn estimate_tokens(messages: &[Message], tools: &[ExposedTool]) -> usize {
    let mut bytes: usize = tools
        .iter()
        .map(|tool| tool.get_definition().as_text().len())
        .sum();
    let mut image_count = 0;
    for message in messages {
        bytes += message.estimate_text_bytes();
        for image in message.iter_images() {
            image_count += match image.representation {
                ImageRepresentation::Unresolved | ImageRepresentation::File => 1,
                _ => image.representation.get_data_urls().len(),
            };
        }
    }
    bytes_to_tokens(bytes) + TOKENS_PER_MESSAGE * messages.len() + TOKENS_PER_IMAGE * image_count
}

/// Returns a lower bound for any tokenizer: one token per word, or per five characters.
pub fn estimate_min_tokens(messages: &[Message]) -> usize {
    let mut tokens = 0;
    for message in messages {
        for word in message.get_text().split_whitespace() {
            tokens += (word.chars().count() / 5).max(1);
        }
    }
    tokens
}
