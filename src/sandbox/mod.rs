//! Confines child processes with Landlock and seccomp, without root or a container.
//!
//! `policy` turns a server's entry into path rules, and `rules` turns those into Landlock grants.
//! Both are pure functions of a `FileSystem`. `launch` applies them to a command, with the private
//! directories of `directories` and, for a host list, a `proxy`.
//!
//! Invariant: no rule, whatever the config says, grants access to the bridge's own files.

mod arguments;
mod browser_profiles;
mod converter;
mod denial;
mod directories;
mod environment;
mod file_system;
mod host;
mod kernel;
mod launch;
mod policy;
mod proxy;
mod report;
mod rules;
#[cfg(target_os = "linux")]
mod ruleset;
mod runtimes;
#[cfg(target_os = "linux")]
mod seccomp;

pub use converter::confine_converter;
pub use directories::ServerDirectories;
pub use environment::{Environment, OFFLINE_VARIABLES, set_variables};
pub use host::configure;
pub use launch::{Launch, Purpose, Sandbox, find_exemption};
pub use report::Report;
