//! Detects the format of an attached file from its bytes. Names and media types are often wrong.

use super::zip;
use crate::image::{self, ExternalFormat};
use crate::util::error::{Error, Result};
use memchr::memmem;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileFormat {
    Image,
    Pdf,
    Text,
    Mail,
    Workbook,
    /// A format that pandoc reads, by its name there.
    Pandoc(&'static str),
}

/// Only mail software writes these. Text with other headers, such as a memo or YAML, stays text.
const MAIL_HEADERS: [&str; 5] = [
    "content-transfer-encoding:",
    "delivered-to:",
    "mime-version:",
    "message-id:",
    "return-path:",
];

impl FileFormat {
    pub fn detect(file: &[u8]) -> Result<FileFormat> {
        let prefix = &file[..file.len().min(8 << 10)];
        let (start, _, _) = encoding_rs::UTF_8.decode(prefix);
        let start = start.trim_start().to_ascii_lowercase();
        let is_binary = start.contains('\0');
        let is_markup = start.starts_with('<');
        match file {
            [] => Err(Error::invalid("the file is empty").with_hint("save it again")),
            [b'P', b'K', 3, 4, ..] => detect_zip_format(file),
            [0xD0, 0xCF, 0x11, 0xE0, ..] => Err(Error::invalid(
                "the file is in an old Office format, or is locked with a password",
            )
            .with_hint("save it as .docx, .xlsx or PDF, without a password")),
            _ if start.starts_with("%pdf-") => Ok(FileFormat::Pdf),
            _ if is_markup && image::is_html(file) => Ok(FileFormat::Pandoc("html")),
            _ if is_mail(&start) => Ok(FileFormat::Mail),
            // Source code may mention the signature of an SVG or a PDF.
            _ => match ExternalFormat::detect_format(file) {
                Some(ExternalFormat::Pdf) if file.trim_ascii_end().ends_with(b"%%EOF") => {
                    Ok(FileFormat::Pdf)
                }
                Some(ExternalFormat::Svg)
                    if is_markup && file.trim_ascii_end().ends_with(b"svg>") =>
                {
                    Ok(FileFormat::Image)
                }
                Some(ExternalFormat::Avif) => Ok(FileFormat::Image),
                _ if image::has_image_signature(file) => Ok(FileFormat::Image),
                _ if is_binary => Err(build_unknown_format_error()),
                _ => Ok(FileFormat::Text),
            },
        }
    }
}

fn detect_zip_format(file: &[u8]) -> Result<FileFormat> {
    zip::get_directory(file).ok_or_else(|| {
        Error::invalid("the file is damaged or cut off").with_hint("save or download it again")
    })?;
    let has_entry = |name: &str| zip::has_entry(file, name);
    // OpenDocument stores its media type, uncompressed, as the first entry.
    let has_type =
        |name: &str| memmem::find(&file[..file.len().min(200)], name.as_bytes()).is_some();
    Ok(match () {
        () if has_entry("word/document") => FileFormat::Pandoc("docx"),
        () if has_entry("ppt/presentation.xml") => FileFormat::Pandoc("pptx"),
        () if has_entry("xl/workbook.xml") => FileFormat::Workbook,
        () if has_entry("META-INF/container.xml") => FileFormat::Pandoc("epub"),
        () if has_type("opendocument.text") => FileFormat::Pandoc("odt"),
        () => return Err(build_unknown_format_error()),
    })
}

/// Returns true if the lowercase `start` of a file is the header of an Internet message.
fn is_mail(start: &str) -> bool {
    let header = Vec::from_iter(start.lines().take_while(|line| !line.is_empty()));
    let has_field = |name: &str| header.iter().any(|line| line.starts_with(name));
    let first_name = start.split_once(':').map_or("", |(name, _)| name);
    first_name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        && (has_field("from:") || has_field("received: "))
        && (has_field("received: from ") || MAIL_HEADERS.iter().any(|name| has_field(name)))
}

fn build_unknown_format_error() -> Error {
    Error::invalid("the file is in no supported format")
        .with_hint("send text, mail, an image, PDF, .docx, .xlsx, .pptx, .odt, .epub or .html")
}

#[test]
fn format_follows_the_content() {
    for (file, expected) in [
        (&b"a,b\r\n1,2"[..], Some(FileFormat::Text)),
        (b"\xFF\xFEa\0,\0b\0", Some(FileFormat::Text)),
        (
            b"let icon = '<svg></svg>'; // %PDF-1.7",
            Some(FileFormat::Text),
        ),
        (
            b"From: a@b.example\nTo: c@d.example\nMessage-ID: <1@b>\n\nText",
            Some(FileFormat::Mail),
        ),
        (
            b"from: Berlin\nto: Rome\ndate: May\nprice: 49",
            Some(FileFormat::Text),
        ),
        (b"\n<!DOCTYPE html><p>Hi", Some(FileFormat::Pandoc("html"))),
        (b"<svg></svg>\n", Some(FileFormat::Image)),
        (b"\x89PNG\r\n\x1a\n\0", Some(FileFormat::Image)),
        (b"\x7fELF\0\0", None),
        (b"PK\x03\x04", None),
    ] {
        assert_eq!(
            FileFormat::detect(file).ok(),
            expected,
            "{}",
            file.escape_ascii()
        );
    }
}
