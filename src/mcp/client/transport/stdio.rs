//! The stdio transport: newline-delimited messages on a child process's stdin and stdout.
//!
//! Each pipe has a dedicated thread, so a child process that stops reading blocks no caller.
//!
//! MCP 2025-11-25, Transports, "stdio".

use super::{OutgoingMessage, Transport};
use crate::codec::lines::MAX_MESSAGE_BYTES;
use crate::mcp::client::dispatcher::Dispatcher;
use crate::mcp::message_reader::{Line, read_lines};
use crate::memory::threads;
use crate::os::process::ChildCommand;
use crate::os::process::{DRAIN_TIMEOUT, Process};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use crate::util::sync::{Latch, Monitor, lock};
use std::io::Write;
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// When a pipe closes, the process usually exits soon, and its exit status gives a better error.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

struct StdioTransport {
    /// `None` after the process is stopped.
    process: Mutex<Option<Process>>,
    pipes: Arc<Pipes>,
}

/// State shared by the reader thread and the writer thread.
struct Pipes {
    dispatcher: Arc<Dispatcher>,
    write_queue: Monitor<WriteQueue>,
    output_ended: Latch,
}

#[derive(Default)]
struct WriteQueue {
    messages: Vec<OutgoingMessage>,
    bytes: usize,
    closed: bool,
}

pub fn open_transport(
    mut child_command: ChildCommand,
    dispatcher: &Arc<Dispatcher>,
) -> Result<Box<dyn Transport>> {
    let pipes = Arc::new(Pipes {
        dispatcher: dispatcher.clone(),
        write_queue: Monitor::default(),
        output_ended: Latch::default(),
    });
    child_command
        .command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let watcher = pipes.clone();
    let mut process = Process::spawn(child_command, move |error| watcher.handle_exit(error))?;
    let (Some(stdin), Some(stdout)) = (process.stdin.take(), process.stdout.take()) else {
        return Err(Error::peer("the child process has no stdin or stdout pipe"));
    };

    let reader = pipes.clone();
    threads::spawn("mcp-read", move || reader.read_output(stdout))?;
    let writer = pipes.clone();
    threads::spawn("mcp-write", move || writer.write_input(stdin))?;
    Ok(Box::new(StdioTransport {
        process: Mutex::new(Some(process)),
        pipes,
    }))
}

impl Transport for StdioTransport {
    fn send(&self, message: OutgoingMessage, _: &Cancel) -> Result<()> {
        let queued = self.pipes.enqueue_message(message);
        if let Err(error) = &queued {
            self.pipes.dispatcher.close(error.clone());
        }
        queued
    }

    fn with_stderr(&self, error: Error) -> Error {
        match &*lock(&self.process) {
            Some(process) => process.attach_stderr(error),
            None => error,
        }
    }

    fn close(&self) {
        // Closing the queue ends the writer thread, which closes the child's stdin.
        self.pipes.write_queue.update(|queue| queue.closed = true);
        let process = lock(&self.process).take();
        if let Some(process) = process {
            process.stop();
        }
    }
}

impl Pipes {
    fn enqueue_message(&self, message: OutgoingMessage) -> Result<()> {
        self.write_queue.update(|queue| {
            if queue.bytes > MAX_MESSAGE_BYTES {
                return Err(Error::peer("the program has stopped reading its input"));
            }
            queue.bytes += message.json.as_text().len();
            queue.messages.push(message);
            Ok(())
        })
    }

    fn write_input(&self, mut stdin: ChildStdin) {
        while let Some(messages) = self.dequeue_messages() {
            let mut lines = String::new();
            for message in &messages {
                // Skip cancelled requests, so that a call cannot run after its caller has returned.
                if message
                    .request_id
                    .is_none_or(|id| self.dispatcher.is_pending(id))
                {
                    lines.extend([&message.json.to_single_line(), "\n"]);
                }
            }
            if stdin.write_all(lines.as_bytes()).is_err() {
                return self.close_after_exit_timeout("the program closed its input");
            }
        }
    }

    /// Waits for queued messages. Returns `None` once the write queue is closed and empty.
    fn dequeue_messages(&self) -> Option<Vec<OutgoingMessage>> {
        let mut queue = self
            .write_queue
            .block_until(|queue| queue.closed || !queue.messages.is_empty());
        queue.bytes = 0;
        Some(std::mem::take(&mut queue.messages)).filter(|messages| !messages.is_empty())
    }

    fn read_output(&self, stdout: ChildStdout) {
        let result = read_lines(stdout, &self.dispatcher.cancel, |line| {
            self.handle_line(line)
        });
        self.output_ended.set();
        match result {
            Ok(()) => self.close_after_exit_timeout("the program closed its output"),
            Err(error) => self.dispatcher.close(error),
        }
    }

    fn handle_line(&self, line: Line) -> Result<()> {
        match line {
            Line::Message(message, memory) => {
                for response in self.dispatcher.dispatch_bytes(message, &memory, None) {
                    let response = OutgoingMessage::new(response, None);
                    response.memory.grow(
                        2 * response.json.as_text().len() + size_of::<OutgoingMessage>(),
                        &self.dispatcher.cancel,
                    )?;
                    self.enqueue_message(response)?;
                }
            }
            Line::Dropped {
                id: Some(id),
                error,
            } => self.dispatcher.fail_request(id, error),
            // The affected request is unknown and would never complete, so all requests fail.
            Line::Dropped { id: None, error } => return Err(error),
        }
        Ok(())
    }

    fn handle_exit(&self, error: Error) {
        // A final response may still be buffered in the pipe.
        self.output_ended.wait(&Cancel::from_timeout(DRAIN_TIMEOUT));
        self.dispatcher.close(error);
    }

    fn close_after_exit_timeout(&self, reason: &str) {
        let _ = self.dispatcher.cancel.sleep(EXIT_TIMEOUT);
        self.dispatcher.close(Error::peer(reason));
    }
}
