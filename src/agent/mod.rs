//! The agent loop between a model and its tools.
//!
//! A *turn* handles one client request. It consists of one or more *rounds*: each sends a prompt to
//! the model, and if the response has tool calls, executes them before the next round.
//!
//! - `turn` contains the loop, and is the entry point.
//! - `plan` contains the loop's decisions, as pure functions.
//! - `conversation` is the state shared by the rounds: the history, the tool set, and the token
//!   budget that keeps both within the model's context length.
//! - `retry` repeats a `round`, with `fallback` models if necessary, until the response is usable.
//! - `executor` validates and executes tool calls.
//! - `emitter` sends the text of all rounds to the client as one response.
//! - `background` runs a title or summary request without displacing the model's prompt cache.
//! - `turn_state` loads and saves what persists between turns, and journals calls.
//!
//! If a call requires approval, the turn ends with an approval request from [`crate::approval`].
//!
//! Invariant: every request, streaming or not and in any API format, runs this loop.

mod background;
mod cached_turn;
mod conversation;
mod emitter;
mod executor;
mod fallback;
mod plan;
mod retry;
mod round;
mod suspended_call;
mod turn;
mod turn_state;

pub use background::run_background_turn;
pub use fallback::Models;
pub use turn::run_turn;
