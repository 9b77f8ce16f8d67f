//! Implements `see`, the vision tool: loads an image, resizes it, and sends it to a vision model.
//!
//! `source` loads the bytes under the caller's access rules. `convert` produces the model input
//! with [`crate::document`] and [`crate::image`], `cache` stores the results, and `model` selects
//! the vision model.

mod attachments;
pub mod cache;
mod convert;
mod data_url;
mod definition;
mod download;
mod model;
mod path_matching;
pub mod source;
mod tool;

pub use attachments::Attachment;
pub use cache::{AttachmentFormat, Conversion};
pub use data_url::decode as decode_data_url;
pub use definition::{ARGUMENT_NAMES, NAME, build_catalog_entry, is_vision_tool};
pub use source::format_handle;
pub use tool::{TILES_NOTE, TOKENS_PER_IMAGE, VisionTool};
