//! Extracts the headers and the body of a mail message, and names its attachments.

use super::office;
use super::text::ExtractedText;
use crate::memory::IncrementalReservation;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use crate::util::text::decode_utf8_lossy;
use mailparse::{DispositionType, MailHeaderMap, MailParseError, ParsedMail};

const SHOWN_HEADERS: [&str; 6] = ["From", "To", "Cc", "Reply-To", "Date", "Subject"];

/// The parser takes memory for each line of a header, and for each part.
const LINE_BYTES: usize = 64;

pub fn extract_text(
    file: &[u8],
    reservation: &mut IncrementalReservation,
    cancel: &Cancel,
) -> Result<ExtractedText> {
    let line_count = memchr::memchr_iter(b'\n', file).count();
    reservation.ensure_reserved(4 * file.len() + LINE_BYTES * line_count, cancel)?;
    let mail = mailparse::parse_mail(file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file))
        .map_err(build_parse_error)?;
    let mut text = String::new();
    for name in SHOWN_HEADERS {
        for value in mail.headers.get_all_values(name) {
            text += &format!("{name}: {value}\n");
        }
    }
    let (mut skipped_names, mut stack) = (Vec::new(), vec![&mail]);
    while let Some(part) = stack.pop() {
        let disposition = part.get_content_disposition();
        let is_body = disposition.disposition != DispositionType::Attachment;
        let body = match &*part.ctype.mimetype {
            "multipart/alternative" if !part.subparts.is_empty() => {
                let is_plain = |part: &&ParsedMail| {
                    part.ctype.mimetype == "text/plain"
                        && part.get_body().is_ok_and(|body| !body.trim().is_empty())
                };
                stack.extend(part.subparts.iter().find(is_plain).or(part.subparts.last()));
                continue;
            }
            _ if !part.subparts.is_empty() => {
                stack.extend(part.subparts.iter().rev());
                continue;
            }
            "text/html" if is_body => {
                let html = decode_body(part)?;
                office::extract_markdown(html.as_bytes(), "html", reservation, cancel)?.text
            }
            media_type if is_body && media_type.starts_with("text/") => decode_body(part)?,
            media_type => {
                let name = disposition
                    .params
                    .get("filename")
                    .or(part.ctype.params.get("name"));
                skipped_names.push(format!("{:?}", name.map_or(media_type, |name| name)));
                continue;
            }
        };
        text += &format!("\n{}\n", body.trim().replace("\r\n", "\n"));
    }
    let note = format!(
        "Its attachments were not read: {}.",
        skipped_names.join(", ")
    );
    let notes = Vec::from_iter((!skipped_names.is_empty()).then_some(note));
    Ok(ExtractedText { text, notes })
}

/// UTF-8 includes ASCII, which is the default charset.
fn decode_body(part: &ParsedMail) -> Result<String> {
    if part.ctype.charset.eq_ignore_ascii_case("us-ascii") {
        part.get_body_raw()
            .map(|bytes| decode_utf8_lossy(&bytes).into_owned())
    } else {
        part.get_body()
    }
    .map_err(build_parse_error)
}

fn build_parse_error(error: MailParseError) -> Error {
    Error::invalid(format!("the mail file is damaged ({error})")).with_hint("save it again")
}
