//! Builds what a model receives: the history, the tool set and the attachments, within the token
//! budget of its context window.

pub mod attachments;
pub mod embedding;
pub mod history;
mod paging;
pub mod prefix;
pub mod route;
pub mod token_budget;
pub mod token_estimate;
pub mod tool_history;
pub mod tool_set;
pub mod trace;
