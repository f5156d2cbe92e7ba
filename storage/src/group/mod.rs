//! What one group records about one queue: the status of its messages, and its dead letters.
//!
//! The dead letters are a log with a status index of their own, in which a letter is finished once
//! it needs no more attention. A [`LedgerView`] reads all this, beside a subscription or another
//! process. The store's owner has a [`Ledger`], which changes it.

mod census;
mod dead_lettering;
mod ledger;
mod letters;
mod redrive;
mod view;

pub(crate) use census::Census;
pub(crate) use dead_lettering::IfCopied;
pub(crate) use ledger::Ledger;
pub(crate) use letters::{StoredLetter, or_error};
pub(crate) use redrive::{purge, redrive};
pub(crate) use view::LedgerView;
