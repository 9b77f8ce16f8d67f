//! Infers provider compatibility flags from error responses.
//!
//! "OpenAI-compatible" servers differ in details, and a vendor list would always be out of date. So
//! the standard request is sent first. If the provider rejects it, the cause is inferred from the
//! error message, and the adjusted request is retried.
//!
//! The inference is heuristic, and an incorrect shared flag could, for example, disable image input
//! for all clients. So a flag applies only to the current turn, unless the request had no
//! client-specific content and succeeded with the flag. Shared flags expire after a TTL, and on a
//! reload.

use super::prompt::{Prompt, ResponseFormat};
use crate::protocol::chat_completions::{CACHE_CONTROL, CACHE_KEY_PARAM};
use crate::tool::ExposedTool;
use crate::types::{Message, Part, Role, ToolChoice};
use crate::util::clock::Instant;
use crate::util::error::{Error, ErrorKind};
use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CompatibilityFlag {
    NoTools,
    NoImages,
    NoFiles,
    /// The provider rejected a request with a PDF, possibly for its size. Never cached.
    FileRejected,
    NoStreamOptions,
    /// Rejects `response_format` in a request with tools.
    NoFormatWithTools,
    /// Requires alternating user and assistant roles.
    NeedsAlternation,
    /// Rejects the `response_format` generated for prompt-based tool calling.
    NoOptionalFormat,
    /// Supports `required` but not a named `tool_choice`, so only the named tool is exposed.
    NoNamedToolChoice,
    /// Rejects `tool_choice`, so a prompt instruction forces the tool call.
    NoToolChoice,
    /// Requires `max_completion_tokens` instead of `max_tokens`.
    NeedsMaxCompletionTokens,
    /// Supports tools only with `reasoning_effort: "none"`.
    NoReasoningWithTools,
    /// Requires `reasoning_content` in every assistant message, even if it is empty.
    NeedsReasoningContent,
    NoReasoningContent,
    /// Uses `reasoning` instead of `reasoning_content`. Detected from responses, not from errors.
    ShortReasoningName,
    /// Requires a thought signature on every call. A placeholder replaces a missing signature.
    NeedsSignature,
    /// Rejects `cache_control` or `prompt_cache_key`.
    NoCacheHints,
}

/// The description of each flag, for `check` and `/status`.
const DESCRIPTIONS: [(CompatibilityFlag, &str); 15] = [
    (
        CompatibilityFlag::NoCacheHints,
        "rejects prompt cache hints",
    ),
    (CompatibilityFlag::NoFiles, "rejects PDFs"),
    (
        CompatibilityFlag::NeedsAlternation,
        "requires alternating roles",
    ),
    (CompatibilityFlag::NoTools, "rejects tools"),
    (CompatibilityFlag::NoImages, "rejects images"),
    (CompatibilityFlag::NoStreamOptions, "rejects stream_options"),
    (
        CompatibilityFlag::NoOptionalFormat,
        "rejects response_format with prompted tools",
    ),
    (
        CompatibilityFlag::NoNamedToolChoice,
        "rejects a tool name in tool_choice",
    ),
    (CompatibilityFlag::NoToolChoice, "rejects tool_choice"),
    (
        CompatibilityFlag::NeedsMaxCompletionTokens,
        "requires max_completion_tokens instead of max_tokens",
    ),
    (
        CompatibilityFlag::NoReasoningWithTools,
        "accepts tools only without reasoning",
    ),
    (
        CompatibilityFlag::NeedsReasoningContent,
        "requires reasoning_content in each reply",
    ),
    (
        CompatibilityFlag::NoReasoningContent,
        "rejects reasoning_content",
    ),
    (
        CompatibilityFlag::ShortReasoningName,
        "uses reasoning instead of reasoning_content",
    ),
    (
        CompatibilityFlag::NeedsSignature,
        "requires a thought signature on each call",
    ),
];

/// Flags expire because providers change, and a model name may be reassigned.
const FLAG_TTL: Duration = Duration::from_secs(3600);

/// The confirmed flags. Each element is the expiry time of the flag at the same index in
/// [`DESCRIPTIONS`].
#[derive(Default)]
pub struct LearnedFlags([Option<Instant>; DESCRIPTIONS.len()]);

impl LearnedFlags {
    pub fn add_flags(&mut self, confirmed: CompatibilityFlags, now: Instant) {
        for ((flag, _), expiry) in DESCRIPTIONS.iter().zip(&mut self.0) {
            if confirmed.contains(*flag) {
                *expiry = Some(now + FLAG_TTL);
            }
        }
    }

    pub fn get_active_flags(&self, now: Instant) -> CompatibilityFlags {
        let mut flags = CompatibilityFlags::default();
        for ((flag, _), expiry) in DESCRIPTIONS.iter().zip(self.0) {
            if expiry.is_some_and(|expiry| now < expiry) {
                flags.insert(*flag);
            }
        }
        flags
    }

    pub fn describe_flags(&self, now: Instant) -> Vec<&'static str> {
        let current = self.get_active_flags(now);
        let rows = DESCRIPTIONS
            .iter()
            .filter(|(flag, _)| current.contains(*flag));
        rows.map(|(_, description)| *description).collect()
    }
}

/// A bit set of compatibility flags.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct CompatibilityFlags(u32);

impl CompatibilityFlags {
    pub fn contains(self, flag: CompatibilityFlag) -> bool {
        self.0 & (1 << flag as u32) != 0
    }

    pub fn insert(&mut self, flag: CompatibilityFlag) {
        self.0 |= 1 << flag as u32;
    }

    pub fn extend(&mut self, other: CompatibilityFlags) {
        self.0 |= other.0;
    }
}

/// Returns the first flag, not in `known`, that explains why `prompt` failed with `error`.
pub fn infer_flag(
    error: &Error,
    prompt: &Prompt,
    known: CompatibilityFlags,
) -> Option<CompatibilityFlag> {
    const TOO_LARGE: u16 = 413;
    let upstream = error.as_upstream_error().filter(|upstream| {
        upstream.may_be_field_error() || (upstream.status == TOO_LARGE && prompt.has_files())
    })?;
    let error_text = ErrorText::new(&error.message, upstream.param.as_deref().unwrap_or(""));
    let mut candidates = DETECTION_RULES
        .iter()
        .filter(|(flag, _)| !known.contains(*flag));
    let (flag, _) = candidates.find(|(_, matches)| matches(prompt, &error_text))?;
    Some(*flag)
}

/// Returns the field named in `error`, if it is generated or optional: `user`, a parameter that an
/// API adapter translated, or an extra field of an earlier assistant message.
pub fn find_rejected_field(error: &Error, prompt: &Prompt) -> Option<String> {
    let error_text = match error.as_upstream_error() {
        Some(upstream) if upstream.may_be_field_error() => {
            ErrorText::new(&error.message, upstream.param.as_deref().unwrap_or(""))
        }
        // vLLM counts `max_tokens` toward the context length.
        None if error.kind == ErrorKind::ContextOverflow => {
            let limit = prompt.params.get("max_tokens");
            let is_mentioned = !limit.is_null()
                && ErrorText::new(&error.message, "").contains_word(limit.as_text());
            return (is_mentioned && !prompt.has_client_params).then(|| "max_tokens".into());
        }
        _ => return None,
    };
    let params = prompt.params.iter().map(|(name, _)| name);
    let params = params.filter(|name| prompt.may_omit_param(name));
    let assistant_messages = prompt
        .messages
        .iter()
        .filter(|message| message.role == Role::Assistant);
    let echoed = assistant_messages.flat_map(|message| message.extra.iter().map(|(name, _)| name));
    params
        .chain(echoed)
        .find(|name| error_text.contains_word(name))
        .map(String::from)
}

/// Returns true if a flag inferred from `prompt` is valid for all requests. Returns false if
/// `prompt` has client-specific content that could have caused the error.
pub fn is_generic_prompt(prompt: &Prompt) -> bool {
    const STANDARD_PARAMS: [&str; 5] = ["max_tokens", "temperature", "top_p", "seed", "user"];
    let has_standard_params = prompt
        .params
        .iter()
        .all(|(name, _)| STANDARD_PARAMS.contains(&name));
    let has_client_tools = prompt
        .tools
        .iter()
        .any(|tool| matches!(tool, ExposedTool::Client(_)));
    let has_client_format = matches!(prompt.format, ResponseFormat::Required(_));
    // A provider may accept one image but reject several.
    let image_count = prompt
        .messages
        .iter()
        .flat_map(Message::iter_data_urls)
        .count();
    has_standard_params
        && !has_client_tools
        && !has_client_format
        && image_count <= 1
        && prompt.messages.iter().all(is_standard_message)
}

fn is_standard_message(message: &Message) -> bool {
    let is_standard_part = |part: &Part| match part {
        Part::Text(_) => true,
        Part::Image(image) => matches!(image.detail.as_deref(), None | Some("auto")),
        Part::Other(_) => false,
    };
    !matches!(message.role, Role::Other(_))
        && message.content.as_parts().iter().all(is_standard_part)
        && message.extra.iter().all(|(_, value)| value.is_string())
}

type ErrorMatcher = fn(&Prompt, &ErrorText) -> bool;

/// The first match is used, so the specific rules precede `NoTools` and `NoImages`.
const DETECTION_RULES: [(CompatibilityFlag, ErrorMatcher); 16] = [
    (CompatibilityFlag::NoCacheHints, |prompt, error_text| {
        error_text.contains(CACHE_CONTROL)
            || (error_text.contains(CACHE_KEY_PARAM)
                && !prompt.params.contains_key(CACHE_KEY_PARAM))
    }),
    (CompatibilityFlag::NoStreamOptions, |prompt, error_text| {
        prompt.stream && error_text.contains_any(&["stream_options", "include_usage"])
    }),
    (
        CompatibilityFlag::NeedsMaxCompletionTokens,
        |prompt, error_text| {
            prompt.params.contains_key("max_tokens") && error_text.contains("max_completion_tokens")
        },
    ),
    (
        CompatibilityFlag::NoReasoningWithTools,
        |prompt, error_text| {
            prompt.has_tools()
                && error_text.contains("reasoning_effort")
                && error_text.contains("tool")
        },
    ),
    (CompatibilityFlag::NeedsReasoningContent, |_, error_text| {
        error_text.contains("reasoning_content") && error_text.contains_any(MISSING_FIELD_PHRASES)
    }),
    (CompatibilityFlag::NoReasoningContent, |_, error_text| {
        error_text.contains_any(&["reasoning_content", ".reasoning", "'reasoning'"])
            && !error_text.contains_any(MISSING_FIELD_PHRASES)
    }),
    (CompatibilityFlag::NeedsAlternation, |_, error_text| {
        error_text.contains("must alternate")
    }),
    (
        CompatibilityFlag::NoFormatWithTools,
        |prompt, error_text| {
            matches!(prompt.format, ResponseFormat::Required(_))
                && prompt.has_tools()
                && error_text.contains_any(&["response_format", "json mode", "response mime type"])
                && error_text.contains_any(&["tool", "function"])
        },
    ),
    (CompatibilityFlag::NeedsSignature, |_, error_text| {
        error_text.contains("thought_signature")
    }),
    (CompatibilityFlag::NoOptionalFormat, |prompt, error_text| {
        matches!(prompt.format, ResponseFormat::Optional(_))
            && error_text.contains_any(&["format", "json_schema", "grammar"])
    }),
    (
        CompatibilityFlag::NoNamedToolChoice,
        |prompt, error_text| {
            matches!(prompt.tool_choice, ToolChoice::Named(_))
                && error_text.contains("tool_choice")
                && error_text.contains("string")
        },
    ),
    (CompatibilityFlag::NoToolChoice, |prompt, error_text| {
        *prompt.tool_choice != ToolChoice::Auto
            && error_text.contains("tool_choice")
            && !error_text.contains_any(TOOLS_DISABLED_PHRASES)
    }),
    (CompatibilityFlag::NoTools, |prompt, error_text| {
        let is_unsupported = error_text.contains_any(TOOLS_UNSUPPORTED_PHRASES)
            && !error_text.contains("tool_choice");
        prompt.has_tools() && (is_unsupported || error_text.contains_any(TOOLS_DISABLED_PHRASES))
    }),
    (CompatibilityFlag::NoFiles, |prompt, error_text| {
        prompt.has_files()
            && error_text.contains_any(UNKNOWN_PART_PHRASES)
            && error_text.contains_word("file")
            && !error_text.contains_any(IMAGE_SPECIFIC_PHRASES)
    }),
    // The bridge can convert the PDF locally, so retry regardless of the error message.
    (CompatibilityFlag::FileRejected, |prompt, _| {
        prompt.has_files()
    }),
    (CompatibilityFlag::NoImages, |prompt, error_text| {
        let is_unsupported = error_text.contains_any(&["image", "vision"])
            && error_text.contains_any(UNSUPPORTED_PHRASES)
            && !error_text.contains_any(IMAGE_SPECIFIC_PHRASES)
            // "unknown variant `file`, expected `text` or `image_url`" refers to another part type.
            && (error_text.contains("variant image") || !error_text.contains("unknown variant"));
        prompt.has_images() && (is_unsupported || error_text.contains_any(TEXT_ONLY_PHRASES))
    }),
];

const UNKNOWN_PART_PHRASES: &[&str] = &[
    "unknown variant",
    "part type",
    "content type",
    "content[].type",
];
const MISSING_FIELD_PHRASES: &[&str] = &["passed back", "missing"];
const UNSUPPORTED_PHRASES: &[&str] = &[
    "not support",
    "n't support",
    "unsupported",
    "only supported",
    "no endpoints",
    "unknown variant",
];
/// The command-line flags that enable tools in vLLM and llama-server.
const TOOLS_DISABLED_PHRASES: &[&str] = &["enable-auto-tool-choice", "--jinja"];
const TOOLS_UNSUPPORTED_PHRASES: &[&str] = &[
    "not support tool",
    "not support function",
    "tools are not",
    "tools is not",
    "tool use is not",
    "calling is not",
    "support tool use",
];
const TEXT_ONLY_PHRASES: &[&str] = &[
    "not a multimodal",
    "text-only",
    "content must be a string",
    "at most 0 image",
];
/// Keywords of an error caused by one specific image, which does not imply a text-only model.
const IMAGE_SPECIFIC_PHRASES: &[&str] = &[
    "format", "size", "large", "mime", "animated", "safety", "policy", "filter",
];

/// A lowercase error message, with and without quote characters.
struct ErrorText {
    text: String,
    unquoted: String,
}

impl ErrorText {
    fn new(message: &str, param: &str) -> ErrorText {
        // Pydantic echoes the request after `input`, and user content must not match a rule.
        let mut message = message;
        for echo in ["'input'", "\"input\""] {
            message = message.split(echo).next().unwrap_or(message);
        }
        let text = format!("{message} {param}").to_lowercase();
        ErrorText {
            unquoted: text.replace(['\'', '"', '`'], ""),
            text,
        }
    }

    fn contains(&self, phrase: &str) -> bool {
        self.text.contains(phrase) || self.unquoted.contains(phrase)
    }

    fn contains_word(&self, word: &str) -> bool {
        let mut tokens = self.text.split(|c: char| !c.is_alphanumeric() && c != '_');
        tokens.any(|token| token == word)
    }

    fn contains_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.contains(phrase))
    }
}
