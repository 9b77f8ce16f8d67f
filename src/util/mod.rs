//! Shared utilities. They do not depend on the chat, tool or HTTP modules.

pub mod cancel;
pub mod clock;
pub mod error;
pub mod ids;
pub mod io;
pub mod lru;
pub mod redaction;
#[cfg(test)]
pub mod seeded;
pub mod semaphore;
pub mod sync;
pub mod text;
