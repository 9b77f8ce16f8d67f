//! Writes the chunked transfer coding (RFC 9112, section 7.1).

use std::io::Write;

pub const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

/// Appends `data` to `output` as one chunk. `data` must not be empty, because an empty chunk
/// terminates the body.
pub fn write_chunk(output: &mut Vec<u8>, data: &[u8]) {
    output.reserve(data.len() + 32);
    // Writing to a `Vec` cannot fail.
    let _ = write!(output, "{:x}\r\n", data.len());
    output.extend_from_slice(data);
    output.extend_from_slice(b"\r\n");
}
