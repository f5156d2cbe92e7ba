//! Choosing the messages of the next call.

use std::time::Instant;

use ferrylog_storage::{QueueId, Result, Status};

use super::backlog::{Backlog, Envelope, Place};
use super::{Scheduler, Turn, is_settled};

/// How many finished and blocked messages to read past at once, so that outcomes get through.
pub(crate) const LONG_SEARCH: usize = 256;
/// The same on a thread that has other things to do.
pub(crate) const SHORT_SEARCH: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gathered {
    /// There is nothing to do before an outcome, an append or [`Scheduler::next_alarm`].
    Nothing,
    /// Let others at the scheduler, then ask again.
    Yield,
    /// A call is ready to [start](Scheduler::start).
    Call {
        /// Its message may be what crashed the process, so no other call is to run beside it.
        is_suspect: bool,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Source {
    Timers,
    Ready,
    Unread,
    Letters,
}

const SOURCES: [Source; 4] = [Source::Timers, Source::Ready, Source::Unread, Source::Letters];

impl<B: Backlog> Scheduler<B> {
    /// Yields after this many steps.
    #[inline]
    pub fn gather(&mut self, steps: usize) -> Result<Gathered> {
        self.pace.not_before.take_if(|end| *end <= self.clock.monotonic());
        if !self.has_room() || self.pace.not_before.is_some() {
            return Ok(Gathered::Nothing);
        }
        let mut otherwise = Gathered::Yield;
        for _ in 0..steps {
            if let Some(call) = self.staging.closed {
                return Ok(call);
            }
            if self.has_letters_to_read() {
                self.read_letter()?;
                continue;
            }
            // First, so that nothing sent after a message fell due gets ahead of it.
            if self.has_delay_to_end() {
                self.end_next_delay();
                continue;
            }
            let Some(source) = self.source_in_turn() else {
                otherwise = Gathered::Nothing;
                break;
            };
            self.next_source = source + 1;
            match SOURCES[source] {
                Source::Timers => self.take_due()?,
                Source::Ready => self.take_ready()?,
                Source::Unread => self.take_unread()?,
                Source::Letters => self.take_letter()?,
            }
        }
        if self.has_batch_waited() {
            self.staging.close();
        }
        Ok(self.staging.closed.unwrap_or(otherwise))
    }

    /// Whether [`Self::gather`] would do anything.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.may_start()
            && (self.source_in_turn().is_some()
                || self.staging.closed.is_some()
                || self.has_letters_to_read()
                || self.has_delay_to_end()
                || self.has_batch_waited())
    }

    /// When [`Self::fire_timers`] and [`Self::gather`] should be called, whatever else happens.
    #[inline]
    pub fn next_alarm(&self) -> Option<Instant> {
        // With no room for a call, whoever makes room will look at the timers.
        let start = self.has_room().then(|| self.next_start()).flatten();
        earlier(
            earlier(start, self.timeouts.earliest),
            earlier(self.letters.next_sweep, self.delays.next_clock_check()),
        )
    }

    /// Does what is due, other than starting calls. Returns whether it has cancelled any.
    pub fn fire_timers(&mut self, now: Instant) -> Result<bool> {
        self.sweep_if_due(now);
        self.delays.check_clock(self.clock.wall(), now);
        self.expire(now)
    }

    /// When time alone gives [`Self::gather`] something to do.
    #[inline]
    fn next_start(&self) -> Option<Instant> {
        let retry = self.timers.first_key_value().filter(|_| self.is_below_limit(0));
        let timers = earlier(retry.map(|(&(due, _), _)| due), self.delays.next_end());
        let timers = earlier(timers, self.staging.closes_at);
        match self.pace.not_before {
            // Only a taker is missing.
            None if self.staging.closed.is_some() => None,
            None => timers,
            Some(end)
                if self.staging.closed.is_some()
                    || self.has_fresh()
                    || self.has_letters_to_read()
                    || self.is_stuck_with_due() =>
            {
                Some(end)
            }
            Some(end) => timers.map(|due| due.max(end)),
        }
    }

    #[inline]
    fn has_batch_waited(&self) -> bool {
        self.staging.closes_at.is_some_and(|end| end <= self.clock.monotonic())
    }

    #[inline(always)]
    pub(super) fn source_in_turn(&self) -> Option<usize> {
        // Mostly there are only unread messages.
        if self.timers.is_empty() && self.ready.is_empty() && self.letters.ready.is_empty() {
            return self.can_give(Source::Unread).then_some(Source::Unread as usize);
        }
        self.source_among_many()
    }

    fn source_among_many(&self) -> Option<usize> {
        let mut in_turn = (0..SOURCES.len()).map(|step| (self.next_source + step) % SOURCES.len());
        in_turn.find(|&source| self.can_give(SOURCES[source]))
    }

    #[inline(always)]
    fn can_give(&self, source: Source) -> bool {
        // Under a limit, a message on a timer has been taken up already.
        let may_take_new = || self.is_below_limit(self.timers.len());
        match source {
            Source::Timers => self.has_retry_to_give(),
            Source::Ready => !self.ready.is_empty() && may_take_new(),
            Source::Unread => self.backlog.has_unread() && self.can_track_more() && may_take_new(),
            Source::Letters => !self.letters.ready.is_empty() && may_take_new(),
        }
    }

    #[inline]
    fn has_retry_to_give(&self) -> bool {
        self.timers.first_key_value().is_some_and(|(&(due, _), _)| {
            // Slow failures would otherwise come to fill every worker.
            let has_share = self.pace.running_retries < (self.slots() / 2).max(1);
            self.is_below_limit(0)
                && (has_share || !self.has_fresh())
                && due <= self.clock.monotonic()
        })
    }

    /// How many of the messages read so far wait for another attempt.
    pub fn retrying(&self) -> usize {
        self.timers.len() + usize::from(self.is_next_a_retry())
    }

    pub fn is_next_a_retry(&self) -> bool {
        self.staging.has_retry
    }

    /// Lets one that is due go ahead of a fresh message that has been gathered.
    pub fn prefer_retry(&mut self) {
        if !self.is_next_a_retry() && self.has_retry_to_give() {
            self.unstage();
            self.next_source = Source::Timers as usize;
        }
    }

    pub(super) fn has_fresh(&self) -> bool {
        [Source::Ready, Source::Unread, Source::Letters]
            .into_iter()
            .any(|source| self.can_give(source))
    }

    /// Puts `turn` first. Otherwise others could get into each batch before it, and it would never
    /// fit.
    pub(super) fn begin_next_call_with(&mut self, turn: Turn) {
        self.ready.push_front(turn);
        self.put_first += 1;
        self.next_source = Source::Ready as usize;
    }

    fn take_due(&mut self) -> Result<()> {
        let Some(((_, place), (key, probes))) = self.timers.pop_first() else { return Ok(()) };
        self.take(Turn { place, key, probes, has_waited: true })
    }

    fn take_ready(&mut self) -> Result<()> {
        self.taken_from_ready += 1;
        self.put_first = self.put_first.saturating_sub(1);
        if self.put_first > 0 {
            self.next_source = Source::Ready as usize;
        }
        self.ready.pop_front().map_or(Ok(()), |turn| self.take(turn))
    }

    fn take_letter(&mut self) -> Result<()> {
        self.letters.ready.pop_front().map_or(Ok(()), |turn| self.take(turn))
    }

    fn take(&mut self, turn: Turn) -> Result<()> {
        let Some((message, status)) = self.fetch_unsettled(turn.place)? else {
            return self.retire(turn);
        };
        match turn.key {
            Some(key) if self.keys.yield_to_letter(key, message.offset(), turn.place) => {
                self.release(key, turn.place.queue)
            }
            _ => self.take_up(turn, message, status),
        }
    }

    /// `None` if the message has been lost or finished, or is a dead letter that stands.
    pub(super) fn fetch_unsettled(&mut self, place: Place) -> Result<Option<(B::Message, Status)>> {
        let Some(message) = self.backlog.fetch(place)? else { return Ok(None) };
        let status = self.backlog.status(place)?;
        let is_unsettled = if place.is_letter { status.is_redriven() } else { !is_settled(status) };
        Ok(is_unsettled.then_some((message, status)))
    }

    #[inline]
    fn take_unread(&mut self) -> Result<()> {
        let Some(queue) = self.backlog.next_queue() else { return Ok(()) };
        let message = self.backlog.read(queue)?;
        self.take_read(queue, message)
    }

    pub(super) fn take_read(&mut self, queue: QueueId, message: Option<B::Message>) -> Result<()> {
        if let Some(message) = message {
            self.join_due_before(queue, Some(&message));
            self.admit(queue, message)?;
        }
        self.join_due_before(queue, None);
        self.read_on_unless_blocked(queue);
        Ok(())
    }

    /// Finds a place for a message that is read for the first time in this run.
    #[inline]
    fn admit(&mut self, queue: QueueId, message: B::Message) -> Result<()> {
        let place = Place::new(queue, message.offset());
        let status = self.backlog.status(place)?;
        if is_settled(status) {
            return Ok(());
        }
        if !self.backlog.accepts(&message) {
            return self.backlog.set_status(place, Status::Done);
        }
        let turn = Turn::new(place, self.keys.of(queue, message.key()));
        if let Some(due) = message.due() {
            return self.delay(turn, &message, due, status);
        }
        match turn.key {
            Some(key) if !self.keys.lines.acquire(key, place, &mut self.backlog)? => {
                self.lengthen_run(key)
            }
            _ => self.take_up(turn, message, status),
        }
    }

    /// Carries on with a message that has its key, from wherever an earlier run left it.
    #[inline]
    fn take_up(&mut self, turn: Turn, message: B::Message, status: Status) -> Result<()> {
        if let Status::Retry(_, due) = status
            && !turn.has_waited
        {
            let due = self.clock.monotonic() + due.remaining(self.clock.wall());
            self.set_timer(turn, due);
            return Ok(());
        }
        self.stage(turn, message, status)
    }
}

#[inline]
pub(crate) fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.zip(other).map(|(one, other)| one.min(other)).or(one).or(other)
}
