//! A child process, with its exit status and its stderr tail, which usually explains a crash.

pub use super::group::ChildCommand;
use super::group::ProcessGroup;
use crate::log;
use crate::memory::threads;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use crate::util::sync::{Latch, Monitor, lock};
use crate::util::{redaction, text};
use std::io::{self, Read};
use std::process::{ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The timeout for a child to exit after stdin is closed, and again after SIGTERM.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// The timeout for draining a pipe after the child exits. EOF may never arrive, since a grandchild
/// process can keep the pipe open.
pub const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

/// The size of the stderr tail that is included in an error message.
const STDERR_TAIL_BYTES: usize = 1000;

/// Longer lines are truncated.
const MAX_STDERR_LINE_BYTES: usize = 2 * redaction::MAX_SECRET_BYTES;

/// A running child process. Dropping it kills the process and its descendants.
pub struct Process {
    /// `Some` if the command configured a pipe, until the caller takes it.
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildStdout>,
    group: ProcessGroup,
    exit_status: Arc<Monitor<Option<ExitStatus>>>,
    stderr_tail: Arc<StderrTail>,
}

impl Process {
    /// Spawns `child_command`. When it exits, calls `on_exit` on another thread with the exit as an
    /// error.
    pub fn spawn(
        mut child_command: ChildCommand,
        on_exit: impl FnOnce(Error) + Send + 'static,
    ) -> Result<Process> {
        child_command.command.stderr(Stdio::piped());
        let (mut child, group) = ProcessGroup::spawn(&mut child_command)
            .map_err(|error| build_spawn_error(&child_command.command, &error))?;
        let program = child_command
            .command
            .get_program()
            .to_string_lossy()
            .into_owned();
        // The command owns a copy of the reaper's socket, which would delay its EOF.
        drop(child_command);
        let process = Process {
            stdin: child.stdin.take(),
            stdout: child.stdout.take(),
            group,
            exit_status: Arc::default(),
            stderr_tail: Arc::default(),
        };

        if let Some(pipe) = child.stderr.take() {
            let stderr = process.stderr_tail.clone();
            threads::spawn("child-stderr", move || stderr.drain_pipe(pipe, &program))?;
        }

        let stderr = process.stderr_tail.clone();
        let exit_status = process.exit_status.clone();
        threads::spawn("child-exit", move || {
            let status = child.wait().unwrap_or_default();
            stderr.closed.wait(&Cancel::from_timeout(DRAIN_TIMEOUT));
            exit_status.update(|exit_status| *exit_status = Some(status));
            on_exit(stderr.attach_to_error(Error::peer(format!("the program ended ({status})"))));
        })?;
        Ok(process)
    }

    pub fn wait(&self, cancel: &Cancel) -> Result<ExitStatus> {
        self.exit_status.wait_for(cancel, |status| *status)
    }

    /// Stops a process whose stdin is closed: waits, sends SIGTERM, waits, then sends SIGKILL.
    ///
    /// MCP 2025-11-25, Lifecycle, "Shutdown".
    pub fn stop(self) {
        if self.wait(&Cancel::from_timeout(EXIT_TIMEOUT)).is_err() {
            self.group.terminate();
            let _ = self.wait(&Cancel::from_timeout(EXIT_TIMEOUT));
        }
    }

    /// Returns the tail of the process's stderr.
    pub fn get_stderr_tail(&self) -> String {
        lock(&self.stderr_tail.text).get_tail()
    }

    /// Returns `error` with the tail of the process's stderr attached.
    pub fn attach_stderr(&self, error: Error) -> Error {
        self.stderr_tail.attach_to_error(error)
    }
}

fn build_spawn_error(command: &Command, error: &io::Error) -> Error {
    // A missing working directory causes the same OS error as a missing program.
    if let Some(directory) = command.get_current_dir()
        && !directory.is_dir()
    {
        return Error::peer(format!(
            "the working directory {} does not exist; correct `cwd`",
            directory.display()
        ));
    }
    let program = command.get_program().to_string_lossy();
    if error.kind() != io::ErrorKind::NotFound {
        return Error::peer(format!("cannot start {program:?}: {error}"));
    }
    let package = match &*program {
        "npx" | "npm" | "node" => "Node.js",
        "uvx" | "uv" => "uv",
        _ => "it",
    };
    Error::peer(format!("the program {program:?} was not found"))
        .with_hint(format!("install {package}, or give its full path"))
}

#[derive(Default)]
struct StderrTail {
    text: Mutex<StderrText>,
    closed: Latch,
}

/// Secrets are redacted line by line, before truncation.
#[derive(Default)]
struct StderrText {
    complete_lines: String,
    partial_line: Vec<u8>,
}

impl StderrTail {
    /// Reads `pipe` until EOF. A child blocks if its stderr is not drained.
    fn drain_pipe(&self, mut pipe: impl Read, program: &str) {
        let mut buffer = [0; 4 << 10];
        while let Ok(count @ 1..) = pipe.read(&mut buffer) {
            for chunk in buffer[..count].split_inclusive(|&byte| byte == b'\n') {
                let mut text = lock(&self.text);
                if text.partial_line.len() < MAX_STDERR_LINE_BYTES {
                    text.partial_line.extend(chunk);
                }
                if chunk.ends_with(b"\n") {
                    log!(
                        Debug,
                        "{program} stderr: {}",
                        text::decode_utf8_lossy(&text.partial_line).trim_end()
                    );
                    text.complete_lines = text.get_tail() + "\n";
                    text.partial_line.clear();
                }
            }
        }
        self.closed.set();
    }

    fn attach_to_error(&self, error: Error) -> Error {
        let stderr = text::filter_non_empty(lock(&self.text).get_tail().trim()).map(Box::from);
        Error { stderr, ..error }
    }
}

impl StderrText {
    fn get_tail(&self) -> String {
        let line = text::strip_ansi_escapes(&text::decode_utf8_lossy(&self.partial_line));
        let line = redaction::redact_and_truncate(line.trim_end(), MAX_STDERR_LINE_BYTES / 2);
        text::get_suffix(&format!("{}{line}", self.complete_lines), STDERR_TAIL_BYTES).into()
    }
}
