//! Resource limits, leaks and failure isolation.

mod isolation;
#[cfg(target_os = "linux")]
mod leaks;
#[cfg(target_os = "linux")]
mod memory_limit;
mod state_store;
