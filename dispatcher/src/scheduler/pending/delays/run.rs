//! Delayed messages that lie close together in a queue, and go by one clock.

use std::collections::BTreeSet;
use std::time::{Instant, SystemTime};

use ferrylog_storage::internals::{DelayKind, DelaySummary, Delayed};
use ferrylog_storage::{Loss, Offset, QueueId, Result, Status};

use super::clocks::Anchor;
use crate::scheduler::backlog::{Backlog, Place};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RunId {
    pub queue: QueueId,
    pub kind: DelayKind,
    pub start: Offset,
}

/// What the first message of a run waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Head {
    Waiting(Instant),
    /// The message is due, and waits for those sent before that to be read.
    Due(Delayed),
}

/// A run has all the unsettled messages of its kind from its start to its end, and gives each once,
/// the earliest first. It keeps in memory only the next few.
pub(super) struct Run {
    id: RunId,
    end: Offset,
    /// Where the block starts whose next messages may be added, until a later run begins.
    pub open_in: Option<Offset>,
    pub anchor: Anchor,
    near: BTreeSet<Delayed>,
    /// The messages from this one on are left to the backlog. All in `near` come before it.
    rest: Option<Delayed>,
    /// This counts those messages.
    rest_len: u64,
    /// The latest that has been given. `rest` stays after it, or it would be given again.
    given: Option<Delayed>,
    /// No message is due later than this.
    last_due: SystemTime,
    /// Where the queue ended when delays last ended. This places them if the clock has been set
    /// back, and no later timestamp comes.
    pub ended: Option<(Instant, Offset)>,
}

impl Run {
    pub fn new(id: RunId, block: Offset, anchor: Anchor) -> Self {
        let (near, rest, rest_len, given, ended) = Default::default();
        let (end, open_in, last_due) = (id.start, Some(block), SystemTime::UNIX_EPOCH);
        Self { id, end, open_in, anchor, near, rest, rest_len, given, last_due, ended }
    }

    pub fn in_memory(&self) -> usize {
        self.near.len()
    }

    /// A run with no head is over.
    pub fn head(&self) -> Option<Head> {
        let first = self.near.first().copied().or(self.rest)?;
        let ends = self.anchor.instant_of(first.due);
        let has_ended = self.ended.is_some_and(|(then, _)| ends <= then);
        Some(if has_ended { Head::Due(first) } else { Head::Waiting(ends) })
    }

    pub fn add(&mut self, delayed: Delayed) {
        (self.end, self.last_due) = (delayed.offset + 1, self.last_due.max(delayed.due));
        if self.rest.is_some_and(|rest| rest <= delayed) {
            self.rest_len += 1;
        } else {
            self.near.insert(delayed);
        }
    }

    /// Fills a new run with the messages before `end`, none of which has been read.
    pub fn add_unread(&mut self, summary: &DelaySummary, end: Offset) {
        (self.rest, self.rest_len) = (Some(summary.first), summary.count);
        (self.end, self.last_due) = (end, summary.last_due);
    }

    /// Takes the first message, if that is in memory.
    pub fn pop(&mut self) -> Option<Delayed> {
        let first = self.near.pop_first();
        self.given = self.given.max(first);
        first
    }

    /// Brings up to `most` more messages into memory.
    pub fn load(&mut self, most: usize, backlog: &impl Backlog) -> Result<()> {
        let mut found = self.read_rest(self.end, most + 1, backlog)?;
        self.rest = if found.len() > most { found.pop() } else { None };
        self.rest_len = self.rest.map_or(0, |_| self.rest_len.saturating_sub(most as u64));
        self.near.extend(found);
        Ok(())
    }

    /// Leaves all but the first `kept` messages to the backlog.
    pub fn trim(&mut self, kept: usize) {
        let cut = self.near.iter().skip(kept).find(|&&delayed| Some(delayed) > self.given);
        if let Some(cut) = cut.copied() {
            self.rest_len += self.near.split_off(&cut).len() as u64;
            self.rest = Some(cut);
        }
    }

    pub fn overlaps(&self, Loss { queue, offsets, .. }: &Loss) -> bool {
        *queue == self.id.queue && offsets.start < self.end && self.id.start < offsets.end
    }

    /// Forgets those of its messages that have been lost.
    pub fn recount(&mut self, backlog: &impl Backlog) -> Result<()> {
        let status = |delayed: &Delayed| backlog.status(Place::new(self.id.queue, delayed.offset));
        self.near.retain(|delayed| !status(delayed).is_ok_and(Status::is_finished));
        let rest = self.read_rest(self.end, usize::MAX, backlog)?;
        (self.rest, self.rest_len) = (rest.first().copied(), rest.len() as u64);
        self.last_due = rest.last().or(self.near.last()).map_or(self.last_due, |last| last.due);
        Ok(())
    }

    /// Whether some message may not be due yet.
    pub fn has_waiting(&self, now: Instant) -> bool {
        !self.is_due(self.last_due, now)
    }

    /// Whether a message before `end` is due, or may be.
    pub fn has_due_before(&self, end: Offset, now: Instant) -> bool {
        let is_due = |delayed: &&Delayed| self.is_due(delayed.due, now);
        self.id.start < end
            && (self.near.iter().take_while(is_due).any(|delayed| delayed.offset < end)
                || self.rest.as_ref().filter(is_due).is_some())
    }

    /// How many messages are not due, with no reading. It may include due ones not yet in memory.
    pub fn most_waiting(&self, now: Instant) -> u64 {
        let due = self.near.iter().take_while(|delayed| self.is_due(delayed.due, now)).count();
        let rest = if self.has_waiting(now) { self.rest_len } else { 0 };
        (self.near.len() - due) as u64 + rest
    }

    /// How many messages before `end` are not due.
    pub fn count_waiting(&self, end: Offset, now: Instant, from: &impl Backlog) -> Result<u64> {
        match self.end <= end && self.rest.is_none_or(|rest| !self.is_due(rest.due, now)) {
            true => Ok(self.most_waiting(now)),
            false => Ok(self.waiting(end, now, from)?.len() as u64),
        }
    }

    /// When the last message before `end` falls due, unless it has.
    pub fn last_end(&self, end: Offset, now: Instant, from: &impl Backlog) -> Option<Instant> {
        // An error is met again, and reported, when the messages are loaded.
        let last = match self.waiting(end, now, from) {
            Ok(waiting) => waiting.last()?.due,
            Err(_) => self.last_due,
        };
        Some(self.anchor.instant_of(last))
    }

    /// Lists the messages before `end` that are not due, the earliest first.
    fn waiting(&self, end: Offset, now: Instant, from: &impl Backlog) -> Result<Vec<Delayed>> {
        if end <= self.id.start || !self.has_waiting(now) {
            return Ok(Vec::new());
        }
        let all = self.near.iter().copied().chain(self.read_rest(end, usize::MAX, from)?);
        Ok(all.filter(|delayed| delayed.offset < end && !self.is_due(delayed.due, now)).collect())
    }

    fn read_rest(&self, end: Offset, most: usize, from: &impl Backlog) -> Result<Vec<Delayed>> {
        let RunId { queue, kind, start } = self.id;
        let offsets = start..end.min(self.end);
        self.rest.map_or(Ok(Vec::new()), |rest| from.delayed(queue, offsets, kind, rest, most))
    }

    fn is_due(&self, due: SystemTime, now: Instant) -> bool {
        self.anchor.instant_of(due) <= now
    }
}
