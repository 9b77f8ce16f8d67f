//! Extracts the text of an attached file, by its format.

use super::format::FileFormat;
use super::text::{ExtractedText, decode_text};
use super::{mail, office, pdf, workbook};
use crate::memory::IncrementalReservation;
use crate::util::cancel::Cancel;
use crate::util::error::Result;

/// The file, its text at up to three bytes for each of its own, and the cached copy of the text.
const TEXT_COPIES: usize = 4;

pub fn extract_text(
    file: &[u8],
    format: FileFormat,
    reservation: &mut IncrementalReservation,
    cancel: &Cancel,
) -> Result<ExtractedText> {
    if matches!(format, FileFormat::Text | FileFormat::Mail) {
        reservation.ensure_total_reserved(TEXT_COPIES * file.len(), cancel)?;
    }
    match format {
        FileFormat::Image => Ok(ExtractedText::default()),
        FileFormat::Text => Ok(decode_text(file)),
        FileFormat::Pdf => pdf::extract_text(file, reservation, cancel),
        FileFormat::Mail => mail::extract_text(file, reservation, cancel),
        FileFormat::Workbook => workbook::extract_sheets(file, reservation, cancel),
        FileFormat::Pandoc(name) => office::extract_markdown(file, name, reservation, cancel),
    }
}
