//! Extracts the orientation of an AVIF file. Depending on its version, avifdec applies, forwards or
//! drops the orientation, so the bridge removes it from the file and applies it after decoding.

use memchr::memmem;

/// The headers of two boxes with a one-byte payload (ISO/IEC 23008-12, 6.5.10 and 6.5.12).
const ROTATION: &[u8; 8] = b"\0\0\0\x09irot";
const MIRROR: &[u8; 8] = b"\0\0\0\x09imir";

/// EXIF orientations. Rows: counterclockwise 90° rotations. Columns: no flip, vertical flip,
/// horizontal flip.
const ORIENTATIONS: [[u8; 3]; 4] = [[1, 4, 2], [8, 5, 7], [3, 2, 4], [6, 7, 5]];

/// Overwrites both boxes in `file` with a zero rotation, and returns the original EXIF orientation.
pub fn take_orientation(file: &mut [u8]) -> u8 {
    let properties = find_property_box(file).unwrap_or_default();
    let [rotation, axis] = [ROTATION, MIRROR].map(|header| {
        let offsets = Vec::from_iter(memmem::find_iter(properties, header));
        let value = *properties.get(offsets.first()? + header.len())?;
        for offset in offsets {
            let box_bytes = properties.get_mut(offset..=offset + header.len())?;
            box_bytes.copy_from_slice(&[&ROTATION[..], &[0]].concat());
        }
        Some(usize::from(value))
    });
    ORIENTATIONS[rotation.unwrap_or(0) % 4][axis.map_or(0, |axis| 1 + axis % 2)]
}

/// Returns the CICP code (ITU-T H.273) of the color primaries, unless the file has an ICC profile.
pub fn find_color_primaries(file: &mut [u8]) -> Option<u8> {
    let properties = find_property_box(file)?;
    let offset = memmem::find(properties, b"colrnclx")?;
    let has_profile = memmem::find(properties, b"colrprof").is_some();
    properties.get(offset + 9).copied().filter(|_| !has_profile)
}

fn find_property_box(file: &mut [u8]) -> Option<&mut [u8]> {
    let start = memmem::find(file, b"ipco")?.checked_sub(4)?;
    let length = u32::from_be_bytes(*file[start..].first_chunk()?);
    file[start..].get_mut(..length as usize)
}

#[test]
fn take_orientation_resets_orientation_in_file() {
    let mut file = *b"....\0\0\0\x1aipco\0\0\0\x09irot\x01\0\0\0\x09imir\x01";
    assert_eq!([(); 2].map(|()| take_orientation(&mut file)), [7, 1]);
    crate::util::seeded::check_property(|random| {
        let fragments = ["\0\0\0", "\x09", "\x1aipco", "irot", "imir", "\x01", "\x03"];
        let mut file = random.join_fragments(&fragments, 16).into_bytes();
        assert!((1..=8).contains(&take_orientation(&mut file)));
    });
}
