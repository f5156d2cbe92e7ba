//! Starting calls. A call is gathered first, and only its start marks its messages in flight.

use std::time::{Duration, Instant};

use ferrylog_storage::{Result, Status, Tries};

use super::Scheduler;
use super::backlog::{Backlog, Place};
use super::calls::{Call, CallState, Counts, LeaseId, Leased, Token};
use super::pending::{Gathered, Limits, Offer};
use crate::types::Policy;

/// A search yields after this many finished and blocked messages, so that answers get through.
pub(crate) const LONG_SEARCH: usize = 256;
/// A search on a thread that has other things to do reads past this many.
pub(crate) const SHORT_SEARCH: usize = 8;

impl<B: Backlog> Scheduler<B> {
    /// Chooses the messages of the next call, and yields after this many steps.
    #[inline]
    pub fn gather(&mut self, steps: usize) -> Result<Gathered> {
        if !self.pace.end_wait_if_over(&*self.clock) || !self.has_room() {
            return Ok(Gathered::Nothing);
        }
        let mut otherwise = Gathered::Yield;
        for _ in 0..steps {
            if let Some(call) = self.pending.batch.closed() {
                return Ok(call);
            }
            let limits = self.limits();
            let Some(step) = self.pending.next_step(limits) else {
                otherwise = Gathered::Nothing;
                break;
            };
            self.pending.take_step(step, limits)?;
            self.give_up_on_poison();
            if self.pending.delays.take_long_step() {
                break;
            }
        }
        if self.pending.batch.has_waited(&*self.clock) {
            self.pending.batch.close();
        }
        Ok(self.pending.batch.closed().unwrap_or(otherwise))
    }

    /// Whether [`Self::gather`] would do anything.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.may_start()
            && (self.pending.next_step(self.limits()).is_some()
                || self.pending.batch.closed().is_some()
                || self.pending.batch.has_waited(&*self.clock))
    }

    /// Starts the call that is ready, and returns its token and deadline. `offers` must be empty.
    #[inline]
    pub fn start(&mut self, offers: &mut Vec<Offer>) -> Result<(Token, Instant)> {
        for Leased { claim, tries, .. } in self.pending.batch.leases() {
            self.pending.backlog.set_status(claim.place, Status::InFlight(*tries))?;
        }
        Ok(self.start_marked(offers))
    }

    /// The one message of the next call and its tries, if it is ready and no queue has changed.
    pub fn ready_message(&self) -> Option<(Place, Tries)> {
        let batch = &self.pending.batch;
        let is_ready =
            batch.len() == 1 && batch.closed().is_some() && !self.backlog().may_have_changes();
        batch.leases().next().filter(|_| is_ready).map(|lease| (lease.claim.place, lease.tries))
    }

    /// Does what [`Self::start`] does, for messages that the caller has marked in flight.
    #[inline]
    pub fn start_marked(&mut self, offers: &mut Vec<Offer>) -> (Token, Instant) {
        let batch = &self.pending.batch;
        let failures = batch.leases().map(|lease| lease.tries.failed).max().unwrap_or(0);
        let call = self.begin_call(batch.len(), failures, batch.has_retry());
        (self.calls.insert(call, self.pending.batch.take(offers)), call.deadline)
    }

    /// The fast path: takes the success of a call of one message, and starts the next in its slot
    /// and in `offer`, if that has never been tried. This has the effect of [`Self::returned`],
    /// [`Self::gather`] and [`Self::start`] in half their time, and leaves any other case to them.
    #[inline(always)]
    pub fn finish_and_start(
        &mut self,
        token: Token,
        offer: &mut Offer,
    ) -> Result<Option<(Token, Instant)>> {
        let Some((started, done)) = self.calls.succeed_if_plain(token) else {
            return self.returned(token, |_| Ok(())).map(|_| None);
        };
        self.timeouts.note_success(&self.policy, started, &*self.clock);
        let mut claim = self.successors.hand_over(done);
        let may_start = self.has_room() && self.pace.is_free(&self.policy) && !self.has_effect();
        match self.pending.finish_and_start(&mut claim, offer, may_start, self.limits()) {
            Ok(true) => {
                let call = self.begin_call(1, 0, false);
                Ok(Some((self.calls.renew(token, call, claim), call.deadline)))
            }
            other => {
                self.give_up_on_poison();
                self.calls.end_lease(LeaseId(token, 0));
                other.map(|_| None)
            }
        }
    }

    /// Has the steps that follow look for a message to lease behind this call, or no longer.
    pub fn want_successor(&mut self, call: Option<Token>) {
        let lease = call.and_then(|call| self.calls.lease(LeaseId(call, 0)));
        self.pending.want_successor(call.is_some(), lease.map(|lease| lease.claim.place.queue));
    }

    /// Starts a call for the next message of this call's key, if one has been read and may go.
    pub fn start_successor(&mut self, call: Token) -> Result<Option<(Offer, Token, Instant)>> {
        if let Some((key, origin)) = self.successors.key_to_pass(call, &mut self.calls)
            && self.may_start()
            && let Some((lease, message)) = self.pending.successor(key, origin, self.limits())?
        {
            let call = self.begin_call(1, lease.tries.failed, false);
            let token = self.calls.insert(call, &mut vec![Some(lease)]);
            self.successors.insert(key, token);
            return Ok(Some((Offer::new(&lease, message), token, call.deadline)));
        }
        Ok(None)
    }

    /// Whether a pause or the rate limit holds back a message that could go behind this call. No
    /// other obstacle counts, since that might itself be waiting for the call to end.
    pub fn has_more_behind(&mut self, call: Token) -> bool {
        let key = self.successors.key_to_pass(call, &mut self.calls).map(|(key, _)| key);
        (self.is_paused || self.pace.not_before().is_some())
            && self.pending.has_more(key, self.limits())
    }

    /// How many of the messages read so far wait for another attempt.
    pub fn retrying(&self) -> usize {
        self.pending.retries.len() + usize::from(self.is_next_a_retry())
    }

    pub fn is_next_a_retry(&self) -> bool {
        self.pending.batch.has_retry()
    }

    /// Lets a retry that is due go ahead of a fresh message that has been gathered.
    pub fn prefer_retry(&mut self) {
        self.pending.prefer_retry(self.limits());
    }

    #[inline]
    pub fn can_track_more(&self) -> bool {
        self.pending.tracked() < self.policy.max_tracked
    }

    /// The timeout after this many failures. A probe counts none, and so gets the longest.
    #[inline]
    pub fn timeout(&self, failures: u16) -> Duration {
        let bounds @ (_, most) = self.policy.timeout;
        if self.pace.is_in_outage() { most } else { self.timeouts.after(failures, bounds) }
    }

    /// The messages are marked in flight by now, so waiting for the disk takes no handler's time.
    #[inline(always)]
    fn begin_call(&mut self, messages: usize, failures: u16, is_retry: bool) -> Call {
        let started = self.clock.monotonic();
        self.pace.spend(&self.policy, started, messages);
        let (deadline, is_probe) = (started + self.timeout(failures), self.pace.is_in_outage());
        Call { state: CallState::Running, started, deadline, is_retry, is_probe }
    }

    /// Whether there is room for a call, and neither the rate limit nor an outage puts it off.
    #[inline]
    fn may_start(&self) -> bool {
        self.has_room() && self.pace.not_before().is_none_or(|end| end <= self.clock.monotonic())
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        let Counts { running, probes, committing, .. } = *self.calls.counts();
        let workers = self.policy.workers + usize::from(self.pending.is_looking_behind());
        !(self.is_stopped || self.is_paused)
            && running < if self.has_demand { workers } else { 1 }
            && (probes + committing == 0 || !self.pace.is_in_outage())
            && self.calls.len() - committing < workers + self.policy.stand_ins.unwrap_or(workers)
            && self.commits.has_room()
    }

    #[inline(always)]
    pub(super) fn limits(&self) -> Limits {
        let Counts { running, retries, leases, finished, .. } = *self.calls.counts();
        let Policy { limit, max_tracked, is_out_of_process, .. } = self.policy;
        // Of those who pull, only the next is known to exist.
        let slots = if self.policy.is_pulled { running + 1 } else { self.policy.workers };
        Limits {
            messages: limit
                .map_or(u64::MAX, |limit| limit.saturating_sub(finished + leases as u64)),
            max_tracked,
            has_retry_share: retries < (slots / 2).max(1),
            has_calls: leases > 0,
            is_out_of_process,
        }
    }
}
