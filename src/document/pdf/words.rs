//! Reads the word boxes that `pdftotext -bbox` writes, one page at a time.

use crate::document::xml::decode_entities;
use std::io::{self, BufRead, Read};

/// Limits that no legible page reaches.
const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_PAGE_WORDS: usize = 50_000;

/// A word and its box, in points from the top left corner of the page.
#[derive(Clone, Debug)]
pub struct Word {
    pub text: String,
    pub left: f32,
    pub top: f32,
    pub right: f32,
    pub bottom: f32,
}

impl Word {
    pub fn get_height(&self) -> f32 {
        self.bottom - self.top
    }

    pub fn get_middle(&self) -> f32 {
        f32::midpoint(self.top, self.bottom)
    }

    pub fn contains_center_of(&self, other: &Word) -> bool {
        (self.left..self.right).contains(&f32::midpoint(other.left, other.right))
            && (self.top..self.bottom).contains(&other.get_middle())
    }

    /// Returns true for a word that runs along the page's margin.
    pub fn is_vertical(&self) -> bool {
        self.text.len() >= 5
            && self.text.is_ascii()
            && self.get_height() > 2.0 * (self.right - self.left)
    }
}

/// Returns the words of the next page, or `None` at the end of `input`.
pub fn read_page(input: &mut impl BufRead) -> io::Result<Option<Vec<Word>>> {
    let (mut words, mut bytes) = (Vec::new(), Vec::new());
    loop {
        bytes.clear();
        if input.take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(None);
        }
        let line = crate::util::text::decode_utf8_lossy(bytes.trim_ascii());
        if line == "</page>" {
            return Ok(Some(words));
        }
        words.extend(parse_word(&line));
        if words.len() > MAX_PAGE_WORDS {
            return Err(io::Error::other("a page has more than 50,000 words"));
        }
    }
}

/// Parses `<word xMin="1" yMin="2" xMax="3" yMax="4">text</word>`.
fn parse_word(line: &str) -> Option<Word> {
    let (attributes, text) = line.strip_prefix("<word ")?.split_once('>')?;
    let text = decode_entities(text.strip_suffix("</word>").unwrap_or(text));
    let mut numbers = attributes.split('"').skip(1).step_by(2);
    let mut read_number = || numbers.next()?.parse().ok().filter(|n: &f32| n.is_finite());
    Some(Word {
        text,
        left: read_number()?,
        top: read_number()?,
        right: read_number()?,
        bottom: read_number()?,
    })
}

/// Rotates the boxes so that most lines run from left to right. `words` is in poppler's order,
/// in which the words of a line are consecutive.
pub fn rotate_upright(words: &mut [Word]) {
    let mut votes = [0; 4];
    for [first, second] in words.array_windows() {
        // The boxes of short words, such as the digits in a table, adjoin in every direction.
        if first.text.len() < 3 {
            continue;
        }
        let (width, height) = (first.right - first.left, first.get_height());
        let is_near = |gap: f32, size: f32| (0.0..0.7 * size).contains(&gap);
        let is_same_row = first.top == second.top && first.bottom == second.bottom;
        let is_same_column = first.left == second.left && first.right == second.right;
        let is_next = [
            is_same_row && width > height && is_near(second.left - first.right, height),
            is_same_column && height > width && is_near(second.top - first.bottom, width),
            is_same_row && width > height && is_near(first.left - second.right, height),
            is_same_column && height > width && is_near(first.top - second.bottom, width),
        ];
        for (count, is_next) in votes.iter_mut().zip(is_next) {
            *count += usize::from(is_next);
        }
    }
    let turn_count = (0..4).rev().max_by_key(|index| votes[*index]).unwrap_or(0);
    for word in words {
        for _ in 0..turn_count {
            (word.left, word.top, word.right, word.bottom) =
                (word.top, -word.right, word.bottom, -word.left);
        }
    }
}
