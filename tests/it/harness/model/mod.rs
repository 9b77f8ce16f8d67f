//! A mock model server.

mod mock_response;
mod recorded_request;
mod upstream;

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::TcpStream;
use std::ops::Deref;
use std::sync::Arc;

pub use mock_response::{
    MockResponse, call_echo, call_tool, respond_error, respond_raw, respond_text,
};
pub use recorded_request::RecordedRequest;
pub use upstream::Upstream;

use super::http_server::{build_disconnect_error, is_disconnected};
use super::*;
use mock_response::Step;

pub struct MockModel {
    pub http_server: MockHttpServer,
    state: Arc<Shared<MockModelState>>,
}

type Handler = Box<dyn Fn(&RecordedRequest) -> Option<MockResponse> + Send>;

#[derive(Default)]
struct MockModelState {
    upstream: Upstream,
    handler: Option<Handler>,
    responses: VecDeque<MockResponse>,
    chat_requests: Vec<RecordedRequest>,
    is_resumed: bool,
    disconnect_count: usize,
}

impl MockModel {
    /// `default_response` receives the request count, and is used when no response is enqueued.
    pub fn start(default_response: fn(usize) -> MockResponse) -> Self {
        let state = Arc::<Shared<MockModelState>>::default();
        let shared = state.clone();
        let http_server = MockHttpServer::start(move |request, socket| {
            let steps = shared.with_lock(|state| state.handle_request(request, default_response));
            steps
                .into_iter()
                .try_for_each(|step| execute_step(step, socket, &shared))
        });
        Self { http_server, state }
    }

    pub fn set_upstream(&self, upstream: Upstream) {
        self.state.with_lock(|state| state.upstream = upstream);
    }

    /// Replaces the queue of responses.
    pub fn enqueue_responses(&self, responses: impl IntoIterator<Item = MockResponse>) {
        self.state
            .with_lock(|state| state.responses = responses.into_iter().collect());
    }

    /// Sets a handler that runs before the queue. If `handler` returns `None`, the queue is used.
    pub fn set_handler(
        &self,
        handler: impl Fn(&RecordedRequest) -> Option<MockResponse> + Send + 'static,
    ) {
        self.state
            .with_lock(|state| state.handler = Some(Box::new(handler)));
    }

    /// Resumes all paused responses and disables further pauses.
    pub fn resume_responses(&self) {
        self.state.with_lock(|state| state.is_resumed = true);
    }

    /// Returns all chat requests received so far.
    pub fn get_chat_requests(&self) -> Vec<RecordedRequest> {
        self.state.with_lock(|state| state.chat_requests.clone())
    }

    pub fn get_disconnect_count(&self) -> usize {
        self.state.with_lock(|state| state.disconnect_count)
    }

    pub fn get_request_count(&self) -> usize {
        self.state.with_lock(|state| state.chat_requests.len())
    }

    #[track_caller]
    pub fn get_last_request(&self) -> RecordedRequest {
        self.state
            .with_lock(|state| state.chat_requests.last().cloned())
            .expect("a request to the model")
    }

    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) {
        wait_until("a request to the model", || {
            self.get_request_count() >= count
        });
    }

    /// Waits until the bridge has closed `count` connections during a pause.
    #[track_caller]
    pub fn wait_for_disconnects(&self, count: usize) {
        wait_until("the model's connection to close", || {
            self.get_disconnect_count() == count
        });
    }
}

impl Deref for MockModel {
    type Target = MockHttpServer;

    fn deref(&self) -> &MockHttpServer {
        &self.http_server
    }
}

impl MockModelState {
    fn handle_request(
        &mut self,
        request: &HttpMessage,
        default_response: fn(usize) -> MockResponse,
    ) -> Vec<Step> {
        if ![
            "/v1/chat/completions",
            "/mine/chat/completions",
            "/api/chat",
        ]
        .iter()
        .any(|path| request.get_path().contains(path))
        {
            return vec![Step::Send(
                self.upstream
                    .build_metadata_response(request, self.chat_requests.last()),
            )];
        }
        let model_request = RecordedRequest::new(request);
        self.chat_requests.push(model_request.clone());
        let mock_response = (self
            .handler
            .as_ref()
            .and_then(|handler| handler(&model_request)))
        .or_else(|| self.upstream.validate_request(&model_request))
        .or_else(|| self.responses.pop_front())
        .unwrap_or_else(|| default_response(self.chat_requests.len()));
        mock_response.into_steps(&model_request, self.chat_requests.len())
    }
}

fn execute_step(
    step: Step,
    socket: &mut TcpStream,
    state: &Shared<MockModelState>,
) -> io::Result<()> {
    match step {
        Step::Send(bytes) => socket.write_all(&bytes),
        Step::Close => Err(build_disconnect_error()),
        Step::Pause => {
            while !state.with_lock(|state| state.is_resumed) {
                if is_disconnected(socket) {
                    state.with_lock(|state| state.disconnect_count += 1);
                    return Err(build_disconnect_error());
                }
                std::thread::sleep(POLL_INTERVAL);
            }
            Ok(())
        }
    }
}
