//! Checks the dimensions of a file's first frame, then decodes it into opaque 8-bit planes.

use std::io::Cursor;

use image::codecs::bmp::BmpDecoder;
use image::codecs::gif::GifDecoder;
use image::codecs::ico::IcoDecoder;
use image::codecs::png::PngDecoder;
use image::codecs::pnm::PnmDecoder;
use image::codecs::tiff::TiffDecoder;
use image::codecs::webp::WebPDecoder;
use image::{ImageDecoder, ImageResult, Limits};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::color;
use super::color::{ColorModel, Profile};
use super::container;
use super::container::{ContainerInfo, StrippedFile};
use super::file::Source;
use super::format::{Format, ImageKind};
use super::geometry::{Rect, Rotation, Size};
use super::plane::Plane;
use super::view::View;
use super::{jpeg, png};

const MAX_PIXELS: usize = 70_000_000;
/// The resizer's tables grow with the longer side, regardless of the pixel count.
const MAX_SIDE: usize = 65_535;
/// Limits images with 16 or 32 bits per channel to the memory of the largest 8-bit image.
const MAX_DECODED_BYTES: u64 = 4 * MAX_PIXELS as u64;

/// Limits the decompressed size of metadata, since a color profile may be compressed.
const MAX_METADATA_BYTES: usize = 4 << 20;
#[cfg(feature = "heic")]
const HEIC_BYTES_PER_PIXEL: usize = 10;

/// A decoded image in its stored orientation, with the transforms that remain to be applied.
pub struct DecodedImage {
    pub size: Size,
    pub planes: Vec<Plane>,
    /// False if `planes` contain only the region of one view.
    pub is_complete: bool,
    pub model: ColorModel,
    pub rotation: Rotation,
    pub profile: Option<Profile>,
    pub kind: ImageKind,
    pub has_more_frames: bool,
    /// The source file's byte ranges, if it renders identically without conversion.
    pub original: Option<StrippedFile>,
    has_transparency: bool,
}

/// A file whose headers have been read and checked.
pub struct OpenedImage<'a> {
    size: Size,
    format: Format,
    file: &'a [u8],
    container_info: ContainerInfo<'a>,
    /// `Some` if the rotation is known without the decoder.
    rotation: Option<Rotation>,
    primaries: Option<u8>,
    decoder: Decoder<'a>,
}

/// Upper bounds on the memory needed to process an image.
pub struct MemoryEstimate {
    pub size: Size,
    /// The peak for `decode` followed by `encode_view`.
    pub total_bytes: usize,
    /// The peak for `encode_view`: a halved plane, and the output as planes, pixels and a file.
    pub resize_bytes: usize,
}

enum Decoder<'a> {
    /// zune-jpeg is used directly, since `image` does not expose a JPEG's raw planes.
    Jpeg(Box<jpeg::Decoder<'a>>),
    Image(Box<dyn ImageDecoder + 'a>),
    #[cfg(feature = "heic")]
    Heic(&'a [u8]),
}

impl<'a> OpenedImage<'a> {
    pub fn new(format: Format, source: &'a Source) -> Result<OpenedImage<'a>, String> {
        let file = source.bytes();
        let info = container::parse_container(format, file)?;
        let input = Cursor::new(file);
        let (size, decoder) = match format {
            Format::Jpeg => open_jpeg(file),
            Format::Png => open_image(
                format,
                PngDecoder::with_limits(input, build_limits(MAX_METADATA_BYTES)),
            ),
            Format::WebP => open_image(format, WebPDecoder::new(input)),
            Format::Gif => open_image(format, GifDecoder::new(input)),
            Format::Bmp => open_image(format, BmpDecoder::new(input)),
            Format::Tiff => open_image(format, TiffDecoder::new(input)),
            Format::Ico => open_image(format, IcoDecoder::new(input)),
            Format::Ppm => open_image(format, PnmDecoder::new(input)),
            #[cfg(feature = "heic")]
            Format::Heic => open_heic(file),
        }?;
        let rotation_override = source.orientation.map(Rotation::from_orientation);
        Ok(OpenedImage {
            rotation: rotation_override.or(info.exif.map(Rotation::from_exif)),
            primaries: source.primaries,
            file,
            size,
            format,
            container_info: info,
            decoder,
        })
    }

    /// Returns the size of the upright image, as far as the headers tell.
    pub fn get_upright_size(&self) -> Size {
        self.rotation.unwrap_or_default().swap_pair(self.size)
    }

    pub fn estimate_memory(&self) -> MemoryEstimate {
        let pixels = self.size.0 * self.size.1;
        let pixel_bytes = match &self.decoder {
            Decoder::Jpeg(decoder) => estimate_jpeg_bytes(decoder, &self.container_info, pixels),
            Decoder::Image(decoder) => {
                let raw = decoder.total_bytes() as usize;
                let planes = pixels * usize::from(decoder.color_type().channel_count());
                raw + planes.max(estimate_internal_buffer_bytes(self.format, raw, pixels))
            }
            #[cfg(feature = "heic")]
            Decoder::Heic(_) => HEIC_BYTES_PER_PIXEL * pixels,
        };
        // Decoders also buffer some rows, padded to the block size.
        let decoding_bytes = pixel_bytes + 512 * (self.size.0 + self.size.1);
        // Only the planes remain allocated when resizing starts.
        let plane_bytes = decoding_bytes.min(3 * pixels);
        let fitting_bytes = pixels / 2 + 10 * pixels.min(2048 * 2048);
        MemoryEstimate {
            size: self.size,
            total_bytes: decoding_bytes.max(plane_bytes + fitting_bytes),
            resize_bytes: fitting_bytes,
        }
    }

    pub fn decode(self, view: View) -> Result<DecodedImage, String> {
        let OpenedImage {
            size,
            format,
            file,
            container_info: info,
            rotation,
            primaries,
            decoder,
        } = self;
        let mut decoded = format.catch_panic(|| match decoder {
            Decoder::Jpeg(decoder) => {
                decode_jpeg(*decoder, size, view, rotation.unwrap_or_default())
            }
            Decoder::Image(mut decoder) => {
                let icc = decoder.icc_profile().ok().flatten();
                let by_rows = match format {
                    Format::Png => decode_png(file, size, view, rotation.unwrap_or_default())?,
                    _ => None,
                };
                let decoded = by_rows.map_or_else(|| decode_image(format, decoder, size), Ok)?;
                Ok(DecodedImage {
                    profile: icc.and_then(|icc| Profile::parse(&icc)),
                    ..decoded
                })
            }
            #[cfg(feature = "heic")]
            Decoder::Heic(file) => decode_heic(file, size),
        })?;
        decoded.rotation = rotation.unwrap_or(decoded.rotation);
        decoded.profile = decoded
            .profile
            .or_else(|| Profile::from_primaries(primaries?));
        decoded.has_more_frames |= info.has_more_frames;
        if decoded.rotation == Rotation::default()
            && decoded.profile.is_none()
            && !decoded.has_transparency
        {
            decoded.original = info.original;
        }
        Ok(decoded)
    }
}

/// Returns the bytes that a decoder allocates in addition to the output buffer.
fn estimate_internal_buffer_bytes(format: Format, raw_bytes: usize, pixels: usize) -> usize {
    match format {
        // A frame, and for an animation also the canvas.
        Format::WebP => 9 * pixels,
        Format::Gif => 5 * pixels,
        // CMYK input is a third larger than the RGB output.
        Format::Tiff => 2 * raw_bytes,
        _ => 0,
    }
}

fn estimate_jpeg_bytes(decoder: &jpeg::Decoder, info: &ContainerInfo, pixels: usize) -> usize {
    let samples = (pixels as f64 * info.samples_per_pixel) as usize;
    let has_raw_planes = matches!(
        decoder.input_colorspace(),
        Some(ColorSpace::Luma | ColorSpace::YCbCr)
    );
    let output_bytes = if has_raw_planes && info.samples_per_pixel <= 3.0 {
        samples
    } else {
        6 * pixels
    };
    // With multiple scans, all coefficients are buffered until the last scan.
    if info.scan_count > 1 || info.is_progressive {
        output_bytes + 2 * samples
    } else {
        output_bytes
    }
}

fn build_limits(max_bytes: usize) -> Limits {
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(max_bytes as u64);
    limits
}

impl DecodedImage {
    pub fn count_bytes(&self) -> usize {
        self.planes.iter().map(|plane| plane.samples.len()).sum()
    }

    /// Returns true if the image ends in the flat gray with which a JPEG decoder replaces missing
    /// data.
    pub(super) fn ends_in_filler(&self) -> bool {
        let is_filler = |samples: &[u8]| samples.iter().all(|sample| *sample == 128);
        self.kind == ImageKind::Photo
            && self
                .planes
                .iter()
                .all(|plane| is_filler(&plane.samples[plane.samples.len() / 50 * 49..]))
            && !self.planes.iter().all(|plane| is_filler(&plane.samples))
    }

    fn new(size: Size, planes: Vec<Plane>, model: ColorModel) -> DecodedImage {
        DecodedImage {
            size,
            planes,
            is_complete: true,
            model,
            rotation: Rotation::default(),
            profile: None,
            kind: ImageKind::Graphic,
            has_more_frames: false,
            original: None,
            has_transparency: false,
        }
    }

    /// Creates an image from grayscale or RGB `pixels`, with or without alpha.
    fn from_pixels(size: Size, channels: u8, mut pixels: Vec<u8>) -> DecodedImage {
        let (channel_count, pixel_count) = (usize::from(channels), size.0 * size.1);
        let mut planes = Plane::create_channels(size, channel_count);
        // Frees `pixels` in bands from the end, so that the image is never in memory twice.
        for start in (0..pixel_count).step_by(pixel_count.div_ceil(16)).rev() {
            let offset = start * channel_count;
            Plane::write_pixels(&mut planes, start, &pixels[offset..]);
            pixels.truncate(offset);
            pixels.shrink_to_fit();
        }
        DecodedImage::from_channels(size, planes)
    }

    /// If the number of `planes` is even, the last one is alpha.
    fn from_channels(size: Size, mut planes: Vec<Plane>) -> DecodedImage {
        let has_alpha = planes.len().is_multiple_of(2);
        let has_transparency = planes.pop_if(|_| has_alpha).is_some_and(|alpha| {
            let mut colors = Vec::from_iter(planes.iter_mut().map(|plane| &mut plane.samples[..]));
            color::flatten_alpha(&mut colors, &alpha.samples)
        });
        let model = if planes.len() == 1 {
            ColorModel::Gray
        } else {
            ColorModel::Rgb
        };
        DecodedImage {
            has_transparency,
            ..DecodedImage::new(size, planes, model)
        }
    }
}

fn check_size(format: Format, (width, height): Size) -> Result<(), String> {
    if width == 0 || height == 0 {
        return Err(format.build_decode_error("it has no pixels"));
    }
    if width.max(height) > MAX_SIDE || width * height > MAX_PIXELS {
        let megapixels = MAX_PIXELS / 1_000_000;
        return Err(format!(
            "the image is {width}x{height}, over the limit of {megapixels} megapixels and \
             {MAX_SIDE} pixels a side; shrink it first: magick in -resize 8000x8000 out.jpg"
        ));
    }
    Ok(())
}

fn open_image<'a>(
    format: Format,
    decoder: ImageResult<impl ImageDecoder + 'a>,
) -> Result<(Size, Decoder<'a>), String> {
    let decoder = decoder.map_err(|error| format.build_decode_error(error))?;
    let (width, height) = decoder.dimensions();
    let size = (width as usize, height as usize);
    check_size(format, size)?;
    // A decoder's limits cover only its internal buffers, not the output buffer.
    if decoder.total_bytes() > MAX_DECODED_BYTES {
        return Err(format!(
            "the image is {width}x{height}, too large for its color depth; \
             reduce that first: magick in -depth 8 out.png"
        ));
    }
    Ok((size, Decoder::Image(Box::new(decoder))))
}

fn decode_image(
    format: Format,
    mut decoder: Box<dyn ImageDecoder + '_>,
    size: Size,
) -> Result<DecodedImage, String> {
    let to_decode_error = |error| format.build_decode_error(error);
    // Must precede `set_limits`, which restricts a TIFF's tags to the size of its pixel data.
    let rotation = decoder
        .orientation()
        .map_or_else(|_| Rotation::default(), Rotation::new);
    // A GIF frame, for example, may declare a size far larger than the image.
    let internal_bytes =
        estimate_internal_buffer_bytes(format, decoder.total_bytes() as usize, size.0 * size.1);
    decoder
        .set_limits(build_limits(internal_bytes + MAX_METADATA_BYTES))
        .map_err(to_decode_error)?;
    let color_type = decoder.color_type();
    let mut pixels = vec![0; decoder.total_bytes() as usize];
    decoder
        .read_image_boxed(&mut pixels)
        .map_err(to_decode_error)?;
    match color_type.bytes_per_pixel() / color_type.channel_count() {
        2 => narrow_samples(&mut pixels, |wide| {
            ((u32::from(u16::from_ne_bytes(wide)) + 128) / 257) as u8
        }),
        4 => narrow_samples(&mut pixels, |wide| {
            (f32::from_ne_bytes(wide) * 255.0 + 0.5) as u8
        }),
        _ => {}
    }
    Ok(DecodedImage {
        rotation,
        ..DecodedImage::from_pixels(size, color_type.channel_count(), pixels)
    })
}

/// Decodes only the crop of `view`, if it has one. Returns `None` for an interlaced file.
fn decode_png(
    file: &[u8],
    size: Size,
    view: View,
    rotation: Rotation,
) -> Result<Option<DecodedImage>, String> {
    let whole = Rect {
        left: 0,
        top: 0,
        width: size.0,
        height: size.1,
    };
    let region = view
        .crop
        .map_or(Ok(whole), |crop| crop.to_rect(size, rotation))?;
    let decoded =
        png::decode_region(file, region).map_err(|error| Format::Png.build_decode_error(error))?;
    Ok(decoded.map(|planes| DecodedImage {
        is_complete: view.crop.is_none(),
        ..DecodedImage::from_channels(size, planes)
    }))
}

/// Converts `N`-byte samples to one-byte samples in place.
fn narrow_samples<const N: usize>(samples: &mut Vec<u8>, convert: impl Fn([u8; N]) -> u8) {
    let count = samples.len() / N;
    for index in 0..count {
        samples[index] = convert(samples.as_chunks().0[index]);
    }
    samples.truncate(count);
}

fn open_jpeg(file: &[u8]) -> Result<(Size, Decoder<'_>), String> {
    // Strict mode rejects harmless format violations in files from real cameras.
    let options = DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(MAX_SIDE)
        .set_max_height(MAX_SIDE);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
    decoder
        .decode_headers()
        .map_err(|error| Format::Jpeg.build_decode_error(error))?;
    let size = decoder.dimensions().unwrap_or_default();
    check_size(Format::Jpeg, size)?;
    Ok((size, Decoder::Jpeg(Box::new(decoder))))
}

fn decode_jpeg(
    mut decoder: jpeg::Decoder,
    size: Size,
    view: View,
    rotation: Rotation,
) -> Result<DecodedImage, String> {
    let to_decode_error = |error| Format::Jpeg.build_decode_error(error);
    let kind = ImageKind::Photo;
    let profile = decoder.icc_profile().and_then(|icc| Profile::parse(&icc));
    let components = decoder.info().map(|info| info.components);
    let model = match (decoder.input_colorspace(), components) {
        (Some(ColorSpace::Luma), Some(1)) => ColorModel::Gray,
        (Some(ColorSpace::YCbCr), Some(3)) => ColorModel::YCbCr,
        _ => {
            let rgb = decoder.decode().map_err(to_decode_error)?;
            return Ok(DecodedImage {
                profile,
                kind,
                ..DecodedImage::from_pixels(size, 3, rgb)
            });
        }
    };
    let (region, output_size) = view.compute_region(size, rotation, kind)?;
    let planes = jpeg::decode_planes(&mut decoder, region, output_size).map_err(to_decode_error)?;
    Ok(DecodedImage {
        profile,
        kind,
        is_complete: false,
        ..DecodedImage::new(size, planes, model)
    })
}

#[cfg(feature = "heic")]
fn open_heic(file: &[u8]) -> Result<(Size, Decoder<'_>), String> {
    let to_decode_error = |error| Format::Heic.build_decode_error(error);
    let heif = heifer::heifer_isobmff::HeifFile::parse(file).map_err(to_decode_error)?;
    let (width, height) = heif
        .image_size(heif.primary_id)
        .map_err(to_decode_error)?
        .unwrap_or_default();
    let size = (width as usize, height as usize);
    check_size(Format::Heic, size)?;
    Ok((size, Decoder::Heic(file)))
}

/// Decodes a HEIC. The decoder applies the rotation, and HEIF requires ignoring EXIF orientation.
#[cfg(feature = "heic")]
fn decode_heic(file: &[u8], declared_size: Size) -> Result<DecodedImage, String> {
    let to_decode_error = |error| Format::Heic.build_decode_error(error);
    let heif = heifer::heifer_isobmff::HeifFile::parse(file).map_err(to_decode_error)?;
    let icc = heif.icc_profile(heif.primary_id).map_err(to_decode_error)?;
    // An ICC profile is cheaper to apply after downscaling. Without a profile, only the decoder can
    // convert to sRGB.
    let decode = if icc.is_some() {
        heifer::decode_rgba8
    } else {
        heifer::decode_srgb_rgba8
    };
    let options = heifer::Options {
        // Tiles may extend past the edges, but the image must not exceed the reserved size.
        max_pixels: ((declared_size.0 + 512) * (declared_size.1 + 512)) as u64,
        max_threads: 1,
    };
    let image = decode(file, &options).map_err(|error| Format::Heic.build_decode_error(error))?;
    let size = (image.width as usize, image.height as usize);
    check_size(Format::Heic, size)?;
    Ok(DecodedImage {
        profile: icc.and_then(Profile::parse),
        kind: ImageKind::Photo,
        has_more_frames: heif.top_level_image_ids().len() > 1,
        ..DecodedImage::from_pixels(size, 4, image.data)
    })
}
