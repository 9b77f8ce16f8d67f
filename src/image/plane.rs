//! One channel of an image, with cropping and downscaling.
//!
//! Images are planar because JPEG is, with chroma subsampled to a quarter of the pixels. This
//! halves the memory, and the resizer needs only one pixel type.

use std::borrow::Cow;

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

use super::format::ImageKind;
use super::geometry::{Rect, Size};
use crate::os::allocator::prefault_pages;
use crate::os::cpu::run_vectorized;

pub struct Plane {
    pub samples: Vec<u8>,
    pub size: Size,
    /// The horizontal and vertical samples per image pixel.
    pub density: (f64, f64),
    /// The left and top offset in samples, if the plane covers only a region.
    pub origin: (usize, usize),
}

/// A range on one axis, in samples. The bounds may be fractional.
#[derive(Clone, Copy)]
struct Span {
    start: f64,
    len: f64,
}

impl Plane {
    pub fn new(size: Size, density: (f64, f64)) -> Plane {
        Plane {
            samples: vec![0; size.0 * size.1],
            size,
            density,
            origin: (0, 0),
        }
    }

    pub fn create_channels(size: Size, channel_count: usize) -> Vec<Plane> {
        Vec::from_iter((0..channel_count).map(|_| Plane::new(size, (1.0, 1.0))))
    }

    /// Writes the interleaved `pixels` to `planes`, one for each channel, from the sample `start`.
    pub fn write_pixels(planes: &mut [Plane], start: usize, pixels: &[u8]) {
        match planes.len() {
            1 => split_channels::<1>(planes, start, pixels),
            2 => split_channels::<2>(planes, start, pixels),
            3 => split_channels::<3>(planes, start, pixels),
            _ => split_channels::<4>(planes, start, pixels),
        }
    }

    /// Returns the samples of `region`, resampled to `size`.
    pub fn resample_region(
        &self,
        region: Rect,
        size: Size,
        kind: ImageKind,
        resizer: &mut Resizer,
    ) -> Result<Cow<'_, [u8]>, String> {
        let span = |start: usize, len: usize, density: f64, origin: usize, side: usize| {
            let start = start as f64 * density - origin as f64;
            Span {
                start,
                len: (len as f64 * density).min(side as f64 - start),
            }
        };
        let x = span(
            region.left,
            region.width,
            self.density.0,
            self.origin.0,
            self.size.0,
        );
        let y = span(
            region.top,
            region.height,
            self.density.1,
            self.origin.1,
            self.size.1,
        );
        if size == self.size && (x.len.ceil() as usize, y.len.ceil() as usize) == size {
            return Ok(Cow::Borrowed(&self.samples));
        }
        self.scale_spans(x, y, size, kind, resizer).map(Cow::Owned)
    }

    fn scale_spans(
        &self,
        x: Span,
        y: Span,
        size: Size,
        kind: ImageKind,
        resizer: &mut Resizer,
    ) -> Result<Vec<u8>, String> {
        // Averaging is much cheaper than Lanczos, but would make the strokes of small text uneven.
        if kind == ImageKind::Photo && x.len >= 2.0 * size.0 as f64 && y.len >= 2.0 * size.1 as f64
        {
            let halve = |span: Span| Span {
                start: span.start.fract() / 2.0,
                len: span.len / 2.0,
            };
            let half = self.halve_area(Rect {
                left: x.start as usize,
                top: y.start as usize,
                width: (x.start.fract() + x.len).ceil() as usize,
                height: (y.start.fract() + y.len).ceil() as usize,
            });
            return half.scale_spans(halve(x), halve(y), size, kind, resizer);
        }
        // Only JPEG chroma is ever upscaled. Doubling can repeat samples, since the encoder
        // averages each pair again.
        let (width, height) = (size.0 as f64, size.1 as f64);
        let algorithm = if (2.0 * x.len, 2.0 * y.len) == (width, height) {
            ResizeAlg::Nearest
        } else if x.len < width || y.len < height {
            ResizeAlg::Convolution(FilterType::Bilinear)
        } else {
            ResizeAlg::Convolution(FilterType::Lanczos3)
        };
        let options = ResizeOptions::new()
            .resize_alg(algorithm)
            .crop(x.start, y.start, x.len, y.len);
        let mut samples = vec![0; size.0 * size.1];
        prefault_pages(&mut samples);
        let mut resize = || -> Result<(), Box<dyn std::error::Error>> {
            let (width, height) = (self.size.0 as u32, self.size.1 as u32);
            let source = TypedImageRef::<U8>::from_buffer(width, height, &self.samples)?;
            let mut target = TypedImage::from_buffer(size.0 as u32, size.1 as u32, &mut samples)?;
            Ok(resizer.resize_typed(&source, &mut target, &options)?)
        };
        resize().map_err(|error| format!("cannot shrink the image: {error}"))?;
        Ok(samples)
    }

    /// Returns the samples of row `y` within the columns of `area`.
    pub fn get_row(&self, y: usize, area: Rect) -> &[u8] {
        &self.samples[y * self.size.0..][area.left..self.size.0.min(area.left + area.width)]
    }

    /// Downscales `area` by averaging 2x2 blocks. An odd last row or column is repeated.
    pub fn halve_area(&self, area: Rect) -> Plane {
        let size = (area.width.div_ceil(2), area.height.div_ceil(2));
        let last_row = self.size.1.min(area.top + area.height) - 1;
        let row = |y: usize| self.get_row(last_row.min(area.top + y), area);
        let mean = |above: [u8; 2], below: [u8; 2]| {
            let sum = |pair| u16::from_le_bytes(pair) % 256 + u16::from_le_bytes(pair) / 256;
            ((sum(above) + sum(below) + 2) / 4) as u8
        };
        let mut half = Plane::new(size, (self.density.0 / 2.0, self.density.1 / 2.0));
        for (y, out) in half.samples.chunks_exact_mut(size.0).enumerate() {
            let (above, below) = (row(2 * y), row(2 * y + 1));
            let last = above.len() - 1;
            out[size.0 - 1] = mean([above[last]; 2], [below[last]; 2]);
            let blocks = above.as_chunks().0.iter().zip(below.as_chunks().0);
            for (sample, (above, below)) in out.iter_mut().zip(blocks) {
                *sample = mean(*above, *below);
            }
        }
        half
    }
}

fn split_channels<const N: usize>(planes: &mut [Plane], start: usize, pixels: &[u8]) {
    let pixels = pixels.as_chunks::<N>().0;
    for (channel, plane) in planes.iter_mut().enumerate() {
        let samples = &mut plane.samples[start..];
        run_vectorized(
            #[inline(always)]
            || match channel {
                0 => copy_channel::<N, 0>(samples, pixels),
                1 => copy_channel::<N, 1>(samples, pixels),
                2 => copy_channel::<N, 2>(samples, pixels),
                _ => copy_channel::<N, 3>(samples, pixels),
            },
        );
    }
}

/// The loop is vectorized only if `CHANNEL` is a constant.
#[inline(always)]
fn copy_channel<const N: usize, const CHANNEL: usize>(samples: &mut [u8], pixels: &[[u8; N]]) {
    for (sample, pixel) in samples.iter_mut().zip(pixels) {
        *sample = pixel[CHANNEL % N];
    }
}
