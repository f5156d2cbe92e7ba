//! What a message needs before it can be tried, decided when it is first read.
//!
//! The fast path takes only a [`Class::Plain`] message, so a new class needs an arm only in the
//! general path's `admit`. What can change while a message waits is for `fetch_unsettled` to find.

use std::time::SystemTime;

use crate::scheduler::backlog::Envelope;

pub(super) enum Class {
    /// The group does not want the message, so it is finished unseen.
    FilteredOut,
    /// The message waits until this time.
    Delayed(SystemTime),
    /// The message may be tried as soon as it has its key.
    Plain,
}

#[inline(always)]
pub(super) fn classify(message: &impl Envelope, is_accepted: bool) -> Class {
    match message.due() {
        _ if !is_accepted => Class::FilteredOut,
        Some(due) => Class::Delayed(due),
        None => Class::Plain,
    }
}
