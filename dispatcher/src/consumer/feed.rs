//! The scheduler's [`Backlog`], on real queues.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::SystemTime;

use ferrylog_storage::{Progress, Status};
use parking_lot::Mutex;

use crate::scheduler::{Backlog, Place};
use crate::{Error, Offset, QueueId, Reader, Record, Result};

pub(super) struct Feed {
    lanes: Vec<Lane>,
    /// The queues that may give a message and have one, lowest rank first.
    turns: BinaryHeap<Reverse<(u64, QueueId)>>,
    last_turn: u64,
    oldest_first: bool,
    arrivals: Arc<Arrivals>,
}

struct Lane {
    progress: Progress,
    unread: Reader,
    /// For going back to a message, without losing the place of `unread`.
    revisit: Reader,
    waker: Waker,
}

/// The queues that have grown while they were watched. Appenders touch only this, and so never
/// wait for the scheduler.
struct Arrivals {
    queues: Mutex<Vec<QueueId>>,
    any: AtomicBool,
    subscription: Waker,
}

struct Arrival(QueueId, Arc<Arrivals>);

impl Wake for Arrival {
    fn wake(self: Arc<Self>) {
        let Self(queue, arrivals) = &*self;
        arrivals.queues.lock().push(*queue);
        arrivals.any.store(true, Ordering::SeqCst);
        arrivals.subscription.wake_by_ref();
    }
}

impl Feed {
    /// `subscription` is woken whenever a queue that may give a message gets one.
    pub fn new(queues: &[Progress], oldest_first: bool, subscription: Waker) -> Self {
        let arrivals = Arc::new(Arrivals {
            queues: Mutex::default(),
            any: AtomicBool::new(false),
            subscription,
        });
        let lane = |progress: &Progress| {
            let unread = progress.queue().reader(progress.floor());
            let waker = Arc::new(Arrival(progress.queue().id(), arrivals.clone())).into();
            Lane { progress: progress.clone(), revisit: unread.clone(), unread, waker }
        };
        Self {
            lanes: queues.iter().map(lane).collect(),
            turns: BinaryHeap::new(),
            last_turn: 0,
            oldest_first,
            arrivals,
        }
    }

    #[inline]
    pub fn progress(&self, queue: QueueId) -> &Progress {
        &self.lanes[queue.index()].progress
    }

    pub fn ends(&self) -> Vec<Offset> {
        self.lanes.iter().map(|lane| lane.progress.queue().end()).collect()
    }

    #[inline]
    fn rank(&mut self, queue: QueueId) -> u64 {
        if !self.oldest_first {
            self.last_turn += 1;
            return self.last_turn;
        }
        // A record that cannot be read goes first, and reports its error when its turn comes.
        let next = self.fetch(Place { queue, offset: self.unread_from(queue) }).ok();
        let age =
            next.and_then(|record| record.timestamp().duration_since(SystemTime::UNIX_EPOCH).ok());
        age.map_or(0, |age| age.as_nanos() as u64)
    }
}

impl Backlog for Feed {
    type Message = Record;

    #[inline]
    fn key(record: &Record) -> Option<&str> {
        record.key()
    }

    #[inline]
    fn read_on(&mut self, queue: QueueId) {
        let lane = &self.lanes[queue.index()];
        if !lane.progress.queue().watch(lane.unread.offset(), &lane.waker) {
            let rank = self.rank(queue);
            self.turns.push(Reverse((rank, queue)));
        }
    }

    #[inline]
    fn next_unread(&mut self) -> Result<Option<(Place, Record)>> {
        if self.arrivals.any.load(Ordering::SeqCst) {
            self.arrivals.any.store(false, Ordering::SeqCst);
            let grown = std::mem::take(&mut *self.arrivals.queues.lock());
            grown.into_iter().for_each(|queue| self.read_on(queue));
        }
        let Some(Reverse((_, queue))) = self.turns.pop() else { return Ok(None) };
        // A queue has a turn only with a record to give, or with an error.
        let record = self.lanes[queue.index()].unread.read()?;
        Ok(record.map(|record| (Place { queue, offset: record.offset() }, record)))
    }

    #[inline]
    fn has_unread(&self) -> bool {
        !self.turns.is_empty() || self.arrivals.any.load(Ordering::SeqCst)
    }

    #[inline]
    fn unread_from(&self, queue: QueueId) -> Offset {
        self.lanes[queue.index()].unread.offset()
    }

    fn fetch(&mut self, place: Place) -> Result<Record> {
        let reader = &mut self.lanes[place.queue.index()].revisit;
        reader.seek(place.offset);
        reader.read()?.ok_or(Error::NoSuchOffset { offset: place.offset })
    }

    #[inline]
    fn status(&self, place: Place) -> Result<Status> {
        self.progress(place.queue).status(place.offset)
    }

    #[inline]
    fn set_status(&mut self, place: Place, status: Status) -> Result<()> {
        self.progress(place.queue).set_status(place.offset, status)
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.lanes.iter().for_each(|lane| lane.progress.queue().unwatch(&lane.waker));
    }
}
