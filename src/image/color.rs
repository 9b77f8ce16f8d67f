//! Color conversion: ICC profiles, YCbCr, and the background for transparent pixels.

use std::sync::Arc;

use moxcms::{ColorProfile, DataColorSpace, Layout, Transform8BitExecutor, TransformOptions};

/// The interpretation of an image's channels.
#[derive(Clone, Copy, PartialEq)]
pub enum ColorModel {
    Gray,
    Rgb,
    YCbCr,
}

/// A transform from an RGB color profile to sRGB.
pub struct Profile(Arc<Transform8BitExecutor>);

impl Profile {
    /// Returns `None` if `icc` needs no conversion. Ignores a corrupt profile, as image viewers do.
    pub fn parse(icc: &[u8]) -> Option<Profile> {
        Profile::from_source(&ColorProfile::new_from_slice(icc).ok()?)
    }

    /// Returns the profile for a wide gamut's CICP `code`.
    pub fn from_primaries(code: u8) -> Option<Profile> {
        Profile::from_source(&match code {
            9 => ColorProfile::new_bt2020(),
            11 | 12 => ColorProfile::new_display_p3(),
            _ => return None,
        })
    }

    fn from_source(source: &ColorProfile) -> Option<Profile> {
        if source.color_space != DataColorSpace::Rgb {
            return None;
        }
        let target = ColorProfile::new_srgb();
        let options = TransformOptions::default();
        let transform = source.create_transform_8bit(Layout::Rgb, &target, Layout::Rgb, options);
        let profile = Profile(transform.ok()?);

        // sRGB profiles have many names, so they are detected by transforming sample colors.
        let probe: Vec<u8> = (0..64)
            .flat_map(|i| [i / 16, i / 4 % 4, i % 4].map(|level| 32 + level * 64))
            .collect();
        let mut converted = probe.clone();
        profile.convert_pixels(&mut converted).ok()?;
        let differs = probe.iter().zip(converted).any(|(a, b)| a.abs_diff(b) > 2);
        differs.then_some(profile)
    }

    pub fn convert_pixels(&self, rgb: &mut [u8]) -> Result<(), String> {
        let mut copy = [0; 3 * 2048];
        for chunk in rgb.chunks_mut(copy.len()) {
            let copy = &mut copy[..chunk.len()];
            copy.copy_from_slice(chunk);
            let result = self.0.transform(copy, chunk);
            result.map_err(|error| format!("cannot apply the color profile: {error}"))?;
        }
        Ok(())
    }
}

/// Converts three planes in place, using the JFIF formulas.
pub fn convert_ycbcr_to_rgb([first, second, third]: [&mut [u8]; 3]) {
    for ((a, b), c) in first.iter_mut().zip(second).zip(third) {
        // Six fractional bits keep the values within 16 bits, which compilers vectorize well.
        let y = i16::from(*a) * 64 + 32;
        let (cb, cr) = (i16::from(*b) - 128, i16::from(*c) - 128);
        let level = |value: i16| (value >> 6).clamp(0, 255) as u8;
        *a = level(y + 90 * cr);
        *b = level(y - 22 * cb - 46 * cr);
        *c = level(y + 113 * cb);
    }
}

/// Returns the background gray level for the planes `colors`. Returns `None` if all pixels are
/// opaque.
///
/// Only pixels adjacent to transparency can blend into the background, so only they are counted: a
/// diagram of white boxes and black arrows is mostly white, but needs a light background.
fn choose_background(colors: &[&mut [u8]], alpha: &[u8]) -> Option<u8> {
    if alpha.iter().fold(255, |all, level| all & level) == 255 {
        return None;
    }
    let mut weights = [0u64; 256];
    for (index, [a, b]) in alpha.array_windows().enumerate() {
        if a & b != 255 && a | b != 0 {
            for index in [index, index + 1] {
                weights[compute_luma(colors, index)] += u64::from(alpha[index]);
            }
        }
    }
    // Weights below 1% are treated as outliers, and a tie selects the first candidate.
    let outlier_weight = weights.iter().sum::<u64>() / 100;
    [255u8, 0, 128].into_iter().min_by_key(|background| {
        let similar_levels =
            usize::from(background.saturating_sub(48))..=usize::from(background.saturating_add(48));
        weights[similar_levels]
            .iter()
            .sum::<u64>()
            .max(outlier_weight)
    })
}

fn compute_luma(colors: &[&mut [u8]], index: usize) -> usize {
    let get_level = |channel: usize| usize::from(colors[channel][index]);
    match colors.len() {
        3 => (77 * get_level(0) + 150 * get_level(1) + 29 * get_level(2)) >> 8,
        _ => get_level(0),
    }
}

/// Composites the planes `colors` onto a background. Returns false if all pixels were already
/// opaque.
pub fn flatten_alpha(colors: &mut [&mut [u8]], alpha: &[u8]) -> bool {
    let Some(background) = choose_background(colors, alpha) else {
        return false;
    };
    for plane in colors {
        for (level, alpha) in plane.iter_mut().zip(alpha) {
            let alpha = u16::from(*alpha);
            let background_term = u16::from(background) * (255 - alpha) + 127;
            *level = ((u16::from(*level) * alpha + background_term) / 255) as u8;
        }
    }
    true
}
