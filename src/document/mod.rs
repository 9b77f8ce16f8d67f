//! Extracts the text of attached files, and renders PDF, SVG and AVIF. External programs do the
//! decoding, because the equivalent crates would double the binary size.

mod avif;
mod converters;
mod extraction;
mod format;
mod mail;
mod office;
mod pdf;
mod text;
mod workbook;
mod xml;
mod zip;

pub use converters::check_formats;
pub use extraction::extract_text;
pub use format::FileFormat;
pub use pdf::{Page, PageKind, parse_pages};

use crate::image;
use crate::image::LoadedSource;
use crate::image::{ExternalFormat, Source, View};
use crate::os::subprocess::Workspace;
use crate::util::cancel::Cancel;
use crate::util::error::Result;
use converters::{AVIFDEC, PDFTOPPM, RSVG_CONVERT};

/// The pixel count at which a page is rendered for a crop, regardless of its aspect ratio.
const ZOOMED_PIXELS: usize = 12_000_000;

/// The side length of the probe rendering that determines the aspect ratio.
const PROBE_SIDE: usize = 512;

/// The maximum side length that rsvg-convert supports.
const MAX_SIDE: usize = 32_767;

/// Renders `loaded` with the converter for `format`. Returns it unchanged if `format` is `None`.
pub fn rasterize(
    loaded: LoadedSource,
    format: Option<ExternalFormat>,
    view: View,
    cancel: &Cancel,
) -> Result<LoadedSource> {
    let Some(format) = format else {
        return Ok(loaded);
    };
    let LoadedSource {
        source,
        mut reservation,
    } = loaded;
    let mut file = source.into_bytes();
    let orientation = (format == ExternalFormat::Avif).then(|| avif::take_orientation(&mut file));
    let primaries = orientation.and_then(|_| avif::find_color_primaries(&mut file));
    let mut render = |side: usize| {
        let (side, page) = (side.to_string(), view.page.to_string());
        let (program, args) = match format {
            ExternalFormat::Pdf => (
                PDFTOPPM,
                vec![
                    "-f",
                    &page,
                    "-l",
                    &page,
                    "-cropbox",
                    "-scale-to",
                    &side,
                    Workspace::INPUT,
                ],
            ),
            // Input from stdin has no base URL, so rsvg-convert resolves no external references.
            ExternalFormat::Svg => (
                RSVG_CONVERT,
                vec!["--width", &side, "--height", &side, "--keep-aspect-ratio"],
            ),
            ExternalFormat::Avif => (
                AVIFDEC,
                vec!["--depth", "8", Workspace::INPUT, Workspace::PNG_OUTPUT],
            ),
        };
        program
            .run(&file, &args, &mut reservation, cancel)
            .map(Source::new)
    };
    let side = if view.crop.is_some() && format != ExternalFormat::Avif {
        compute_zoomed_side(&render(PROBE_SIDE)?)
    } else {
        view.detail.get_max_side()
    };
    let source = render(side)?.with_overrides(orientation, primaries);
    Ok(LoadedSource {
        source,
        reservation,
    })
}

/// Returns the longer side of an image with the aspect ratio of `probe` and [`ZOOMED_PIXELS`].
fn compute_zoomed_side(probe: &Source) -> usize {
    let (width, height) =
        image::open_source(probe).map_or((1, 1), |opened| opened.estimate_memory().size);
    // Add 1, because the shorter side was rounded.
    (ZOOMED_PIXELS * width.max(height) / (width.min(height) + 1))
        .isqrt()
        .min(MAX_SIDE)
}

/// Returns a warning if rendering `source` omits content.
pub fn get_render_warning(source: &Source, format: Option<ExternalFormat>) -> Option<&'static str> {
    let has_text = |text: &str| memchr::memmem::find(source.bytes(), text.as_bytes()).is_some();
    match format? {
        ExternalFormat::Svg if has_text("<foreignObject") => {
            Some("The SVG has HTML in it, such as labels, which was not drawn.")
        }
        ExternalFormat::Svg if has_text("var(--") => {
            Some("The SVG has CSS variables, so parts of it may be missing or black.")
        }
        _ => None,
    }
}
