//! Consumer groups: who may use one, and what it has done with each queue.

mod burial;
mod claim;
mod dead_letter;
mod ledger;
mod progress;

pub use claim::GroupClaim;
pub use dead_letter::{DeadLetter, DeadLetters, Verdict};
pub(crate) use ledger::{DEAD_DIR, Ledger};
pub use progress::Progress;
