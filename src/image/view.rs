//! The crop, detail level and page that a request selects from a file.

use super::format::ImageKind;
use super::geometry;
use super::geometry::{Crop, Rect, Rotation, Size};

/// A longer image gets longer tiles, which are then scaled down.
pub const MAX_TILES: usize = 8;

/// The resolution level of the image that is sent to the model.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Detail {
    Low,
    High,
    Auto,
}

impl Detail {
    /// Parses OpenAI's `detail` parameter. An unknown value means `auto`.
    pub fn parse(name: Option<&str>) -> Detail {
        match name {
            Some("low") => Detail::Low,
            Some("high") => Detail::High,
            _ => Detail::Auto,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Detail::Low => "low",
            Detail::High => "high",
            Detail::Auto => "auto",
        }
    }

    pub fn get_max_side(self) -> usize {
        match self {
            Detail::Low => 512,
            Detail::High | Detail::Auto => 2048,
        }
    }
}

#[derive(Clone, Copy)]
pub struct View {
    pub crop: Option<Crop>,
    pub detail: Detail,
    /// The 1-based page number of a PDF.
    pub page: u32,
}

impl View {
    pub fn from_detail(detail: Detail) -> View {
        View {
            crop: None,
            detail,
            page: 1,
        }
    }

    /// Returns the views that cover an upright image of `size` from top to bottom or from left to
    /// right. There are several if the image is so long that one view would make its text
    /// illegible.
    pub fn split_into_tiles(self, (width, height): Size) -> Vec<View> {
        let (short_side, long_side) = (width.min(height), width.max(height));
        let tile_length = short_side.max(self.detail.get_max_side());
        let is_long = 2 * long_side > 5 * short_side && 2 * long_side > 3 * tile_length;
        if !is_long || self.crop.is_some() || self.detail == Detail::Low {
            return vec![self];
        }
        let overlap = tile_length / 32;
        let count = (long_side - overlap)
            .div_ceil(tile_length - overlap)
            .min(MAX_TILES);
        let step = (long_side - overlap) as f64 / (count * long_side) as f64;
        let length = 1.0 - step * (count - 1) as f64;
        let starts = (0..count).map(|index| index as f64 * step);
        let crops = starts.map(|start| {
            if height > width {
                Crop::new(0.0, start, 1.0, length)
            } else {
                Crop::new(start, 0.0, length, 1.0)
            }
        });
        crops
            .map(|crop| View {
                crop: crop.ok(),
                ..self
            })
            .collect()
    }

    /// Returns the view's region in an image of size `stored`, and the downscaled output size.
    pub(super) fn compute_region(
        self,
        stored: Size,
        rotation: Rotation,
        kind: ImageKind,
    ) -> Result<(Rect, Size), String> {
        let region = match self.crop {
            Some(crop) => crop.to_rect(stored, rotation)?,
            None => Rect::from_size(stored),
        };
        Ok((
            region,
            geometry::compute_scaled_size(region.get_size(), self.detail.get_max_side(), kind),
        ))
    }
}
