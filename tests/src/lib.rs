//! What the scenario tests share.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

pub mod child;
pub mod files;
mod fixture;
pub mod report;
pub mod stored;
pub mod workload;

pub use fixture::{Fixture, Inbox, PATIENCE, SMALL_SEGMENT, SetClock, TOPIC, read_all, texts};

/// Compiles and runs the samples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/delivery.md")]
#[doc = include_str!("../../docs/storage.md")]
struct Manual;
