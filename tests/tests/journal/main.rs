//! The journal that all queues share, and the transactions that it decides.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod damage;
mod failures;
mod replay;
mod rig;
mod sharing;
mod status;
mod transactions;
