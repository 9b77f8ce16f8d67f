//! The crate's error type: a machine-readable kind and a human-readable message.
//!
//! Invariant: kinds are independent of HTTP status codes. Only `http::errors` maps kinds to status
//! codes.

use super::redaction;
use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq)]
pub struct Error {
    pub kind: ErrorKind,
    /// The cause and, if there is one, a hint. `Display` redacts registered secrets.
    pub message: String,
    /// The tail of a child process's stderr. It may contain unregistered secrets, so only
    /// [`format_for_operator`](Error::format_for_operator) includes it and it is never sent to a
    /// model.
    pub stderr: Option<Box<str>>,
}

/// Longer messages are truncated. They consist mostly of text from a peer.
const MAX_MESSAGE_BYTES: usize = 8 << 10;

#[derive(Debug, Clone, PartialEq)]
pub enum ErrorKind {
    // Input errors.
    /// A request, an argument or a setting is invalid.
    Invalid,
    /// The request contains this unsupported parameter.
    UnsupportedParameter(&'static str),
    KeyMissing,
    KeyInvalid,
    /// The API key is valid, but is missing the required permission.
    PermissionDenied,
    /// A tool call requires user approval, and this request cannot prompt for it.
    ApprovalRequired,
    /// A cross-origin web page called a bridge that has no secret API key.
    CrossOriginRequest,
    RouteNotFound,
    MethodNotAllowed,
    /// The route exists in the emulated API, but is not implemented.
    RouteNotImplemented,
    ModelNotFound,
    /// This parameter refers to a stored response that does not exist.
    ResponseNotFound(&'static str),
    /// An image needs a description, and no vision model is available.
    NoVisionModel,
    /// The request exceeds the model's context window.
    ContextOverflow,
    /// The operation alone would exceed `MEMORY_LIMIT`.
    ExceedsMemory,
    /// The SSRF guard blocked the connection to an IP address.
    AddressBlocked,
    /// An image download timed out.
    DownloadTimedOut,

    // HTTP protocol errors of the client.
    ClientTimedOut,
    HeadTooLarge,
    BodyTooLarge,
    UnsupportedExpectation,
    UnsupportedHttpVersion,

    // Peer errors: a model server, an MCP server or a web server failed.
    /// No connection was established, so the peer has not received the request.
    Unreachable,
    TimedOut,
    /// The peer closed the connection or sent malformed data.
    PeerFailed,
    /// A message from the peer exceeds the size limit.
    MessageTooLong,
    /// A model server returned an error, which is forwarded to the client.
    ModelFailed(Box<UpstreamError>),
    /// Like `ModelFailed`, but the cause is that the model does not support tools or images.
    CapabilityUnsupported(Box<UpstreamError>),
    /// The model's response was empty, or contained a tool call that its server could not parse.
    UnusableResponse,
    /// A model server rejected the bridge's upstream API key, not the client's key.
    ModelKeyRejected,
    /// An MCP server returned a JSON-RPC error with a message.
    McpFailed,
    /// An MCP server requires an API key, or rejected the configured key.
    McpKeyRejected,
    /// An MCP server requires an interactive login, so a retry cannot succeed.
    LoginRequired,
    /// An MCP server's URL does not support the attempted transport.
    TransportMismatch,
    /// The MCP session has expired, so the server did not process the request.
    SessionExpired,

    // Internal errors, resource limits and cancellation.
    /// The client disconnected, or the operation was cancelled for another reason.
    Cancelled,
    /// The process is shutting down, and the grace period for in-flight requests has expired.
    ShuttingDown,
    ConcurrencyLimitReached,
    /// The API key exceeded its rate limit. The value is the retry delay in seconds.
    RateLimited(u64),
    /// The API key has used its tokens for the day, which ends in this many seconds.
    BudgetExhausted(u64),
    /// Memory, threads or file descriptors are exhausted. A retry may succeed.
    Overloaded,
    /// The state store cannot be read or written.
    StoreUnavailable,
    /// A retry of the request has taken over its tool calls.
    Superseded,
    /// The config entry of a named model is invalid.
    Misconfigured,
    PortInUse,
    Internal,

    /// Wraps an error that occurred after a tool ran, so a retry would run the tool again.
    AfterTool(Box<ErrorKind>),
}

/// The details of a model server's error response, except for the message.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct UpstreamError {
    /// The upstream HTTP status, from 400 to 599.
    pub status: u16,
    pub code: Option<String>,
    /// The request parameter that the error refers to.
    pub param: Option<String>,
    /// The value of the `Retry-After` header.
    pub retry_after: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        let mut message = message.into();
        if message.len() > MAX_MESSAGE_BYTES {
            message = redaction::redact_and_truncate(&message, MAX_MESSAGE_BYTES).into();
        }
        Error {
            kind,
            message,
            stderr: None,
        }
    }

    pub fn invalid(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Invalid, message)
    }

    pub fn peer(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::PeerFailed, message)
    }

    pub fn timed_out(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::TimedOut, message)
    }

    pub fn overloaded(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Overloaded, message)
    }

    pub fn message_too_long(max_bytes: usize) -> Error {
        let megabytes = max_bytes >> 20;
        Error::new(
            ErrorKind::MessageTooLong,
            format!("a message is longer than the limit of {megabytes} MB"),
        )
    }

    pub fn with_kind(self, kind: ErrorKind) -> Error {
        Error { kind, ..self }
    }

    /// Prepends `context` to the message.
    pub fn with_context(self, context: impl fmt::Display) -> Error {
        let message = format!("{context}: {}", self.message);
        Error { message, ..self }
    }

    /// Appends `hint` to the message.
    pub fn with_hint(self, hint: impl fmt::Display) -> Error {
        let message = format!("{}; {hint}", self.message);
        Error { message, ..self }
    }

    /// Formats the message and any stderr, for the log, `/status` and `flybridge check`.
    pub fn format_for_operator(&self) -> String {
        match &self.stderr {
            Some(stderr) => format!("{self}; stderr tail: {stderr}"),
            None => self.to_string(),
        }
    }

    /// Returns true if the request was cancelled, so no retry or fallback should be attempted.
    pub fn is_cancellation(&self) -> bool {
        matches!(self.kind, ErrorKind::Cancelled | ErrorKind::ShuttingDown)
    }

    /// Returns true if a model server is down or overloaded, so a fallback model might succeed.
    pub fn is_outage(&self) -> bool {
        use ErrorKind::{ModelNotFound, PeerFailed, TimedOut, Unreachable};
        matches!(
            self.kind,
            Unreachable | TimedOut | PeerFailed | ModelNotFound
        ) || matches!(&self.kind, ErrorKind::ModelFailed(upstream) if upstream.is_transient())
    }

    pub fn is_after_tool(&self) -> bool {
        matches!(self.kind, ErrorKind::AfterTool(_))
    }

    /// Returns true if this process has exhausted its memory, threads or file descriptors.
    pub fn is_resource_exhaustion(&self) -> bool {
        matches!(self.kind, ErrorKind::Overloaded | ErrorKind::ExceedsMemory)
    }

    /// Returns the details if a model server returned this error.
    pub fn as_upstream_error(&self) -> Option<&UpstreamError> {
        self.kind.as_upstream_error()
    }

    /// Returns true if the peer has certainly not processed the request, so a retry is safe.
    pub fn is_unsent(&self) -> bool {
        matches!(
            self.kind,
            ErrorKind::Unreachable | ErrorKind::SessionExpired
        )
    }

    /// Marks the error as unsafe to retry, because the peer has processed an earlier step.
    pub fn mark_as_sent(self) -> Error {
        if self.is_unsent() {
            self.with_kind(ErrorKind::PeerFailed)
        } else {
            self
        }
    }
}

impl ErrorKind {
    pub fn as_upstream_error(&self) -> Option<&UpstreamError> {
        match self {
            ErrorKind::ModelFailed(upstream) | ErrorKind::CapabilityUnsupported(upstream) => {
                Some(upstream)
            }
            _ => None,
        }
    }
}

/// OpenAI's error code for an account without credit. Its status is that of a rate limit.
pub const INSUFFICIENT_QUOTA: &str = "insufficient_quota";

impl UpstreamError {
    /// Returns true if `status` indicates overload or a server failure, not an invalid request.
    pub fn is_transient(&self) -> bool {
        matches!(self.status, 429 | 500 | 502..)
    }

    pub fn is_auth_failure(&self) -> bool {
        matches!(self.status, 401 | 403)
    }

    pub fn is_outage(&self) -> bool {
        self.is_transient() && !self.is_rate_limit()
    }

    pub fn is_rate_limit(&self) -> bool {
        self.status == 429
    }

    pub fn needs_payment(&self) -> bool {
        self.status == 402 || self.code.as_deref() == Some(INSUFFICIENT_QUOTA)
    }

    /// Returns true for a cause such as a wrong model name, no credit or too little memory.
    pub fn affects_every_request(&self) -> bool {
        self.is_not_found() || self.needs_payment() || self.is_outage()
    }

    pub fn is_not_found(&self) -> bool {
        self.status == 404
    }

    /// Returns true if a request with different fields might be accepted. Servers return any of
    /// these statuses for an unknown field, and llama.cpp returns 500.
    pub fn may_be_field_error(&self) -> bool {
        matches!(self.status, 400 | 404 | 415 | 422 | 500)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redaction::redact_secrets(&self.message))
    }
}
