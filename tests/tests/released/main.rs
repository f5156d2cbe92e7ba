//! What a release has stored or offered, which every later one must keep.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod format;
mod routes;
mod sample;
mod upgrade;
