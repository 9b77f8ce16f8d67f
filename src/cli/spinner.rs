//! A progress indicator: a terminal line that shows the seconds since the last output.

use super::terminal;
use super::terminal::Style;
use crate::util::cancel::Cancel;
use crate::util::clock::Instant;
use crate::util::sync::Monitor;
use std::io::{self, IsTerminal};
use std::time::Duration;

/// The spinner appears only after this long without output.
const DISPLAY_DELAY: Duration = Duration::from_secs(1);

const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Spinner(Monitor<SpinnerState>);

struct SpinnerState {
    last_output_at: Instant,
    cursor: Cursor,
    has_stopped: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Cursor {
    OnEmptyLine,
    OnSpinner,
    /// The spinner is not drawn, because it would overwrite the text on this line.
    AfterText,
}

/// Runs `task`, and shows `label` and the elapsed time on stderr if it is slow.
pub fn run_with_progress<T>(label: &str, task: impl FnOnce() -> T) -> T {
    run_with_spinner(label, |_| task())
}

/// Like [`run_with_progress`], for a `task` that writes output, which must use [`Spinner::write`].
pub fn run_with_spinner<T>(label: &str, task: impl FnOnce(&Spinner) -> T) -> T {
    let spinner = Spinner(Monitor::new(SpinnerState {
        last_output_at: Instant::now(),
        cursor: Cursor::OnEmptyLine,
        has_stopped: false,
    }));
    std::thread::scope(|scope| {
        // The scope joins the drawing thread, which must stop even if `task` panics.
        let _stop = StopOnDrop(&spinner);
        if io::stderr().is_terminal() {
            scope.spawn(|| spinner.draw_until_stopped(label));
        }
        task(&spinner)
    })
}

impl Spinner {
    /// Erases the spinner, and calls `print` with `text`.
    pub fn write(&self, text: &str, print: impl FnOnce(&str)) {
        let mut state = self.0.lock();
        state.erase_line();
        print(text);
        state.last_output_at = Instant::now();
        state.cursor = if text.ends_with('\n') {
            Cursor::OnEmptyLine
        } else {
            Cursor::AfterText
        };
    }

    fn draw_until_stopped(&self, label: &str) {
        let _ = self.0.wait_for(&Cancel::default(), |state| {
            if state.has_stopped {
                return Some(());
            }
            state.draw_line(label);
            None
        });
    }
}

impl SpinnerState {
    fn draw_line(&mut self, label: &str) {
        let idle_time = self.last_output_at.elapsed();
        if self.cursor == Cursor::AfterText || idle_time <= DISPLAY_DELAY {
            return;
        }
        terminal::eprint(CLEAR_LINE);
        // Returns the cursor to column 0, so that a log line overwrites the spinner.
        terminal::eprint_styled(Style::Dim, &format!("{label}… {} s", idle_time.as_secs()));
        terminal::eprint("\r");
        self.cursor = Cursor::OnSpinner;
    }

    fn erase_line(&mut self) {
        if self.cursor == Cursor::OnSpinner {
            terminal::eprint(CLEAR_LINE);
            self.cursor = Cursor::OnEmptyLine;
        }
    }
}

struct StopOnDrop<'a>(&'a Spinner);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        let Spinner(state) = self.0;
        state.update(|state| {
            state.erase_line();
            state.has_stopped = true;
        });
    }
}
