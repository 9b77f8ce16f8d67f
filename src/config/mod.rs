//! Parses and validates the configuration.
//!
//! [`settings`] come from flags, the environment and `.env`. [`servers`] parses
//! `servers_config.json`. Both are handwritten or pasted, so the parsers accept unambiguous
//! deviations, and otherwise report the line or key with a hint.

pub mod dotenv;
mod expand;
pub mod file;
pub mod jsonc;
pub mod servers;
pub mod setting_names;
pub mod settings;
mod spelling;
pub mod state;
pub mod values;
pub mod vars;
