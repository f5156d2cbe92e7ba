//! Where a producer sends: routes, the choice of a queue, the bench, and retries.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod selection;
