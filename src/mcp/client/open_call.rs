//! A request to a legacy server, which keeps it open while it asks the user a question.

use super::connection::{Connection, McpRequest};
use super::dispatcher::PendingRequest;
use super::slot::SlotEvent;
use super::transport::OutgoingMessage;
use crate::codec::json::Json;
use crate::codec::jsonrpc::{self, RpcResult};
use crate::log;
use crate::memory::threads;
use crate::tool::CallContext;
use crate::tool::elicitation::Action;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use std::sync::Arc;
use std::time::Duration;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct OpenCall {
    connection: Arc<Connection>,
    pending: PendingRequest,
    /// Stops the thread that reads the HTTP response.
    reader: Cancel,
}

pub enum OpenCallEvent {
    Response(RpcResult),
    /// The parameters of `elicitation/create`.
    Question(Json<'static>),
}

impl OpenCall {
    pub(super) fn start(
        connection: &Arc<Connection>,
        request: &McpRequest,
        context: &CallContext,
    ) -> Result<OpenCall> {
        let user = context.request.caller.compute_user_digest();
        let (message, pending) =
            connection.prepare_request(request, Some(user), &context.cancel)?;
        let call = OpenCall {
            connection: connection.clone(),
            pending,
            reader: Cancel::default(),
        };
        let sent = if connection.transport.is_streamable_http() {
            call.spawn_reader(message)
        } else {
            connection.transport.send(message, &context.cancel)
        };
        sent.inspect_err(|error| call.handle_failure(error, context))?;
        Ok(call)
    }

    /// The question may arrive on another stream while this one blocks, and the response may arrive
    /// after the caller has returned.
    fn spawn_reader(&self, message: OutgoingMessage) -> Result<()> {
        let (connection, slot, cancel) = (
            self.connection.clone(),
            self.pending.slot.clone(),
            self.reader.clone(),
        );
        slot.state.lock().has_reader = true;
        threads::spawn("mcp-call", move || {
            let result = connection.transport.send(message, &cancel);
            slot.state.update(|state| {
                state.has_reader = false;
                if let Err(error) = result
                    && !matches!(state.response, Some(Ok(_)))
                {
                    state.response = Some(Err(error));
                }
            });
        })
        .map(drop)
    }

    /// Waits for the response, or for a question that the caller can put to the user.
    pub fn wait_for_event(&self, context: &CallContext) -> Result<OpenCallEvent> {
        loop {
            let event = self.pending.slot.wait_for_event(
                &context.cancel,
                context.memory,
                context.on_progress,
            );
            match event.inspect_err(|error| self.handle_failure(error, context))? {
                SlotEvent::Response(response) => return Ok(OpenCallEvent::Response(response)),
                SlotEvent::Idle => self.connection.dispatcher.assign_questions(),
                SlotEvent::Question(question) if question.is_ambiguous => {
                    log!(
                        Warn,
                        "[{}] a server's question was cancelled, because it may belong to another \
                         call; if people share the server, set `perUser`",
                        context.request.id
                    );
                    self.send_answer(Action::Cancel.to_result())?;
                }
                SlotEvent::Question(question)
                    if context.elicitation_modes.supports(question.params.as_raw()) =>
                {
                    return Ok(OpenCallEvent::Question(question.params));
                }
                SlotEvent::Question(_) => self.send_answer(Action::Decline.to_result())?,
            }
            context
                .cancel
                .check()
                .inspect_err(|error| self.handle_failure(error, context))?;
        }
    }

    /// Answers the open question with the `ElicitResult` `result`, unless the call has ended.
    pub fn send_answer(&self, result: Json<'static>) -> Result<()> {
        let take_question = || {
            let mut state = self.pending.slot.state.lock();
            state
                .questions
                .pop_front()
                .filter(|_| state.response.is_none())
        };
        let Some(question) = take_question() else {
            return Ok(());
        };
        let response = jsonrpc::build_response(question.id.as_raw(), &Ok(result));
        let timeout = self
            .connection
            .dispatcher
            .cancel
            .with_timeout(ANSWER_TIMEOUT);
        let message = OutgoingMessage::new(response, self.connection.version);
        self.connection
            .transport
            .send(message, &timeout)
            .map_err(Error::mark_as_sent)
    }

    /// Ends a call whose question the user has not answered.
    pub fn abandon(self) {
        let _ = self.send_answer(Action::Cancel.to_result());
        self.connection
            .send_cancellation(self.pending.id, "the user did not answer");
    }

    fn handle_failure(&self, error: &Error, context: &CallContext) {
        self.connection
            .handle_failure(self.pending.id, "tools/call", error, &context.cancel);
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.reader.cancel();
    }
}
