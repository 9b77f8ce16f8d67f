//! Formats the trace lines that report a tool call or a long prompt as reasoning, and strips them
//! from client history.
//!
//! Reasoning is the only channel that every chat UI displays, collapsed and separate from the
//! response text.

use crate::codec::json::Raw;
use crate::types::{Message, PromptProgress, Role, ToolCall, ToolRun};
use crate::util::clock::Instant;
use crate::util::redaction;
use memchr::memmem::Finder;
use std::sync::LazyLock;
use std::time::Duration;

const TOOL_PREFIX: &str = "[tool] ";
const MODEL_PREFIX: &str = "[model] ";

/// Precompiled, because every request's full history is searched for them.
static PREFIX_FINDERS: LazyLock<[Finder; 2]> =
    LazyLock::new(|| [TOOL_PREFIX, MODEL_PREFIX].map(Finder::new));
const FAILED: &str = "failed after ";

/// The delimiters of reasoning that chat UIs embed in message content.
pub const REASONING_BLOCKS: [(&str, &str); 2] = [
    ("<think>", "</think>"),
    ("<details type=\"reasoning\"", "</details>"),
];

/// Formats a trace line, such as `[tool] get_time: 12 ms`.
pub fn format_line(run: ToolRun) -> String {
    let tool = &run.call.name;
    let failure = if run.failed { FAILED } else { "" };
    let progress = run
        .progress
        .map_or_default(|progress_text| format!("{progress_text}, "));
    format!(
        "{TOOL_PREFIX}{tool}: {progress}{failure}{} ms\n",
        run.duration.as_millis()
    )
}

/// Formats a trace line, such as `[model] prompt: at 2048 of 9000 tokens, 30000 ms`.
pub fn format_prompt_line(progress: PromptProgress) -> String {
    format!(
        "{MODEL_PREFIX}prompt: at {} of {} tokens, {} ms\n",
        progress.processed_tokens,
        progress.total_tokens,
        progress.elapsed.as_millis()
    )
}

/// Converts a call's progress notifications into rate-limited trace lines.
pub struct ProgressReporter<'a> {
    call: &'a ToolCall,
    report: &'a mut dyn FnMut(ToolRun),
    started: Instant,
    next_report: Duration,
}

impl<'a> ProgressReporter<'a> {
    pub fn new(call: &'a ToolCall, report: &'a mut dyn FnMut(ToolRun)) -> ProgressReporter<'a> {
        ProgressReporter {
            call,
            report,
            started: Instant::now(),
            next_report: Duration::ZERO,
        }
    }

    /// Reports `notification` unless it is rate-limited (MCP 2025-11-25, Progress).
    pub fn report_progress(&mut self, notification: Raw) {
        let duration = self.started.elapsed();
        if duration < self.next_report {
            return;
        }
        self.next_report = duration + (duration / 4).max(Duration::from_secs(1));
        let [progress, total, message] = notification.get_fields(["progress", "total", "message"]);
        let mut progress_text = format!("at {}", progress.as_number::<f64>().unwrap_or(0.0));
        progress_text.extend(total.as_number::<f64>().map(|total| format!(" of {total}")));
        // `message` is untrusted and shown to the user, so remove markup and the ` ms` terminator.
        let message = redaction::redact_and_truncate(&message.as_string_or_empty(), 100)
            .replace(|c: char| !c.is_alphanumeric() && !".%…".contains(c), " ");
        for word in message
            .split_whitespace()
            .filter(|word| !word.starts_with("ms"))
        {
            progress_text.extend([" ", word]);
        }
        (self.report)(ToolRun {
            call: self.call,
            duration,
            failed: false,
            progress: Some(&progress_text),
        });
    }
}

/// Removes trace lines from an assistant `message`. A model that reads them in its history imitates
/// them instead of calling tools.
pub fn strip_trace(message: &mut Message) {
    if message.role != Role::Assistant {
        return;
    }
    for field in ["reasoning_content", "reasoning", "thinking"] {
        let reasoning = message.extra.get(field);
        if may_have_trace(reasoning) {
            let stripped = remove_trace_lines(&reasoning.as_string_or_empty());
            message.extra.set(
                field,
                Some(stripped).filter(|stripped| !stripped.trim().is_empty()),
            );
        }
    }
    if message.content.iter_texts().any(may_have_trace) {
        let text = remove_trace_lines(&message.get_text());
        message.set_text(strip_empty_reasoning_block(&text));
    }
}

fn may_have_trace(text: Raw) -> bool {
    let bytes = text.as_text().as_bytes();
    PREFIX_FINDERS
        .iter()
        .any(|finder| finder.find(bytes).is_some())
}

fn remove_trace_lines(text: &str) -> String {
    remove_lines_with_prefix(&remove_lines_with_prefix(text, TOOL_PREFIX), MODEL_PREFIX)
}

fn remove_lines_with_prefix(text: &str, prefix: &str) -> String {
    let mut segments = text.split(prefix);
    let mut stripped = segments.next().unwrap_or("").to_string();
    for segment in segments {
        match segment.split_once(" ms") {
            Some((line, rest)) if is_trace_line(line) => {
                stripped += rest.strip_prefix('\n').unwrap_or(rest);
            }
            _ => stripped.extend([prefix, segment]),
        }
    }
    stripped
}

/// Returns true if `line`, the text between a prefix and ` ms`, has the format of a trace line.
fn is_trace_line(line: &str) -> bool {
    let Some((tool, time)) = line.split_once(": ") else {
        return false;
    };
    let time = time
        .strip_prefix("at ")
        .and_then(|rest| rest.split_once(", "))
        .map_or(time, |(_, time)| time);
    !tool.contains(char::is_whitespace) && time.trim_start_matches(FAILED).parse::<u64>().is_ok()
}

/// Removes a leading reasoning block that is empty after its trace lines were stripped.
fn strip_empty_reasoning_block(text: &str) -> &str {
    for (open, close) in REASONING_BLOCKS {
        if text.trim_start().starts_with(open)
            && let Some((block, rest)) = text.split_once(close)
            && let Some((_, body)) = block.split_once('>')
            && body.trim().is_empty()
        {
            return rest.trim_start();
        }
    }
    text
}

#[test]
fn strip_removes_only_trace_lines() {
    let call = crate::types::ToolCall::new("get_time", crate::codec::json::Raw::NULL);
    let duration = std::time::Duration::from_millis(12);
    let trace_lines = [false, true]
        .map(|failed| {
            format_line(ToolRun {
                call: &call,
                duration,
                failed,
                progress: failed.then_some("at 1 of 2"),
            })
        })
        .concat()
        + &format_prompt_line(PromptProgress {
            processed_tokens: 1,
            total_tokens: 2,
            elapsed: duration,
        });
    for (content, expected) in [
        (format!("<think>{trace_lines}</think>\nNoon."), "Noon."),
        (
            format!("<think>Hm.\n{trace_lines}</think>Noon."),
            "<think>Hm.\n</think>Noon.",
        ),
        ("A [tool] is quick: 5 ms".into(), "A [tool] is quick: 5 ms"),
    ] {
        let mut message = Message::from_text(Role::Assistant, &content);
        message.set_reasoning(&trace_lines);
        strip_trace(&mut message);
        assert_eq!(message, Message::from_text(Role::Assistant, expected));
    }
}
