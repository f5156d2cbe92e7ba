//! What is done to a group by hand: its dead letters, its position, and looking at it.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

mod beside;
mod dying;
mod each_step;
mod finding;
mod letters;
mod looking;
mod rig;
mod seeking;
mod tables;
