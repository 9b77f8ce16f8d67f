//! Settings, config files and reloads.

mod file_formats;
mod guards;
mod named_models;
mod reload;
mod settings;
mod upgrade;
