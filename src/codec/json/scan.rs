//! Finds where JSON strings and values end, without decoding them.

const BLOCK_BYTES: usize = 32;

/// Returns the length of the value at the start of `bytes`, which must be valid JSON. Returns 0 at
/// a closing bracket.
pub(super) fn get_value_length(bytes: &[u8]) -> usize {
    let mut index = 0;
    let mut depth = 0usize;
    while let Some(byte) = bytes.get(index) {
        match byte {
            b'"' => {
                index = find_string_end(bytes, index).unwrap_or(bytes.len());
                continue;
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' | b',' | b':' | ..=b' ' if depth == 0 => break,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        index += 1;
    }
    index
}

/// Returns the index after the closing quote of the string that opens at `start`.
pub fn find_string_end(bytes: &[u8], start: usize) -> Option<usize> {
    // Most strings are keys, which are too short to amortize the cost of a block search.
    const SHORT_STRING_BYTES: usize = 12;
    let mut index = start + 1;
    for _ in 0..SHORT_STRING_BYTES {
        match bytes.get(index)? {
            b'"' => return Some(index + 1),
            b'\\' => index += 2,
            _ => index += 1,
        }
    }
    while index < bytes.len() {
        if bytes[index - 2..]
            .first_chunk()
            .is_none_or(may_have_closing_quote)
        {
            let mut block = index..bytes.len().min(index + BLOCK_BYTES);
            if let Some(end) =
                block.find(|&index| bytes[index] == b'"' && !is_escaped(bytes, index))
            {
                return Some(end + 1);
            }
        }
        index += BLOCK_BYTES;
    }
    None
}

/// Tests one block, preceded by two bytes of context. The loop is branchless so that it vectorizes.
/// A search for quotes alone would stop at each `\"`, which is frequent in embedded code and JSON.
fn may_have_closing_quote(bytes: &[u8; BLOCK_BYTES + 2]) -> bool {
    let mut is_found = false;
    for index in 0..BLOCK_BYTES {
        let has_single_backslash = (bytes[index + 1] == b'\\') & (bytes[index] != b'\\');
        is_found |= (bytes[index + 2] == b'"') & !has_single_backslash;
    }
    is_found
}

/// Returns true if an odd number of backslashes precedes `index`.
pub fn is_escaped(bytes: &[u8], index: usize) -> bool {
    let backslashes = bytes[..index]
        .iter()
        .rev()
        .take_while(|&&byte| byte == b'\\');
    backslashes.count() % 2 == 1
}

/// Returns the UTF-16 code unit of the `\uXXXX` escape at `index`, if there is one.
pub(super) fn parse_unicode_escape(text: &str, index: usize) -> Option<u16> {
    let digits = text.get(index..index + 6)?.strip_prefix(r"\u")?;
    // `from_str_radix` would accept a sign.
    if digits.starts_with('+') {
        return None;
    }
    u16::from_str_radix(digits, 16).ok()
}

#[test]
fn find_string_end_matches_serde_json_output() {
    crate::util::seeded::check_property(|random| {
        let text = random.join_fragments(&["\\", "\"", "\n", "é", "words and words"], 60);
        let serialized = serde_json::to_string(&text).unwrap();
        let with_suffix = format!(
            "{serialized}{}",
            r#", "x""#.repeat(random.generate_below(12))
        );
        assert_eq!(
            find_string_end(with_suffix.as_bytes(), 0),
            Some(serialized.len())
        );
        assert_eq!(
            find_string_end(&serialized.as_bytes()[..serialized.len() - 1], 0),
            None
        );
    });
}
