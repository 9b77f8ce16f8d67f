//! Runs the external converters, and maps their failures to errors.

use crate::image::MAX_FILE_BYTES;
use crate::memory::{Budget, IncrementalReservation, KeyQuota};
use crate::os::subprocess::{Limits, Workspace, find_program};
use crate::sandbox;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::redaction;
use crate::util::sync::Monitor;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(30);

/// The word boxes of 2,000 dense pages.
const MAX_OUTPUT_BYTES: usize = 256 << 20;

const MAX_CONCURRENT_CONVERTERS: usize = 4;

/// A converter's memory limit is the process's memory budget, clamped to this range.
const MIN_MEMORY_BYTES: usize = 128 << 20;
const MAX_MEMORY_BYTES: usize = 1 << 30;

#[derive(Clone, Copy)]
pub struct Program {
    format: &'static str,
    name: &'static str,
    /// The commands that install the program on Debian and on macOS.
    install_commands: [&'static str; 2],
}

pub const PDFTOTEXT: Program = Program {
    format: "PDF",
    name: "pdftotext",
    install_commands: ["apt install poppler-utils", "brew install poppler"],
};
pub const PDFTOPPM: Program = Program {
    name: "pdftoppm",
    ..PDFTOTEXT
};
pub const RSVG_CONVERT: Program = Program {
    format: "SVG",
    name: "rsvg-convert",
    install_commands: ["apt install librsvg2-bin", "brew install librsvg"],
};
pub const AVIFDEC: Program = Program {
    format: "AVIF",
    name: "avifdec",
    install_commands: ["apt install libavif-bin", "brew install libavif"],
};

pub const PANDOC: Program = Program {
    format: "docx, odt, epub and html",
    name: "pandoc",
    install_commands: ["apt install pandoc", "brew install pandoc"],
};
pub const XLSX2CSV: Program = Program {
    format: "xlsx",
    name: "xlsx2csv",
    install_commands: ["apt install xlsx2csv", "pipx install xlsx2csv"],
};

/// Returns the name of each format, or an error if one of its converters is missing.
pub fn check_formats() -> [Result<&'static str>; 5] {
    let programs: [&[Program]; 5] = [
        &[PDFTOTEXT, PDFTOPPM],
        &[RSVG_CONVERT],
        &[AVIFDEC],
        &[PANDOC],
        &[XLSX2CSV],
    ];
    programs.map(|programs| {
        programs
            .iter()
            .try_for_each(|program| program.find_executable().map(drop))?;
        Ok(programs[0].format)
    })
}

/// The keys that have a running converter.
static BUSY_KEYS: Monitor<Vec<usize>> = Monitor::new(Vec::new());

/// The right to run one converter. Their memory is outside the budget, so each key has one slot.
struct ConverterSlot(usize);

impl ConverterSlot {
    fn acquire(cancel: &Cancel) -> Result<ConverterSlot> {
        let key_id = KeyQuota::get_current_id();
        BUSY_KEYS
            .wait_until(cancel, |keys| {
                keys.len() < MAX_CONCURRENT_CONVERTERS && !keys.contains(&key_id)
            })?
            .push(key_id);
        Ok(ConverterSlot(key_id))
    }
}

impl Drop for ConverterSlot {
    fn drop(&mut self) {
        BUSY_KEYS.update(|keys| keys.retain(|key_id| *key_id != self.0));
    }
}

impl Program {
    /// Returns the same program, with errors that name `format`.
    pub fn with_format(self, format: &'static str) -> Program {
        Program { format, ..self }
    }

    /// Runs the program on `file` and returns its output. Grows `reservation` to cover the output.
    pub fn run(
        self,
        file: &[u8],
        args: &[&str],
        reservation: &mut IncrementalReservation,
        cancel: &Cancel,
    ) -> Result<Vec<u8>> {
        let mut output = self.run_to_file(file, args, cancel)?;
        let size = output
            .metadata()
            .map_or(0, |metadata| metadata.len() as usize);
        if size > MAX_FILE_BYTES {
            return Err(self.build_limit_error());
        }
        reservation.ensure_total_reserved(file.len() + size, cancel)?;
        let mut bytes = Vec::new();
        output
            .read_to_end(&mut bytes)
            .map_err(|error| self.parse_error(&error.to_string()))?;
        Ok(bytes)
    }

    /// Runs the program on `file`, and returns its output as a file without a name.
    pub fn run_to_file(self, file: &[u8], args: &[&str], cancel: &Cancel) -> Result<File> {
        let path = self.find_executable()?;
        let limits = Limits {
            timeout: TIMEOUT,
            memory_bytes: Budget::get_global()
                .get_capacity()
                .clamp(MIN_MEMORY_BYTES, MAX_MEMORY_BYTES),
            output_bytes: MAX_OUTPUT_BYTES,
        };
        let slot = ConverterSlot::acquire(cancel)?;
        let workspace = Workspace::with_input(file)?;
        let confinement = sandbox::confine_converter(&path, workspace.get_directory())?;
        let result = workspace.run_program(&path, args, &limits, confinement, cancel);
        drop(slot);
        cancel.check()?;
        match result {
            Ok((status, _)) if status.success() => {}
            // A program that exceeds the memory or output limit is terminated by a signal.
            Ok((status, _)) if status.code().is_none() => return Err(self.build_limit_error()),
            Ok((_, stderr)) => return Err(self.parse_error(&stderr)),
            Err(error) if error.kind == ErrorKind::TimedOut => return Err(self.build_limit_error()),
            Err(error) => return Err(error),
        }
        workspace.rewind_output()
    }

    fn find_executable(self) -> Result<PathBuf> {
        let Program {
            format,
            name,
            install_commands,
            ..
        } = self;
        find_program(name).ok_or_else(|| {
            Error::invalid(format!(
                "{format} needs the program {name}, which was not found"
            ))
            .with_hint(format!(
                "install it on the bridge's machine: {}",
                install_commands[usize::from(cfg!(target_os = "macos"))]
            ))
        })
    }

    fn build_limit_error(self) -> Error {
        let Program { format, name, .. } = self;
        Error::invalid(format!(
            "the {format} file takes more time, memory or output than {name} may have"
        ))
        .with_hint("send a smaller part of it, or a screenshot")
    }

    fn parse_error(self, stderr: &str) -> Error {
        let format = self.format;
        if stderr.contains("Incorrect password") {
            return Error::invalid("the PDF is locked with a password")
                .with_hint("open it, and print it to a new PDF");
        }
        if stderr.contains("Unknown input format") || stderr.contains("Unknown option --sandbox") {
            return Error::invalid(format!("the installed {} cannot read {format}", self.name))
                .with_hint("install its latest version, or save the file as PDF");
        }
        if stderr.contains("out of memory") || stderr.contains("Unable to commit") {
            return self.build_limit_error();
        }
        // "Wrong page range given: the first page (9) can not be after the last page (2)."
        if let Some((_, rest)) = stderr.split_once("after the last page (") {
            let count = rest.split(')').next().unwrap_or(rest);
            return Error::invalid(format!(
                "there is no such `page`: the PDF ends with page {count}"
            ));
        }
        // Python's traceback ends with the cause.
        let mut lines = stderr.lines();
        let line = if stderr.contains("Traceback") {
            lines.next_back()
        } else {
            lines.next()
        };
        let cause = redaction::redact_and_truncate(line.unwrap_or(""), 200);
        Error::invalid(format!("the {format} file is damaged or cut off ({cause})"))
            .with_hint("save or download it again")
    }
}
