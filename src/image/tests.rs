use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, ImageFormat, Rgb, RgbImage, Rgba, RgbaImage};
use jpeg_encoder::{ColorType, Encoder, SamplingFactor};
use moxcms::ColorProfile;

use super::*;

const COLORS: [[u8; 3]; 4] = [[200, 40, 40], [40, 200, 40], [40, 40, 200], [200, 200, 40]];
const LOSSLESS: [ImageFormat; 6] = [
    ImageFormat::Png,
    ImageFormat::WebP,
    ImageFormat::Gif,
    ImageFormat::Bmp,
    ImageFormat::Tiff,
    ImageFormat::Ico,
];

fn create_quadrants(width: u32, height: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| {
        Rgb(COLORS[(2 * y / height * 2 + 2 * x / width) as usize])
    })
}

fn encode_as(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

fn create_sample_file(format: ImageFormat) -> Vec<u8> {
    encode_as(
        DynamicImage::from(create_quadrants(64, 32)).to_rgba8(),
        format,
    )
}

fn encode_jpeg(image: &RgbImage, configure: impl FnOnce(&mut Encoder<&mut Vec<u8>>)) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = Encoder::new(&mut file, 89);
    configure(&mut encoder);
    encoder
        .encode(
            image,
            image.width() as u16,
            image.height() as u16,
            ColorType::Rgb,
        )
        .unwrap();
    file
}

fn build_exif(orientation: u8) -> Vec<u8> {
    [
        b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0",
        &[orientation][..],
        &[0; 7],
    ]
    .concat()
}

/// Inserts a chunk before the `IEND` chunk of `png`.
fn insert_chunk(png: &[u8], name: &[u8; 4], body: &[u8]) -> Vec<u8> {
    let crc = crc32fast::hash(&[name, body].concat());
    let (head, end) = png.split_at(png.len() - 12);
    [
        head,
        &(body.len() as u32).to_be_bytes(),
        name,
        body,
        &crc.to_be_bytes(),
        end,
    ]
    .concat()
}

fn create_rng(mut seed: u64) -> impl FnMut() -> usize {
    move || {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize
    }
}

fn convert_source(
    source: &Source,
    crop: Option<Crop>,
    detail: Detail,
) -> Result<EncodedImage, String> {
    let view = View {
        crop,
        ..View::from_detail(detail)
    };
    encode_view(&open_source(source)?.decode(view)?, source, view)
}

fn convert_file(file: &[u8]) -> EncodedImage {
    convert_source(&Source::new(file.to_vec()), None, Detail::Auto).unwrap()
}

/// Converts `file`, then decodes the result by its declared MIME type, as a model server does.
fn convert_and_decode(file: &[u8], crop: Option<[f64; 4]>, detail: Detail) -> RgbImage {
    let crop = crop.map(|[x, y, width, height]| Crop::new(x, y, width, height).unwrap());
    let encoded = convert_source(&Source::new(file.to_vec()), crop, detail).unwrap();
    assert!(matches!(encoded.mime, "image/png" | "image/jpeg"));
    assert!(encoded.bytes.len().div_ceil(3) * 4 < 4_000_000);
    let format = ImageFormat::from_mime_type(encoded.mime).unwrap();
    let image = image::load_from_memory_with_format(&encoded.bytes, format).unwrap();
    assert_eq!(
        image.color().bytes_per_pixel(),
        image.color().channel_count()
    );
    image.into_rgb8()
}

#[track_caller]
fn assert_color(actual: &Rgb<u8>, expected: [u8; 3]) {
    assert!(
        actual
            .0
            .iter()
            .zip(expected)
            .all(|(a, b)| a.abs_diff(b) <= 10),
        "expected color {expected:?}, got {actual:?}"
    );
}

/// Checks the full image from `create_quadrants(64, 32)`, and crops of its two top corners.
#[track_caller]
fn assert_quadrants(file: &[u8]) {
    let full_image = convert_and_decode(file, None, Detail::Auto);
    assert_eq!(full_image.dimensions(), (64, 32));
    for (position, expected) in [(16, 8), (48, 8), (16, 24), (48, 24)]
        .into_iter()
        .zip(COLORS)
    {
        assert_color(&full_image[position], expected);
    }
    for (x, expected) in [(0.0, COLORS[0]), (0.5, COLORS[1])] {
        let corner = convert_and_decode(file, Some([x, 0.0, 0.5, 0.5]), Detail::Auto);
        assert_eq!(corner.dimensions(), (32, MIN_SIDE as u32));
        assert_color(&corner[(16, 8)], expected);
    }
}

#[track_caller]
fn assert_rejected(file: &[u8], fragments: &[&str]) {
    let error = convert_source(&Source::new(file.to_vec()), None, Detail::Auto)
        .err()
        .expect("expected the file to be rejected");
    assert!(
        fragments.iter().all(|fragment| error.contains(fragment)),
        "{error}"
    );
}

#[test]
fn all_formats_are_detected_and_rejected_when_truncated() {
    let mut files = LOSSLESS.map(create_sample_file).to_vec();
    files.push(encode_jpeg(&create_quadrants(64, 32), |_| {}));
    files.push(encode_jpeg(&create_quadrants(64, 32), |encoder| {
        encoder.set_progressive(true);
    }));
    files.push(encode_as(
        DynamicImage::from(create_quadrants(64, 32)).to_rgb16(),
        ImageFormat::Png,
    ));
    #[cfg(feature = "heic")]
    {
        let mut image = heifer::Image::filled(64, 32, 8, [255; 4]);
        for (target, source) in image
            .data
            .chunks_mut(4)
            .zip(create_quadrants(64, 32).pixels())
        {
            target[..3].copy_from_slice(&source.0.map(u16::from));
        }
        files.push(heifer::encode(&image, &Default::default()).unwrap());
    }
    for file in files {
        assert_quadrants(&file);
        assert_eq!(convert_file(&file).note, None);
        assert_rejected(&file[..file.len() * 9 / 10], &["cut off"]);
    }
}

#[test]
fn exif_orientation_is_applied_before_crop() {
    for (orientation, inverse) in (1..=8).zip([1, 2, 3, 4, 5, 8, 7, 6]) {
        let mut stored = DynamicImage::from(create_quadrants(64, 32));
        stored.apply_orientation(Orientation::from_exif(inverse).unwrap());
        let (stored, exif) = (stored.into_rgb8(), build_exif(orientation));
        assert_quadrants(&encode_jpeg(&stored, |encoder| {
            encoder.add_app_segment(1, exif.clone()).unwrap();
        }));
        assert_quadrants(&insert_chunk(
            &encode_as(stored.clone(), ImageFormat::Png),
            b"eXIf",
            &exif[6..],
        ));

        // Includes the JPEG prefix, which `image` does not expect in a WebP.
        let mut webp = encode_as(stored, ImageFormat::WebP);
        webp.extend([b"EXIF", &(exif.len() as u32).to_le_bytes()[..], &exif].concat());
        let len = webp.len() as u32 - 8;
        webp[4..8].copy_from_slice(&len.to_le_bytes());
        assert_quadrants(&webp);
    }
}

#[test]
fn background_contrasts_with_opaque_pixels() {
    // Stripes of two gray levels on transparent black.
    for (levels, background) in [([0, 0], 255), ([255, 255], 0), ([0, 255], 128)] {
        let image = RgbaImage::from_fn(16, 4, |x, _| {
            let level = levels[x as usize / 8];
            Rgba(if x % 4 == 1 {
                [level, level, level, 255]
            } else {
                [0; 4]
            })
        });
        let gray = DynamicImage::from(image.clone()).to_luma_alpha8();
        for file in [
            encode_as(image.clone(), ImageFormat::Png),
            encode_as(gray, ImageFormat::Png),
            encode_as(image, ImageFormat::Gif),
        ] {
            for crop in [None, Some([0.0, 0.0, 0.75, 0.5])] {
                let output = convert_and_decode(&file, crop, Detail::Auto);
                assert_eq!(
                    [output[(0, 0)].0, output[(1, 0)].0],
                    [[background; 3], [levels[0]; 3]]
                );
            }
        }
    }
}

#[test]
fn non_srgb_profile_is_converted_and_srgb_is_unchanged() {
    let tagged = |profile: ColorProfile| {
        let image = RgbImage::from_pixel(32, 32, Rgb([234, 51, 35]));
        encode_jpeg(&image, |encoder| {
            encoder.add_icc_profile(&profile.encode().unwrap()).unwrap();
        })
    };
    let output =
        convert_and_decode(&tagged(ColorProfile::new_display_p3()), None, Detail::Auto)[(8, 8)].0;
    assert!(
        output[0] > 250 && output[1] < 20 && output[2] < 20,
        "{output:?}"
    );
    let srgb = tagged(ColorProfile::new_srgb());
    assert_eq!(convert_file(&srgb).bytes, srgb);
}

#[test]
fn image_within_limits_is_unchanged_except_for_metadata() {
    let clean = encode_jpeg(&create_quadrants(64, 32), |_| {});
    let mut tagged = encode_jpeg(&create_quadrants(64, 32), |encoder| {
        encoder
            .add_app_segment(1, [build_exif(1), clean.clone()].concat())
            .unwrap();
        encoder
            .add_app_segment(1, b"http://ns.adobe.com/xap/1.0/\0GPS".to_vec())
            .unwrap();
    });
    // The thumbnail's end marker must not count as the end of the file.
    assert_rejected(&tagged[..tagged.len() - 20], &["cut off"]);
    tagged.splice(2..2, *b"\xFF\xFE\0\x06home");
    let png = create_sample_file(ImageFormat::Png);
    let tagged_png = insert_chunk(
        &insert_chunk(&png, b"tEXt", b"Place\0home"),
        b"eXIf",
        &build_exif(1)[6..],
    );
    for (clean, tagged) in [(clean, tagged), (png, tagged_png)] {
        assert_eq!(convert_file(&clean).bytes, clean);
        assert_eq!(
            convert_file(&[&tagged[..], b"trailer"].concat()).bytes,
            clean
        );
    }
}

#[test]
fn corrupt_ancillary_chunk_is_removed() {
    let png = create_sample_file(ImageFormat::Png);
    let mut with_ancillary = insert_chunk(&png, b"pHYs", &[0, 0, 0, 1, 0, 0, 0, 1, 0]);
    assert_eq!(convert_file(&with_ancillary).bytes, with_ancillary);
    let name = with_ancillary
        .windows(4)
        .position(|bytes| bytes == b"pHYs")
        .unwrap();
    with_ancillary[name + 7] = 2;
    assert_eq!(convert_file(&with_ancillary).bytes, png);
}

#[test]
fn crop_is_applied_at_full_resolution() {
    let stripes = RgbImage::from_fn(4000, 250, |x, _| Rgb([(x % 2 * 255) as u8; 3]));
    let file = encode_as(stripes, ImageFormat::Png);
    assert_eq!(
        convert_and_decode(&file, None, Detail::High).dimensions(),
        (2048, 128)
    );
    assert_eq!(
        convert_and_decode(&file, None, Detail::Low).dimensions(),
        (512, 32)
    );
    let cropped = convert_and_decode(&file, Some([0.5, 0.0, 0.1, 1.0]), Detail::Low);
    assert_eq!(cropped.dimensions(), (400, 250));
    assert_eq!([cropped[(0, 0)].0, cropped[(1, 0)].0], [[0; 3], [255; 3]]);
}

#[test]
fn halving_odd_sized_photo_preserves_edge_pixels() {
    for width in [1001, 2015, 2300] {
        let file = encode_jpeg(&create_quadrants(width, 151), |_| {});
        for crop in [None, Some([0.003, 0.01, 0.997, 0.99])] {
            let output = convert_and_decode(&file, crop, Detail::Low);
            assert!((487..=512).contains(&output.width()));
            assert_color(&output[(0, 0)], COLORS[0]);
            assert_color(
                &output[(output.width() - 1, output.height() - 1)],
                COLORS[3],
            );
        }
    }
}

#[test]
fn oversized_image_is_compressed_below_size_limit() {
    let mut next_random = create_rng(1);
    let noise = RgbImage::from_fn(1000, 1000, |_, _| {
        Rgb([
            next_random() as u8,
            next_random() as u8,
            next_random() as u8,
        ])
    });
    for format in [ImageFormat::Bmp, ImageFormat::Png] {
        let file = encode_as(noise.clone(), format);
        assert!(file.len() > MAX_ENCODED_BYTES);
        assert_eq!(
            convert_and_decode(&file, None, Detail::Auto).dimensions(),
            (1000, 1000)
        );
    }
}

#[test]
fn limits_are_checked_before_decoding() {
    assert_rejected(&vec![0; MAX_FILE_BYTES + 1], &["50 MB"]);
    let mut bmp = create_sample_file(ImageFormat::Bmp);
    bmp[18..26].copy_from_slice(&[9000u32.to_le_bytes(); 2].concat());
    let mut jpeg = encode_jpeg(&create_quadrants(64, 32), |_| {});
    let frame = memchr::memmem::find(&jpeg, b"\xFF\xC0").unwrap();
    jpeg[frame + 5..frame + 9].copy_from_slice(&[9000u16.to_be_bytes(); 2].concat());
    for file in [bmp, jpeg] {
        assert_rejected(&file, &["9000x9000", "70 megapixels"]);
    }
}

#[test]
fn unsupported_format_error_names_the_format() {
    assert_rejected(b"<!DOCTYPE html><svg/>", &["web page"]);
    assert_rejected(b"BMW and other makes of car", &["not an image"]);
    #[cfg(not(feature = "heic"))]
    assert_refused(b"\0\0\0\x10ftypheic\0\0\0\0", &["HEIC", "magick"]);
    for (tag, value, kind) in [
        (3, 3, "Group 3"),
        (6, 3, "palette"),
        (6, 6, "YCbCr"),
        (10, 2, "FillOrder"),
    ] {
        let entry = [1, tag, 0, 3, 0, 0, 0, 1, 0, value, 0, 0];
        assert_rejected(
            &[&b"MM\0*\0\0\0\x08\0\x01"[..], &entry, &[0; 4]].concat(),
            &[kind, "magick"],
        );
    }
}

#[test]
fn external_formats_are_detected_by_signature() {
    let png_with_signatures = insert_chunk(
        &create_sample_file(ImageFormat::Png),
        b"tEXt",
        b"From\0%PDF-1.7 <svg",
    );
    for (file, format) in [
        (
            &b"\0\0\0\x14ftypmif1\0\0\0\0avif"[..],
            Some(ExternalFormat::Avif),
        ),
        (
            b"\xEF\xBB\xBF<?xml version='1.0'?><svg/>",
            Some(ExternalFormat::Svg),
        ),
        (b"\r\n%PDF-1.7 <svg", Some(ExternalFormat::Pdf)),
        (b"<!DOCTYPE html><svg/>", None),
        (&png_with_signatures, None),
    ] {
        assert_eq!(ExternalFormat::detect_format(file), format);
    }
}

#[test]
fn narrow_crop_is_padded_to_min_side() {
    let image = create_quadrants(384, 440);
    for file in [
        encode_as(image.clone(), ImageFormat::Png),
        encode_jpeg(&image, |_| {}),
    ] {
        let line = convert_and_decode(&file, Some([0.0, 0.1, 1.0, 0.05]), Detail::Auto);
        assert_eq!(line.dimensions(), (384, 32));
        assert_color(&line[(300, 10)], COLORS[1]);
        assert_color(&line[(300, 30)], COLORS[0]);
    }
}

#[test]
fn jpeg_region_matches_full_image() {
    let gradient = RgbImage::from_fn(4301, 397, |x, y| Rgb([(x / 17) as u8, (y / 2) as u8, 90]));
    let files = [
        SamplingFactor::F_1_1,
        SamplingFactor::F_2_1,
        SamplingFactor::F_2_2,
    ]
    .map(|factor| {
        encode_jpeg(&gradient, |encoder| {
            encoder.set_sampling_factor(factor);
            encoder.set_progressive(factor == SamplingFactor::F_2_1);
        })
    });
    let mut next_random = create_rng(3);
    for file in files.iter().cycle().take(24) {
        let [x, y] = [(); 2].map(|()| (next_random() % 4 * (next_random() % 200)) as f64 / 1000.0);
        let [width, height] = [x, y].map(|start| (1.0 - start) / (1 + next_random() % 2) as f64);
        let output = convert_and_decode(file, Some([x, y, width, height]), Detail::Low);
        let get_expected_color =
            |x: f64, y: f64| gradient[((x * 4300.0) as u32, (y * 396.0) as u32)].0;
        assert_color(&output[(0, 0)], get_expected_color(x, y));
        let rows = f64::from(output.width()) * height * 397.0 / (width * 4301.0);
        assert_color(
            &output[(output.width() - 2, rows as u32 / 2)],
            get_expected_color(x + width, y + height / 2.0),
        );
    }
}

#[test]
fn multi_frame_image_returns_first_frame_with_note() {
    let mut gif = Vec::new();
    let frames =
        [0, 255].map(|red| image::Frame::new(RgbaImage::from_pixel(4, 4, Rgba([red, 0, 0, 255]))));
    image::codecs::gif::GifEncoder::new(&mut gif)
        .encode_frames(frames)
        .unwrap();
    assert_eq!(convert_file(&gif).note, Some(FIRST_FRAME_NOTE));
    assert_eq!(
        convert_and_decode(&gif, None, Detail::Auto)[(0, 0)].0,
        [0; 3]
    );
}

#[test]
fn invalid_crop_error_names_the_parameter() {
    for (x, width, expected_error) in [
        (-0.1, 0.5, "x is"),
        (f64::NAN, 0.5, "x is"),
        (0.0, 0.0, "width is"),
        (0.6, 0.5, "x + width"),
    ] {
        assert!(
            Crop::new(x, 0.0, width, 1.0)
                .err()
                .unwrap()
                .contains(expected_error)
        );
    }
    assert!(Crop::new(0.7, 0.0, 0.3 + 1e-10, 1.0).is_ok());
    let subpixel_crop = Crop::new(0.0, 0.0, 0.001, 1.0).ok();
    let result = convert_source(
        &Source::new(create_sample_file(ImageFormat::Png)),
        subpixel_crop,
        Detail::Auto,
    );
    assert!(result.err().unwrap().contains("no whole pixel"));
}

#[test]
fn decoder_panic_returns_error_and_next_call_succeeds() {
    let result = Format::Png.catch_panic(|| -> Result<(), String> { panic!("decoder bug") });
    assert!(result.unwrap_err().contains("the decoder failed"));
    assert_quadrants(&create_sample_file(ImageFormat::Png));
}

#[test]
fn container_parsers_detect_truncation_and_do_not_panic_on_corruption() {
    let mut next_random = create_rng(2);
    let photo = encode_jpeg(&create_quadrants(64, 32), |encoder| {
        encoder.set_restart_interval(1);
    });
    for file in LOSSLESS.map(create_sample_file).into_iter().chain([photo]) {
        let format = Format::detect_format(&file).unwrap();
        if matches!(format, Format::Jpeg | Format::Png | Format::WebP) {
            assert!(
                (0..file.len())
                    .all(|len| container::parse_container(format, &file[..len]).is_err())
            );
        }
        for _ in 0..2000 {
            let mut corrupted = file.clone();
            for _ in 0..3 {
                corrupted[next_random() % file.len()] =
                    [0, 0xFF, next_random() as u8][next_random() % 3];
            }
            let info = container::parse_container(format, &corrupted).ok();
            if let Some(original) = info.and_then(|info| info.original) {
                // The stripped file is complete, and stripping is idempotent.
                let stripped = original.copy_from(&corrupted);
                let reparsed = container::parse_container(format, &stripped).unwrap();
                assert!(reparsed.exif.is_none());
                assert_eq!(reparsed.original.unwrap().copy_from(&stripped), stripped);
            }
        }
    }
}
