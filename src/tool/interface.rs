//! The trait that every tool implements, and the context of a call.

use super::elicitation::{Answer, CallStep, ElicitationModes};
use crate::codec::json::{Json, Raw};
use crate::memory::Reservation;
use crate::types::Message;
use crate::types::context::RequestContext;
use crate::util::cancel::Cancel;
use crate::util::error::Result;

pub trait Tool: Send + Sync {
    /// Executes the tool with an `arguments` object, and returns an MCP `CallToolResult`.
    ///
    /// Use `CatalogEntry::call` instead of calling this directly; it also records logs and metrics.
    fn call(&self, arguments: Raw, context: &CallContext) -> Result<Json<'static>>;

    /// Like `call`, but may suspend the call with a question in one of the context's
    /// `elicitation_modes`. With an `answer`, continues the call that has asked it.
    fn advance_call(
        &self,
        arguments: Raw,
        _answer: Option<&Answer>,
        context: &CallContext,
    ) -> Result<CallStep<Json<'static>>> {
        self.call(arguments, context).map(CallStep::Done)
    }
}

/// Receives the parameters of an MCP progress notification.
pub type ProgressCallback<'a> = &'a dyn Fn(Raw);

#[derive(Clone)]
pub struct CallContext<'a> {
    pub request: &'a RequestContext,
    pub argument_source: ArgumentSource<'a>,
    /// The request's cancellation token, to which a tool may add a timeout.
    pub cancel: Cancel,
    /// Receives the result's memory reservation. By default it is released when the request ends.
    pub memory: &'a Reservation,
    /// Present if the caller requested progress notifications.
    pub on_progress: Option<ProgressCallback<'a>>,
    /// A question in any other mode is declined.
    pub elicitation_modes: ElicitationModes,
}

/// The source of a call's arguments.
#[derive(Clone, Copy)]
pub enum ArgumentSource<'a> {
    /// The request's caller, through the CLI or MCP.
    Caller,
    /// A model, with this conversation as input. The conversation may contain untrusted content, so
    /// the arguments do not inherit the caller's trust level.
    Model(&'a [Message<'a>]),
}

impl<'a> CallContext<'a> {
    pub fn new(request: &'a RequestContext, chosen_by: ArgumentSource<'a>) -> CallContext<'a> {
        CallContext {
            request,
            argument_source: chosen_by,
            cancel: request.cancel.clone(),
            memory: &request.memory,
            on_progress: None,
            elicitation_modes: ElicitationModes::default(),
        }
    }
}
