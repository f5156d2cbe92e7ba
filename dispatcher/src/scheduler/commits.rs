//! The successes that have sends, from their acceptance to the end of their commit.
//!
//! Such a success finishes its message by a transaction. Its lease lasts, and holds its key, until
//! that is committed or refused, but its call takes no worker's place meanwhile. The owner writes
//! one *round* at a time, which has all that was accepted during the round before. So successes
//! share their syncs, and none waits for a timer.

use std::mem;

use super::backlog::Place;
use super::calls::LeaseId;
use crate::types::{Failure, Sends};

/// No call starts while so many messages, or sends that take so much memory, await their commit.
const MAX_MESSAGES: usize = 4096;
const MAX_BYTES: usize = 64 << 20;

/// A success that is to be committed.
pub(crate) struct Accepted {
    pub lease: LeaseId,
    /// The message, or the dead letter, that the commit finishes.
    pub place: Place,
    pub sends: Sends,
    /// It has the key of the success before it in the round, and is refused if that is.
    pub is_follower: bool,
    /// Another lease may finish the same place, so it needs a transaction of its own.
    pub is_contested: bool,
}

/// Why a success has not been committed.
pub(crate) enum Refusal {
    /// The attempt has failed after all.
    Failed(Failure),
    /// The message was lost, or finished by other means.
    AlreadyFinished,
    /// The subscription has stopped, and the message is left as the store has it.
    Stopped,
}

#[derive(Default)]
pub(super) struct Commits {
    next_round: Vec<Accepted>,
    /// The memory of the sends in the round that is under way, if one is.
    round_bytes: Option<usize>,
    /// These two count both rounds.
    messages: usize,
    bytes: usize,
}

impl Commits {
    #[inline]
    pub fn len(&self) -> usize {
        self.messages
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.messages < MAX_MESSAGES && self.bytes < MAX_BYTES
    }

    pub fn push(&mut self, accepted: Accepted) {
        self.messages += 1;
        self.bytes += accepted.sends.memory();
        self.next_round.push(accepted);
    }

    #[inline]
    pub fn has_round(&self) -> bool {
        !self.next_round.is_empty() && self.round_bytes.is_none()
    }

    pub fn begin_round(&mut self) -> Option<Vec<Accepted>> {
        self.has_round().then(|| {
            self.round_bytes = Some(self.bytes);
            // The keys go on in this order, so their next messages are read with few seeks.
            if !self.next_round.iter().any(|it| it.is_follower || it.is_contested) {
                self.next_round.sort_by_key(|accepted| accepted.place);
            }
            mem::take(&mut self.next_round)
        })
    }

    pub fn end_round(&mut self) {
        self.bytes -= self.round_bytes.take().unwrap_or(0);
        self.messages = self.next_round.len();
    }
}
