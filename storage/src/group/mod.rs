//! Consumer groups: who may use one, and what it has done with each queue.

mod backup;
mod burial;
mod claim;
mod dead_letter;
mod handle;
mod ledger;
mod letters;
mod plumbing;
mod progress;
mod redrive;
mod view;

pub(crate) use backup::LedgerCopy;
pub(crate) use burial::IfCopied;
pub use claim::GroupClaim;
pub use dead_letter::{DeadLetter, Verdict};
pub use handle::Group;
pub(crate) use ledger::{DEAD_DIR, Ledger};
pub use progress::Progress;
pub use redrive::LetterChanges;
pub(crate) use view::View;
