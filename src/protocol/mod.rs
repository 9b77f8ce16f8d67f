//! The chat protocols that are used in both directions: with clients, through an adapter in
//! `http::api`, and with models, through an adapter in `provider`.
//!
//! Each structure is parsed and serialized in the same module, so that the two directions stay
//! consistent. The Responses and Messages APIs are inbound only, and are defined in `http::api`.

pub mod chat_completions;
pub mod ollama;
