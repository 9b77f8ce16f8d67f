//! The test harness: mock servers on loopback, and the real binaries as child processes.
//!
//! A [`TestEnv`] has a chat model, a vision model, an MCP server and a temporary directory.
//! `start_bridge` starts the bridge in it, `start_vision_mcp` starts `vision-mcp`, and
//! `run_command` runs any command. The mock model rejects the requests that a strict provider
//! rejects, and responses are parsed as a strict client parses them, so each test also checks both
//! contracts.

mod api_format;
mod bridge;
mod chat;
mod client;
mod clock;
mod host;
mod http_server;
mod images;
mod issuer;
mod message;
mod model;
mod process;
#[path = "../../../src/util/seeded.rs"]
#[expect(dead_code, reason = "shared with the unit tests")]
mod seeded;
mod server;
mod temp_directory;
mod test_env;

use std::fmt::Display;
use std::sync::Mutex;
use std::time::{Duration, Instant};

pub use serde_json::{Value, json};

pub use api_format::{API_FORMATS, ApiFormat, ChatResponse, MESSAGES, OLLAMA, OPENAI, RESPONSES};
pub use bridge::{Bridge, build_assistant_message, build_user_message, start_in_both_modes};
pub use chat::{Chat, get_pending_calls};
pub use client::{Connection, KEY, build_get, build_post};
pub use clock::{Clock, TEST_TIMEOUT, assert_stays_false};
pub use host::{McpHost, add_request_meta, build_rpc_request};
pub use http_server::{ClosedPort, MockHttpServer};
pub use images::*;
pub use issuer::MockIssuer;
pub use message::{HttpMessage, encode_chunk};
pub use model::{
    MockModel, MockResponse, RecordedRequest, Upstream, call_echo, call_tool, respond_error,
    respond_raw, respond_text,
};
pub use seeded::SeededRng;
pub use server::{
    LEGACY, MODERN, MockMcpServer, ProbeBehavior, TOPICS, TRANSPORT_REVISIONS, TRANSPORTS,
    Transport, build_annotated_tool, build_large_catalog, build_text_block, build_tool,
};
pub use temp_directory::TempDirectory;
pub use test_env::TestEnv;

/// Timeout for operations that should complete immediately. It is long enough for a loaded machine.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(20);

/// Interval between two evaluations of a polled condition.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Polls `condition`, and panics if it is still false after [`WAIT_TIMEOUT`].
#[track_caller]
pub fn wait_until(description: &str, condition: impl FnMut() -> bool) {
    assert!(
        poll_until(WAIT_TIMEOUT, condition),
        "timed out waiting for {description}"
    );
}

/// Returns true if `condition` becomes true within `timeout`.
pub fn poll_until(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + timeout;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    true
}

#[track_caller]
pub fn assert_contains(actual: impl Display, substring: &str) {
    let actual = actual.to_string();
    assert!(
        actual.contains(substring),
        "expected {substring:?} in: {actual:.3000}"
    );
}

#[track_caller]
pub fn assert_not_contains(actual: impl Display, substring: &str) {
    let actual = actual.to_string();
    assert!(
        !actual.contains(substring),
        "unexpected {substring:?} in: {actual:.3000}"
    );
}

/// Asserts recursively that `actual` has the fields of `expected`, and ignores its other fields. A
/// `null` in `expected` matches an absent field.
#[track_caller]
pub fn assert_json_subset(actual: &Value, expected: &Value) {
    fn is_json_subset(actual: &Value, expected: &Value) -> bool {
        expected.as_object().map_or(actual == expected, |fields| {
            fields
                .iter()
                .all(|(name, expected)| is_json_subset(&actual[name], expected))
        })
    }
    assert!(
        is_json_subset(actual, expected),
        "expected the subset {expected} in: {:.3000}",
        actual.to_string()
    );
}

#[track_caller]
pub fn parse_json(text: &str) -> Value {
    match serde_json::from_str(text) {
        Ok(value) => value,
        Err(error) => panic!("{error} in: {text:.3000}"),
    }
}

/// Merges `extra` into `base` recursively. The values of `extra` take precedence.
pub fn merge_json(base: Value, extra: Value) -> Value {
    match (base, extra) {
        (mut base @ Value::Object(_), Value::Object(extra)) => {
            for (name, value) in extra {
                base[&name] = merge_json(base[&name].take(), value);
            }
            base
        }
        (_, extra) => extra,
    }
}

/// Typed JSON accessors. They panic on a missing field, so that no assertion passes vacuously.
/// The `_or_empty` and `optional` variants are for fields that the protocol makes optional.
pub trait Json {
    #[track_caller]
    fn get_text(&self) -> &str;
    #[track_caller]
    fn get_items(&self) -> &[Value];
    fn get_text_or_empty(&self) -> &str;
    fn get_items_or_empty(&self) -> &[Value];

    /// Returns the string `field` of each array item.
    #[track_caller]
    fn collect_field(&self, field: &str) -> Vec<String> {
        // A closure would lose the caller's location.
        let mut values = Vec::new();
        for item in self.get_items() {
            values.push(item[field].get_text().into());
        }
        values
    }

    /// Like `collect_field`, but the array may be absent, and a missing `field` is an empty string.
    fn collect_optional_field(&self, field: &str) -> Vec<String> {
        let items = self.get_items_or_empty().iter();
        items
            .map(|item| item[field].get_text_or_empty().into())
            .collect()
    }
}

impl Json for Value {
    fn get_text(&self) -> &str {
        let Some(text) = self.as_str() else {
            panic!("expected a JSON string, found {self}")
        };
        text
    }

    fn get_items(&self) -> &[Value] {
        let Some(items) = self.as_array() else {
            panic!("expected a JSON array, found {self}")
        };
        items
    }

    fn get_text_or_empty(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn get_items_or_empty(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }
}

/// State shared between a test and the threads of a mock server.
#[derive(Default)]
struct Shared<T>(Mutex<T>);

impl<T> Shared<T> {
    fn with_lock<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        action(&mut self.0.lock().unwrap_or_else(|poison| poison.into_inner()))
    }
}
