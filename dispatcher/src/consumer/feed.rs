//! The scheduler's [`Backlog`], on real queues.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

use ferrylog_storage::{Progress, Status};

use super::inbox::Inbox;
use crate::scheduler::{Backlog, Place};
use crate::{Error, Loss, Offset, OnDamage, QueueId, Reader, Record, Result, Subscription};

pub(super) struct Feed {
    lanes: Vec<Lane>,
    /// The queues that may give a message and have one, lowest rank first.
    turns: BinaryHeap<Reverse<(u64, QueueId)>>,
    last_turn: u64,
    oldest_first: bool,
    on_damage: OnDamage,
    /// The queues that have grown while they were watched.
    arrivals: Arc<Inbox>,
    /// Those that have lost messages or segments.
    removals: Arc<Inbox>,
}

struct Lane {
    progress: Progress,
    unread: Reader,
    /// For going back to a message, without losing the place of `unread`.
    revisit: Reader,
    on_arrival: Waker,
    on_removal: Waker,
}

impl Feed {
    /// `waker` is woken whenever a queue that may give a message gets one, and at every removal.
    pub fn new(queues: &[Progress], subscription: &Subscription, waker: Waker) -> Self {
        let (arrivals, removals) = (Inbox::new(waker.clone()), Inbox::new(waker));
        let lane = |progress: &Progress| {
            let (queue, unread) =
                (progress.queue().id(), progress.queue().reader(progress.floor()));
            // Looking starts the watch, and finds what was lost while nobody was subscribed.
            removals.put(queue);
            Lane {
                progress: progress.clone(),
                revisit: unread.clone(),
                unread,
                on_arrival: arrivals.waker(queue),
                on_removal: removals.waker(queue),
            }
        };
        Self {
            lanes: queues.iter().map(lane).collect(),
            turns: BinaryHeap::new(),
            last_turn: 0,
            oldest_first: subscription.oldest_first,
            on_damage: subscription.on_damage,
            arrivals,
            removals,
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
        let Lane { unread, revisit, .. } = &mut self.lanes[queue.index()];
        revisit.seek(unread.offset());
        let next = revisit.read().ok().flatten();
        let age =
            next.and_then(|record| record.timestamp().duration_since(SystemTime::UNIX_EPOCH).ok());
        age.map_or(0, |age| age.as_nanos() as u64)
    }
}

/// The next record that is not damaged.
#[inline]
fn read(reader: &mut Reader, progress: &Progress, on_damage: OnDamage) -> Result<Option<Record>> {
    reader.read().or_else(|error| read_past(error, reader, progress, on_damage))
}

#[cold]
fn read_past(
    mut error: Error,
    reader: &mut Reader,
    progress: &Progress,
    on_damage: OnDamage,
) -> Result<Option<Record>> {
    while let Error::DamagedRecords { offsets, .. } = &error
        && (on_damage == OnDamage::Skip || !progress.needs_any(offsets.clone())?)
    {
        progress.record_damage(offsets.clone())?;
        reader.seek(offsets.end);
        match reader.read() {
            Err(next) => error = next,
            record => return record,
        }
    }
    Err(error)
}

impl Backlog for Feed {
    type Message = Record;
    type Loss = Loss;

    #[inline]
    fn key(record: &Record) -> Option<&str> {
        record.key()
    }

    #[inline]
    fn read_on(&mut self, queue: QueueId) {
        let lane = &self.lanes[queue.index()];
        if !lane.progress.queue().watch(lane.unread.offset(), &lane.on_arrival) {
            let rank = self.rank(queue);
            self.turns.push(Reverse((rank, queue)));
        }
    }

    #[inline]
    fn next_unread(&mut self) -> Result<Option<(Place, Record)>> {
        while let Some(queue) = self.arrivals.take() {
            self.read_on(queue);
        }
        let Some(Reverse((_, queue))) = self.turns.pop() else { return Ok(None) };
        let Lane { unread, progress, .. } = &mut self.lanes[queue.index()];
        let Some(record) = read(unread, progress, self.on_damage)? else {
            // All that it had to give is lost.
            self.read_on(queue);
            return Ok(None);
        };
        Ok(Some((Place { queue, offset: record.offset() }, record)))
    }

    #[inline]
    fn has_unread(&self) -> bool {
        !self.turns.is_empty() || self.arrivals.has_any()
    }

    #[inline]
    fn unread_from(&self, queue: QueueId) -> Offset {
        self.lanes[queue.index()].unread.offset()
    }

    fn fetch(&mut self, place: Place) -> Result<Option<Record>> {
        let Lane { revisit, progress, .. } = &mut self.lanes[place.queue.index()];
        revisit.seek(place.offset);
        Ok(read(revisit, progress, self.on_damage)?
            .filter(|record| record.offset() == place.offset))
    }

    #[inline]
    fn status(&self, place: Place) -> Result<Status> {
        self.progress(place.queue).status(place.offset)
    }

    #[inline]
    fn set_status(&mut self, place: Place, status: Status) -> Result<()> {
        self.progress(place.queue).set_status(place.offset, status)
    }

    fn floor(&self, queue: QueueId) -> Offset {
        self.progress(queue).floor()
    }

    fn pending_before(&self, end: Place) -> Result<u64> {
        self.progress(end.queue).pending_before(end.offset)
    }

    fn each_held_key(&self, queue: QueueId, mut visit: impl FnMut(Option<&str>)) -> Result<()> {
        self.progress(queue).each_holder(|record| visit(record.key()))
    }

    #[inline]
    fn may_have_losses(&self) -> bool {
        self.removals.has_any()
    }

    fn take_losses(&mut self) -> Option<(Place, Vec<Loss>)> {
        std::iter::from_fn(|| self.removals.take()).find_map(|queue| {
            let lane = &mut self.lanes[queue.index()];
            let losses = lane.progress.watch_removals(&lane.on_removal);
            // So that neither keeps the room of a removed segment.
            [&mut lane.unread, &mut lane.revisit]
                .into_iter()
                .for_each(|reader| reader.seek(reader.offset()));
            Some((Place { queue, offset: losses.first()?.offsets.start }, losses))
        })
    }

    fn is_losing(&self) -> bool {
        self.lanes.iter().any(|lane| lane.progress.has_unreported_losses())
    }

    fn take_cut_links(&mut self, queue: QueueId) -> Vec<Offset> {
        self.progress(queue).take_cut_links()
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        for lane in &self.lanes {
            lane.progress.queue().unwatch(&lane.on_arrival);
            lane.progress.unwatch(&lane.on_removal);
        }
    }
}
