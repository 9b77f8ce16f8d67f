//! Zero-copy JSON: values are forwarded without being deserialized.
//!
//! Most of a request is text that the bridge only forwards. Building a `serde_json::Value` would
//! unescape and re-escape every string, and round large numbers. Instead:
//!
//! - [`Raw`] is a slice of validated JSON text, whose members are parsed on demand.
//! - [`ObjectWriter`] serializes, usually through [`object!`](crate::object). It copies a `Raw`
//!   verbatim and produces a [`Json`].
//! - [`Object`] represents an object that is forwarded with a few members modified.
//!
//! Cold paths, and code that must rebuild a tree, use `serde_json::Value`. A tree takes up to 100
//! times the size of its text, so [`Raw::to_tree`] limits the value count.

mod limits;
mod object;
mod raw;
mod repair;
pub mod scan;
mod tokens;
mod unescape;
mod write;

pub use limits::{JsonComplexity, MAX_DEPTH, MAX_TREE_VALUES, check_limits};
pub use object::Object;
pub use raw::Raw;
pub use repair::{BYTE_ORDER_MARK, get_max_repaired_length, repair_unicode, repair_unicode_owned};
pub use tokens::Token;
pub use unescape::Unescaper;
pub use write::{Json, Members, ObjectWriter, ToJson};
