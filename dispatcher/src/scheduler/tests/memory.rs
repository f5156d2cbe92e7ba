//! The scheduler's backlog, on what the model stores.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::SystemTime;

use ferrylog_storage::internals::GroupEvents;
use ferrylog_storage::{Offset, QueueId, Record, Result, Status};

use super::stored::Stored;
use crate::scheduler::backlog::{Backlog, Place, is_settled};

pub struct Memory {
    stored: Rc<RefCell<Stored>>,
    unread: Vec<Offset>,
    readable: Vec<QueueId>,
}

impl Memory {
    pub fn new(stored: &Rc<RefCell<Stored>>) -> Self {
        let unread = vec![Offset(0); stored.borrow().queues.len()];
        Self { stored: stored.clone(), unread, readable: Vec::new() }
    }

    fn next_readable(&self) -> Option<usize> {
        self.readable.iter().position(|&queue| self.unread[queue.index()] < self.end(queue))
    }
}

impl Backlog for Memory {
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

    fn next_queue(&mut self) -> Option<QueueId> {
        self.next_readable().map(|index| self.readable.remove(index))
    }

    fn read(&mut self, queue: QueueId) -> Result<Option<Record>> {
        let place = Place::new(queue, self.unread[queue.index()]);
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

    fn first_sent_since(&self, queue: QueueId, time: SystemTime) -> Result<Option<Offset>> {
        let entries = &self.stored.borrow().queues[queue.index()];
        Ok(entries.iter().find(|entry| entry.sent >= time).map(|entry| entry.place.offset))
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
        Ok(entries.iter().filter(|entry| !is_settled(entry.status)).count() as u64)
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
