//! The forms of a send: their order, their limits, and what their errors promise.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]
