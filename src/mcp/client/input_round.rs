//! The input that a server requires before a request is repeated: a modern `input_required` result
//! (MCP 2026-07-28, Multi Round-Trip Requests), or the URL elicitation error of MCP 2025-11-25.
//!
//! A round is the continuation of its questions, so `to_json` is part of their stored format.

use crate::codec::json::{Json, Object, Raw};
use crate::codec::jsonrpc::RpcError;
use crate::object;
use crate::tool::elicitation::{Action, Answer, Elicitation, ElicitationModes};
use crate::util::error::{Error, ErrorKind, Result};

const URL_ELICITATION_REQUIRED: i64 = -32042;

const MAX_ROUNDS: usize = 8;
const MAX_REQUESTS: usize = 100;

pub struct InputRound {
    /// The number of responses that have required input, including this one.
    count: usize,
    requests: Json<'static>,
    responses: Object<'static>,
    state: Json<'static>,
    /// For the URL elicitation error: its message, which stands unless the user accepts.
    error: Option<String>,
}

impl InputRound {
    /// Returns `None` if the modern `result` is complete.
    pub fn from_result(result: Raw) -> Result<Option<InputRound>> {
        let [kind, requests, state] =
            result.get_fields(["resultType", "inputRequests", "requestState"]);
        match &*kind.as_string_or_empty() {
            "" | "complete" => Ok(None),
            "input_required" => Ok(Some(InputRound::new(
                Json::from_value(requests),
                state,
                None,
            ))),
            other => Err(Error::peer(format!(
                "the server gave a result of the unknown type {other:?}"
            ))),
        }
    }

    /// Returns `None` for any other error. `message` is the formatted `error`.
    pub fn from_error(error: &RpcError, message: &str) -> Option<InputRound> {
        let data = error
            .data
            .as_ref()
            .filter(|_| error.code == URL_ELICITATION_REQUIRED)?;
        let mut requests = Object::default();
        for (index, params) in data
            .as_raw()
            .get("elicitations")
            .iter_items()
            .take(MAX_REQUESTS)
            .enumerate()
        {
            requests.set(
                index.to_string(),
                object! {"method": "elicitation/create", "params": params},
            );
        }
        (!requests.is_empty())
            .then(|| InputRound::new(Json::from_value(requests), Raw::NULL, Some(message.into())))
    }

    fn new(requests: Json<'static>, state: Raw, error: Option<String>) -> InputRound {
        InputRound {
            count: 1,
            requests,
            responses: Object::default(),
            state: Json::from_value(state),
            error,
        }
    }

    pub fn from_answer(answer: &Answer) -> InputRound {
        let [count, requests, responses, state, error] = answer
            .elicitation
            .continuation
            .as_raw()
            .get_fields(["count", "requests", "responses", "state", "error"]);
        let mut responses = Object::from_raw(responses).into_owned();
        responses.set(answer.elicitation.key.clone(), &answer.result);
        InputRound {
            count: count.as_number().unwrap_or(MAX_ROUNDS),
            responses,
            ..InputRound::new(
                Json::from_value(requests),
                state,
                error.as_string().map(String::from),
            )
        }
    }

    fn to_json(&self) -> Json<'static> {
        object! {
            "count": self.count,
            "requests": self.requests,
            "responses": self.responses,
            "state": self.state,
            "error": self.error,
        }
    }

    /// Returns this round as the successor of `previous`.
    pub fn after(self, previous: Option<&InputRound>) -> Result<InputRound> {
        let count = previous.map_or(0, |round| round.count) + 1;
        if count >= MAX_ROUNDS {
            return Err(Error::peer(format!(
                "the server keeps asking for input, after {MAX_ROUNDS} requests"
            )));
        }
        Ok(InputRound { count, ..self })
    }

    /// Returns the next question in one of `modes`, and declines the other requests before it.
    pub fn find_question(&mut self, modes: ElicitationModes) -> Option<Elicitation> {
        for (key, request) in self.requests.as_raw().iter_members().take(MAX_REQUESTS) {
            let [method, params] = request.get_fields(["method", "params"]);
            if self.responses.contains_key(&key) {
                continue;
            }
            let response = match &*method.as_string_or_empty() {
                "elicitation/create" if modes.supports(params) => {
                    return Some(Elicitation {
                        key: key.into(),
                        params: Json::from_value(params),
                        continuation: self.to_json(),
                    });
                }
                "roots/list" => object! {"roots": Raw::EMPTY_ARRAY},
                _ => Action::Decline.to_result(),
            };
            self.responses.set(key.into_owned(), response);
        }
        None
    }

    /// Adds the responses to the `params` of the repeated request.
    pub fn add_responses(&self, params: &mut Object) -> Result<()> {
        let is_accepted = |(_, response): (_, Raw)| response.get("action").equals_str("accept");
        match &self.error {
            None => {
                params.set(
                    "inputResponses",
                    Some(&self.responses).filter(|responses| !responses.is_empty()),
                );
                params.set("requestState", self.state.as_raw());
            }
            Some(_) if self.responses.iter().all(is_accepted) => {}
            Some(message) => return Err(Error::new(ErrorKind::McpFailed, message)),
        }
        Ok(())
    }
}
