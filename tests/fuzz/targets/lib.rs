//! Helpers shared by the fuzz targets.

use flybridge::codec::json::Raw;
use std::fmt::Debug;

/// Splits an input into chunks, or into a target's arguments. This byte never occurs in UTF-8.
const SEPARATOR: u8 = 0xff;

pub fn split_chunks(input: &[u8]) -> Vec<&[u8]> {
    input.split(|&byte| byte == SEPARATOR).collect()
}

/// Splits `input` into `N` arguments. Missing arguments are empty.
pub fn split_arguments<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut chunks = input.splitn(N, |&byte| byte == SEPARATOR);
    std::array::from_fn(|_| chunks.next().unwrap_or_default())
}

/// Asserts that `parse` returns the same value for `input` unsplit, in chunks, and byte by byte.
/// Returns that value.
pub fn check_byte_chunking<T: PartialEq + Debug>(input: &[u8], parse: impl Fn(&[&[u8]]) -> T) -> T {
    let chunks = split_chunks(input);
    let joined = chunks.concat();
    let bytes: Vec<_> = joined.chunks(1).collect();
    let expected = parse(&[&joined]);
    assert_eq!(expected, parse(&chunks), "unsplit input vs. chunks");
    assert_eq!(expected, parse(&bytes), "unsplit input vs. single bytes");
    expected
}

/// Like `check_byte_chunking`, but splits at character boundaries. Also returns the joined text.
pub fn check_text_chunking<T: PartialEq + Debug>(
    input: &[u8],
    parse: impl Fn(&[&str]) -> T,
) -> (String, T) {
    let owned: Vec<_> = split_chunks(input)
        .into_iter()
        .map(String::from_utf8_lossy)
        .collect();
    let chunks: Vec<&str> = owned.iter().map(|chunk| &**chunk).collect();
    let text = chunks.concat();
    let characters: Vec<_> = text.split_inclusive(|_| true).collect();
    let expected = parse(&[&text]);
    assert_eq!(expected, parse(&chunks), "unsplit input vs. chunks");
    assert_eq!(
        expected,
        parse(&characters),
        "unsplit input vs. single characters"
    );
    (text, expected)
}

#[track_caller]
pub fn assert_valid_json(json: &str) -> Raw<'_> {
    Raw::parse(json)
        .unwrap_or_else(|error| panic!("the output {json:?} is not valid JSON: {error}"))
}
