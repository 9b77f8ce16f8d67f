//! `flybridge call`.

use super::invocation::{Invocation, Outcome, OutputFormat};
use super::one_shot::run_with_bridge;
use super::spinner::run_with_progress;
use super::terminal;
use super::terminal::Style;
use crate::approval::describe_question;
use crate::codec::json;
use crate::codec::json::{Json, Raw};
use crate::tool::elicitation::{
    Action, Answer, CallStep, Elicitation, ElicitationModes, parse_reply,
};
use crate::tool::result;
use crate::tool::result::RenderedResult;
use crate::tool::{ArgumentSource, CallContext, CallResult};
use crate::types::PendingToolCall;
use crate::types::context::RequestContext;
use crate::util::error::{Error, Result};
use std::io::{self, IsTerminal};

pub fn run_call_command(invocation: &Invocation) -> Result<Outcome> {
    let name = &invocation.arguments[0];
    let text = match invocation.arguments.get(1).map(String::as_str) {
        Some("-") => terminal::read_stdin()?,
        Some(text) => text.into(),
        None => "{}".into(),
    };
    let text = json::repair_unicode_owned(text.into_bytes());
    let arguments = Raw::parse_object(&text).map_err(|error| {
        let example = r#"'{"city": "Paris"}'"#;
        Error::invalid(format!(
            "the arguments must be a JSON object, such as {example}: {error}"
        ))
    })?;

    run_with_bridge(invocation, |bridge| {
        let snapshot = bridge.get_owner_snapshot();
        let Some(entry) = snapshot.catalog.find_entry(name) else {
            return Err(Error::invalid(format!("unknown tool {name:?}"))
                .with_hint("run `flybridge tools` to list the tools"));
        };
        let request = RequestContext::for_command("call");
        let mut context = CallContext::new(&request, ArgumentSource::Caller);
        if io::stdin().is_terminal() {
            context.elicitation_modes = ElicitationModes::ALL;
        }
        let call = PendingToolCall {
            name: name.clone(),
            server: entry.server.clone(),
            arguments: Json::from_value(arguments),
        };
        let mut answer = None;
        let result = loop {
            match run_with_progress(name, || {
                entry.call(arguments, answer.take(), &context, &|_| None)
            }) {
                CallStep::Done(result) => break result,
                CallStep::Suspended(question) => answer = Some(read_answer(&call, question)),
            }
        };
        match invocation.format {
            OutputFormat::Json => terminal::print_json(&result.json),
            OutputFormat::Text => print_as_text(&result),
        }
        Ok(Outcome::from_success(!result.failed))
    })
}

/// Asks `question` on the terminal until a reply fits. The end of input cancels it.
fn read_answer(call: &PendingToolCall, question: Elicitation) -> Answer {
    let mut error = None;
    loop {
        let (text, instructions) =
            describe_question(call, question.params.as_raw(), error.as_deref());
        terminal::eprint_styled(Style::Plain, &format!("{text}\n\n{instructions}\n> "));
        let line = io::stdin().lines().next().and_then(io::Result::ok);
        match line.map_or(Ok(Action::Cancel.to_result()), |line| {
            parse_reply(question.params.as_raw(), &line)
        }) {
            Ok(result) => return question.with_result(result),
            Err(reason) => error = Some(reason),
        }
    }
}

fn print_as_text(result: &CallResult) {
    let RenderedResult { mut text, images } =
        result::render_result(result.json.as_raw(), result::JsonLayout::Verbatim);
    if !images.is_empty() {
        text += &format!("\n[images: {}; --json prints the image data]", images.len());
    }
    if result.failed {
        terminal::print_error(&Error::peer(text));
    } else {
        terminal::print_styled(Style::Plain, &format!("{}\n", text.trim()));
    }
}
