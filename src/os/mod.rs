//! OS features missing from the standard library: signals, process groups, limits and sockets.
//!
//! Invariant: all `unsafe` and platform-specific code is in this directory.
#![allow(unsafe_code)]

pub mod allocator;
#[cfg(target_os = "linux")]
pub mod confinement;
pub mod cpu;
pub mod files;
mod group;
pub mod memory_limit;
pub mod privacy;
pub mod process;
#[cfg(target_os = "linux")]
pub mod reaper;
pub mod signals;
pub mod sockets;
pub mod subprocess;
#[cfg(not(target_os = "linux"))]
mod unconfined;

#[cfg(not(target_os = "linux"))]
pub use unconfined::{confinement, reaper};

fn check_status(status: libc::c_long) -> std::io::Result<()> {
    if status < 0 {
        Err(std::io::Error::last_os_error())
    } else {
        Ok(())
    }
}

pub fn is_root() -> bool {
    // SAFETY: no memory is passed.
    unsafe { libc::geteuid() == 0 }
}
