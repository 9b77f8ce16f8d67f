//! The internal representation of a chat request and its response.
//!
//! Every API adapter converts to these types, and every provider adapter converts from them. They
//! follow OpenAI's chat completions schema, which most servers implement, so that unknown fields
//! can be forwarded. Values that the bridge does not inspect remain JSON text, borrowed from the
//! request body for the lifetime `'a`.

mod call;
mod completion;
mod content;
pub mod context;
mod message;
pub mod model_response;
pub mod order;
mod request;
mod usage;

pub use call::{MAX_CALLS, PendingToolCall, ToolCall};
pub use completion::{
    CollectedResponse, CompletionMetadata, Event, FinishReason, PromptProgress, Sink, ToolRun,
};
pub use content::{
    Content, Document, Image, ImageRepresentation, Part, UPLOAD_ID_PREFIX, build_text_block,
};
pub use message::{Message, Role};
pub use request::{ChatRequest, ClientTool, ImageOutput, Purpose, ToolChoice, UserClaims};
pub use usage::Usage;
