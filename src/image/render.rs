//! Renders a region of a decoded image into the pixels that are sent to the model.

use std::borrow::Cow;

use fast_image_resize::Resizer;

use super::color;
use super::color::ColorModel;
use super::decode::DecodedImage;
use super::geometry::{Rect, Rotation, Size};
use crate::os::allocator::prefault_pages;

/// Qwen-VL fails on an image with a shorter side, such as one line of text.
pub const MIN_SIDE: usize = 32;

/// Upright pixels in sRGB.
pub struct Pixels<'a> {
    /// Three planes for YCbCr, which the JPEG encoder reads. Otherwise one interleaved buffer.
    pub layers: Vec<Cow<'a, [u8]>>,
    pub size: Size,
    pub model: ColorModel,
}

/// Renders `region` of `decoded` at `size`. Both are in the stored image's axes.
pub fn render_region(
    decoded: &DecodedImage,
    region: Rect,
    size: Size,
) -> Result<Pixels<'_>, String> {
    let rotation = decoded.rotation;
    // The planes share its buffer.
    let mut resizer = Resizer::new();
    let resampled = decoded
        .planes
        .iter()
        .map(|plane| plane.resample_region(region, size, decoded.kind, &mut resizer));
    let mut layers = resampled.collect::<Result<Vec<_>, _>>()?;
    drop(resizer);
    let mut model = decoded.model;
    // Without a profile, YCbCr planes are passed to the JPEG encoder unconverted.
    if let [first, second, third] = &mut layers[..]
        && (model == ColorModel::Rgb || decoded.profile.is_some())
    {
        if model == ColorModel::YCbCr {
            color::convert_ycbcr_to_rgb([first.to_mut(), second.to_mut(), third.to_mut()]);
        }
        let mut rgb = interleave_planes(
            [first, second, third].map(|plane| &plane[..]),
            size,
            rotation,
        );
        if let Some(profile) = &decoded.profile {
            profile.convert_pixels(&mut rgb)?;
        }
        (layers, model) = (vec![rgb.into()], ColorModel::Rgb);
    } else if rotation != Rotation::default() {
        for layer in &mut layers {
            *layer = interleave_planes([layer], size, rotation).into();
        }
    }
    Ok(pad_to_min_side(Pixels {
        layers,
        size: rotation.swap_pair(size),
        model,
    }))
}

/// Pads `pixels` to [`MIN_SIDE`] on the right and bottom, with the color of the first pixel.
fn pad_to_min_side(mut pixels: Pixels) -> Pixels {
    let (width, height) = pixels.size;
    pixels.size = (width.max(MIN_SIDE), height.max(MIN_SIDE));
    if pixels.size == (width, height) {
        return pixels;
    }
    for layer in &mut pixels.layers {
        let channels = layer.len() / (width * height);
        let mut padded_layer = layer[..channels].repeat(pixels.size.0 * pixels.size.1);
        let rows = layer.chunks(width * channels);
        for (target_row, row) in padded_layer.chunks_mut(pixels.size.0 * channels).zip(rows) {
            target_row[..row.len()].copy_from_slice(row);
        }
        *layer = padded_layer.into();
    }
    pixels
}

/// Interleaves `planes` into pixels and applies `rotation`.
fn interleave_planes<const N: usize>(
    planes: [&[u8]; N],
    size: Size,
    rotation: Rotation,
) -> Vec<u8> {
    let (width, height) = (size.0 as isize, size.1 as isize);
    let (first_x, step_x) = if rotation.mirror_x {
        (width - 1, -1)
    } else {
        (0, 1)
    };
    let (first_y, step_y) = if rotation.mirror_y {
        (height - 1, -width)
    } else {
        (0, width)
    };
    let (column_step, row_step) = rotation.swap_pair((step_x, step_y));
    let planes = planes.map(|plane| &plane[..size.0 * size.1]);
    let mut pixels = vec![[0; N]; size.0 * size.1];
    prefault_pages(pixels.as_flattened_mut());
    for (y, row) in pixels
        .chunks_exact_mut(rotation.swap_pair(size).0)
        .enumerate()
    {
        let mut index = first_y * width + first_x + y as isize * row_step;
        for pixel in row {
            *pixel = planes.map(|plane| plane[index as usize]);
            index += column_step;
        }
    }
    pixels.into_flattened()
}
