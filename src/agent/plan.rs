//! The agent loop's decisions: the mode of a round, and the step that follows a round.
//!
//! Invariant: all functions are pure, so each rule is a row in the test tables.

use crate::codec::json::Raw;
use crate::config::settings::ToolMode;
use crate::provider::ServerKind;
use crate::types::model_response::ModelResponse;
use crate::types::{FinishReason, ToolChoice};
use std::time::Duration;

/// The number of consecutive rounds with identical calls and results at which tools are disabled.
const MAX_IDENTICAL_ROUNDS: usize = 3;

/// The next action of a turn.
pub enum Step {
    RequestResponse(ToolChoice),
    /// Executes `bridge_calls`. `client_calls` contains the client tool calls of the same response.
    ExecuteCalls {
        bridge_calls: ModelResponse,
        client_calls: Option<Box<ModelResponse>>,
    },
    /// The response has no calls, or only client tool calls.
    Finish(ModelResponse),
}

/// The inputs of [`RoundMode::choose`].
pub struct RoundInputs<'a> {
    pub setting: ToolMode,
    pub server_kind: ServerKind,
    pub supports_tools: bool,
    pub supports_format_with_tools: bool,
    pub tool_choice: &'a ToolChoice,
    /// The number of tools exposed in this round.
    pub exposed_tool_count: usize,
    pub response_format: Option<Raw<'a>>,
    /// Whether earlier prompts had tools: in this turn, or in a prefix that this round keeps.
    pub has_tool_prefix: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RoundMode {
    pub calls: CallStyle,
    pub format: FormatUse,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CallStyle {
    /// The provider's native tool calling.
    Native,
    /// Prompt-based tool calling: the prompt describes the protocol, and the response is parsed.
    Prompted,
    /// The model does not support tools, and this round exposes none. Calls in the history are
    /// rewritten as text.
    TextOnly,
}

/// How a round uses the client's `response_format`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FormatUse {
    NotRequested,
    /// The format is sent without tools, so the response is final.
    Final,
    /// The format is sent with tools. The response is final only if it has no calls.
    WithTools,
    /// The format is omitted, because it would prevent tool calls. After a response without calls,
    /// the request is repeated with the format.
    Postponed,
}

/// A grammar that keeps Ollama from writing a call, although the tools stay listed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TextGrammar {
    /// Any JSON object, which is the response.
    Json,
    /// The object of prompt-based tool calling, whose `say` is the response.
    Say,
}

impl TextGrammar {
    pub fn for_task(task: &str) -> TextGrammar {
        let instructions = task.split("<chat_history>").next().unwrap_or(task);
        if instructions.contains("JSON") {
            TextGrammar::Json
        } else {
            TextGrammar::Say
        }
    }
}

impl RoundMode {
    pub fn choose(inputs: &RoundInputs) -> RoundMode {
        let is_local = inputs.server_kind.is_local();
        let has_tools = inputs.exposed_tool_count > 0;
        let is_native = match inputs.setting {
            ToolMode::Native => true,
            ToolMode::Prompt => false,
            // Local servers ignore `tool_choice`, but prompt-based tool calling can force a call
            // through its response format.
            ToolMode::Auto if is_local && inputs.tool_choice.is_forced() => false,
            ToolMode::Auto => inputs.supports_tools,
        };

        let format = if inputs.response_format.is_none() {
            FormatUse::NotRequested
        } else if !has_tools {
            FormatUse::Final
        } else if is_native && inputs.supports_format_with_tools {
            FormatUse::WithTools
        } else {
            FormatUse::Postponed
        };

        // A turn that has used prompt-based tool calling stays in that mode, even after its tools
        // are disabled.
        let calls = if is_native {
            CallStyle::Native
        } else if format != FormatUse::Final && (has_tools || inputs.has_tool_prefix) {
            CallStyle::Prompted
        } else {
            CallStyle::TextOnly
        };
        RoundMode { calls, format }
    }

    /// Returns true if the text is buffered until the round ends. With a `response_format`, the
    /// client can parse the response only if it contains just the last round's text.
    pub fn is_text_buffered(self) -> bool {
        matches!(self.format, FormatUse::WithTools | FormatUse::Postponed)
    }
}

/// Returns the step that follows `response`. `tool_rounds` is the number of completed tool rounds,
/// and `is_client_tool` tests a tool name.
pub fn plan_after_response(
    mut response: ModelResponse,
    tool_choice: &ToolChoice,
    tool_rounds: usize,
    is_client_tool: impl Fn(&str) -> bool,
) -> Step {
    let calls = &mut response.metadata.calls;
    let had_calls = !calls.is_empty();
    let had_no_tools = *tool_choice == ToolChoice::None;
    // Discard the calls if the response was truncated, or if none were allowed.
    if response.metadata.finish_reason != FinishReason::Stop || had_no_tools {
        calls.clear();
    }

    let mut client_call_count = 0;
    for call in calls.iter_mut().filter(|call| is_client_tool(&call.name)) {
        client_call_count += 1;
        // Clients parse the arguments as JSON, which fails for an empty string.
        if call.arguments.trim().is_empty() {
            call.arguments = "{}".into();
        }
    }
    if calls.len() > client_call_count {
        let client_calls = (client_call_count > 0).then(|| {
            response
                .split_off_calls(|call| is_client_tool(&call.name))
                .into()
        });
        return Step::ExecuteCalls {
            bridge_calls: response,
            client_calls,
        };
    }
    if client_call_count > 0 {
        return Step::Finish(response);
    }
    if response.is_missing_format {
        return Step::RequestResponse(ToolChoice::None);
    }
    if tool_rounds > 0 && had_no_tools && had_calls && response.text.trim().is_empty() {
        response.text = format!(
            "I stopped after {tool_rounds} rounds of tool calls, without reaching an answer."
        );
        response.is_buffered = true;
    }
    Step::Finish(response)
}

/// The prompt appended for each retry after an unusable response. At temperature 0, an unchanged
/// prompt would produce the same response.
pub const RETRY_PROMPTS: [&str; 2] = [
    "Your last reply had no answer and no valid tool call. Answer now, or call a tool with valid \
     JSON arguments.",
    "Do not think any longer. Reply now, in a short sentence or with one simple tool call.",
];

/// Ends a prompt whose tools stay listed for the cache's sake, but may not be called.
pub const NO_CALLS_PROMPT: &str = "Answer now, without calling a tool.";

/// Returns the delay before the model may poll an operation that is still in progress.
pub fn compute_polling_delay(identical_rounds: usize) -> Duration {
    Duration::from_secs(identical_rounds.saturating_sub(1).min(5) as u64)
}

/// Returns the step that follows a tool round. At `max_rounds` or `MAX_IDENTICAL_ROUNDS`, the next
/// request allows no calls, which forces a final response.
pub fn plan_after_calls(tool_rounds: usize, max_rounds: usize, identical_rounds: usize) -> Step {
    if tool_rounds >= max_rounds || identical_rounds >= MAX_IDENTICAL_ROUNDS {
        Step::RequestResponse(ToolChoice::None)
    } else {
        Step::RequestResponse(ToolChoice::Auto)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::json::Raw;
    use crate::types::{CompletionMetadata, ToolCall};

    const HOSTED: RoundInputs = RoundInputs {
        setting: ToolMode::Auto,
        server_kind: ServerKind::OpenAiCompatible,
        supports_tools: true,
        supports_format_with_tools: true,
        tool_choice: &ToolChoice::Auto,
        exposed_tool_count: 3,
        response_format: None,
        has_tool_prefix: false,
    };
    const LOCAL: RoundInputs = RoundInputs {
        server_kind: ServerKind::Ollama,
        supports_format_with_tools: false,
        ..HOSTED
    };
    const NO_TOOLS: RoundInputs = RoundInputs {
        supports_tools: false,
        ..LOCAL
    };

    #[test]
    fn choose_returns_expected_round_mode() {
        use CallStyle::{Native, Prompted, TextOnly};
        use FormatUse::{Final, NotRequested, Postponed, WithTools};
        let forced = &ToolChoice::Required;
        #[rustfmt::skip]
        let table = [
            (HOSTED, Native, NotRequested),
            (RoundInputs { tool_choice: forced, ..HOSTED }, Native, NotRequested),
            (RoundInputs { tool_choice: forced, ..LOCAL }, Prompted, NotRequested),
            (RoundInputs { setting: ToolMode::Prompt, ..HOSTED }, Prompted, NotRequested),
            (RoundInputs { setting: ToolMode::Native, ..NO_TOOLS }, Native, NotRequested),
            (NO_TOOLS, Prompted, NotRequested),
            (RoundInputs { exposed_tool_count: 0, ..NO_TOOLS }, TextOnly, NotRequested),
            (RoundInputs { exposed_tool_count: 0, has_tool_prefix: true, ..NO_TOOLS },
                Prompted, NotRequested),
            (RoundInputs { response_format: Some(Raw::NULL), ..HOSTED }, Native, WithTools),
            (RoundInputs { response_format: Some(Raw::NULL), ..LOCAL }, Native, Postponed),
            (RoundInputs { response_format: Some(Raw::NULL), ..NO_TOOLS }, Prompted, Postponed),
            (RoundInputs { response_format: Some(Raw::NULL), exposed_tool_count: 0, ..LOCAL },
                Native, Final),
            (RoundInputs {
                response_format: Some(Raw::NULL),
                exposed_tool_count: 0,
                has_tool_prefix: true,
                ..NO_TOOLS
            }, TextOnly, Final),
        ];
        for (row, (inputs, calls, format)) in table.iter().enumerate() {
            let expected = RoundMode {
                calls: *calls,
                format: *format,
            };
            assert_eq!(RoundMode::choose(inputs), expected, "row {row}");
        }
    }

    fn build_response(calls: &[&str]) -> ModelResponse {
        let calls = calls
            .iter()
            .map(|name| ToolCall::new(name, Raw::NULL))
            .collect();
        ModelResponse {
            metadata: CompletionMetadata {
                calls,
                ..CompletionMetadata::default()
            },
            ..ModelResponse::default()
        }
    }

    fn format_step(step: Step) -> String {
        let get_call_names = |response: &ModelResponse| -> Vec<_> {
            response
                .metadata
                .calls
                .iter()
                .map(|call| call.name.clone())
                .collect()
        };
        match step {
            Step::RequestResponse(choice) => format!("ask {choice:?}"),
            Step::ExecuteCalls {
                bridge_calls,
                client_calls,
            } => {
                let client_calls = client_calls
                    .map(|response| format!(", then {}", get_call_names(&response).join(" ")));
                format!(
                    "run {}{}",
                    get_call_names(&bridge_calls).join(" "),
                    client_calls.unwrap_or_default()
                )
            }
            Step::Finish(response) => format!(
                "finish {}{}",
                get_call_names(&response).join(" "),
                response.text
            ),
        }
    }

    #[test]
    fn plan_after_response_returns_expected_step() {
        let mut truncated = build_response(&["bridge"]);
        truncated.metadata.finish_reason = FinishReason::Length;
        let build_postponed = |calls| ModelResponse {
            is_missing_format: true,
            ..build_response(calls)
        };
        let round_limit_step =
            "finish I stopped after 2 rounds of tool calls, without reaching an answer.";
        for (response, choice, tool_rounds, expected) in [
            (build_response(&[]), ToolChoice::Auto, 0, "finish "),
            (
                build_response(&["bridge", "unknown"]),
                ToolChoice::Auto,
                0,
                "run bridge unknown",
            ),
            (
                build_response(&["bridge", "client"]),
                ToolChoice::Auto,
                0,
                "run bridge, then client",
            ),
            (truncated, ToolChoice::Auto, 0, "finish "),
            (build_response(&["bridge"]), ToolChoice::None, 0, "finish "),
            (
                build_response(&["bridge"]),
                ToolChoice::None,
                2,
                round_limit_step,
            ),
            (
                build_postponed(&["bridge"]),
                ToolChoice::Auto,
                0,
                "run bridge",
            ),
            (build_postponed(&[]), ToolChoice::Auto, 1, "ask None"),
        ] {
            assert_eq!(
                format_step(plan_after_response(
                    response,
                    &choice,
                    tool_rounds,
                    |name| name == "client"
                )),
                expected
            );
        }
    }

    #[test]
    fn round_limits_disable_tools() {
        assert_eq!(format_step(plan_after_calls(15, 16, 2)), "ask Auto");
        assert_eq!(format_step(plan_after_calls(16, 16, 1)), "ask None");
        assert_eq!(format_step(plan_after_calls(3, 16, 3)), "ask None");
    }
}
