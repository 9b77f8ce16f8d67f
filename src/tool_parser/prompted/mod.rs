//! Prompt-based tool calling, for models without native tool support.
//!
//! The prompt instructs the model to respond with one JSON object:
//!
//! ```json
//! {"say": "I need the weather", "use": {"tool": "get_weather", "params": {"city": "Beijing"}}}
//! ```
//!
//! The history always stores native calls. In each round, `prompt` rewrites them in this protocol,
//! and [`PromptedCallParser`] parses the response back into text and calls.

mod object;
mod prompt;
mod reader;

pub use prompt::{build_prompted_messages, build_response_format, write_calls_as_text};
pub use reader::PromptedCallParser;
