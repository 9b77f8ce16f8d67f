//! The source file of an image.

use super::format::ExternalFormat;
use crate::memory::IncrementalReservation;
use crate::util::ids::{Digest, compute_sha256};

/// The bytes of a file, with their digest.
pub struct Source {
    bytes: Vec<u8>,
    digest: Digest,
    /// An EXIF orientation value that overrides the orientation in the file.
    pub(super) orientation: Option<u8>,
    /// The CICP code of the color primaries, which applies if the file has no profile.
    pub(super) primaries: Option<u8>,
}

impl Source {
    pub fn new(bytes: Vec<u8>) -> Source {
        Source {
            digest: compute_sha256(&bytes),
            bytes,
            orientation: None,
            primaries: None,
        }
    }

    pub fn with_overrides(mut self, orientation: Option<u8>, primaries: Option<u8>) -> Source {
        // The digest is the cache key of the decoded pixels, which depend on both.
        self.digest[0] ^= orientation.unwrap_or(0);
        self.digest[1] ^= primaries.unwrap_or(0);
        Source {
            orientation,
            primaries,
            ..self
        }
    }

    /// Returns the format if an external program must rasterize the file before decoding.
    pub fn detect_external_format(&self) -> Option<ExternalFormat> {
        ExternalFormat::detect_format(&self.bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    pub fn get_file_size(&self) -> usize {
        self.bytes.len()
    }

    pub fn digest(&self) -> &Digest {
        &self.digest
    }
}

/// A source file and its memory reservation, which grows during decoding.
pub struct LoadedSource {
    pub source: Source,
    pub reservation: IncrementalReservation,
}
