//! What backlogs and callers cost. These count, with an allocator of their own; they do not time.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod allocator;
mod blocked;
mod dedup;
mod delays;
mod recovering;
mod sending;
mod serving;
