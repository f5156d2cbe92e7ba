//! The messages that are out with a worker.

use std::time::Instant;

use ferrylog_storage::Tries;

use super::Place;
use super::keys::Key;
use crate::Offset;

/// Names one lease. Once that has ended, the token names nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Token {
    slot: usize,
    serial: u64,
}

/// It lasts until the call has returned and any failure is filed. So long, it holds its key.
#[derive(Debug)]
pub(super) struct Lease {
    pub place: Place,
    pub key: Option<Key>,
    /// Before this attempt.
    pub tries: Tries,
    pub call: CallState,
    /// The message came from a timer.
    pub is_retry: bool,
    /// The call began during an outage.
    pub is_probe: bool,
    pub fate: Fate,
    /// A worker is yet to finish a chore for this attempt.
    pub is_being_filed: bool,
}

impl Lease {
    #[inline]
    pub fn new(place: Place, key: Option<Key>, tries: Tries, call: CallState) -> Self {
        Self {
            place,
            key,
            tries,
            call,
            is_retry: false,
            is_probe: false,
            fate: Fate::Undecided,
            is_being_filed: false,
        }
    }

    #[inline]
    pub fn attempt(&self) -> u32 {
        u32::from(self.tries.failed) + 1
    }

    /// The tries, with this attempt counted as failed.
    pub fn spent(&self) -> Tries {
        Tries { failed: self.tries.failed.saturating_add(1), ..self.tries }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CallState {
    Running {
        deadline: Instant,
    },
    /// Timed out, or given up on by a shutdown, and still running.
    Cancelled,
    Succeeded,
    Failed,
}

/// What becomes of the message unless the call succeeds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Undecided,
    Retry {
        due: Instant,
    },
    Dead {
        holds: bool,
        letter: Option<Offset>,
    },
    /// It was dead, and then its call succeeded after all.
    Pardoned,
    /// It was dropped, or found damaged, during the attempt.
    Lost,
}

#[derive(Default)]
pub(super) struct Leases {
    slots: Vec<Option<(u64, Lease)>>,
    free: Vec<usize>,
    last_serial: u64,
}

impl Leases {
    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    #[inline]
    pub fn insert(&mut self, lease: Lease) -> Token {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.last_serial += 1;
        self.slots[slot] = Some((self.last_serial, lease));
        Token { slot, serial: self.last_serial }
    }

    #[inline]
    pub fn get_mut(&mut self, token: Token) -> Option<&mut Lease> {
        let (serial, lease) = self.slots.get_mut(token.slot)?.as_mut()?;
        (*serial == token.serial).then_some(lease)
    }

    #[inline]
    pub fn remove(&mut self, token: Token) -> Option<Lease> {
        let (_, lease) =
            self.slots.get_mut(token.slot)?.take_if(|(serial, _)| *serial == token.serial)?;
        self.free.push(token.slot);
        Some(lease)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Token, &Lease)> {
        let slots = self.slots.iter().enumerate();
        slots.filter_map(|(slot, entry)| {
            entry.as_ref().map(|(serial, lease)| (Token { slot, serial: *serial }, lease))
        })
    }

    /// The calls that are running and not cancelled, with their deadlines.
    pub fn running(&self) -> impl Iterator<Item = (Token, Instant)> {
        self.iter().filter_map(|(token, lease)| match lease.call {
            CallState::Running { deadline } => Some((token, deadline)),
            _ => None,
        })
    }
}
