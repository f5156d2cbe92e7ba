//! Sends that repeat a dedup id.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod batches;
mod cost;
mod crashes;
mod damage;
mod letters;
mod model;
mod producer;
mod retention;
mod rig;
mod room;
mod tables;
mod window;
