//! A key's next message, leased while the lease before it is still out.
//!
//! This is for a consumer that learns that one message is done only by handing over the next. The
//! earlier lease keeps the key, and passes it to its successor when it succeeds. If anything else
//! happens to either first, the successor is recalled: its message waits for the key again at no
//! cost in attempts, and its lease counts for nothing.

use std::time::Instant;

use ferrylog_storage::{Offset, Result, Status};

use super::backlog::{Backlog, Envelope};
use super::calls::{CallState, Fate, Lease, LeaseId, Token};
use super::key_hash::Key;
use super::keys::Keys;
use super::staging::{Offer, is_suspect};
use super::{Scheduler, Turn, waiting};

/// A call that has started, with its one message and its deadline.
pub(crate) type Started<M> = (Offer<M>, Token, Instant);

impl<B: Backlog> Scheduler<B> {
    /// Has the steps that follow look for a message to lease behind this call, or no longer.
    pub fn look_behind(&mut self, call: Option<Token>) {
        self.pace.is_looking_behind = call.is_some();
        let lease = call.and_then(|call| self.calls.lease(LeaseId(call, 0)));
        if let Some(queue) = lease.map(|lease| lease.turn.place.queue) {
            self.read_on_unless_blocked(queue);
        }
    }

    /// Starts a call for the next message of this call's key, if one has been read and may go.
    pub fn start_successor(&mut self, call: Token) -> Result<Option<Started<B::Message>>> {
        let Some((key, origin)) = self.key_to_pass(call).filter(|_| self.may_start_unstaged())
        else {
            return Ok(None);
        };
        while let Some(place) = self.keys.successor(key, origin, &mut self.backlog)? {
            self.read_on_unless_blocked(place.queue);
            let Some((message, status)) = self.fetch_unsettled(place)? else {
                self.letters.taken.remove(&place);
                continue;
            };
            let tries = self.tries_held_against(status);
            if matches!(status, Status::Retry(..)) || is_suspect(tries) {
                self.keys.put_back(key, message.offset(), place);
                break;
            }
            self.backlog.set_status(place, Status::InFlight(tries))?;
            let lease = Lease::new(Turn::new(place, Some(key)), message.offset(), tries);
            let offer = Offer { queue: place.queue, message, attempt: lease.attempt() };
            let call = self.begin_call(1, tries.failed, false);
            let token = self.calls.insert(call, &mut vec![Some(lease)]);
            self.successors.insert(key, token);
            return Ok(Some((offer, token, call.deadline)));
        }
        Ok(None)
    }

    /// Whether a pause or the rate limit holds back a message that could go behind this call. No other
    /// obstacle counts, since that might itself be waiting for the call to end.
    pub fn has_more_behind(&mut self, call: Token) -> bool {
        let has_line = |key: Key, keys: &Keys| {
            keys.lines.behind(key).flatten().is_some() || keys.beside(key).next().is_some()
        };
        (self.pace.is_paused || self.pace.not_before.is_some())
            && (self.staging.len() > 0
                || self.has_fresh()
                || self.key_to_pass(call).is_some_and(|(key, _)| has_line(key, &self.keys)))
    }

    /// The key of a running call that has no successor and is none, and its message's offset.
    fn key_to_pass(&mut self, token: Token) -> Option<(Key, Offset)> {
        self.calls.call(token).filter(|(call, _)| call.state == CallState::Running)?;
        let lease = self.calls.lease(LeaseId(token, 0))?;
        let key = lease.turn.key.filter(|key| !self.successors.contains_key(key))?;
        Some((key, lease.origin))
    }

    /// Whether a call may start, and nothing is waiting that could come before it.
    fn may_start_unstaged(&self) -> bool {
        self.may_start()
            && self.is_below_limit(self.timers.len())
            && self.staging.len() == 0
            && !(self.has_letters_to_read() || self.has_delay_to_end())
    }

    /// Recalls the successor of this lease, or the lease itself if it is a successor.
    pub(super) fn recall_successor(&mut self, id: LeaseId) -> Result<()> {
        let key = self.calls.lease(id).and_then(|lease| lease.turn.key);
        let Some((key, token)) = key.and_then(|key| self.successors.remove_entry(&key)) else {
            return Ok(());
        };
        let Some(lease) = self.calls.lease(LeaseId(token, 0)) else { return Ok(()) };
        (lease.fate, lease.turn.key) = (Fate::Recalled, None);
        let place = lease.turn.place;
        self.keys.put_back(key, lease.origin, place);
        self.backlog.set_status(place, waiting(place, lease.tries))
    }

    /// Whether an answer for this call counts for nothing. A successor that is answered before its
    /// predecessor is recalled here.
    pub(super) fn is_answer_void(&mut self, token: Token) -> Result<bool> {
        let id = LeaseId(token, 0);
        let key = self.calls.lease(id).and_then(|lease| lease.turn.key);
        if key.is_some_and(|key| self.successors.get(&key) == Some(&token)) {
            self.recall_successor(id)?;
        }
        Ok(self.calls.lease(id).is_some_and(|lease| lease.fate == Fate::Recalled))
    }
}
