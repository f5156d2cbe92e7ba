//! The calls that are out, and the lease that each has on each of its messages.

use std::mem;
use std::time::Instant;

use ferrylog_storage::{Offset, Tries};

use super::Turn;

/// Names one call. Once that has ended, the token names nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Token {
    /// No two calls that are out share one, and the numbers stay small.
    pub slot: usize,
    serial: u64,
}

impl Token {
    /// The next call in the same slot.
    #[inline]
    pub(super) fn next(self) -> Self {
        Self { serial: self.serial + 1, ..self }
    }
}

/// Names one message of one call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LeaseId(pub Token, pub usize);

/// It lasts until it has returned and each of its leases has ended.
#[derive(Debug, Clone, Copy)]
pub(super) struct Call {
    pub state: CallState,
    pub started: Instant,
    pub deadline: Instant,
    /// One of its messages came from a timer.
    pub is_retry: bool,
    /// It began during an outage.
    pub is_probe: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CallState {
    Running,
    /// Timed out, or given up on by a shutdown, and still running.
    Cancelled,
    Returned,
}

/// It lasts until the call has returned and any failure is filed. So long, it holds its key.
#[derive(Debug)]
pub(super) struct Lease {
    pub turn: Turn,
    /// The message's offset in its queue, which a redriven letter's place does not tell.
    pub origin: Offset,
    /// Before this attempt.
    pub tries: Tries,
    pub fate: Fate,
    pub has_succeeded: bool,
    /// A worker is yet to finish an effect for this attempt.
    pub is_being_filed: bool,
    /// An earlier lease of the call has the same key, and has not succeeded yet.
    pub is_follower: bool,
    /// The next lease of the call that has the same key.
    pub next: Option<usize>,
}

impl Lease {
    #[inline]
    pub fn new(turn: Turn, origin: Offset, tries: Tries) -> Self {
        Self {
            turn,
            origin,
            tries,
            fate: Fate::Undecided,
            has_succeeded: false,
            is_being_filed: false,
            is_follower: false,
            next: None,
        }
    }

    #[inline]
    pub fn attempt(&self) -> u32 {
        u32::from(self.tries.failed) + 1
    }

    /// The tries after an attempt that costs nothing. The process has outlived it, which clears
    /// the message of earlier crashes.
    pub fn unspent(&self) -> Tries {
        Tries { interrupted: 0, ..self.tries }
    }

    /// The same, with this attempt counted as failed.
    pub fn spent(&self) -> Tries {
        Tries { failed: self.tries.failed.saturating_add(1), ..self.unspent() }
    }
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
    /// It was dead, and then a call succeeded after all.
    Pardoned,
    /// It was dropped, or found damaged, during the attempt.
    Lost,
    /// It has gone on to other attempts without this call, which hangs.
    LeftHanging,
    /// It was left hanging, and has died in another attempt.
    Outlived {
        letter: Option<Offset>,
    },
    /// It has been finished by other means, and nothing follows from this call.
    Superseded,
    /// It was leased behind another lease, and waits for its key again.
    Recalled,
}

impl Fate {
    /// Whether the message is no longer with this lease.
    pub fn is_detached(self) -> bool {
        matches!(
            self,
            Self::LeftHanging | Self::Outlived { .. } | Self::Superseded | Self::Recalled
        )
    }
}

#[derive(Default)]
struct Slot {
    serial: u64,
    call: Option<Call>,
    leases: Vec<Option<Lease>>,
    open_leases: usize,
}

#[derive(Default)]
pub(super) struct Calls {
    slots: Vec<Slot>,
    free: Vec<usize>,
    open_leases: usize,
}

impl Calls {
    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    #[inline]
    pub fn open_leases(&self) -> usize {
        self.open_leases
    }

    /// Takes the leases, of which there is at least one, and leaves an empty list in their place.
    #[inline]
    pub fn insert(&mut self, call: Call, leases: &mut Vec<Option<Lease>>) -> Token {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() - 1
        });
        let slot = &mut self.slots[index];
        self.open_leases += leases.len();
        (slot.serial, slot.call, slot.open_leases) = (slot.serial + 1, Some(call), leases.len());
        slot.leases.clear();
        mem::swap(&mut slot.leases, leases);
        Token { slot: index, serial: slot.serial }
    }

    /// A running call with one message of a queue, if nothing has happened to either.
    #[inline(always)]
    pub fn plain(&mut self, token: Token) -> Option<(&Call, Turn)> {
        let Slot { call: Some(call), leases, .. } = self.slot(token)? else { return None };
        let [Some(lease)] = leases.as_slice() else { return None };
        let is_plain = call.state == CallState::Running
            && lease.fate == Fate::Undecided
            && !(call.is_probe || lease.is_being_filed || lease.turn.place.is_letter);
        is_plain.then_some((call, lease.turn))
    }

    /// Ends a [plain](Self::plain) call, and gives its slot to a message's first attempt.
    #[inline(always)]
    pub fn renew(&mut self, token: Token, call: Call, turn: Turn) {
        let slot = &mut self.slots[token.slot];
        (slot.serial, slot.call) = (token.next().serial, Some(call));
        slot.leases[0] = Some(Lease::new(turn, turn.place.offset, Tries::default()));
    }

    #[inline]
    fn slot(&mut self, token: Token) -> Option<&mut Slot> {
        self.slots.get_mut(token.slot).filter(|slot| slot.serial == token.serial)
    }

    /// The call, and how many leases it began with.
    #[inline]
    pub fn call(&mut self, token: Token) -> Option<(&mut Call, usize)> {
        let slot = self.slot(token)?;
        Some((slot.call.as_mut()?, slot.leases.len()))
    }

    #[inline]
    pub fn lease(&mut self, LeaseId(token, index): LeaseId) -> Option<&mut Lease> {
        self.slot(token)?.leases.get_mut(index)?.as_mut()
    }

    /// The call ends with its last lease.
    #[inline]
    pub fn end_lease(&mut self, LeaseId(token, index): LeaseId) -> Option<Lease> {
        let slot = self.slot(token)?;
        let lease = slot.leases.get_mut(index)?.take()?;
        slot.open_leases -= 1;
        if slot.open_leases == 0 {
            slot.call = None;
            self.free.push(token.slot);
        }
        self.open_leases -= 1;
        Some(lease)
    }

    pub fn in_state(&self, state: CallState) -> impl Iterator<Item = (Token, &Call)> {
        self.slots.iter().enumerate().filter_map(move |(slot, Slot { serial, call, .. })| {
            let call = call.as_ref().filter(|call| call.state == state)?;
            Some((Token { slot, serial: *serial }, call))
        })
    }

    pub fn has_returned(&mut self, token: Token) -> bool {
        self.call(token).is_some_and(|(call, _)| call.state == CallState::Returned)
    }

    pub fn leases_mut(&mut self) -> impl Iterator<Item = &mut Lease> {
        self.slots.iter_mut().flat_map(|slot| slot.leases.iter_mut().flatten())
    }

    #[inline]
    pub fn leases(&self) -> impl Iterator<Item = (&Call, &Lease)> {
        let slots = self.slots.iter().filter_map(|slot| Some((slot.call.as_ref()?, &slot.leases)));
        slots.flat_map(|(call, leases)| leases.iter().flatten().map(move |lease| (call, lease)))
    }
}
