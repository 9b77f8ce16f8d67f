//! Encodes pixels as a PNG or JPEG within the size limit.

use image::codecs::png::{CompressionType, FilterType, PngEncoder};
use image::{ExtendedColorType, ImageEncoder};
use jpeg_encoder::{ChromaSubsamplingMethod, ColorType, Encoder, ImageBuffer, JpegColorType};

use super::color::ColorModel;
use super::format::ImageKind;
use super::render::Pixels;

/// The maximum encoded image size. As base64, it fits in a 4 MB request body with a prompt.
pub const MAX_ENCODED_BYTES: usize = 2_900_000;

/// Returns the MIME type and the encoded file. Graphics are lossless if they fit, to preserve text.
pub fn encode_image(pixels: &Pixels, kind: ImageKind) -> Result<(&'static str, Vec<u8>), String> {
    if kind == ImageKind::Graphic {
        let file = encode_png(pixels).map_err(|error| format!("cannot write a PNG: {error}"))?;
        if file.len() <= MAX_ENCODED_BYTES {
            return Ok(("image/png", file));
        }
    }
    for quality in [85, 70, 40, 15] {
        let file = encode_jpeg(pixels, quality)
            .map_err(|error| format!("cannot write a JPEG: {error}"))?;
        if file.len() <= MAX_ENCODED_BYTES {
            return Ok(("image/jpeg", file));
        }
    }
    Err("the image does not compress enough to be sent; crop it, or ask for low detail".into())
}

fn encode_png(pixels: &Pixels) -> image::ImageResult<Vec<u8>> {
    let color_type = match pixels.model {
        ColorModel::Gray => ExtendedColorType::L8,
        ColorModel::Rgb => ExtendedColorType::Rgb8,
        ColorModel::YCbCr => unreachable!("only photos are in YCbCr"),
    };
    let (width, height) = pixels.size;
    let mut file = Vec::new();
    PngEncoder::new_with_quality(&mut file, CompressionType::Fast, FilterType::Adaptive)
        .write_image(&pixels.layers[0], width as u32, height as u32, color_type)?;
    Ok(file)
}

fn encode_jpeg(pixels: &Pixels, quality: u8) -> Result<Vec<u8>, jpeg_encoder::EncodingError> {
    let mut file = Vec::new();
    let mut encoder = Encoder::new(&mut file, quality);
    // The default samples one pixel in four, and can miss the color of a thin line.
    encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Average);
    let (first, width, height) = (&pixels.layers[0], pixels.width(), pixels.height());
    match pixels.model {
        ColorModel::Gray => encoder.encode(first, width, height, ColorType::Luma)?,
        ColorModel::Rgb => encoder.encode(first, width, height, ColorType::Rgb)?,
        ColorModel::YCbCr => encoder.encode_image(pixels)?,
    }
    Ok(file)
}

/// Supplies YCbCr planes. The encoder is also planar, so rows are copied without conversion.
impl ImageBuffer for &Pixels<'_> {
    fn get_jpeg_color_type(&self) -> JpegColorType {
        JpegColorType::Ycbcr
    }

    fn width(&self) -> u16 {
        self.size.0 as u16
    }

    fn height(&self) -> u16 {
        self.size.1 as u16
    }

    fn fill_buffers(&self, y: u16, buffers: &mut [Vec<u8>; 4]) {
        for (buffer, plane) in buffers.iter_mut().zip(&self.layers) {
            buffer.extend_from_slice(&plane[usize::from(y) * self.size.0..][..self.size.0]);
        }
    }
}
