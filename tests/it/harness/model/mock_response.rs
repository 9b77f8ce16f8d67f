//! One mock model response, and its serialization in the requested format.

use std::fmt::Display;

use crate::harness::*;

/// By default, a response reports 10 prompt tokens and 5 completion tokens.
#[derive(Clone, Default)]
pub struct MockResponse {
    text: String,
    /// The message's other fields.
    fields: Option<Value>,
    /// Merged into the last chunk.
    closing_fields: Option<Value>,
    calls: Vec<Value>,
    deltas: Option<Vec<Value>>,
    finish: Option<&'static str>,
    error: Option<(u16, String)>,
    raw: Option<Vec<u8>>,
    delivery_mode: DeliveryMode,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum DeliveryMode {
    #[default]
    Normal,
    WithoutUsage,
    Delayed,
    Stalled,
    Disconnected,
    Throttled,
}

pub(super) enum Step {
    Send(Vec<u8>),
    Pause,
    Close,
}

pub fn respond_text(text: &str) -> MockResponse {
    MockResponse {
        text: text.into(),
        ..MockResponse::default()
    }
}

/// `arguments` may be invalid JSON, as real models sometimes generate.
pub fn call_tool(name: &str, arguments: impl Display) -> MockResponse {
    MockResponse::default().with_tool_call(name, arguments)
}

pub fn call_echo(text: &str) -> MockResponse {
    MockResponse::default().with_echo_call(text)
}

pub fn respond_error(status: u16, message: &str) -> MockResponse {
    MockResponse {
        error: Some((status, message.into())),
        ..MockResponse::default()
    }
}

/// Sends `bytes` verbatim and closes the connection.
pub fn respond_raw(bytes: impl Into<Vec<u8>>) -> MockResponse {
    MockResponse {
        raw: Some(bytes.into()),
        ..MockResponse::default()
    }
}

impl From<HttpMessage> for MockResponse {
    fn from(response: HttpMessage) -> Self {
        respond_raw(response.with_header("Connection", "close").to_bytes())
    }
}

impl MockResponse {
    pub fn with_tool_call(mut self, name: &str, arguments: impl Display) -> Self {
        self.calls
            .push(json!({"name": name, "arguments": arguments.to_string()}));
        self
    }

    pub fn with_echo_call(self, text: &str) -> Self {
        self.with_tool_call("echo", json!({"text": text}))
    }

    /// Sets additional message fields, such as the reasoning.
    pub fn with_fields(self, fields: Value) -> Self {
        Self {
            fields: Some(fields),
            ..self
        }
    }

    /// Sets additional fields of the last chunk, such as usage details.
    pub fn with_closing_fields(self, fields: Value) -> Self {
        Self {
            closing_fields: Some(fields),
            ..self
        }
    }

    /// Sets the exact deltas of an OpenAI stream.
    pub fn with_deltas(self, deltas: impl IntoIterator<Item = Value>) -> Self {
        Self {
            deltas: Some(deltas.into_iter().collect()),
            ..self
        }
    }

    pub fn with_finish_reason(self, reason: &'static str) -> Self {
        Self {
            finish: Some(reason),
            ..self
        }
    }

    pub fn without_usage(self) -> Self {
        Self {
            delivery_mode: DeliveryMode::WithoutUsage,
            ..self
        }
    }

    /// Pauses before the first byte.
    pub fn with_delay(self) -> Self {
        Self {
            delivery_mode: DeliveryMode::Delayed,
            ..self
        }
    }

    /// Pauses between the content and the final chunk.
    pub fn with_stall(self) -> Self {
        Self {
            delivery_mode: DeliveryMode::Stalled,
            ..self
        }
    }

    /// Closes the connection between the content and the final chunk.
    pub fn with_disconnect(self) -> Self {
        Self {
            delivery_mode: DeliveryMode::Disconnected,
            ..self
        }
    }

    /// Sends the body one byte at a time.
    pub fn with_throttling(self) -> Self {
        Self {
            delivery_mode: DeliveryMode::Throttled,
            ..self
        }
    }

    pub(super) fn into_steps(self, model_request: &RecordedRequest, round: usize) -> Vec<Step> {
        let mut steps =
            Vec::from_iter((self.delivery_mode == DeliveryMode::Delayed).then_some(Step::Pause));
        if let Some(bytes) = self.raw {
            steps.extend([Step::Send(bytes), Step::Close]);
        } else if let Some((status, message)) = self.error {
            let error = if model_request.is_native() {
                json!(message)
            } else {
                json!({"message": message})
            };
            steps.push(Step::Send(
                HttpMessage::new_response(status)
                    .with_json_body(json!({"error": error}))
                    .to_bytes(),
            ));
        } else {
            let (content_type, content, end) = self.encode_body(model_request, round);
            let size = if self.delivery_mode == DeliveryMode::Throttled {
                1
            } else {
                1 << 16
            };
            steps.push(Step::Send(
                HttpMessage::new_streaming_response(content_type).to_bytes(),
            ));
            steps.extend(
                content
                    .as_bytes()
                    .chunks(size)
                    .map(encode_chunk)
                    .map(Step::Send),
            );
            steps.extend((self.delivery_mode == DeliveryMode::Stalled).then_some(Step::Pause));
            steps.extend((self.delivery_mode == DeliveryMode::Disconnected).then_some(Step::Close));
            steps.push(Step::Send([encode_chunk(end), encode_chunk("")].concat()));
        }
        steps
    }

    /// Returns the content type and the body in two parts: the content and the final chunk.
    fn encode_body(
        &self,
        model_request: &RecordedRequest,
        round: usize,
    ) -> (&'static str, String, String) {
        let (parts, mut end) = if model_request.is_native() {
            self.encode_ollama(model_request)
        } else {
            self.encode_openai(model_request, round)
        };
        if let Some((last, fields)) = end.last_mut().zip(self.closing_fields.clone()) {
            *last = merge_json(last.take(), fields);
        }
        let frame_parts = |parts: &[Value], before, after| -> String {
            parts
                .iter()
                .map(|part| format!("{before}{part}{after}"))
                .collect()
        };
        let (lines, events) = (
            |parts| frame_parts(parts, "", "\n"),
            |parts| frame_parts(parts, "data: ", "\n\n"),
        );
        match (model_request.is_streaming(), model_request.is_native()) {
            (true, true) => ("application/x-ndjson", lines(&parts), lines(&end)),
            (true, false) => (
                "text/event-stream",
                events(&parts),
                events(&end) + "data: [DONE]\n\n",
            ),
            (false, _) => {
                let mut content = end[0].to_string();
                let brace = content.split_off(content.len() - 1);
                ("application/json", content, brace)
            }
        }
    }

    fn encode_openai(
        &self,
        model_request: &RecordedRequest,
        round: usize,
    ) -> (Vec<Value>, Vec<Value>) {
        let calls = self.calls.iter().enumerate().map(|(index, function)| {
            json!({"id": format!("call_{round}_{index}"), "type": "function", "function": function})
        });
        let finish = self.finish.unwrap_or(if self.calls.is_empty() {
            "stop"
        } else {
            "tool_calls"
        });
        let usage = (self.delivery_mode != DeliveryMode::WithoutUsage)
            .then(|| json!({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}));
        let build_completion = |choice| {
            json!({
                "id": format!("up-{round}"),
                "model": "scripted-0613",
                "choices": [choice],
            })
        };
        if !model_request.is_streaming() {
            let choice = json!({
                "index": 0,
                "message": self.build_message(&self.text, calls),
                "finish_reason": finish,
            });
            return (
                vec![],
                vec![merge_json(
                    build_completion(choice),
                    json!({"usage": usage}),
                )],
            );
        }
        let mut deltas = vec![self.build_message("", [])];
        deltas.extend(split_tokens(&self.text).map(|token| json!({"content": token})));
        for (index, call) in calls.enumerate() {
            let fragment = |base, token| {
                json!({
                    "tool_calls": [
                        merge_json(base, json!({"index": index, "function": {"arguments": token}})),
                    ],
                })
            };
            deltas.push(fragment(call.clone(), String::new()));
            deltas.extend(
                split_tokens(call["function"]["arguments"].get_text())
                    .map(|token| fragment(json!({}), token)),
            );
        }
        let deltas = self.deltas.clone().unwrap_or(deltas);
        let mut end = vec![build_completion(
            json!({"index": 0, "delta": {}, "finish_reason": finish}),
        )];
        if model_request["stream_options"]["include_usage"] == true {
            end.extend(usage.map(|usage| json!({"choices": [], "usage": usage})));
        }
        (
            deltas
                .into_iter()
                .map(|delta| build_completion(json!({"index": 0, "delta": delta})))
                .collect(),
            end,
        )
    }

    fn encode_ollama(&self, model_request: &RecordedRequest) -> (Vec<Value>, Vec<Value>) {
        // Ollama returns the call of an unlisted tool only in the raw tokens.
        let has_logprobs = model_request["logprobs"] == true;
        let is_parsed =
            |call: &&Value| !has_logprobs || model_request.has_tool(call["name"].get_text());
        let raw_calls = self.calls.iter().map(|call| {
            let (name, arguments) = (&call["name"], call["arguments"].get_text());
            format!(r#"<tool_call>{{"name": {name}, "arguments": {arguments}}}</tool_call>"#)
        });
        let raw_text = self.text.clone() + &String::from_iter(raw_calls);
        let logprobs = has_logprobs.then(|| json!([{"token": raw_text}]));
        let calls = self.calls.iter().filter(is_parsed).map(|call| {
            json!({
                "function": {
                    "name": call["name"],
                    "arguments": parse_json(call["arguments"].get_text()),
                },
            })
        });
        let line =
            |message| json!({"model": model_request["model"], "message": message, "done": false});
        let reason = self.finish.unwrap_or("stop");
        let done = json!({
            "done": true,
            "done_reason": reason,
            "prompt_eval_count": 10,
            "eval_count": 5,
            "logprobs": logprobs,
        });
        if !model_request.is_streaming() {
            return (
                vec![],
                vec![merge_json(
                    line(self.build_message(&self.text, calls)),
                    done,
                )],
            );
        }
        let mut lines = vec![line(self.build_message("", []))];
        lines.extend(split_tokens(&self.text).map(|token| line(build_assistant_message(&token))));
        lines.extend(calls.map(|call| {
            line(merge_json(
                build_assistant_message(""),
                json!({"tool_calls": [call]}),
            ))
        }));
        (
            lines,
            vec![merge_json(line(build_assistant_message("")), done)],
        )
    }

    fn build_message(&self, text: &str, calls: impl IntoIterator<Item = Value>) -> Value {
        let mut message = merge_json(
            build_assistant_message(text),
            self.fields.clone().unwrap_or(json!({})),
        );
        let calls = Vec::from_iter(calls);
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        message
    }
}

/// Splits `text` into tokens short enough to split every marker, unless `text` is long.
fn split_tokens(text: &str) -> impl Iterator<Item = String> {
    let chars: Vec<char> = text.chars().collect();
    let tokens: Vec<String> = chars
        .chunks(3 + chars.len() / 500)
        .map(String::from_iter)
        .collect();
    tokens.into_iter()
}
