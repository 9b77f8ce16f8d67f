//! An MCP host that runs `vision-mcp` or `flybridge mcp` over stdio.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Write};
use std::ops::Deref;
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver};

use super::process::Process;
use super::*;

pub struct McpHost {
    pub process: Process,
    lines: Receiver<String>,
    test_env: TestEnv,
}

pub fn build_rpc_request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

/// Adds to `params` the `_meta` fields that the stateless revision requires on every request.
pub fn add_request_meta(params: Value) -> Value {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    merge_json(json!({"_meta": meta}), params)
}

impl TestEnv {
    /// Starts `vision-mcp` and performs the `initialize` handshake.
    pub fn start_vision_mcp(self) -> McpHost {
        let mut host = self.spawn_mcp_server(&["vision-mcp"]);
        host.initialize("2025-11-25");
        host
    }

    pub fn spawn_mcp_server(self, command: &[&str]) -> McpHost {
        let mut process = self.spawn(command, Stdio::piped());
        let stdout = BufReader::new(process.child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            stdout
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        McpHost {
            process,
            lines,
            test_env: self,
        }
    }
}

impl McpHost {
    pub fn initialize(&mut self, revision: &str) -> Value {
        let client = json!({"name": "host", "version": "1"});
        let params = json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": client});
        let result = self.send_rpc("initialize", params)["result"].take();
        self.send_line(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        result
    }

    pub fn send_line(&mut self, line: impl Display) {
        let stdin = self.process.child.stdin.as_mut().unwrap();
        stdin.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Reads the next line of stdout, which must be JSON.
    #[track_caller]
    pub fn receive_message(&self) -> Value {
        parse_json(
            &self
                .lines
                .recv_timeout(WAIT_TIMEOUT)
                .expect("a line on stdout"),
        )
    }

    #[track_caller]
    pub fn send_rpc(&mut self, method: &str, params: Value) -> Value {
        self.send_line(build_rpc_request("request-1", method, params));
        let response = self.receive_message();
        assert_eq!(response["id"], "request-1", "{response}");
        response
    }

    /// Calls `see`, asserts success and returns the result.
    #[track_caller]
    pub fn call_see(&mut self, arguments: Value) -> Value {
        self.send_see_request(arguments, false)
    }

    /// Calls `see`, asserts a tool error and returns its text.
    #[track_caller]
    pub fn get_see_error(&mut self, arguments: Value) -> String {
        self.send_see_request(arguments, true)["content"][0]["text"]
            .get_text()
            .into()
    }

    #[track_caller]
    fn send_see_request(&mut self, arguments: Value, expects_error: bool) -> Value {
        let mut response =
            self.send_rpc("tools/call", json!({"name": "see", "arguments": arguments}));
        let as_expected =
            response["error"].is_null() && (response["result"]["isError"] == true) == expects_error;
        assert!(
            as_expected,
            "{:.300} returned {response}",
            arguments.to_string()
        );
        response["result"].take()
    }
}

impl Deref for McpHost {
    type Target = TestEnv;

    fn deref(&self) -> &TestEnv {
        &self.test_env
    }
}
