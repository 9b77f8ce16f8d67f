//! Deterministic random input for property tests.

use serde_json::Value;

/// A linear congruential generator.
pub struct SeededRng(u64);

/// Runs `property` with 400 seeds.
pub fn check_property(mut property: impl FnMut(&mut SeededRng)) {
    for seed in 0..400 {
        property(&mut SeededRng::new(seed));
    }
}

impl SeededRng {
    pub fn new(seed: u64) -> SeededRng {
        SeededRng(seed)
    }

    pub fn generate_below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005);
        self.0 = self.0.wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    pub fn generate_bool(&mut self) -> bool {
        self.generate_below(2) == 0
    }

    pub fn choose_item<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.generate_below(choices.len())]
    }

    /// Concatenates up to `max_count` random elements of `fragments`.
    pub fn join_fragments(&mut self, fragments: &[&str], max_count: usize) -> String {
        (0..self.generate_below(max_count + 1))
            .map(|_| self.choose_item(fragments))
            .collect()
    }

    /// Generates text with characters that are edge cases for parsers.
    pub fn generate_text(&mut self) -> String {
        const FRAGMENTS: [&str; 17] = [
            "a", "ud83d", " ", "\"", "\\", "\n", "\t", "\u{1}", "é", "天", "😀", "{", "]", ",",
            "//", "/*", "#",
        ];
        self.join_fragments(&FRAGMENTS, 10)
    }

    pub fn generate_json(&mut self, depth: usize) -> Value {
        match self.generate_below(if depth == 0 { 4 } else { 6 }) {
            0 => Value::Null,
            1 => self.generate_bool().into(),
            2 => self.generate_below(1000).into(),
            3 => self.generate_text().into(),
            4 => (0..self.generate_below(4))
                .map(|_| self.generate_json(depth - 1))
                .collect(),
            _ => (0..self.generate_below(4))
                .map(|_| (self.generate_text(), self.generate_json(depth - 1)))
                .collect(),
        }
    }

    /// Splits `bytes` into chunks at random offsets, to simulate network reads.
    pub fn split_bytes<'a>(&mut self, mut bytes: &'a [u8]) -> Vec<&'a [u8]> {
        let mut chunks = Vec::new();
        while !bytes.is_empty() {
            let (chunk, rest) = bytes.split_at(1 + self.generate_below(bytes.len().min(9)));
            chunks.push(chunk);
            bytes = rest;
        }
        chunks
    }

    /// Splits `text` at random character boundaries, to simulate a model's token stream.
    pub fn split_text<'a>(&mut self, mut text: &'a str) -> Vec<&'a str> {
        let mut tokens = Vec::new();
        while !text.is_empty() {
            let (token, rest) = text.split_at(text.ceil_char_boundary(1 + self.generate_below(6)));
            tokens.push(token);
            text = rest;
        }
        tokens
    }
}
