//! A running bridge process, and client methods for it.

use std::ops::Deref;
use std::process::Stdio;

use super::process::Process;
use super::*;

/// Derefs to its [`TestEnv`], so `bridge.model` and `bridge.server` are the mock servers.
pub struct Bridge {
    pub process: Process,
    pub port: u16,
    /// Whether chat requests set `stream`.
    pub stream: bool,
    test_env: TestEnv,
}

/// Yields a non-streaming and then a streaming bridge, each in a new environment.
pub fn start_in_both_modes(create_env: impl Fn() -> TestEnv) -> impl Iterator<Item = Bridge> {
    [false, true].into_iter().map(move |stream| {
        eprintln!("stream: {stream}");
        Bridge {
            stream,
            ..create_env().start_bridge()
        }
    })
}

pub fn build_user_message(content: impl Into<Value>) -> Value {
    json!({"role": "user", "content": content.into()})
}

pub fn build_assistant_message(content: &str) -> Value {
    json!({"role": "assistant", "content": content})
}

impl TestEnv {
    /// Starts the bridge, and waits until each server is ready or has failed.
    pub fn start_bridge(self) -> Bridge {
        let bridge = self.spawn_bridge(&[]);
        wait_until("the servers to start", || {
            bridge.get_status()["status"] != "starting"
        });
        bridge
    }

    pub fn start_streaming_bridge(self) -> Bridge {
        Bridge {
            stream: true,
            ..self.start_bridge()
        }
    }

    /// Starts the bridge, and waits only for its port.
    pub fn spawn_bridge(self, args: &[&str]) -> Bridge {
        let process = self.spawn(&[&["flybridge"], args].concat(), Stdio::null());
        let port = || {
            let log = process.read_log();
            let (_, rest) = log.split_once("listening on http://127.0.0.1:")?;
            rest.split_once(|c: char| !c.is_ascii_digit())?
                .0
                .parse()
                .ok()
        };
        wait_until("the bridge to listen", || port().is_some());
        Bridge {
            port: port().unwrap(),
            process,
            stream: false,
            test_env: self,
        }
    }
}

impl Bridge {
    /// Sends one user message and asserts that the response is successful.
    #[track_caller]
    pub fn send_prompt(&self, prompt: &str) -> ChatResponse {
        self.send_messages(&[build_user_message(prompt)])
    }

    #[track_caller]
    pub fn send_messages(&self, messages: &[Value]) -> ChatResponse {
        self.send_chat(json!({"messages": messages}))
    }

    /// Merges `fields` into the default request, sends it and asserts that the response is
    /// successful.
    #[track_caller]
    pub fn send_chat(&self, fields: Value) -> ChatResponse {
        self.try_chat(fields).expect_success()
    }

    /// Enqueues `responses`, sends one chat request and returns the tool results that the model
    /// received.
    #[track_caller]
    pub fn run_tool_calls(&self, responses: impl IntoIterator<Item = MockResponse>) -> Vec<String> {
        self.model.enqueue_responses(responses);
        self.send_prompt("Go.");
        self.model.get_last_request().get_tool_results()
    }

    /// Makes the model call `tool` with `arguments`, and returns the tool result.
    #[track_caller]
    pub fn run_tool_call(&self, tool: &str, arguments: Value) -> String {
        self.run_tool_calls([call_tool(tool, arguments)])
            .pop()
            .expect("a tool result")
    }

    pub fn try_chat(&self, fields: Value) -> ChatResponse {
        self.try_chat_in_format(&OPENAI, fields)
    }

    pub fn try_chat_in_format(&self, api_format: &ApiFormat, fields: Value) -> ChatResponse {
        api_format.parse_response(self.start_chat(api_format, fields).read_response())
    }

    /// Sends a chat request without reading the response.
    pub fn start_chat(&self, api_format: &ApiFormat, fields: Value) -> Connection {
        self.send_bytes(api_format.build_request(self.stream, fields).to_bytes())
    }

    #[track_caller]
    pub fn send_request(&self, request: HttpMessage) -> HttpMessage {
        self.send_bytes(request.to_bytes()).read_response()
    }

    pub fn send_bytes(&self, bytes: impl AsRef<[u8]>) -> Connection {
        let mut connection = Connection::open(self.port);
        connection.write(bytes);
        connection
    }

    pub fn get_status(&self) -> Value {
        self.send_request(build_get("/status")).parse_json()
    }

    /// Returns the newest record in `/activity`.
    pub fn get_last_activity(&self) -> Value {
        self.send_request(build_get("/activity")).parse_json()["requests"][0].take()
    }

    /// Returns the entry of `server` in `/status`.
    #[track_caller]
    pub fn get_server_status(&self, server: &str) -> Value {
        let status = self.get_status();
        let found = status["servers"]
            .get_items()
            .iter()
            .find(|entry| entry["name"] == server);
        let Some(entry) = found else {
            panic!("expected the server {server:?} in: {status}")
        };
        entry.clone()
    }

    pub fn get_tool_names(&self) -> Vec<String> {
        self.get_status()["available_tools"].collect_field("name")
    }

    #[track_caller]
    pub fn wait_for_tools(&self, names: &[&str]) {
        wait_until(&format!("the tools {names:?}"), || {
            self.get_tool_names() == names
        });
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), || {
            self.process.read_log().contains(text)
        });
    }

    /// Kills the bridge and returns its environment for reuse.
    pub fn stop_process(self) -> TestEnv {
        self.test_env
    }
}

impl Deref for Bridge {
    type Target = TestEnv;

    fn deref(&self) -> &TestEnv {
        &self.test_env
    }
}
