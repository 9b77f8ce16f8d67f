//! Terminal input and output. Color is used only if the stream is a terminal.

use crate::codec::json::Json;
use crate::util::error::{Error, Result};
use crate::util::text::escape_controls;
use std::io::{self, IsTerminal, Write};

/// The values are ANSI SGR codes.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain = 0,
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

pub fn read_stdin() -> Result<String> {
    io::read_to_string(io::stdin())
        .map_err(|error| Error::invalid(format!("cannot read stdin: {error}")))
}

/// Prints `json` as one line. JSON allows DEL and the C1 controls unescaped in strings, and a
/// terminal would execute them, so they are written as `\u` escapes.
pub fn print_json(json: &Json) {
    let mut line = String::new();
    for c in json.to_single_line().chars() {
        match c {
            '\u{7f}'..='\u{9f}' => line += &format!("\\u{:04x}", c as u32),
            _ => line.push(c),
        }
    }
    write_stdout(&(line + "\n"));
}

/// Prints `text`, with control characters escaped if stdout is a terminal.
pub fn print(text: &str) {
    print_styled(Style::Plain, text);
}

/// Ignores write errors, whereas `print!` panics on a closed pipe.
fn write_stdout(text: &str) {
    let mut stdout = io::stdout();
    let _ = stdout.write_all(text.as_bytes());
    let _ = stdout.flush();
}

pub fn eprint(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

pub fn print_styled(style: Style, text: &str) {
    write_stdout(&apply_style(&io::stdout(), style, text));
}

pub fn eprint_styled(style: Style, text: &str) {
    eprint(&apply_style(&io::stderr(), style, text));
}

pub fn print_error(error: &Error) {
    eprint_styled(Style::Red, "error:");
    eprint_styled(Style::Plain, &format!(" {error}\n"));
}

/// Applies `style` if `stream` is a terminal, and escapes control characters, because `text` may be
/// untrusted.
fn apply_style(stream: &impl IsTerminal, style: Style, text: &str) -> String {
    if !stream.is_terminal() {
        return text.into();
    }
    let text = escape_controls(text, &['\n', '\t']);
    let is_color_disabled = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if style == Style::Plain || is_color_disabled {
        return text;
    }
    format!("\x1b[{}m{text}\x1b[0m", style as u8)
}
