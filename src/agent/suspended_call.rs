//! A call whose server has asked the user a question. It forms a round of its own, so that it
//! resumes like an approved call.

use super::executor::CallOutcome;
use crate::context::tool_set::ValidatedCall;
use crate::tool::elicitation::Elicitation;
use crate::types::{Content, Message, PendingToolCall, Role};

pub struct SuspendedCall<'a> {
    /// The model's response, with only this call.
    pub response: Message<'a>,
    pub call: PendingToolCall,
    pub elicitation: Elicitation,
    /// False if the call has been journalled.
    pub is_read: bool,
}

impl<'a> SuspendedCall<'a> {
    /// Removes the suspended call, if there is one, from `response` and `outcomes`.
    pub fn split_off(
        response: &mut Message<'a>,
        validated: &[ValidatedCall],
        outcomes: &mut Vec<CallOutcome>,
    ) -> Option<SuspendedCall<'a>> {
        let index = outcomes
            .iter()
            .position(|outcome| outcome.elicitation.is_some())?;
        let mut own_response = Message::new(Role::Assistant, Content::Null);
        if response.calls.len() == 1 {
            std::mem::swap(response, &mut own_response);
        } else {
            own_response.calls.push(response.calls.remove(index));
        }
        let is_read = validated[index].is_read();
        Some(SuspendedCall {
            response: own_response,
            is_read,
            call: validated[index].to_pending_call()?,
            elicitation: outcomes.remove(index).elicitation?,
        })
    }
}
