//! A strict client for each of the four chat API formats. Each returns a [`ChatResponse`].

mod messages;
mod ollama;
mod openai;
mod responses;

use super::*;

pub const OPENAI: ApiFormat = openai::API_FORMAT;
pub const OLLAMA: ApiFormat = ollama::API_FORMAT;
pub const RESPONSES: ApiFormat = responses::API_FORMAT;
pub const MESSAGES: ApiFormat = messages::API_FORMAT;
pub const API_FORMATS: [ApiFormat; 4] = [OPENAI, OLLAMA, RESPONSES, MESSAGES];

pub struct ApiFormat {
    pub path: &'static str,
    /// Builds a request body with the user message "Go."
    default_body: fn() -> Value,
    /// Builds the client tool `mine` as an item of `tools`.
    pub build_client_tool: fn(schema: Value) -> Value,
    /// Builds a conversation with the system prompt "Be brief.", `png` and "What is this?", a call
    /// to `mine` with `{"n": 1}`, its result "42", and a limit of 77 tokens.
    pub build_conversation: fn(png: &[u8]) -> Value,
    /// The finish reasons for a normal stop, a tool call and the token limit.
    pub finish_reasons: [&'static str; 3],
    /// Whether the format's clients compact by input token count and retry a 424.
    pub has_agent_clients: bool,
    /// Extracts the message from an error body.
    parse_error: fn(&Value) -> &Value,
    parse_body: fn(&Value, &mut ChatResponse),
    parse_stream: fn(&HttpMessage, &mut ChatResponse),
}

#[derive(Default)]
pub struct ChatResponse {
    pub http: HttpMessage,
    pub model: String,
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    pub finish: String,
    /// Input and output token counts.
    pub usage: Option<(u64, u64)>,
    pub tool_used: Option<bool>,
    pub error: Option<String>,
}

pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

impl ApiFormat {
    pub fn build_request(&self, stream: bool, fields: Value) -> HttpMessage {
        let base = merge_json(
            (self.default_body)(),
            json!({"model": "Seraphina", "stream": stream}),
        );
        build_post(self.path, merge_json(base, fields))
    }

    /// Parses `http`, and panics on anything that a real client would reject.
    pub fn parse_response(&self, http: HttpMessage) -> ChatResponse {
        let mut response = ChatResponse::default();
        if http.get_status() != 200 {
            response.set_error((self.parse_error)(&http.parse_json()));
        } else if http
            .get_header("Content-Type")
            .starts_with("application/json")
        {
            (self.parse_body)(&http.parse_json(), &mut response);
        } else {
            assert_eq!(http.get_header("X-Accel-Buffering"), "no", "{http}");
            (self.parse_stream)(&http, &mut response);
        }
        ChatResponse { http, ..response }
    }
}

impl ChatResponse {
    #[track_caller]
    pub fn expect_success(self) -> Self {
        assert_eq!(self.error, None, "{}", self.http);
        self
    }

    /// Asserts an error response with `status`, and returns its message.
    #[track_caller]
    pub fn expect_failure(&self, status: u16) -> &str {
        assert!(
            self.http.get_status() == status && self.error.is_some(),
            "expected an error with status {status}: {}",
            self.http
        );
        self.error.as_deref().unwrap()
    }

    /// Formats each tool call as `name(arguments)`.
    pub fn format_calls(&self) -> Vec<String> {
        self.calls
            .iter()
            .map(|call| format!("{}({})", call.name, parse_json(&call.arguments)))
            .collect()
    }

    fn set_error(&mut self, message: &Value) {
        assert!(
            !message.get_text().is_empty(),
            "the error body has no message field"
        );
        self.error = Some(message.get_text().into());
    }

    fn set_usage(&mut self, input: &Value, output: &Value) {
        self.usage = input.as_u64().zip(output.as_u64()).or(self.usage);
    }

    fn add_call(&mut self, id: &Value, name: &Value, arguments: impl Into<String>) {
        self.calls.push(ToolCall {
            id: id.get_text().into(),
            name: name.get_text().into(),
            arguments: arguments.into(),
        });
    }
}

/// Returns the name and data of each server-sent event.
fn parse_events(http: &HttpMessage) -> Vec<(&str, &str)> {
    assert_contains(http.get_header("Content-Type"), "text/event-stream");
    let blocks = http
        .get_text()
        .strip_suffix("\n\n")
        .expect("a terminated last event")
        .split("\n\n");
    blocks
        .filter(|block| !block.starts_with(':'))
        .map(|block| {
            let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
            (
                field("event: ").unwrap_or_default(),
                field("data: ").expect("data in an event"),
            )
        })
        .collect()
}

/// Parses the events, and asserts that each event name equals its `type` field.
fn parse_typed_events(http: &HttpMessage) -> Vec<Value> {
    let parse_event = |(name, data)| {
        let event = parse_json(data);
        assert_eq!(event["type"], name);
        event
    };
    parse_events(http).into_iter().map(parse_event).collect()
}

/// Appends the string `delta` to the JSON string `text`.
fn append_delta(text: &mut Value, delta: &Value) {
    *text = (text.get_text_or_empty().to_owned() + delta.as_str().expect("a string delta")).into();
}
