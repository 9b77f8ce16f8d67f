//! Vectored writes: several buffers in one system call.

use std::io::IoSlice;

/// Writes both `buffers` completely, in one packet if they fit. `write_some` makes one write
/// attempt, blocking as its socket requires, and returns the number of bytes written.
pub fn write_all_vectored<E>(
    buffers: [&[u8]; 2],
    mut write_some: impl FnMut(&[IoSlice]) -> Result<usize, E>,
) -> Result<(), E> {
    let mut slices = buffers.map(IoSlice::new);
    let mut unwritten = &mut slices[..];
    // Skips leading empty buffers, so that empty input causes no system call.
    IoSlice::advance_slices(&mut unwritten, 0);
    while !unwritten.is_empty() {
        let count = write_some(unwritten)?;
        IoSlice::advance_slices(&mut unwritten, count);
    }
    Ok(())
}
