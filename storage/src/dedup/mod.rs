//! Leaving out the messages whose dedup id a queue has seen lately.
//!
//! An id is stored only in its record, so no crash can leave one without its message. The window of
//! ids is read back from the log when it is first needed, and when it is made wider.

mod filter;
mod sifted;
mod window;

pub(crate) use filter::{DedupFilter, Deduplicated, give_up_ids};
