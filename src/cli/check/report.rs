//! The results of `flybridge check`. Text is printed incrementally, and JSON at the end.

use crate::cli::invocation::{Outcome, OutputFormat};
use crate::cli::terminal;
use crate::cli::terminal::Style;
use crate::codec::json::Json;
use crate::object;
use crate::util::redaction;
use std::fmt::Display;

pub struct Report {
    format: OutputFormat,
    results: Vec<Json<'static>>,
    error_count: usize,
}

impl Report {
    pub fn new(format: OutputFormat) -> Report {
        Report {
            format,
            results: Vec::new(),
            error_count: 0,
        }
    }

    pub fn add_success(&mut self, subject: &str, message: impl Display) {
        self.add_result("ok", Style::Green, subject, &message.to_string());
    }

    /// Reports a condition that does not prevent the bridge from working.
    pub fn add_note(&mut self, subject: &str, message: impl Display) {
        self.add_result("note", Style::Yellow, subject, &message.to_string());
    }

    pub fn add_error(&mut self, subject: &str, message: impl Display) {
        self.error_count += 1;
        self.add_result("fault", Style::Red, subject, &message.to_string());
    }

    pub fn print_summary(self) -> Outcome {
        let succeeded = self.error_count == 0;
        match (self.format, self.error_count) {
            (OutputFormat::Json, _) => {
                terminal::print_json(&object! {"ok": succeeded, "checks": self.results});
            }
            (OutputFormat::Text, 0) => terminal::print("\nNo errors.\n"),
            (OutputFormat::Text, 1) => terminal::print("\n1 error.\n"),
            (OutputFormat::Text, count) => terminal::print(&format!("\n{count} errors.\n")),
        }
        Outcome::from_success(succeeded)
    }

    fn add_result(&mut self, status: &str, style: Style, subject: &str, message: &str) {
        let message = redaction::redact_secrets(message);
        match self.format {
            OutputFormat::Json => {
                self.results
                    .push(object! {"subject": subject, "verdict": status, "message": message});
            }
            OutputFormat::Text => {
                // `fault` is the public JSON value for an error.
                let label = if status == "fault" { "error" } else { status };
                let indented = message.replace('\n', "\n       ");
                terminal::print_styled(style, &format!("{label:<6}"));
                terminal::print_styled(Style::Plain, &format!(" {subject}: {indented}\n"));
            }
        }
    }
}
