//! SIGTERM, SIGINT and SIGHUP, delivered to an ordinary thread.
//!
//! The handler writes each signal to a pipe (the self-pipe trick). Blocking the signals for
//! `sigwait` instead would leave them blocked in child processes.

use crate::util::error::{Error, ErrorKind, Result};
use std::io::{self, PipeReader, Read};
use std::os::fd::IntoRawFd;
use std::ptr;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Terminate,
    Interrupt,
    Reload,
}

pub struct Signals(PipeReader);

static PIPE_WRITER: AtomicI32 = AtomicI32::new(-1);

impl Signals {
    /// Installs the handler. Afterwards these signals no longer terminate the process.
    pub fn install_handler() -> Result<Signals> {
        let (reader, writer) = io::pipe().map_err(|error| {
            Error::new(
                ErrorKind::Internal,
                format!("cannot create the signal pipe: {error}"),
            )
        })?;
        PIPE_WRITER.store(writer.into_raw_fd(), Relaxed);
        for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
            // SAFETY: the handler performs only one async-signal-safe write.
            unsafe { libc::signal(signal, handle_signal as *const () as libc::sighandler_t) };
        }
        Ok(Signals(reader))
    }

    /// Blocks until the next signal.
    pub fn wait(&mut self) -> Signal {
        let mut byte = [0];
        if self.0.read_exact(&mut byte).is_err() {
            return Signal::Terminate;
        }
        match i32::from(byte[0]) {
            libc::SIGHUP => Signal::Reload,
            libc::SIGINT => Signal::Interrupt,
            _ => Signal::Terminate,
        }
    }
}

extern "C" fn handle_signal(signal: libc::c_int) {
    let byte = signal as u8;
    // SAFETY: `write` is async-signal-safe, and reads one byte from a live variable.
    unsafe { libc::write(PIPE_WRITER.load(Relaxed), ptr::from_ref(&byte).cast(), 1) };
}
