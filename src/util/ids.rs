//! Random IDs and SHA-256 digests.

use super::error::{Error, Result};
use aws_lc_rs::digest::{self, SHA256};
use std::hash::{BuildHasher, RandomState};

/// A SHA-256 digest.
pub type Digest = [u8; 32];

/// Returns `prefix` followed by 16 random hexadecimal digits.
pub fn generate_id(prefix: &str) -> String {
    format!("{prefix}{:016x}", generate_random_u64())
}

/// Returns a random ID that sorts by its creation time, which keeps inserts into an index local.
pub fn generate_ordered_id() -> String {
    generate_id(&format!("{:011x}", super::clock::get_unix_milliseconds()))
}

/// Returns `count` random alphanumeric characters. `count` must be at most 10.
pub fn generate_alphanumeric(count: u32) -> String {
    const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    let (number, base) = (generate_random_u64(), ALPHABET.len() as u64);
    (0..count)
        .map(|index| char::from(ALPHABET[(number / base.pow(index) % base) as usize]))
        .collect()
}

/// Returns a random request ID. It is short, to keep log lines readable.
pub fn generate_request_id() -> String {
    format!("{:08x}", generate_random_u64() as u32)
}

/// Returns a random number without a system call: the OS random source seeds the standard hasher.
fn generate_random_u64() -> u64 {
    RandomState::new().hash_one(())
}

pub fn compute_sha256(bytes: &[u8]) -> Digest {
    let mut hasher = Sha256::default();
    hasher.update(bytes);
    hasher.finish()
}

/// An incremental SHA-256 hasher.
#[derive(Clone)]
pub struct Sha256(digest::Context);

impl Default for Sha256 {
    fn default() -> Sha256 {
        Sha256(digest::Context::new(&SHA256))
    }
}

impl Sha256 {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// Hashes `field` with a length prefix, so that field boundaries affect the digest.
    pub fn add_field(&mut self, field: &str) {
        self.update(&(field.len() as u64).to_le_bytes());
        self.update(field.as_bytes());
    }

    pub fn finish(self) -> Digest {
        let mut digest = Digest::default();
        digest.copy_from_slice(self.0.finish().as_ref());
        digest
    }
}

/// Returns the first `digits` hexadecimal digits of the SHA-256 of `bytes`. The result is stable
/// across processes.
pub fn compute_short_hash(bytes: &[u8], digits: usize) -> String {
    encode_hex(&compute_sha256(bytes)[..digits / 2])
}

pub fn encode_hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    let mut text = String::with_capacity(2 * bytes.len());
    text.extend(digits.filter_map(|digit| char::from_digit(digit.into(), 16)));
    text
}

/// Returns 256 bits from the system's random number generator, as hexadecimal digits.
pub fn generate_secret() -> Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| Error::invalid("the system random number generator failed"))?;
    Ok(encode_hex(&bytes))
}
