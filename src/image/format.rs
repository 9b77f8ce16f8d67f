//! Detects a file's format from its signature, and builds the errors for unreadable files.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use memchr::memmem;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Format {
    Jpeg,
    Png,
    WebP,
    Gif,
    Bmp,
    Tiff,
    Ico,
    /// The output format of pdftoppm.
    Ppm,
    #[cfg(feature = "heic")]
    Heic,
}

/// The formats that an external program must rasterize.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum ExternalFormat {
    Pdf,
    Svg,
    Avif,
}

impl ExternalFormat {
    pub fn detect_format(file: &[u8]) -> Option<ExternalFormat> {
        match parse_brands(file) {
            Some(brands) => has_brand(brands, [b"avif", b"avis"]).then_some(ExternalFormat::Avif),
            None if Format::detect_format(file).is_ok() => None,
            None if contains_in_prefix(file, "%pdf-", 4 << 10) => Some(ExternalFormat::Pdf),
            // A license comment may precede the root element.
            None => (contains_in_prefix(file, "<svg", 64 << 10) && !is_html(file))
                .then_some(ExternalFormat::Svg),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ImageKind {
    /// An image in a camera format, which has no pixel-exact detail to preserve.
    Photo,
    /// Possibly a screenshot or a diagram, which may contain small text.
    Graphic,
}

impl Format {
    pub fn detect_format(file: &[u8]) -> Result<Format, String> {
        if let Some(brands) = parse_brands(file) {
            return detect_format_from_brands(brands);
        }
        match file {
            [b'P', b'6', b'\n', ..] => Ok(Format::Ppm),
            [] => Err("the file is empty; check that it was saved or downloaded in full".into()),
            [0xFF, 0xD8, 0xFF, ..] => Ok(Format::Jpeg),
            [0x89, b'P', b'N', b'G', ..] => Ok(Format::Png),
            [
                b'R',
                b'I',
                b'F',
                b'F',
                _,
                _,
                _,
                _,
                b'W',
                b'E',
                b'B',
                b'P',
                ..,
            ] => Ok(Format::WebP),
            [b'G', b'I', b'F', b'8', ..] => Ok(Format::Gif),
            // Text may also begin with "BM", but has no zero bytes in the header size field.
            [b'B', b'M', ..] if file.get(15..18) == Some(&[0; 3]) => Ok(Format::Bmp),
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Ok(Format::Tiff),
            [0, 0, 1, 0, ..] => Ok(Format::Ico),
            [0xFF, 0x0A, ..] | [0, 0, 0, 12, b'J', b'X', b'L', ..] => {
                Err(build_unsupported_error("JPEG XL", "djxl in.jxl out.png"))
            }
            _ => Err(build_unknown_format_error(file)),
        }
    }

    fn get_name(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    /// Runs `job` and converts a panic to an error, so that a codec bug fails only one call.
    pub fn catch_panic<T>(self, job: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
        catch_unwind(AssertUnwindSafe(job))
            .unwrap_or_else(|_| Err(self.build_decode_error("the decoder failed")))
    }

    pub fn build_truncation_error(self) -> String {
        let name = self.get_name();
        format!("the {name} file is cut off; copy or download it again")
    }

    pub fn build_decode_error(self, cause: impl Display) -> String {
        let name = self.get_name();
        let extension = name.to_lowercase();
        format!(
            "the {name} file is cut off, damaged or of a kind that cannot be read ({cause}); \
             if it opens elsewhere, convert it first: magick in.{extension} out.png"
        )
    }
}

pub fn build_unsupported_error(kind: &str, command: &str) -> String {
    format!("{kind} cannot be read; convert it first: {command}")
}

/// Returns the brands in the `ftyp` box of the container that HEIC, AVIF and video files share.
fn parse_brands(file: &[u8]) -> Option<&[u8]> {
    let [0, 0, 0, size, b'f', b't', b'y', b'p', rest @ ..] = file else {
        return None;
    };
    Some(&rest[..rest.len().min(usize::from(size.saturating_sub(8)))])
}

fn has_brand(brands: &[u8], names: [&[u8; 4]; 2]) -> bool {
    brands
        .as_chunks()
        .0
        .iter()
        .any(|brand| names.contains(&brand))
}

fn detect_format_from_brands(brands: &[u8]) -> Result<Format, String> {
    if !has_brand(brands, [b"heic", b"heix"]) && !has_brand(brands, [b"mif1", b"msf1"]) {
        return Err(build_unsupported_error(
            "video",
            "ffmpeg -i in.mp4 -frames:v 1 out.png",
        ));
    }
    #[cfg(feature = "heic")]
    return Ok(Format::Heic);
    #[cfg(not(feature = "heic"))]
    Err(refusal("in this build, HEIC", "magick in.heic out.jpg"))
}

/// Returns true if the first `within_bytes` of `file` contain `text`, ignoring ASCII case. `text`
/// must be lowercase.
fn contains_in_prefix(file: &[u8], text: &str, within_bytes: usize) -> bool {
    let head = file[..file.len().min(within_bytes)].to_ascii_lowercase();
    memmem::find(&head, text.as_bytes()).is_some()
}

pub fn is_html(file: &[u8]) -> bool {
    ["<!doctype html", "<html"]
        .iter()
        .any(|tag| contains_in_prefix(file, tag, 4 << 10))
}

fn build_unknown_format_error(file: &[u8]) -> String {
    if is_html(file) {
        "this is a web page (HTML), not an image; give the address of the image itself".into()
    } else {
        let heic = if cfg!(feature = "heic") { "HEIC, " } else { "" };
        let formats = format!("JPEG, PNG, WebP, {heic}GIF, BMP, TIFF, ICO, AVIF, SVG or PDF");
        format!("this is not an image in a known format; send {formats}")
    }
}
