//! What the scenario tests share.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

pub mod child;
mod consuming;
mod every_file;
pub mod files;
mod fixture;
mod hold;
pub mod loopback;
pub mod report;
pub mod staged;
pub mod stored;
pub mod workload;

pub use consuming::{GROUP, Watched, finish, subscription};
pub use every_file::create_every_kind_of_file;
pub use fixture::{
    Fixture, Inbox, PATIENCE, PER_SEGMENT, SMALL_SEGMENT, SetClock, TOPIC, append_numbered,
    numbered, read_all, read_past_damage, texts, unsynced, until,
};
pub use hold::Hold;

/// Compiles and runs the samples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/cluster.md")]
#[doc = include_str!("../../docs/consumers.md")]
#[doc = include_str!("../../docs/damage.md")]
#[doc = include_str!("../../docs/dead-letters.md")]
#[doc = include_str!("../../docs/delivery.md")]
#[doc = include_str!("../../docs/pipelines.md")]
#[doc = include_str!("../../docs/producing.md")]
#[doc = include_str!("../../docs/relay.md")]
#[doc = include_str!("../../docs/remote.md")]
#[doc = include_str!("../../docs/space.md")]
#[doc = include_str!("../../docs/storage.md")]
#[doc = include_str!("../../docs/watching.md")]
#[doc = include_str!("../../docs/webhooks.md")]
struct Manual;
