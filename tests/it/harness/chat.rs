//! A conversation of several turns.

use super::*;

/// Returns the tool names in the response's `approval` field, for any API format.
pub fn get_pending_calls(response: &ChatResponse) -> Vec<String> {
    let body = response.http.get_text();
    let Some((_, rest)) = body.rsplit_once(r#""approval":"#) else {
        return Vec::new();
    };
    let approval = serde_json::Deserializer::from_str(rest)
        .into_iter::<Value>()
        .next();
    approval.unwrap().unwrap()["calls"].collect_field("name")
}

/// A client that sends the full message history with each request.
#[derive(Clone)]
pub struct Chat<'a> {
    pub bridge: &'a Bridge,
    pub api_format: &'a ApiFormat,
    pub messages: Vec<Value>,
    pub headers: Vec<(&'static str, &'static str)>,
}

impl<'a> Chat<'a> {
    pub fn new(bridge: &'a Bridge) -> Chat<'a> {
        Chat {
            bridge,
            api_format: &OPENAI,
            messages: Vec::new(),
            headers: Vec::new(),
        }
    }

    /// Enqueues `responses` for the model, which then defaults to "Done.", and sends `text`.
    pub fn send_message(
        &mut self,
        text: &str,
        responses: impl IntoIterator<Item = MockResponse>,
    ) -> ChatResponse {
        self.send_raw_message(build_user_message(text), responses)
    }

    pub fn send_raw_message(
        &mut self,
        message: Value,
        responses: impl IntoIterator<Item = MockResponse>,
    ) -> ChatResponse {
        self.bridge.model.enqueue_responses(responses);
        self.messages.push(message);
        let field = if self.api_format.path == RESPONSES.path {
            "input"
        } else {
            "messages"
        };
        let mut request = self
            .api_format
            .build_request(self.bridge.stream, json!({field: self.messages}));
        for (name, value) in &self.headers {
            request = request.with_header(name, value);
        }
        let response = self
            .api_format
            .parse_response(self.bridge.send_request(request))
            .expect_success();
        self.messages.push(build_assistant_message(&response.text));
        response
    }

    pub fn is_approval_required(
        &mut self,
        text: &str,
        responses: impl IntoIterator<Item = MockResponse>,
    ) -> bool {
        !get_pending_calls(&self.send_message(text, responses)).is_empty()
    }
}
