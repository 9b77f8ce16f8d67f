//! Reads `DATA_DIR/answers`, the response tags of version 0.2.0. A conversation from that version
//! may continue, and must not receive the rounds of a later one with the same messages.
//!
//! This is a stored format, version 1: `HEADER`, padded with zeros to one bucket, and then the
//! buckets. Each has eight little-endian tags.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

const HEADER: &[u8] = b"flybridge answers 1\n";
const BUCKET_COUNT: u64 = 1 << 14;

type Bucket = [[u8; 8]; 8];

pub struct LegacyTags(File);

impl LegacyTags {
    pub fn open(data_directory: &Path) -> Option<LegacyTags> {
        let file = File::open(data_directory.join("answers")).ok()?;
        let mut header = [0; HEADER.len()];
        file.read_exact_at(&mut header, 0).ok()?;
        (header == HEADER).then_some(LegacyTags(file))
    }

    pub fn contains(&self, tag: u64) -> bool {
        let mut bucket = Bucket::default();
        let offset = (tag % BUCKET_COUNT + 1) * size_of::<Bucket>() as u64;
        self.0.read_at(bucket.as_flattened_mut(), offset).is_ok()
            && bucket.contains(&tag.to_le_bytes())
    }
}
