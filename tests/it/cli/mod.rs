//! The command-line interface.

mod commands;
mod config_editing;
