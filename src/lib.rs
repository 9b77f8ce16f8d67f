//! flybridge adds MCP tools and vision support to any chat client.
//!
//! The library serves the two binaries and the fuzz targets; its API is not stable. See
//! `docs/architecture.md`. The modules are declared in layers, lowest first, and each depends only
//! on earlier layers.

pub mod util;

pub mod memory;

pub mod codec;
pub mod os;

pub mod telemetry;

pub mod config;

pub mod store;

pub mod types;

pub mod image;
pub mod net;
pub mod protocol;

pub mod sandbox;

pub mod clients;
pub mod document;
pub mod oauth;
pub mod tool;

pub mod mcp;
pub mod provider;
pub mod tool_parser;

pub mod supervisor;
pub mod vision;

pub mod context;

pub mod approval;

pub mod agent;

pub mod gateway;

pub mod http;

pub mod cli;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
