//! Generates test images and inspects received ones.

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
pub use image::ImageFormat::{Bmp, Jpeg, Png, WebP};
use image::{DynamicImage, ImageFormat, Rgb, RgbImage};

use super::{Value, build_user_message, json};

/// Encodes an image with red and green top quadrants, and blue and white bottom quadrants.
pub fn encode_quadrants(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
    let colors = [[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]];
    let pixel = |x, y| Rgb(colors[(2 * y / height) as usize][(2 * x / width) as usize]);
    encode_image(RgbImage::from_fn(width, height, pixel), format)
}

pub fn encode_small_png() -> Vec<u8> {
    encode_quadrants(64, 48, Png)
}

/// Encodes an incompressible square image: three bytes per pixel.
pub fn encode_noise(side: u32, format: ImageFormat) -> Vec<u8> {
    let mut state = 1_u64;
    let bytes = (0..3 * side * side).map(|_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (state >> 56) as u8
    });
    encode_image(
        RgbImage::from_raw(side, side, bytes.collect()).unwrap(),
        format,
    )
}

pub fn encode_image(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// Returns the dimensions of the image `file` and the color at the center of each quadrant.
pub fn summarize_image(file: &[u8]) -> String {
    let image = image::load_from_memory(file).unwrap().into_rgb8();
    let (width, height) = image.dimensions();
    let get_color = |(x, y): (u32, u32)| match image
        .get_pixel(width * x / 4, height * y / 4)
        .0
        .map(|channel| channel > 127)
    {
        [true, false, false] => "red",
        [false, true, false] => "green",
        [false, false, true] => "blue",
        [true, true, true] => "white",
        [false, false, false] => "black",
        _ => "other",
    };
    format!(
        "{width}x{height} {}",
        [(1, 1), (3, 1), (1, 3), (3, 3)].map(get_color).join(" ")
    )
}

pub fn encode_base64(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub fn decode_base64(text: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(text).unwrap_or_default()
}

pub fn build_data_url(file: &[u8]) -> String {
    let format = image::guess_format(file).map(|format| format.to_mime_type());
    format!(
        "data:{};base64,{}",
        format.unwrap_or("image/png"),
        encode_base64(file)
    )
}

/// Builds a user message with the image at `url`.
pub fn build_image_message(url: &str) -> Value {
    build_user_message(json!([
        {"type": "text", "text": "What is this?"},
        {"type": "image_url", "image_url": {"url": url}},
    ]))
}

/// Builds an image block of an MCP result.
pub fn build_image_block(png: &[u8]) -> Value {
    json!({"type": "image", "mimeType": "image/png", "data": encode_base64(png)})
}
