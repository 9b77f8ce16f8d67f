//! Parses a file's container structure for data that the decoders do not report: whether the file
//! is truncated, whether it has more frames, and which bytes are metadata.

use std::ops::Range;

use memchr::memchr;

use super::format::{Format, build_unsupported_error};

#[derive(Default)]
pub struct ContainerInfo<'a> {
    pub exif: Option<&'a [u8]>,
    /// True if the file has more than one page or frame.
    pub has_more_frames: bool,
    /// Set for a JPEG, whose chroma may be subsampled.
    pub samples_per_pixel: f64,
    pub is_progressive: bool,
    pub scan_count: usize,
    /// `None` unless every model server supports this file variant.
    pub original: Option<StrippedFile>,
}

/// The byte ranges of a PNG or JPEG without metadata. An allowlist also removes unknown metadata.
pub struct StrippedFile {
    pub mime: &'static str,
    ranges: Vec<Range<usize>>,
}

impl StrippedFile {
    fn new(mime: &'static str, signature: Range<usize>) -> StrippedFile {
        StrippedFile {
            mime,
            ranges: vec![signature],
        }
    }

    fn add_range(&mut self, part: Range<usize>) {
        match self.ranges.last_mut() {
            Some(last) if last.end == part.start => last.end = part.end,
            _ => self.ranges.push(part),
        }
    }

    pub fn len(&self) -> usize {
        self.ranges.iter().map(Range::len).sum()
    }

    pub fn copy_from(&self, file: &[u8]) -> Vec<u8> {
        let parts: Vec<_> = self.ranges.iter().map(|part| &file[part.clone()]).collect();
        parts.concat()
    }
}

pub fn parse_container(format: Format, file: &[u8]) -> Result<ContainerInfo<'_>, String> {
    let reader = Reader {
        file,
        offset: 0,
        big_endian: false,
    };
    let info = match format {
        Format::Jpeg => parse_jpeg(reader),
        Format::Png => parse_png(reader),
        Format::WebP => parse_webp(reader),
        Format::Gif => parse_gif(reader),
        Format::Tiff => parse_tiff(reader).transpose()?,
        _ => Some(ContainerInfo::default()),
    };
    info.ok_or_else(|| format.build_truncation_error())
}

/// A byte reader. Its methods and the parsers below return `None` if the file is truncated.
struct Reader<'a> {
    file: &'a [u8],
    offset: usize,
    big_endian: bool,
}

impl<'a> Reader<'a> {
    fn read_bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        let bytes = self.file.get(self.offset..)?.get(..len)?;
        self.offset += len;
        Some(bytes)
    }

    fn read_uint(&mut self, len: usize) -> Option<usize> {
        let push = |sum: usize, byte: &u8| sum << 8 | usize::from(*byte);
        let bytes = self.read_bytes(len)?.iter();
        Some(if self.big_endian {
            bytes.fold(0, push)
        } else {
            bytes.rev().fold(0, push)
        })
    }

    /// Advances past the next JPEG marker, skipping padding and markers inside scan data.
    fn read_marker(&mut self) -> Option<u8> {
        loop {
            self.offset += memchr(0xFF, self.file.get(self.offset..)?)? + 1;
            let code = *self.file.get(self.offset)?;
            if !matches!(code, 0x00 | 0x01 | 0xD0..=0xD7 | 0xFF) {
                self.offset += 1;
                return Some(code);
            }
        }
    }
}

/// Parses a JPEG (ITU-T T.81, annex B). Iterating by segment skips a thumbnail's end marker.
fn parse_jpeg(mut reader: Reader<'_>) -> Option<ContainerInfo<'_>> {
    const START_OF_SCAN: u8 = 0xDA;
    const END_OF_IMAGE: u8 = 0xD9;
    reader.offset = 2;
    reader.big_endian = true;
    let mut original = StrippedFile::new("image/jpeg", 0..2);
    let mut info = ContainerInfo::default();
    // True if every model server supports this JPEG variant.
    let mut is_supported = false;
    let mut scan = None;
    loop {
        let code = reader.read_marker()?;
        let start = reader.offset - 2;
        if let Some(data) = scan.take() {
            original.add_range(data..start);
        }
        if code == END_OF_IMAGE {
            original.add_range(start..reader.offset);
            info.original = is_supported.then_some(original);
            return Some(info);
        }
        let len = reader.read_uint(2)?;
        let body = reader.read_bytes(len.saturating_sub(2))?;
        match code {
            // Huffman-coded, 8 bits per sample, and one or three components.
            0xC0..=0xC2 => {
                is_supported = matches!(body, [8, _, _, _, _, 1 | 3, ..]);
                info.is_progressive |= code == 0xC2;
                info.samples_per_pixel =
                    info.samples_per_pixel.max(compute_samples_per_pixel(body));
            }
            0xE1 if body.starts_with(b"Exif\0") => info.exif = info.exif.or(body.get(6..)),
            START_OF_SCAN => {
                scan = Some(reader.offset);
                info.scan_count += 1;
            }
            _ => {}
        }
        let is_required = match code {
            // A longer JFIF segment contains a thumbnail, which may show cropped-out content.
            0xE0 => body.starts_with(b"JFIF\0") && body.len() == 14,
            0xE2 => body.starts_with(b"ICC_PROFILE\0"),
            0xEE => body.starts_with(b"Adobe"),
            _ => (0xC0..0xE0).contains(&code),
        };
        if is_required {
            original.add_range(start..reader.offset);
        }
    }
}

/// Computes the samples per pixel from a `frame` header, which has one byte of sampling factors for
/// each component.
fn compute_samples_per_pixel(frame: &[u8]) -> f64 {
    let components = frame.get(6..).unwrap_or_default().as_chunks::<3>().0.iter();
    let factors =
        components.map(|[_, factors, _]| (u32::from(factors >> 4), u32::from(factors & 15)));
    let max_horizontal = factors
        .clone()
        .map(|(horizontal, _)| horizontal)
        .max()
        .unwrap_or(0);
    let max_vertical = factors
        .clone()
        .map(|(_, vertical)| vertical)
        .max()
        .unwrap_or(0);
    let samples: u32 = factors
        .map(|(horizontal, vertical)| horizontal * vertical)
        .sum();
    f64::from(samples) / f64::from((max_horizontal * max_vertical).max(1))
}

fn parse_png(mut reader: Reader<'_>) -> Option<ContainerInfo<'_>> {
    reader.offset = 8;
    reader.big_endian = true;
    let mut original = StrippedFile::new("image/png", 0..8);
    let mut info = ContainerInfo::default();
    let mut is_supported = false;
    loop {
        let start = reader.offset;
        let len = reader.read_uint(4)?;
        let name = reader.read_bytes(4)?;
        let body = reader.read_bytes(len)?;
        let checksum = reader.read_bytes(4)?;
        // Viewers ignore a corrupt ancillary chunk, but model servers' decoders reject the file.
        let is_intact = || crc32fast::hash(&[name, body].concat()).to_be_bytes() == checksum;
        let is_ancillary = matches!(
            name,
            b"sRGB" | b"iCCP" | b"cICP" | b"gAMA" | b"cHRM" | b"pHYs" | b"sBIT" | b"bKGD"
        );
        if matches!(name, b"IHDR" | b"PLTE" | b"tRNS" | b"IDAT" | b"IEND")
            || (is_ancillary && is_intact())
        {
            original.add_range(start..reader.offset);
        }
        match name {
            b"IHDR" => is_supported = body.get(8) == Some(&8),
            b"eXIf" => info.exif = Some(body),
            b"acTL" => info.has_more_frames = !body.starts_with(&[0, 0, 0, 1]),
            b"IEND" => {
                return Some(ContainerInfo {
                    original: is_supported.then_some(original),
                    ..info
                });
            }
            _ => {}
        }
    }
}

fn parse_webp(mut reader: Reader<'_>) -> Option<ContainerInfo<'_>> {
    reader.offset = 4;
    let end = reader.read_uint(4)?.checked_add(8)?;
    reader.read_bytes(4)?;
    let mut info = ContainerInfo::default();
    let mut frame_count = 0;
    while reader.offset < end {
        let name = reader.read_bytes(4)?;
        let len = reader.read_uint(4)?;
        let body = reader.read_bytes(len)?;
        reader.offset += len % 2;
        match name {
            b"EXIF" => info.exif = Some(body),
            b"ANMF" => frame_count += 1,
            _ => {}
        }
    }
    Some(ContainerInfo {
        has_more_frames: frame_count > 1,
        ..info
    })
}

fn parse_gif(mut reader: Reader<'_>) -> Option<ContainerInfo<'_>> {
    let palette_len = |flags: usize| (flags >> 7) * (6 << (flags & 7));
    reader.offset = 10;
    let flags = reader.read_uint(1)?;
    reader.read_bytes(2 + palette_len(flags))?;
    let mut frame_count = 0;
    // Some encoders omit the trailer, so the file may end between two blocks.
    while let Some(block @ (b"," | b"!")) = reader.read_bytes(1) {
        if block == b"," {
            frame_count += 1;
            reader.read_bytes(8)?;
            let flags = reader.read_uint(1)?;
            reader.read_bytes(palette_len(flags))?;
        }
        reader.read_bytes(1)?;
        while let len @ 1.. = reader.read_uint(1)? {
            reader.read_bytes(len)?;
        }
    }
    Some(ContainerInfo {
        has_more_frames: frame_count > 1,
        ..ContainerInfo::default()
    })
}

/// Parses the first IFD. Rejects variants that the decoder misreads or reports as truncated.
fn parse_tiff(mut reader: Reader<'_>) -> Option<Result<ContainerInfo<'_>, String>> {
    reader.big_endian = reader.read_bytes(2)? == b"MM";
    let is_big_tiff = reader.read_uint(2)? == 43;
    let (word, count_len) = if is_big_tiff { (8, 8) } else { (4, 2) };
    reader.offset = word;
    reader.offset = reader.read_uint(word)?;
    for _ in 0..reader.read_uint(count_len)? {
        let tag = reader.read_uint(2)?;
        let is_short = reader.read_uint(2)? == 3;
        reader.read_bytes(word)?;
        let value_len = if is_short { 2 } else { 4 };
        let value = reader.read_uint(value_len)?;
        reader.read_bytes(word - value_len)?;
        let kind = match (tag, value) {
            (254, 1) | (50706, _) => {
                "a TIFF that begins with a preview, such as a camera's raw file,"
            }
            (259, 2 | 3) => "a TIFF with CCITT Group 3 compression",
            (262, 3) => "a TIFF with a palette",
            (262, 6) => "a TIFF in YCbCr",
            (266, 2) => "a TIFF with reversed bits (FillOrder 2)",
            _ => continue,
        };
        return Some(Err(build_unsupported_error(
            kind,
            "magick 'in.tiff[0]' out.png",
        )));
    }
    let has_more_frames = reader.read_uint(word)? != 0;
    Some(Ok(ContainerInfo {
        has_more_frames,
        ..ContainerInfo::default()
    }))
}
