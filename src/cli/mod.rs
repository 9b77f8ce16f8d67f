//! The command-line interface: `entry` has the entry points of both binaries, and each command has
//! a module.

mod call;
mod chat;
mod check;
mod completions;
mod config_file;
mod edit;
mod entry;
mod help;
mod invocation;
mod keys;
mod login;
mod mcp;
mod one_shot;
mod process_setup;
mod see;
mod serve;
mod spinner;
mod state;
mod terminal;
mod tools;
mod trust;

pub use entry::{run_flybridge, run_vision_mcp};
