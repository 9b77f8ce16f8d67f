//! Maps a crop to stored image coordinates, and computes the output size.

use image::metadata::Orientation;

use super::format::ImageKind;

/// Width and height in pixels.
pub type Size = (usize, usize);

/// A region of an image, in fractions of its upright width and height.
#[derive(Clone, Copy)]
pub struct Crop {
    x: f64,
    y: f64,
    width: f64,
    height: f64,
}

impl Crop {
    pub fn new(x: f64, y: f64, width: f64, height: f64) -> Result<Crop, String> {
        for (start_name, start, len_name, len) in
            [("x", x, "width", width), ("y", y, "height", height)]
        {
            let error = if !(0.0..1.0).contains(&start) {
                format!("{start_name} is {start}, but must be at least 0 and less than 1")
            } else if len.is_nan() || len <= 0.0 {
                format!("{len_name} is {len}, but must be more than 0")
            } else if start + len > 1.0 + 1e-9 {
                format!("{start_name} + {len_name} is {start} + {len}, but may not pass 1")
            } else {
                continue;
            };
            return Err(format!(
                "crop {error}; give fractions of the image, not pixels: \
                 x 0.5, y 0, width 0.5, height 0.5 is the top right quarter"
            ));
        }
        Ok(Crop {
            x,
            y,
            width,
            height,
        })
    }

    /// Returns the pixel rectangle of this crop in an image stored with `size` and `rotation`.
    pub(super) fn to_rect(self, size: Size, rotation: Rotation) -> Result<Rect, String> {
        let (horizontal, vertical) =
            rotation.swap_pair(((self.x, self.width), (self.y, self.height)));
        let (mut left, width) = compute_pixel_span(horizontal, size.0);
        let (mut top, height) = compute_pixel_span(vertical, size.1);
        if width == 0 || height == 0 {
            let (width, height) = rotation.swap_pair(size);
            return Err(format!(
                "the crop covers no whole pixel of the {width}x{height} image; make it larger"
            ));
        }
        if rotation.mirror_x {
            left = size.0 - left - width;
        }
        if rotation.mirror_y {
            top = size.1 - top - height;
        }
        Ok(Rect {
            left,
            top,
            width,
            height,
        })
    }
}

/// Converts `start` and `len` from fractions of `side` to pixels.
fn compute_pixel_span((start, len): (f64, f64), side: usize) -> (usize, usize) {
    let pixels = |fraction: f64| (fraction * side as f64).round() as usize;
    let start = pixels(start).min(side);
    let len = pixels(len).min(side - start);
    (start, len)
}

#[derive(Clone, Copy)]
pub struct Rect {
    pub left: usize,
    pub top: usize,
    pub width: usize,
    pub height: usize,
}

impl Rect {
    pub fn from_size((width, height): Size) -> Rect {
        Rect {
            left: 0,
            top: 0,
            width,
            height,
        }
    }

    pub fn get_size(self) -> Size {
        (self.width, self.height)
    }
}

/// The transform that makes a stored image upright: mirror the axes, then swap them.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Rotation {
    pub mirror_x: bool,
    pub mirror_y: bool,
    swap_axes: bool,
}

impl Rotation {
    pub fn new(orientation: Orientation) -> Rotation {
        let exif = orientation.to_exif();
        Rotation {
            mirror_x: matches!(exif, 2 | 3 | 7 | 8),
            mirror_y: matches!(exif, 3 | 4 | 6 | 7),
            swap_axes: exif >= 5,
        }
    }

    pub fn from_orientation(exif_value: u8) -> Rotation {
        Orientation::from_exif(exif_value).map_or_else(Rotation::default, Rotation::new)
    }

    pub fn from_exif(exif: &[u8]) -> Rotation {
        // Some WebP and PNG encoders include the JPEG-specific prefix.
        let exif = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif);
        Orientation::from_exif_chunk(exif).map_or_else(Rotation::default, Rotation::new)
    }

    /// Converts a (horizontal, vertical) pair between stored and upright axis order.
    pub fn swap_pair<T>(self, (a, b): (T, T)) -> (T, T) {
        if self.swap_axes { (b, a) } else { (a, b) }
    }
}

/// Returns the size scaled to fit `max_side`. A photo may be up to 5% smaller, if repeated halving
/// produces that size.
pub fn compute_scaled_size((width, height): Size, max_side: usize, kind: ImageKind) -> Size {
    let longest = width.max(height);
    if longest <= max_side {
        return (width, height);
    }
    let halved = longest / longest.div_ceil(max_side).next_power_of_two();
    let side = if kind == ImageKind::Photo && halved * 20 >= max_side * 19 {
        halved
    } else {
        max_side
    };
    let scale = |len: usize| ((len * side + longest / 2) / longest).max(1);
    (scale(width), scale(height))
}
