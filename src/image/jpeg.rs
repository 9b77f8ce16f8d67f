//! Decodes only the requested region of a JPEG.
//!
//! The decoder outputs raw planes, one strip of rows at a time. Each strip is cropped and halved
//! while it is in the CPU cache, and decoding stops below the region. `docs/performance.md`
//! compares this with the decoder's scaled output.

use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::{JpegDecoder, RawImcuRowStatus};

use super::geometry::{Rect, Size};
use super::plane::Plane;

/// The side length of a DCT block, which is also the maximum downscale factor of a strip.
const BLOCK_SIDE: usize = 8;

pub type Decoder<'a> = JpegDecoder<ZCursor<&'a [u8]>>;

/// Decodes the planes of `region`, each with at least the resolution that `size` requires.
pub fn decode_planes(
    decoder: &mut Decoder,
    region: Rect,
    size: Size,
) -> Result<Vec<Plane>, DecodeErrors> {
    let mut raw = decoder.raw_output();
    let (layout, count) = raw
        .layout()
        .zip(raw.num_components())
        .ok_or("it is lossless")?;
    let layout = &layout[..count];
    // The plane with the highest sampling factor has one sample for each pixel.
    let (max_horizontal, max_vertical) =
        layout.iter().fold((1, 1), |(horizontal, vertical), plane| {
            (
                plane.horizontal_sampling_factor.max(horizontal),
                plane.vertical_sampling_factor.max(vertical),
            )
        });
    let mut strips = Vec::new();
    let mut windows = Vec::new();
    for plane in layout {
        let horizontal = plane.horizontal_sampling_factor as f64 / max_horizontal as f64;
        let vertical = plane.vertical_sampling_factor as f64 / max_vertical as f64;
        strips.push(Plane::new(
            (plane.width, plane.vertical_sampling_factor * BLOCK_SIDE),
            (horizontal, vertical),
        ));
        windows.push(Window::new(
            (plane.width, plane.height),
            (horizontal, vertical),
            region,
            size,
        ));
    }

    let strides = Vec::from_iter(layout.iter().map(|plane| plane.width));
    while !windows.iter().all(Window::is_full) {
        let mut buffers = Vec::from_iter(strips.iter_mut().map(|strip| &mut strip.samples[..]));
        let RawImcuRowStatus::RowReady { rows_written } =
            raw.decode_next_imcu_row(&mut buffers, &strides)?
        else {
            return Err("its data ends too early".into());
        };
        for ((window, strip), rows) in windows.iter_mut().zip(&mut strips).zip(rows_written) {
            strip.size.1 = rows;
            window.append_strip(strip);
        }
    }
    Ok(windows.into_iter().map(|window| window.plane).collect())
}

/// The retained region of one stored plane.
struct Window {
    /// The region in stored samples. Its origin is a multiple of the downscale factor.
    area: Rect,
    halving_count: u32,
    next_row: usize,
    plane: Plane,
}

impl Window {
    fn new(stored: Size, density: (f64, f64), region: Rect, size: Size) -> Window {
        let samples = (
            region.width as f64 * density.0,
            region.height as f64 * density.1,
        );
        let scale_factor = (samples.0 / size.0 as f64).min(samples.1 / size.1 as f64);
        let halvings = (scale_factor as usize).clamp(1, BLOCK_SIDE).ilog2();
        let step = 1 << halvings;
        let span = |start: usize, len: usize, density: f64, side: usize| {
            let first = (start as f64 * density) as usize / step * step;
            let end = (((start + len) as f64 * density).ceil() as usize).min(side);
            (first, end - first)
        };
        let (left, width) = span(region.left, region.width, density.0, stored.0);
        let (top, height) = span(region.top, region.height, density.1, stored.1);
        let plane_size = (width.div_ceil(step), height.div_ceil(step));
        Window {
            area: Rect {
                left,
                top,
                width,
                height,
            },
            halving_count: halvings,
            next_row: 0,
            plane: Plane {
                samples: Vec::with_capacity(plane_size.0 * plane_size.1),
                size: plane_size,
                density: (density.0 / step as f64, density.1 / step as f64),
                origin: (left / step, top / step),
            },
        }
    }

    fn is_full(&self) -> bool {
        self.next_row >= self.area.top + self.area.height
    }

    fn append_strip(&mut self, strip: &Plane) {
        let strip_top = self.next_row;
        self.next_row += strip.size.1;
        let top = self.area.top.max(strip_top);
        let bottom = self.next_row.min(self.area.top + self.area.height);
        if top >= bottom {
            return;
        }
        let mut part = Rect {
            top: top - strip_top,
            height: bottom - top,
            ..self.area
        };
        let mut halved = None;
        for _ in 0..self.halving_count {
            let half = halved.as_ref().unwrap_or(strip).halve_area(part);
            part = Rect::from_size(half.size);
            halved = Some(half);
        }
        let plane = halved.as_ref().unwrap_or(strip);
        for y in part.top..part.top + part.height {
            self.plane.samples.extend_from_slice(plane.get_row(y, part));
        }
    }
}
