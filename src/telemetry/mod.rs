//! Telemetry: the log, the metrics and the activity log.

pub mod activity;
pub mod log;
pub mod metrics;
