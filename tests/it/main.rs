//! Integration tests: the real binaries against mock servers on loopback. `harness` has the shared
//! fixtures, and each other module tests one area.

#![expect(
    clippy::fn_params_excessive_bools,
    reason = "tests loop over `[false, true]`"
)]

mod harness;

mod agent;
mod api;
mod auth;
mod cli;
mod config;
mod layout;
mod mcp;
mod providers;
mod resources;
mod tools;
mod vision;
