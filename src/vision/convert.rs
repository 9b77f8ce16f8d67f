//! Converts and resizes an image for a model, using the cache and the memory budget.

use super::cache::{CachedPixels, ImageCache, Job};
use crate::document;
use crate::image;
use crate::image::LoadedSource;
use crate::image::{EncodedImage, ExternalFormat, Source, View};
use crate::memory::threads::run_with_large_stack;
use crate::memory::{Budget, KeyQuota, Reservation};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use std::sync::Arc;

const SCALED_TILES_NOTE: &str = "The image is very long, so small text in it may be illegible.";

#[derive(Clone, Copy, PartialEq)]
pub enum Tiling {
    IfLong,
    Never,
}

pub struct ConvertedImage {
    /// One for each tile.
    pub data_urls: Vec<Arc<str>>,
    /// A warning if part of the file was not rendered.
    pub note: Option<&'static str>,
    pub is_pdf: bool,
    /// Covers `data_urls` and their copy in the upstream request.
    _memory: Reservation,
}

/// Consumes `loaded`, so that its memory is freed before the model request.
pub fn convert_image(
    loaded: LoadedSource,
    (view, tiling): (View, Tiling),
    cache: &Arc<ImageCache>,
    request_memory: &Reservation,
    cancel: &Cancel,
) -> Result<ConvertedImage> {
    let format = loaded.source.detect_external_format();
    let is_pdf = format == Some(ExternalFormat::Pdf);
    if view.page > 1 && !is_pdf {
        return Err(Error::invalid("only a PDF has a `page` to pick").with_hint("leave that out"));
    }
    let warning = document::get_render_warning(&loaded.source, format);
    let LoadedSource {
        source,
        mut reservation,
    } = document::rasterize(loaded, format, view, cancel)?;
    let estimate = run_with_large_stack(|| {
        image::open_source(&source)
            .map(|opened| (opened.estimate_memory(), opened.get_upright_size()))
    })?;
    let (estimate, upright_size) = estimate.map_err(Error::invalid)?;
    let tiles = match tiling {
        Tiling::IfLong => view.split_into_tiles(upright_size),
        Tiling::Never => vec![view],
    };
    let mut cached = cache.get_pixels(source.digest());
    let work_bytes = if cached.is_some() && tiles.len() == 1 {
        estimate.resize_bytes
    } else {
        estimate.total_bytes
    };

    // Reserve all memory first, so that the thread that holds the job lock never waits for memory.
    let bytes = source.get_file_size() + work_bytes;
    let (width, height) = estimate.size;
    Budget::get_global()
        .check_capacity(request_memory.bytes() + bytes)
        .and_then(|()| reservation.ensure_total_reserved(bytes, cancel))
        .map_err(|error| error.with_context(format!("the image is {width}x{height}")))?;

    let (mut data_urls, mut note) = (Vec::<Arc<str>>::new(), None);
    let mut url_bytes = 0;
    for tile in &tiles {
        reservation.ensure_reserved(bytes + url_bytes, cancel)?;
        let resized = resize_image(&source, cached.take(), *tile, cache, cancel)?;
        let data_url = resized.to_data_url();
        url_bytes += data_url.len();
        data_urls.push(data_url.into());
        note = note.or(resized.note);
    }
    drop(source);
    let memory = reservation.finish();
    memory.resize(2 * url_bytes, cancel)?;
    let is_scaled = tiles.len() == image::MAX_TILES;
    Ok(ConvertedImage {
        data_urls,
        note: note.or(warning).or(is_scaled.then_some(SCALED_TILES_NOTE)),
        is_pdf,
        _memory: memory,
    })
}

fn resize_image(
    source: &Source,
    cached: Option<Arc<CachedPixels>>,
    view: View,
    cache: &Arc<ImageCache>,
    cancel: &Cancel,
) -> Result<EncodedImage> {
    let _job = cache.start_job(Job::Pixels(KeyQuota::get_current_id()), cancel)?;
    cancel.check()?;
    let resized = run_with_large_stack(|| {
        let pixels = match cached.or_else(|| cache.get_pixels(source.digest())) {
            Some(pixels) => pixels,
            None => {
                cache.insert_pixels(*source.digest(), image::open_source(source)?.decode(view)?)
            }
        };
        image::encode_view(&pixels.decoded, source, view)
    });
    resized?.map_err(Error::invalid)
}
