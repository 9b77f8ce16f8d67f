//! Decodes a region of a PNG into planes, a row at a time. Rows below it are never read.

use std::io::Cursor;

use png::{Decoder, DecodingError, Transformations};

use super::geometry::Rect;
use super::plane::Plane;
use crate::os::allocator::prefault_pages;

/// Returns the planes of `region`, one for each channel, or `None` for an interlaced PNG.
pub fn decode_region(file: &[u8], region: Rect) -> Result<Option<Vec<Plane>>, DecodingError> {
    let mut decoder = Decoder::new(Cursor::new(file));
    decoder.set_transformations(Transformations::normalize_to_color8());
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let mut reader = decoder.read_info()?;
    if reader.info().interlaced {
        return Ok(None);
    }
    let channels = reader.output_color_type().0.samples();
    let mut planes = Plane::create_channels(region.get_size(), channels);
    for plane in &mut planes {
        plane.origin = (region.left, region.top);
        prefault_pages(&mut plane.samples);
    }
    let mut row = vec![0; reader.info().width as usize * channels];
    for y in 0..region.top + region.height {
        if reader.read_row(&mut row)?.is_none() {
            return Ok(None);
        }
        if let Some(row_index) = y.checked_sub(region.top) {
            let pixels = &row[region.left * channels..][..region.width * channels];
            Plane::write_pixels(&mut planes, row_index * region.width, pixels);
        }
    }
    Ok(Some(planes))
}
