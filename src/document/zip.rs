//! Reads and replaces single small entries of a ZIP archive (PKWARE APPNOTE, 4.3).

use flate2::read::DeflateDecoder;
use memchr::memmem;
use std::io::Read;

/// The sizes of the headers that precede an entry's name.
const CENTRAL_HEADER_BYTES: usize = 46;
const LOCAL_HEADER_BYTES: usize = 30;

const END_SIGNATURE: &[u8] = b"PK\x05\x06";

fn read_number(bytes: &[u8], offset: usize, size: usize) -> Option<usize> {
    let digits = bytes.get(offset..offset + size)?.iter();
    Some(digits.rfold(0, |number, byte| number << 8 | usize::from(*byte)))
}

/// Returns the central directory, which has the name of each entry.
pub fn get_directory(file: &[u8]) -> Option<&[u8]> {
    let end = memmem::rfind(file, END_SIGNATURE)?;
    Some(&file[end.saturating_sub(read_number(file, end + 12, 4)?)..end])
}

/// Returns true if the name of an entry contains `name`.
pub fn has_entry(file: &[u8], name: &str) -> bool {
    get_directory(file).is_some_and(|directory| memmem::find(directory, name.as_bytes()).is_some())
}

/// Returns the offset in `directory` of the header of the entry `name`.
fn find_header(directory: &[u8], name: &str) -> Option<usize> {
    memmem::find_iter(directory, name.as_bytes())
        .filter_map(|offset| offset.checked_sub(CENTRAL_HEADER_BYTES))
        .find(|header| read_number(directory, header + 28, 2) == Some(name.len()))
}

/// Returns a copy of `file` in which the entry `name` has `content`, uncompressed.
pub fn replace_entry(file: &[u8], name: &str, content: &str) -> Option<Vec<u8>> {
    let mut directory = get_directory(file)?.to_vec();
    let end = memmem::rfind(file, END_SIGNATURE)?;
    let mut copy = file[..end - directory.len()].to_vec();
    let encode = |number: usize| (number as u32).to_le_bytes();
    let offset = find_header(&directory, name)?;
    let header = &mut directory[offset..offset + CENTRAL_HEADER_BYTES];
    // The flags and the compression method; then the checksum and both sizes.
    header[8..12].fill(0);
    let (checksum, size) = (
        crc32fast::hash(content.as_bytes()).to_le_bytes(),
        encode(content.len()),
    );
    header[16..28].copy_from_slice([checksum, size, size].as_flattened());
    header[42..].copy_from_slice(&encode(copy.len()));
    for part in [
        b"PK\x03\x04",
        &header[6..30],
        &[0, 0],
        name.as_bytes(),
        content.as_bytes(),
    ] {
        copy.extend(part);
    }
    let directory_offset = encode(copy.len());
    for part in [
        &directory,
        file.get(end..end + 16)?,
        &directory_offset,
        &[0, 0],
    ] {
        copy.extend(part);
    }
    Some(copy)
}

/// Returns the first `max_bytes` of the entry `name`.
pub fn read_entry(file: &[u8], name: &str, max_bytes: usize) -> Option<Vec<u8>> {
    let directory = get_directory(file)?;
    let header = &directory[find_header(directory, name)?..];
    let local = file.get(read_number(header, 42, 4)?..)?;
    let data = local
        .get(LOCAL_HEADER_BYTES + read_number(local, 26, 2)? + read_number(local, 28, 2)?..)?;
    let data = data.get(..read_number(header, 20, 4)?)?;
    if read_number(header, 10, 2)? == 0 {
        return Some(data[..data.len().min(max_bytes)].into());
    }
    let mut content = Vec::new();
    DeflateDecoder::new(data)
        .take(max_bytes as u64)
        .read_to_end(&mut content)
        .ok()?;
    Some(content)
}

#[test]
fn damaged_archive_gives_at_most_the_limit() {
    let local = [&[0; 26][..], &[1, 0, 0, 0], b"a", b"text"].concat();
    let central = [&[0; 20][..], &[4], &[0; 7], &[1], &[0; 17], b"a"].concat();
    let file = [
        &local,
        &central,
        &b"PK\x05\x06"[..],
        &[0; 8],
        &[47, 0, 0, 0],
        &[0; 6],
    ]
    .concat();
    assert_eq!(read_entry(&file, "a", 3).unwrap(), b"tex");
    let replaced = replace_entry(&file, "a", "other").unwrap();
    assert_eq!(read_entry(&replaced, "a", 9).unwrap(), b"other");
    crate::util::seeded::check_property(|random| {
        let mut damaged = file.clone();
        damaged[random.generate_below(file.len())] = random.generate_below(256) as u8;
        let damaged = replace_entry(&damaged, "a", "other")
            .filter(|_| random.generate_below(2) == 0)
            .unwrap_or(damaged);
        assert!(read_entry(&damaged, "a", 3).is_none_or(|content| content.len() <= 3));
    });
}
