//! API keys, permissions and secret redaction.

mod access;
mod fair_shares;
mod household;
mod keys;
mod revocation;
mod secrets;
