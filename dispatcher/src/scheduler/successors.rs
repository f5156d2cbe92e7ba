//! A key's next message, leased while the lease before it is still out.
//!
//! This is for a consumer that learns that one message is done only by handing over the next. The
//! earlier lease keeps the key, and passes it to its successor when it succeeds. If anything else
//! happens to either first, the successor is recalled: its message waits for the key again at no
//! cost in attempts, and its lease counts for nothing.

use ferrylog_storage::Offset;

use super::calls::{CallState, Calls, Claim, LeaseId, Leased, Token};
use super::key::{Key, KeyMap};
use super::outcome::Outcome;

/// By key, the call that is to get the key from the call that has it.
#[derive(Default)]
pub(super) struct Successors(KeyMap<Token>);

impl Successors {
    /// The key of a running call that has no successor and is none, and its message's offset.
    pub fn key_to_pass(&self, token: Token, calls: &mut Calls) -> Option<(Key, Offset)> {
        let is_running = calls.is(token, CallState::Running);
        let lease = calls.lease(LeaseId(token, 0)).filter(|_| is_running)?;
        Some((lease.claim.key.filter(|key| !self.0.contains_key(key))?, lease.origin))
    }

    pub fn insert(&mut self, key: Key, successor: Token) {
        self.0.insert(key, successor);
    }

    /// Takes the key out of a finished message's claim, if a successor gets it.
    #[inline]
    pub fn hand_over(&mut self, claim: Claim) -> Claim {
        let is_passed =
            !self.0.is_empty() && claim.key.is_some_and(|key| self.0.remove(&key).is_some());
        Claim { key: if is_passed { None } else { claim.key }, ..claim }
    }

    pub fn is_successor(&self, token: Token, calls: &mut Calls) -> bool {
        let key = calls.lease(LeaseId(token, 0)).and_then(|lease| lease.claim.key);
        key.is_some_and(|key| self.0.get(&key) == Some(&token))
    }

    /// Recalls this lease's successor, or the lease itself if it is one, and returns it as it was.
    pub fn recall(&mut self, id: LeaseId, calls: &mut Calls) -> Option<Leased> {
        let token = self.0.remove(&calls.lease(id)?.claim.key?)?;
        let lease = calls.lease(LeaseId(token, 0))?;
        let before = *lease;
        (lease.outcome, lease.claim.key) = (Outcome::Recalled, None);
        Some(before)
    }
}
