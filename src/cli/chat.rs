//! `flybridge chat`. The response goes to stdout; reasoning and tool calls go to stderr.

use super::invocation::{Invocation, Outcome, OutputFormat};
use super::one_shot::run_with_bridge;
use super::spinner::{Spinner, run_with_spinner};
use super::terminal;
use super::terminal::Style;
use crate::context::trace;
use crate::gateway::Bridge;
use crate::memory::threads;
use crate::object;
use crate::os::signals::{Signal, Signals};
use crate::types::context::{Access, RequestContext};
use crate::types::{
    ChatRequest, CompletionMetadata, Event, FinishReason, Message, Role, Sink, ToolRun,
};
use crate::util::cancel::Cancel;
use crate::util::error::Result;
use crate::util::ids;
use crate::util::sync::lock;
use crate::util::text::truncate;

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex};

/// The conventional exit code for termination by SIGINT.
const EXIT_INTERRUPTED: i32 = 130;

pub fn run_chat_command(invocation: &Invocation) -> Result<Outcome> {
    run_with_bridge(invocation, |bridge| {
        let mut chat = TerminalChat {
            bridge,
            format: invocation.format,
            history: Vec::new(),
        };
        if invocation.arguments.is_empty() {
            return chat.run_repl();
        }
        let mut parts = Vec::new();
        for argument in &invocation.arguments {
            parts.push(if argument == "-" {
                terminal::read_stdin()?
            } else {
                argument.clone()
            });
        }
        let mut metadata = chat.send_message(&parts.join(" "), &Cancel::default())?;
        while metadata.awaits_user() && io::stdin().is_terminal() {
            print_if_interactive(Style::Bold, "> ");
            let Some(Ok(approval_response)) = io::stdin().lines().next() else {
                break;
            };
            metadata = chat.send_message(&approval_response, &Cancel::default())?;
        }
        Ok(Outcome::Success)
    })
}

struct TerminalChat<'a> {
    bridge: &'a Bridge,
    format: OutputFormat,
    history: Vec<Message<'static>>,
}

impl TerminalChat<'_> {
    fn run_repl(&mut self) -> Result<Outcome> {
        print_if_interactive(
            Style::Dim,
            "Type a message. Ctrl-C cancels a response, and Ctrl-D ends the chat.\n",
        );
        let active_cancel = install_interrupt_handler()?;
        let mut outcome = Outcome::Success;
        let mut lines = io::stdin().lines();
        loop {
            print_if_interactive(Style::Bold, "> ");
            let Some(Ok(line)) = lines.next() else {
                print_if_interactive(Style::Dim, "\n");
                return Ok(outcome);
            };
            if line.trim().is_empty() {
                continue;
            }
            let cancel = Cancel::default();
            *lock(&active_cancel) = Some(cancel.clone());
            if let Err(error) = self.send_message(&line, &cancel) {
                terminal::print_error(&error);
                if !cancel.is_cancelled() {
                    outcome = Outcome::Failure;
                }
            }
            *lock(&active_cancel) = None;
        }
    }

    fn send_message(&mut self, prompt: &str, cancel: &Cancel) -> Result<CompletionMetadata> {
        let user_message = Message::from_text(Role::User, prompt);
        let request = ChatRequest {
            model: self.bridge.initial_settings.public_model_name.clone(),

            messages: self
                .history
                .iter()
                .chain([&user_message])
                .map(Message::as_borrowed)
                .collect(),
            stream: true,
            ..ChatRequest::default()
        };
        let context =
            RequestContext::new(ids::generate_request_id(), Access::Local, cancel.clone());
        let mut response = String::new();
        let metadata = run_with_spinner("waiting", |spinner| {
            let mut printer = ResponsePrinter {
                spinner,
                format: self.format,
                response: &mut response,
                unterminated_channel: None,
            };
            let metadata = self.bridge.complete_chat(&request, &context, &mut printer);
            printer.end_line();
            metadata
        })?;

        if self.format == OutputFormat::Json {
            print_as_json(&response, &metadata);
        } else if metadata.finish_reason != FinishReason::Stop {
            terminal::eprint("[the response was truncated]\n");
        }
        self.history
            .extend([user_message, Message::from_text(Role::Assistant, &response)]);
        Ok(metadata)
    }
}

/// Prints `text` to stderr only if stdin is a terminal.
fn print_if_interactive(style: Style, text: &str) {
    if io::stdin().is_terminal() {
        terminal::eprint_styled(style, text);
    }
}

/// Returns a slot whose token Ctrl-C cancels. If the slot is empty, any signal exits the process.
fn install_interrupt_handler() -> Result<Arc<Mutex<Option<Cancel>>>> {
    let mut signals = Signals::install_handler()?;
    let active_cancel = Arc::new(Mutex::new(None::<Cancel>));
    let shared = active_cancel.clone();
    threads::spawn("signals", move || {
        while let Signal::Interrupt = signals.wait()
            && let Some(cancel) = lock(&shared).take()
        {
            cancel.cancel();
        }
        std::process::exit(EXIT_INTERRUPTED);
    })?;
    Ok(active_cancel)
}

fn print_as_json(response: &str, metadata: &CompletionMetadata) {
    let usage = metadata.usage.as_ref().map(|usage| {
        object! {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens}
    });
    let summary = object! {
        "text": response,
        "tool_used": metadata.tool_used,
        "approval": metadata.build_approval_json(),
        "elicitation": metadata.elicitation,
        "complete": metadata.finish_reason == FinishReason::Stop,
        "usage": usage,
    };
    terminal::print_json(&summary);
}

/// Prints a response as it streams. Both channels usually share a terminal, so each starts on a new
/// line.
struct ResponsePrinter<'a> {
    spinner: &'a Spinner,
    format: OutputFormat,
    response: &'a mut String,
    /// The channel whose last line is unterminated.
    unterminated_channel: Option<Channel>,
}

#[derive(Clone, Copy, PartialEq)]
enum Channel {
    Response,
    Diagnostics,
}

impl ResponsePrinter<'_> {
    fn write(&mut self, channel: Channel, text: &str) {
        if self
            .unterminated_channel
            .is_some_and(|open| open != channel)
        {
            self.end_line();
        }
        self.unterminated_channel = (!text.ends_with('\n')).then_some(channel);
        self.spinner.write(text, |text| match channel {
            Channel::Response => terminal::print_styled(Style::Plain, text),
            Channel::Diagnostics => terminal::eprint_styled(Style::Dim, text),
        });
    }

    fn end_line(&mut self) {
        if let Some(channel) = self.unterminated_channel {
            self.write(channel, "\n");
        }
    }
}

impl Sink for ResponsePrinter<'_> {
    fn send_event(&mut self, event: Event) {
        match event {
            Event::Text(text) => {
                // The newline between two rounds was already printed before the tool call line.
                let is_shown = text == "\n"
                    && self.unterminated_channel.is_none()
                    && !self.response.ends_with('\n');
                self.response.push_str(text);
                if self.format == OutputFormat::Text && !is_shown {
                    self.write(Channel::Response, text);
                }
            }
            Event::Reasoning(text) => self.write(Channel::Diagnostics, text),
            Event::PromptProgress(progress) => {
                self.end_line();
                self.write(Channel::Diagnostics, &trace::format_prompt_line(progress));
            }
            Event::ToolRan(ToolRun {
                call,
                duration,
                failed,
                progress,
            }) => {
                let arguments = truncate(&call.arguments, 200);
                let verb = progress.map(|status| format!("is {status} after"));
                let verb = verb
                    .as_deref()
                    .unwrap_or(if failed { "failed after" } else { "took" });
                let line = format!(
                    "→ {} {arguments} {verb} {} ms\n",
                    call.name,
                    duration.as_millis()
                );
                self.end_line();
                self.write(Channel::Diagnostics, &line);
            }
        }
    }
}
