//! What a consumer tells its program.

use ferrylog::Next;

use crate::Error;
use crate::api::{Leased, Loss};

/// Something that a consumer has to tell.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each comment explains its fields")]
pub enum Event<'a> {
    /// An attempt has failed. There is no `next` if its lease had ended, or the broker is away.
    #[non_exhaustive]
    Failed { message: &'a Leased, reason: &'a str, next: Option<Next> },
    /// A call succeeded, but the broker has not confirmed that, so its message may come again.
    #[non_exhaustive]
    TooLate { message: &'a Leased },
    /// The group has lost messages to a cap, a truncation or damage.
    #[non_exhaustive]
    Lost { loss: Loss },
    /// The broker is away, and is being waited for. This is told once for each outage.
    #[non_exhaustive]
    Outage { error: &'a Error },
}

/// Why a run has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// It was told to.
    Stopped,
    /// It has finished as many messages as it was to.
    LimitReached,
    /// It was to [drain](crate::Consumer::drain), and only messages that dead letters hold are left.
    #[non_exhaustive]
    Drained {
        /// How many.
        held: u64,
    },
}
