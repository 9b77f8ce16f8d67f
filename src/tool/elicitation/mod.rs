//! Elicitation: a server's own question to the user, in the middle of a call (MCP 2025-11-25,
//! Elicitation).
//!
//! The call is suspended with an [`Elicitation`], and continues with an [`Answer`]. Both can be
//! stored, so that the answer may arrive in a later request.

mod field;
mod form;
mod question;

pub use field::Field;
pub use form::{parse_fields, parse_reply};
pub use question::{Action, Answer, CallStep, Elicitation, ElicitationModes, parse_url};
