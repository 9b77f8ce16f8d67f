//! Converts the bytes of a file into an image that a vision model accepts.
//!
//! The output matches what a viewer displays: upright, opaque and in sRGB, as an 8-bit PNG or JPEG
//! without metadata. A file is decoded in its stored orientation. Each request crops and downscales
//! first, so that rotation and color conversion process the fewest pixels.
//!
//! Invariant: this module performs no I/O and is stateless. Errors are user-facing messages.

mod color;
mod container;
mod decode;
mod encode;
mod file;
mod format;
mod geometry;
mod jpeg;
mod plane;
mod png;
mod render;
#[cfg(test)]
mod tests;
mod view;

use base64::prelude::{BASE64_STANDARD, Engine};

pub use decode::{DecodedImage, MemoryEstimate, OpenedImage};
use encode::MAX_ENCODED_BYTES;
pub use file::{LoadedSource, Source};
use format::Format;
pub use format::{ExternalFormat, is_html};
pub use geometry::Crop;
use render::MIN_SIDE;
pub use view::{Detail, MAX_TILES, View};

/// The maximum size of an input file.
pub const MAX_FILE_BYTES: usize = 50_000_000;

const FIRST_FRAME_NOTE: &str = "The file holds several pages or frames; only the first was seen.";
const MISSING_DATA_NOTE: &str = "The file appears to be damaged: its end is flat gray.";

/// A PNG or JPEG that is ready to send.
pub struct EncodedImage {
    pub mime: &'static str,
    pub bytes: Vec<u8>,
    /// A notice, set if part of the content is missing.
    pub note: Option<&'static str>,
}

impl EncodedImage {
    pub fn to_data_url(&self) -> String {
        let mut url = format!("data:{};base64,", self.mime);
        BASE64_STANDARD.encode_string(&self.bytes, &mut url);
        url
    }
}

/// Returns true if `file` begins like a raster image that `open_source` reads.
pub fn has_image_signature(file: &[u8]) -> bool {
    Format::detect_format(file).is_ok_and(|format| format != Format::Ppm)
}

pub fn check_file_size(bytes: usize) -> Result<(), String> {
    if bytes <= MAX_FILE_BYTES {
        Ok(())
    } else {
        Err(build_file_size_error())
    }
}

pub fn build_file_size_error() -> String {
    let megabytes = MAX_FILE_BYTES / 1_000_000;
    format!("the file is larger than the limit of {megabytes} MB; shrink it first")
}

/// Parses the headers of `source`, which determine the memory needed for decoding.
pub fn open_source(source: &Source) -> Result<OpenedImage<'_>, String> {
    check_file_size(source.get_file_size())?;
    let format = Format::detect_format(source.bytes())?;
    format.catch_panic(|| OpenedImage::new(format, source))
}

/// Encodes `view` for a model. `decoded` must come from `source` and cover the region of `view`.
pub fn encode_view(
    decoded: &DecodedImage,
    source: &Source,
    view: View,
) -> Result<EncodedImage, String> {
    let (region, size) = view.compute_region(decoded.size, decoded.rotation, decoded.kind)?;
    let is_unchanged = size == decoded.size && size.0.min(size.1) >= MIN_SIDE;
    let (mime, bytes) = match &decoded.original {
        Some(original) if is_unchanged && original.len() <= MAX_ENCODED_BYTES => {
            (original.mime, original.copy_from(source.bytes()))
        }
        _ => Format::detect_format(source.bytes())?.catch_panic(|| {
            encode::encode_image(&render::render_region(decoded, region, size)?, decoded.kind)
        })?,
    };
    let note = decoded.has_more_frames.then_some(FIRST_FRAME_NOTE);
    let note = note.or(decoded.ends_in_filler().then_some(MISSING_DATA_NOTE));
    Ok(EncodedImage { mime, bytes, note })
}
