//! Limits on the nesting depth and value count of a peer's JSON. Byte size alone does not bound the
//! processing cost: a value takes two bytes on the wire, but far more as a message or a tree node.

use super::scan::find_string_end;
use crate::util::error::{Error, ErrorKind, Result};

/// Deeper nesting could overflow the stack during recursive traversal.
pub const MAX_DEPTH: usize = 100;

const MAX_VALUES: usize = 250_000;

/// The maximum value count of a `serde_json::Value`, which takes up to 300 bytes per value.
pub const MAX_TREE_VALUES: usize = 10_000;

#[derive(Clone, Copy, Default)]
pub struct JsonComplexity {
    pub depth: usize,
    pub value_count: usize,
}

impl JsonComplexity {
    /// Measures `bytes`, which need not be valid JSON.
    pub fn from_bytes(bytes: &[u8]) -> JsonComplexity {
        let mut complexity = JsonComplexity::default();
        let mut index = 0;
        let mut depth = 0usize;
        while let Some(byte) = bytes.get(index) {
            match byte {
                b'"' => {
                    index = find_string_end(bytes, index).unwrap_or(bytes.len());
                    continue;
                }
                // A value follows each comma and each opening bracket of a non-empty container.
                b',' => complexity.value_count += 1,
                b'[' | b'{' => {
                    complexity.value_count += 1;
                    depth += 1;
                    complexity.depth = complexity.depth.max(depth);
                }
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            index += 1;
        }
        complexity
    }

    /// Checks the depth and value count limits for a request or for tool call arguments.
    pub fn check_limits(self) -> Result<JsonComplexity> {
        if self.depth > MAX_DEPTH {
            let message = format!("the JSON is nested past the depth limit of {MAX_DEPTH}");
            return Err(Error::invalid(message));
        }
        if self.value_count > MAX_VALUES {
            let message = format!("the JSON has more than {MAX_VALUES} values, which is the limit");
            return Err(Error::new(ErrorKind::BodyTooLarge, message));
        }
        Ok(self)
    }

    pub fn fits_in_tree(self) -> bool {
        self.depth <= MAX_DEPTH && self.value_count <= MAX_TREE_VALUES
    }
}

pub fn check_limits(text: &str) -> Result<()> {
    JsonComplexity::from_bytes(text.as_bytes())
        .check_limits()
        .map(drop)
}

#[test]
fn limits_are_enforced_and_ignore_string_contents() {
    let too_many = format!("[{}0]", "0,".repeat(MAX_VALUES + 1));
    assert_eq!(
        check_limits(&too_many).unwrap_err().kind,
        ErrorKind::BodyTooLarge
    );
    assert!(check_limits(&"[".repeat(MAX_DEPTH)).is_ok());
    assert!(check_limits(&"[".repeat(MAX_DEPTH + 1)).is_err());
    assert!(check_limits(&format!(r#""\"{}""#, "[".repeat(999))).is_ok());
}
