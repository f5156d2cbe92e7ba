//! The store as a log.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod append;
mod bad_input;
mod cost;
mod delay;
mod flushing;
mod format;
mod lifetime;
mod limits;
mod modes;
mod ownership;
mod read;
mod recovery;
mod settings;
mod simulated;
mod status;
