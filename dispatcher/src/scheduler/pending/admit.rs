//! Reading a queue, and finding a place for each message that is read for the first time.

use ferrylog_storage::{QueueId, Record, Result, Status};

use super::Pending;
use super::batch::Offer;
use super::gather::{Limits, Step};
use crate::scheduler::backlog::{Backlog, Place};
use crate::scheduler::calls::Claim;
use crate::scheduler::outcome::{Class, classify};

impl<B: Backlog> Pending<B> {
    #[inline]
    pub(super) fn take_unread(&mut self, limits: Limits) -> Result<()> {
        let Some(queue) = self.backlog.next_queue() else { return Ok(()) };
        if !self.delays.is_empty() && self.take_delayed(queue, limits)? {
            self.read_on_unless_blocked(queue);
            return Ok(());
        }
        let message = self.backlog.read(queue)?;
        self.take_read(queue, message, limits)
    }

    /// Spends a queue's turn on delayed messages and returns true, if those come next.
    fn take_delayed(&mut self, queue: QueueId, limits: Limits) -> Result<bool> {
        let next = Place::new(queue, self.backlog.unread_from(queue));
        if !self.delays.comes_before(next) {
            return Ok(false);
        }
        if let Some(place) = self.delays.pop(queue, &self.backlog)?
            && let Some((message, status)) = self.backlog.fetch_unsettled(place)?
        {
            match self.keys.of(queue, message.key_bytes()) {
                Some(key) if !self.keys.acquire_before(next.offset, key, place) => {
                    self.add_followers(key, limits)?
                }
                key => self.take_up(Claim::new(place, key), message, status, limits)?,
            }
        }
        Ok(true)
    }

    fn take_read(&mut self, queue: QueueId, read: Option<Record>, by: Limits) -> Result<()> {
        match read {
            Some(message) if self.delays.has_due() && self.delays.overtakes(queue, &message) => {
                self.backlog.seek(queue, message.offset())
            }
            Some(message) => self.admit(queue, message, by)?,
            None => {}
        }
        self.read_on_unless_blocked(queue);
        Ok(())
    }

    #[inline]
    fn admit(&mut self, queue: QueueId, message: Record, limits: Limits) -> Result<()> {
        let place = Place::new(queue, message.offset());
        if message.due().is_some() && self.delays.skip(place, &mut self.backlog)? {
            return Ok(());
        }
        let status = self.backlog.status(place)?;
        if status.is_settled() {
            self.delays.skip_surveyed(place, &mut self.backlog);
            return Ok(());
        }
        match classify(&message, self.backlog.accepts(&message)) {
            Class::FilteredOut => self.backlog.set_status(place, Status::Done),
            Class::Delayed(due) => {
                self.delays.add(place, (&message, due, status != Status::NEW), &self.backlog)
            }
            Class::Plain => match self.keys.of(queue, message.key_bytes()) {
                Some(key) if !self.keys.lines.acquire(key, place, &mut self.backlog)? => {
                    self.add_followers(key, limits)
                }
                key => self.take_up(Claim::new(place, key), message, status, limits),
            },
        }
    }

    /// The fast path: finishes `claim`, and reads into `offer` if a call may start. If that message
    /// is plain, untried and has its key, it is marked, replaces `claim`, and this returns true.
    #[inline(always)]
    pub fn finish_and_start(
        &mut self,
        claim: &mut Claim,
        offer: &mut Offer,
        may_start: bool,
        limits: Limits,
    ) -> Result<bool> {
        let done = *claim;
        // The finished message is marked only below, so that one lock serves both messages.
        let read = match self.retire(done) {
            Ok(()) if may_start => self.read_if_next(&mut offer.message, limits),
            retired => retired.map(|()| None),
        };
        let Ok(Some(queue)) = read else {
            return self.backlog.set_status(done.place, Status::Done).and(read.map(|_| false));
        };
        let (message, place) = (&offer.message, Place::new(queue, offer.message.offset()));
        let key = self.keys.of(queue, message.key_bytes());
        let class = classify(message, self.backlog.surely_accepts(message));
        if !(matches!(class, Class::Plain) && key.is_none_or(|key| self.keys.lines.occupy(key))) {
            self.backlog.set_status(done.place, Status::Done)?;
        } else if self.backlog.finish_and_start(done.place, place)? {
            (offer.queue, offer.attempt) = (queue, 1);
            self.read_on_unless_blocked(queue);
            *claim = Claim::new(place, key);
            return Ok(true);
        } else if let Some(key) = key {
            self.keys.release(key, &mut self.backlog)?;
        }
        self.take_read(queue, Some(message.clone()), limits).map(|()| false)
    }

    /// Reads a message and says from which queue, if that is the next step and would fill a call.
    #[inline(always)]
    fn read_if_next(&mut self, to: &mut Record, limits: Limits) -> Result<Option<QueueId>> {
        let fills_call = !self.batch.takes_many() && self.batch.len() == 0;
        let may_be_overtaken = self.backlog.may_have_changes() || self.delays.has_due();
        if !fills_call || may_be_overtaken || self.next_step(limits) != Some(Step::Unread) {
            return Ok(None);
        }
        self.next_source = Step::Unread as usize + 1;
        let Some(queue) = self.backlog.next_queue() else { return Ok(None) };
        if self.backlog.read_into(queue, to)? {
            return Ok(Some(queue));
        }
        self.take_read(queue, None, limits).map(|()| None)
    }

    pub fn is_looking_behind(&self) -> bool {
        self.is_looking_behind
    }

    /// Says whether a successor is wanted, and in which queue the call before it is.
    pub fn want_successor(&mut self, is_looking: bool, queue: Option<QueueId>) {
        self.is_looking_behind = is_looking;
        if let Some(queue) = queue {
            self.read_on_unless_blocked(queue);
        }
    }

    #[inline]
    pub(super) fn read_on_unless_blocked(&mut self, queue: QueueId) {
        if self.is_blocked(queue) {
            return;
        }
        match self.delays.has_due().then(|| self.delays.first_due(queue)).flatten() {
            Some(due) => self.backlog.read_on_for(queue, due),
            None => self.backlog.read_on(queue),
        }
    }

    /// A queue that is ordered as a whole is read only as far as the next call could use.
    #[inline]
    pub(super) fn is_blocked(&self, queue: QueueId) -> bool {
        let has_line = self.keys.of(queue, None).and_then(|key| self.keys.has_line(key));
        has_line.is_some_and(|has| has || !(self.batch.takes_many() || self.is_looking_behind))
    }

    /// How many things are kept in memory. Redriven letters and delays have limits of their own.
    #[inline]
    pub fn tracked(&self) -> usize {
        let ready = self.ready.len() + self.ready_letters.len();
        let tracked = self.keys.len() + ready + self.retries.len();
        tracked.saturating_sub(self.letters.len())
    }

    #[inline(always)]
    pub(super) fn has_delay_to_end(&self) -> bool {
        self.delays.next_end().is_some_and(|end| end <= self.clock.monotonic())
    }

    pub(super) fn end_next_delay(&mut self) {
        if let Some(queue) = self.delays.end_next(&self.backlog) {
            self.read_on_unless_blocked(queue);
        }
    }
}
