//! The model server client: sends one request and decodes its response.
//!
//! [`ModelSession::chat`] is the entry point. `discovery` detects the server kind and the model's
//! capabilities, an [`adapter`] encodes the request and decodes the response, and `compatibility`
//! adjusts a request that the provider has rejected.
//!
//! Invariant: a request is retried only before any part of its response has been received.

pub mod adapter;
mod cached_turn;
mod call_assembler;
mod cloud;
mod compatibility;
mod corrections;
mod discovery;
mod endpoint;
mod errors;
mod health;
mod info;
mod installed;
mod lm_studio;
mod model;
pub mod ollama;
pub mod openai;
mod prefill;
mod probe;
mod prompt;
mod response_reader;
mod session;
mod usage_meter;

pub use cached_turn::{CachedConversation, CachedTurn};
pub use endpoint::OVERFLOW_HINT;
pub use info::{ModelInfo, Purpose, ServerKind};
pub use installed::InstalledModel;
pub use model::{EmbeddingRoute, Model};
pub use prompt::{Prompt, ResponseFormat, UnlistedCalls};
pub use session::{Backoff, ModelSession};
