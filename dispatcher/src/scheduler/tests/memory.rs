//! The scheduler's backlog, on what the model stores.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::time::SystemTime;

use ferrylog_storage::internals::{
    DelayKind, DelaySummary, DelaySurvey, Delayed, GroupEvents, OffsetSet,
};
use ferrylog_storage::{Offset, QueueId, Record, Result, Status};

use super::stored::{Entry, Stored};
use crate::scheduler::backlog::{Backlog, Place};

/// Blocks are this short so that a few messages make many runs.
pub const BLOCK: u64 = 8;

pub struct Memory {
    stored: Rc<RefCell<Stored>>,
    unread: Vec<Offset>,
    readable: Vec<QueueId>,
    /// These queues are picked even with nothing to read.
    with_due: Vec<QueueId>,
}

impl Memory {
    pub fn new(stored: &Rc<RefCell<Stored>>) -> Self {
        let unread = vec![Offset(0); stored.borrow().queues.len()];
        Self { stored: stored.clone(), unread, readable: Vec::new(), with_due: Vec::new() }
    }

    fn next_readable(&self) -> Option<usize> {
        self.readable.iter().position(|&queue| {
            self.unread[queue.index()] < self.end(queue) || self.with_due.contains(&queue)
        })
    }

    fn unsettled(&self, queue: QueueId, offsets: Range<Offset>) -> Vec<Entry> {
        let entries = &self.stored.borrow().queues[queue.index()];
        let within = entries.iter().filter(|entry| offsets.contains(&entry.place.offset));
        within.filter(|entry| !entry.status.is_settled()).copied().collect()
    }
}

fn delayed_among(entries: &[Entry], kind: DelayKind) -> Vec<Delayed> {
    let of_kind =
        entries.iter().filter(|it| it.is_delayed_by_duration == (kind == DelayKind::Duration));
    let delayed = of_kind.filter_map(|it| Some(Delayed { due: it.due?, offset: it.place.offset }));
    BTreeSet::from_iter(delayed).into_iter().collect()
}

impl Backlog for Memory {
    const DELAYS_IN_MEMORY: usize = 4;

    fn accepts(&self, message: &Record) -> bool {
        !self.stored.borrow().entry_of(message).is_filtered_out
    }

    fn surely_accepts(&self, message: &Record) -> bool {
        self.accepts(message)
    }

    fn read_on(&mut self, queue: QueueId) {
        if !self.readable.contains(&queue) {
            self.readable.push(queue);
        }
    }

    fn read_on_for(&mut self, queue: QueueId, _: SystemTime) {
        self.read_on(queue);
        self.with_due.push(queue);
    }

    fn next_queue(&mut self) -> Option<QueueId> {
        let queue = self.next_readable().map(|index| self.readable.remove(index))?;
        self.with_due.retain(|&other| other != queue);
        Some(queue)
    }

    fn seek(&mut self, queue: QueueId, next: Offset) {
        self.unread[queue.index()] = next;
    }

    fn read(&mut self, queue: QueueId) -> Result<Option<Record>> {
        let place = Place::new(queue, self.unread[queue.index()]);
        if place.offset == self.end(queue) {
            return Ok(None);
        }
        self.unread[queue.index()] = place.offset + 1;
        self.fetch(place)
    }

    fn read_into(&mut self, queue: QueueId, message: &mut Record) -> Result<bool> {
        Ok(self.read(queue)?.map(|read| *message = read).is_some())
    }

    fn has_unread(&self) -> bool {
        self.next_readable().is_some()
    }

    fn unread_from(&self, queue: QueueId) -> Offset {
        self.unread[queue.index()]
    }

    fn end(&self, queue: QueueId) -> Offset {
        Offset(self.stored.borrow().queues[queue.index()].len() as u64)
    }

    fn newest_from(&self, place: Place) -> Result<(SystemTime, Offset)> {
        let entries = &self.stored.borrow().queues[place.queue.index()][place.offset.0 as usize..];
        Ok(entries.iter().map(|entry| (entry.sent, entry.place.offset)).max().unwrap())
    }

    fn block_of(&self, place: Place) -> Offset {
        Offset(place.offset.0 / BLOCK * BLOCK)
    }

    fn survey(&self, place @ Place { queue, offset, .. }: Place) -> Result<Option<DelaySurvey>> {
        let tables_end = self.end(queue).min(self.stored.borrow().tables_end);
        let offsets = offset..tables_end.min(self.block_of(place) + BLOCK);
        let entries = self.unsettled(queue, offsets.clone());
        if offsets.is_empty() || entries.iter().any(|it| it.is_filtered_out && it.due.is_some()) {
            return Ok(None);
        }
        let mut others = OffsetSet::new(offsets);
        let plain = entries.iter().filter(|entry| entry.due.is_none());
        plain.for_each(|entry| others.insert(entry.place.offset));
        let summary = |kind| {
            let all = delayed_among(&entries, kind);
            let (count, first, last_due) = (all.len() as u64, *all.first()?, all.last()?.due);
            Some(DelaySummary { kind, count, first, last_due })
        };
        let reached = |it: &Entry| it.due.filter(|_| it.status != Status::NEW).unwrap_or(it.sent);
        let reached = entries.iter().map(reached).max().unwrap_or(SystemTime::UNIX_EPOCH);
        let delayed = DelayKind::ALL.into_iter().filter_map(summary).collect();
        Ok(Some(DelaySurvey { delayed, others, reached }))
    }

    fn delayed(
        &self,
        queue: QueueId,
        offsets: Range<Offset>,
        kind: DelayKind,
        from: Delayed,
        most: usize,
    ) -> Result<Vec<Delayed>> {
        let all = delayed_among(&self.unsettled(queue, offsets), kind);
        Ok(all.into_iter().filter(|&delayed| delayed >= from).take(most).collect())
    }

    fn fetch(&mut self, place: Place) -> Result<Option<Record>> {
        let mut stored = self.stored.borrow_mut();
        stored.reads += 1;
        let entry = *stored.entry(place);
        let is_gone =
            stored.lost.contains(&place) || (place.is_letter && entry.status.is_finished());
        Ok((!is_gone).then(|| stored.record_of(entry)))
    }

    fn status(&self, place: Place) -> Result<Status> {
        Ok(self.stored.borrow_mut().entry(place).status)
    }

    fn set_status(&mut self, place: Place, status: Status) -> Result<()> {
        let mut stored = self.stored.borrow_mut();
        let status = match status {
            Status::Waiting { tries, .. } if stored.loses_links => {
                Status::Waiting { tries, next: None }
            }
            status => status,
        };
        // A letter can be completed late under a later attempt.
        let entry = *stored.entry(place);
        let may_be_finished = place.is_letter || stored.lost.contains(&place);
        assert!(may_be_finished || !entry.status.is_finished(), "{entry:?} was set to {status:?}");
        assert!(
            !(place.is_letter && status == Status::Done),
            "a letter was finished without a sync"
        );
        stored.set(place, status);
        Ok(())
    }

    fn pass_removed(&self, place: Place) -> Result<Offset> {
        let stored = self.stored.borrow();
        let all = if place.is_letter { &stored.letters } else { &stored.queues };
        let later = all[place.queue.index()].iter().skip(place.offset.0 as usize);
        Ok(place.offset + later.take_while(|entry| entry.status.is_finished()).count() as u64)
    }

    fn finish_and_start(&mut self, done: Place, next: Place) -> Result<bool> {
        self.set_status(done, Status::Done)?;
        let is_new = self.status(next)? == Status::NEW;
        if is_new {
            self.set_status(next, Status::InFlight(Default::default()))?;
        }
        Ok(is_new)
    }

    fn floor(&self, queue: QueueId) -> Offset {
        let entries = &self.stored.borrow().queues[queue.index()];
        Offset(entries.iter().take_while(|entry| entry.status.is_finished()).count() as u64)
    }

    fn pending_before(&self, end: Place) -> Result<u64> {
        let entries = &self.stored.borrow().queues[end.queue.index()][..end.offset.0 as usize];
        Ok(entries.iter().filter(|entry| !entry.status.is_settled()).count() as u64)
    }

    fn open_letters(&self, queue: QueueId) -> Range<Offset> {
        Offset(0)..Offset(self.stored.borrow().letters[queue.index()].len() as u64)
    }

    fn each_holder(&self, queue: QueueId, mut visit: impl FnMut(&Record)) -> Result<()> {
        let mut stored = self.stored.borrow_mut();
        for holder in Vec::from_iter(stored.all_of(queue).filter(|it| it.is_holder()).copied()) {
            visit(&stored.record_of(holder));
        }
        Ok(())
    }

    fn may_have_changes(&self) -> bool {
        !self.stored.borrow().changes.is_empty()
    }

    fn take_changes(&mut self) -> Option<(QueueId, GroupEvents)> {
        self.stored.borrow_mut().changes.pop()
    }

    fn is_losing(&self) -> bool {
        false
    }

    fn take_cut_links(&mut self, queue: QueueId) -> Vec<Offset> {
        let links = &mut self.stored.borrow_mut().cut_links;
        let taken =
            links.iter().filter(|link| link.queue == queue).map(|link| link.offset).collect();
        links.retain(|link| link.queue != queue);
        taken
    }
}
