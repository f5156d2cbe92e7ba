//! One call, and the lease that it has on each of its messages.

use std::time::Instant;

use ferrylog_storage::{Offset, Tries};

use crate::scheduler::backlog::Place;
use crate::scheduler::key::Key;
use crate::scheduler::outcome::Outcome;

/// A message that was in flight at this many crashes runs alone.
const SUSPECT_AT: u8 = 2;
/// A message that was in flight at this many crashes is a dead letter.
const POISON_AT: u8 = 5;

/// A call lasts until it has returned and each of its leases has ended.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Call {
    pub state: CallState,
    pub started: Instant,
    pub deadline: Instant,
    /// One of the call's messages came from a retry timer.
    pub is_retry: bool,
    /// The call began during an outage.
    pub is_probe: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallState {
    Running,
    /// The call has timed out, or a shutdown has given up on it, and it has not returned.
    Cancelled,
    Returned,
}

/// A message that has its key.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Claim {
    pub place: Place,
    /// The key is kept, as it could not be told once the message is lost.
    pub key: Option<Key>,
    /// How often in a row the message has found its key's destination unavailable.
    pub probes: u8,
    /// The message has come from a retry timer.
    pub has_waited: bool,
}

impl Claim {
    #[inline]
    pub fn new(place: Place, key: Option<Key>) -> Self {
        Self { place, key, probes: 0, has_waited: false }
    }
}

/// A lease lasts, and holds its key, until its call has returned and any failure is recorded.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Leased {
    pub claim: Claim,
    /// The message's offset in its queue, which a redriven letter's place does not tell.
    pub origin: Offset,
    /// The tries before this attempt.
    pub tries: Tries,
    pub outcome: Outcome,
    pub has_succeeded: bool,
    /// Only a commit may finish the message, since it or one before it of its key has sends.
    pub needs_commit: bool,
    /// An effect or a commit for this attempt is yet to end.
    pub has_effect: bool,
    /// An earlier lease of the call has the same key, and has not succeeded yet.
    pub is_follower: bool,
    /// The index of the call's next lease that has the same key.
    pub next: Option<usize>,
}

impl Leased {
    #[inline]
    pub fn new(claim: Claim, origin: Offset, tries: Tries) -> Self {
        Self {
            claim,
            origin,
            tries,
            outcome: Outcome::Undecided,
            has_succeeded: false,
            needs_commit: false,
            has_effect: false,
            is_follower: false,
            next: None,
        }
    }

    #[inline]
    pub fn attempt(&self) -> u32 {
        u32::from(self.tries.failed) + 1
    }

    #[inline]
    pub fn is_suspect(&self) -> bool {
        self.tries.interrupted >= SUSPECT_AT
    }

    pub fn is_poison(&self) -> bool {
        self.tries.interrupted >= POISON_AT
    }

    /// The tries after a free attempt. The process has outlived it, so earlier crashes are cleared.
    pub fn unspent(&self) -> Tries {
        Tries { interrupted: 0, ..self.tries }
    }

    /// The tries after an attempt that has failed.
    pub fn spent(&self) -> Tries {
        Tries { failed: self.tries.failed.saturating_add(1), ..self.unspent() }
    }
}
