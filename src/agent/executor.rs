//! Validates tool calls and executes them in order. Consecutive read-only calls run in parallel.
//!
//! Every error becomes the call's result, so that the model can correct the call.

use crate::approval;
use crate::codec::json::{Json, Raw};
use crate::context::attachments::handles;
use crate::context::history::History;
use crate::context::token_budget::ResultLimits;
use crate::context::tool_set::{ToolSet, ValidatedCall};
use crate::context::trace::ProgressReporter;
use crate::log;
use crate::memory::Reservation;
use crate::memory::threads;
use crate::tool::elicitation::{Action, Answer, CallStep, Elicitation, ElicitationModes};
use crate::tool::result::JsonLayout;
use crate::tool::{ArgumentSource, CallContext, arguments, result};
use crate::tool::{ProgressCallback, TaintLevel};
use crate::types::context::RequestContext;
use crate::types::{Part, ToolCall, ToolRun};
use crate::util::error::Result;
use crate::util::redaction;
use crate::util::sync::lock;
use std::cell::RefCell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

const MAX_PARALLEL_CALLS: usize = 32;

pub const UNCERTAIN_RESULT: &str = "This call was interrupted before its result arrived, \
    so it may have run. Do not repeat it unless the user asks.";

/// Receives the events of a batch of calls.
pub trait CallObserver {
    /// Precedes each call that is not a read. `outcomes` are those of the earlier calls in the
    /// batch. If it fails, the call is not sent.
    fn record_intent(&mut self, outcomes: &[CallOutcome]) -> Result<()>;

    /// Receives progress only for the call that runs on the current thread.
    fn report_progress(&mut self, run: ToolRun);
}

pub struct CallOutcome {
    /// The result text that the model receives.
    pub text: String,
    /// The length of `text` before truncation.
    pub untruncated_bytes: usize,
    pub images: Vec<Part<'static>>,
    pub failed: bool,
    pub taint_level: TaintLevel,
    /// True if the call is not a read, and failed in a way that leaves its effect unknown.
    pub is_uncertain: bool,
    /// `None` if the call was rejected before execution.
    pub duration: Option<Duration>,
    /// Present if the call is suspended. It then has no result.
    pub elicitation: Option<Elicitation>,
}

/// Looks up the tool of `call`, and coerces the arguments to its schema.
pub fn validate_call(call: &ToolCall, tool_set: &ToolSet) -> ValidatedCall {
    let Some(entry) = tool_set.find_entry(&call.name).cloned() else {
        return ValidatedCall::Invalid(tool_set.format_unknown_tool_error(&call.name));
    };
    let (name, schema) = (&entry.name, &entry.spec.schema);
    match arguments::coerce_arguments(&call.arguments, schema.as_raw()) {
        Ok(arguments) => ValidatedCall::Valid { entry, arguments },
        Err(error) => ValidatedCall::Invalid(format!(
            "{error}. Call {name} again, with arguments that fit {}",
            schema.as_text()
        )),
    }
}

/// Rebuilds a call that an earlier request validated. `arguments` are those that the user approved,
/// so they are not coerced again, even if the tool's schema has changed.
pub fn restore_approved_call(
    call: &ToolCall,
    arguments: Json<'static>,
    tool_set: &ToolSet,
) -> ValidatedCall {
    match tool_set.find_entry(&call.name).cloned() {
        Some(entry) => ValidatedCall::Valid { entry, arguments },
        None => ValidatedCall::Invalid(tool_set.format_unknown_tool_error(&call.name)),
    }
}

/// A batch of calls, and who may answer their servers' questions.
pub struct Batch<'b> {
    pub calls: Vec<(&'b ToolCall, &'b ValidatedCall)>,
    /// Continues the only call, which has been suspended.
    pub answer: Option<Answer>,
    /// False if every question must be declined.
    pub has_user: bool,
}

/// Executes the calls of `batch`, and returns their outcomes in the same order. At most one call is
/// suspended, and none starts after it.
pub fn execute_calls(
    batch: Batch,
    history: &History,
    limits: ResultLimits,
    request: &RequestContext,
    observer: &mut dyn CallObserver,
) -> Vec<CallOutcome> {
    let Batch {
        calls,
        answer,
        has_user,
    } = batch;
    let answer = Mutex::new(answer);
    let has_question = AtomicBool::new(false);
    let ask = |_: &Elicitation| {
        if !has_user {
            return Some(Action::Decline.to_result());
        }
        let is_second = has_question.swap(true, Relaxed);
        is_second.then(|| Action::Cancel.to_result())
    };
    let execute_call = |(call, validated): &(&ToolCall, &ValidatedCall),
                        on_progress: Option<ProgressCallback>| {
        // Each thread truncates its own result, which frees the memory for the next result.
        let reservation = Reservation::default();
        let mut context = CallContext::new(request, ArgumentSource::Model(&history.messages));
        context.memory = &reservation;
        context.on_progress = on_progress;
        // Declared even without a user, because some servers otherwise skip their confirmation.
        context.elicitation_modes = ElicitationModes::ALL;
        let answer = lock(&answer).take();
        let mut outcome = execute_validated_call(call, validated, answer, &context, &ask);
        reservation.shrink_to(2 * outcome.text.len() + count_image_bytes(&outcome.images));
        outcome.reserve_or_drop_images(request);
        if outcome.text.len() > limits.total_bytes {
            outcome.text = history.truncate_result(call, outcome.text, limits.page_bytes, request);
        }
        outcome
    };
    let mut outcomes = Vec::new();
    let is_read = |(_, validated): &BatchCall| validated.is_read();
    let groups = calls.chunk_by(|previous, next| is_read(previous) && is_read(next));
    for chunk in groups.flat_map(|group| group.chunks(MAX_PARALLEL_CALLS)) {
        if has_question.load(Relaxed) {
            let error = "this call was not run, because another call asked the user a question. \
             Make it again if it is still needed";
            outcomes.extend(
                chunk
                    .iter()
                    .map(|(call, _)| reject_call(call, error, request)),
            );
            continue;
        }
        if !is_read(&chunk[0])
            && let Err(error) = request
                .cancel
                .check()
                .and_then(|()| observer.record_intent(&outcomes))
        {
            outcomes.push(reject_call(
                chunk[0].0,
                &format!("this call was not run: {error}"),
                request,
            ));
            continue;
        }
        execute_in_parallel(chunk, &execute_call, observer, &mut outcomes);
    }
    outcomes
}

type BatchCall<'c> = (&'c ToolCall, &'c ValidatedCall);

/// Executes the calls of `chunk` at the same time, and appends their outcomes in order.
fn execute_in_parallel(
    chunk: &[BatchCall],
    execute_call: &(impl Fn(&BatchCall, Option<ProgressCallback>) -> CallOutcome + Sync),
    observer: &mut dyn CallObserver,
    outcomes: &mut Vec<CallOutcome>,
) {
    thread::scope(|scope| {
        // The first call runs on the current thread, so a single call spawns no thread.
        let mut threads = Vec::new();
        for call in &chunk[1..] {
            threads.push((
                call,
                threads::spawn_scoped(scope, move || execute_call(call, None)),
            ));
        }
        let mut on_progress = |run: ToolRun| observer.report_progress(run);
        let reporter = RefCell::new(ProgressReporter::new(chunk[0].0, &mut on_progress));
        outcomes.push(execute_call(
            &chunk[0],
            Some(&|report| reporter.borrow_mut().report_progress(report)),
        ));
        for (call, thread) in threads {
            outcomes.push(match thread {
                Ok(thread) => threads::join(thread),
                // Spawning failed, so the call runs on the current thread.
                Err(_) => execute_call(call, None),
            });
        }
    });
}

impl CallOutcome {
    fn from_unsent(text: String) -> CallOutcome {
        CallOutcome {
            untruncated_bytes: text.len(),
            text,
            images: Vec::new(),
            failed: true,
            taint_level: TaintLevel::Untainted,
            is_uncertain: false,
            duration: None,
            elicitation: None,
        }
    }

    fn reserve_or_drop_images(&mut self, request: &RequestContext) {
        if !self.images.is_empty() && !request.try_reserve_memory(count_image_bytes(&self.images)) {
            let count = std::mem::take(&mut self.images).len();
            self.text +=
                &format!("\n[{count} images were left out, for lack of memory (MEMORY_LIMIT)]");
        }
    }
}

fn count_image_bytes(images: &[Part]) -> usize {
    let get_url_length = |part: &Part| {
        if let Part::Image(image) = part {
            image.url.len()
        } else {
            0
        }
    };
    images.iter().map(get_url_length).sum()
}

fn execute_validated_call(
    call: &ToolCall,
    validated: &ValidatedCall,
    answer: Option<Answer>,
    context: &CallContext,
    ask: &dyn Fn(&Elicitation) -> Option<Json<'static>>,
) -> CallOutcome {
    let (entry, arguments) = match validated {
        ValidatedCall::Valid { entry, arguments } => (entry, arguments),
        ValidatedCall::Invalid(error) => return reject_call(call, error, context.request),
    };
    if !is_same_json(arguments.as_raw(), call.parse_arguments()) {
        context.request.record.add_note(format!(
            "coerced the arguments of {} to its schema",
            entry.name
        ));
    }
    let ArgumentSource::Model(messages) = context.argument_source else {
        unreachable!("the calls of a turn are a model's");
    };
    if let Err(error) = handles::check_lost_files(arguments.as_raw(), messages) {
        return reject_call(call, &error.to_string(), context.request);
    }
    let files = handles::find_passed_files(entry, arguments.as_raw(), messages);
    let parameter = ("", entry.spec.schema.as_raw());
    let substituted = (!files.is_empty())
        .then(|| handles::substitute_files(arguments.as_raw(), parameter, &files, context, 0));
    let sent_arguments = match &substituted {
        Some(Err(error)) => return reject_call(call, &error.to_string(), context.request),
        Some(Ok(substituted)) => substituted,
        None => arguments,
    };
    let call_result = match entry.call(sent_arguments.as_raw(), answer, context, ask) {
        CallStep::Done(call_result) => call_result,
        CallStep::Suspended(elicitation) => {
            return CallOutcome {
                elicitation: Some(elicitation),
                ..CallOutcome::from_unsent(String::new())
            };
        }
    };
    let layout = JsonLayout::for_call(&entry.spec.name, arguments.as_raw());
    let mut content = result::render_result(call_result.json.as_raw(), layout);
    let is_untrusted = !call_result.is_bridge_error
        && (!content.images.is_empty() || approval::is_untrusted_result(&content.text));
    let is_uncertain = call_result.may_have_run && !entry.policy.is_read_only();
    if is_uncertain {
        content.text += &format!("\n{UNCERTAIN_RESULT}");
    }
    if call_result.failed {
        content.text.insert_str(0, "Error: ");
    } else if content.text.is_empty() && content.images.is_empty() {
        // A small model repeats the call if the result is empty.
        content.text = "Done, with no output.".into();
    }
    CallOutcome {
        untruncated_bytes: content.text.len(),
        text: content.text,
        images: content.images,
        failed: call_result.failed,
        taint_level: if is_untrusted {
            entry.policy.get_result_taint_level()
        } else {
            TaintLevel::Untainted
        },
        elicitation: None,
        is_uncertain,
        duration: Some(call_result.duration),
    }
}

/// Compares `a` and `b`, ignoring whitespace.
fn is_same_json(a: Raw, b: Raw) -> bool {
    a.as_text()
        .split_ascii_whitespace()
        .flat_map(str::bytes)
        .eq(b.as_text().split_ascii_whitespace().flat_map(str::bytes))
}

fn reject_call(call: &ToolCall, error: &str, request: &RequestContext) -> CallOutcome {
    let name = redaction::redact_and_truncate(&call.name, 64);
    log!(
        Info,
        "[{}] tool {name:?}: call rejected before it was sent",
        request.id
    );
    request
        .record
        .add_unsent_call((&call.name, None), &call.arguments, "refused", error);
    CallOutcome::from_unsent(format!("Error: {error}"))
}
