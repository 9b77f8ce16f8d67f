//! Requests user approval for tool calls within the conversation, so that any client supports it.
//!
//! `tool::Policy` decides which calls require approval. A turn with such a call ends with an
//! approval request, and the client's next request contains the user's response.
//!
//! - `taint` detects untrusted content in the conversation, and `urls` and `links` detect
//!   model-generated URLs in a call's arguments. `pending` evaluates the policy with those results
//!   and the `grants`.
//! - `format` renders the approval request, after closing any `markup` that the model left open. A
//!   server's own `question` takes the same path. Both use `display` for untrusted text.
//! - `records` stores each request with its calls, and `open_requests` lists them for the page.
//! - `review` finds the requests in the history, with the user's replies. `relay` detects a reply
//!   that a model has written.
//! - `output_filter` prevents model output from spoofing an approval request or loading an image.
//!
//! Invariant: no model decides an approval, and a `yes` executes exactly the displayed calls, once.

mod display;
mod format;
mod grants;
mod links;
mod markup;
mod open_requests;
mod output_filter;
mod pending;
mod question;
mod records;
mod relay;
mod review;
mod taint;
mod urls;

pub use grants::Grants;
pub use open_requests::{OpenRequest, list_open_requests};
pub use output_filter::{OutputFilter, UntrustedContext};
pub use pending::{PendingCall, evaluate_calls};
pub use question::describe_question;
pub use records::{ApprovalRecords, Prompt};
pub use review::{NOT_ANSWERED, NOT_APPROVED, UnsentCalls, review_history};
pub use taint::{compute_taint_level, is_untrusted_result};
