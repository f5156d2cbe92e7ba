//! Consumer groups: who may use one, and what it has done with each queue.

mod claim;
mod dead_letter;
mod ledger;
mod progress;

pub use claim::GroupClaim;
pub use dead_letter::{DeadLetter, DeadLetters, Verdict};
pub(crate) use ledger::Ledger;
pub use progress::Progress;
