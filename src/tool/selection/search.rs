//! Splits text into word stems, and scores documents against a query with BM25.

use crate::util::text::truncate;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

pub const MAX_QUERY_BYTES: usize = 4 << 10;

/// The `k1` parameter of BM25, at its usual value.
const SATURATION: f32 = 1.2;

/// The first code point of the scripts that are written without spaces.
const FIRST_CJK_CHAR: char = '\u{2e80}';

/// Sorted for binary search.
const STOP_WORDS: [&str; 79] = [
    "a", "about", "also", "am", "an", "and", "any", "anything", "are", "as", "at", "be", "been",
    "but", "by", "can", "could", "did", "do", "does", "else", "for", "from", "had", "has", "have",
    "he", "her", "him", "his", "how", "i", "if", "in", "is", "it", "its", "just", "like", "me",
    "might", "much", "my", "of", "on", "or", "our", "please", "she", "should", "so", "some",
    "than", "that", "the", "them", "then", "there", "these", "they", "this", "those", "to", "us",
    "use", "was", "we", "were", "what", "when", "where", "which", "who", "why", "will", "with",
    "would", "you", "your",
];

/// An inverted index with BM25 weights.
#[derive(Default)]
pub struct TextIndex {
    /// Maps each stem to the indexes of the documents that contain it, with its weight in each.
    postings: HashMap<u64, Vec<(usize, f32)>>,
    document_count: usize,
}

impl TextIndex {
    /// Indexes `documents`, each a list of stems. `length_effect` is the `b` parameter of BM25.
    pub fn new(documents: impl Iterator<Item = Vec<u64>>, length_effect: f32) -> TextIndex {
        let mut postings = HashMap::<_, Vec<_>>::new();
        let mut lengths = Vec::new();
        for (index, mut terms) in documents.enumerate() {
            terms.sort_unstable();
            lengths.push(terms.len() as f32);
            for run in terms.chunk_by(|a, b| a == b) {
                postings
                    .entry(run[0])
                    .or_default()
                    .push((index, run.len() as f32));
            }
        }
        let count = lengths.len() as f32;
        let mean_length = lengths.iter().sum::<f32>() / count;
        for documents in postings.values_mut() {
            let frequency = documents.len() as f32;
            let idf = (1.0 + (count - frequency + 0.5) / (frequency + 0.5)).ln();
            for (index, weight) in documents {
                let length = 1.0 - length_effect + length_effect * lengths[*index] / mean_length;
                *weight = idf * *weight * (SATURATION + 1.0) / (*weight + SATURATION * length);
            }
        }
        TextIndex {
            postings,
            document_count: lengths.len(),
        }
    }

    pub fn contains_stem(&self, stem: u64) -> bool {
        self.postings.contains_key(&stem)
    }

    /// Returns the score of each document for a query with the distinct `stems`.
    pub fn score_documents(&self, stems: &[u64]) -> Vec<f32> {
        let mut scores = vec![0.0; self.document_count];
        for term in stems {
            for (index, weight) in self.postings.get(term).into_iter().flatten() {
                scores[*index] += weight;
            }
        }
        scores
    }
}

/// Returns the number of `scores` that exceed a third of the maximum.
pub fn count_matches(scores: &[f32]) -> usize {
    let best = scores.iter().copied().fold(0.0, f32::max);
    scores.iter().filter(|score| **score > best / 3.0).count()
}

/// Returns up to `max_count` of the `passages` that match `query`, best first. Term frequency and
/// passage length are ignored, so a score is the sum of the IDFs of the matching stems.
pub fn find_best_matches<'a>(query: &str, passages: &[&'a str], max_count: usize) -> Vec<&'a str> {
    let index = TextIndex::new(passages.iter().copied().map(extract_distinct_stems), 0.0);
    let scores = index.score_documents(&extract_distinct_stems(truncate(query, MAX_QUERY_BYTES)));
    let mut order = Vec::from_iter(0..passages.len());
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order.truncate(max_count.min(count_matches(&scores)));
    order.into_iter().map(|index| passages[index]).collect()
}

/// Returns the indexes of `names`, sorted by the frequency of each name's rarest stem. This
/// diversifies a selection: similar names, such as `get_user` and `set_user`, sort last.
pub fn sort_by_rarest_stem(names: &[&str]) -> Vec<usize> {
    let names: Vec<_> = names.iter().copied().map(extract_distinct_stems).collect();
    let mut frequencies = HashMap::<u64, usize>::new();
    for &word in names.iter().flatten() {
        *frequencies.entry(word).or_default() += 1;
    }
    let mut indexes: Vec<_> = (0..names.len()).collect();
    indexes.sort_by_cached_key(|&index| {
        let words = names[index].iter();
        words
            .map(|word| frequencies[word])
            .min()
            .unwrap_or(usize::MAX)
    });
    indexes
}

/// Returns the hash of the stem of each word in `text`, in order, excluding stop words.
pub fn extract_stems(text: &str) -> Vec<u64> {
    let mut hashes = Vec::new();
    let mut word = String::new();
    let mut previous = ' ';
    for c in text.chars().chain([' ']) {
        let is_camel_case_boundary = c.is_uppercase() && previous.is_lowercase();
        // In a script without spaces, each character counts as a word.
        let is_cjk = c.max(previous) >= FIRST_CJK_CHAR;
        let ends_word = !c.is_alphanumeric() || is_camel_case_boundary || is_cjk;
        if ends_word && !word.is_empty() {
            if STOP_WORDS.binary_search(&word.as_str()).is_err() {
                hashes.push(hash_stem(strip_word_suffix(&word)));
            }
            word.clear();
        }
        word.extend(c.to_lowercase().filter(|c| c.is_alphanumeric()));
        previous = c;
    }
    hashes
}

pub(super) fn extract_distinct_stems(text: &str) -> Vec<u64> {
    let mut hashes = extract_stems(text);
    hashes.sort_unstable();
    hashes.dedup();
    hashes
}

/// Strips a common English suffix from `word`, so that "cities" matches "city".
fn strip_word_suffix(word: &str) -> &str {
    for suffix in ["ing", "ies", "ed", "es", "s", "e", "y"] {
        if let Some(stem) = word.strip_suffix(suffix)
            && stem.len() >= 3
        {
            return stem;
        }
    }
    word
}

fn hash_stem(word: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    word.hash(&mut hasher);
    hasher.finish()
}

#[test]
fn sort_by_rarest_stem_puts_similar_names_last() {
    let names = ["get_user", "set_user", "get_time", "set_group", "get_group"];

    assert_eq!(sort_by_rarest_stem(&names), [2, 0, 1, 3, 4]);
}

#[test]
fn find_best_matches_ranks_rare_stems_highest() {
    assert!(STOP_WORDS.is_sorted());
    let passages = ["listFiles", "Get a city's weather", "Get the time", "天气"];
    let search = |query, max_count| find_best_matches(query, &passages, max_count);
    assert_eq!(search("Get the weather in two cities", 1), [passages[1]]);
    assert_eq!(search("Which file is new?", 3), [passages[0]]);
    assert_eq!(search("今天天气如何", 3), [passages[3]]);
    assert!(search("What is it?", 3).is_empty());
}
