//! The tool loop: calls, approval, tool history and retries.

mod approval;
mod approval_policy;
mod background;
mod call_order;
mod cancellation;
mod client_tools;
mod context_budget;
mod elicitation;
mod inline_calls;
mod journal;
mod prompt_prefix;
mod prompted_calls;
mod recovery;
mod retries;
mod tool_history;
mod tool_loop;
