//! The scheduler's [`Backlog`], on real queues.

mod inbox;
mod records;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

use ferrylog_storage::{LetterChanges, Progress, Status};

use crate::scheduler::{Backlog, Changes, Place};
use crate::subscription::Hook;
use crate::{Loss, Offset, OnDamage, QueueId, Reader, Record, Result, Subscription, Tags};
use inbox::Inbox;
use records::read;

pub(super) struct Feed {
    lanes: Vec<Lane>,
    /// The queues that may give a message and have one, lowest rank first.
    turns: BinaryHeap<Reverse<(u64, QueueId)>>,
    last_turn: u64,
    oldest_first: bool,
    on_damage: OnDamage,
    tags: Tags,
    filter: Hook<Record, bool>,
    /// The queues that have grown while they were watched.
    arrivals: Arc<Inbox>,
    /// Those that have lost messages or segments, or whose dead letters have changed.
    removals: Arc<Inbox>,
}

struct Lane {
    progress: Progress,
    unread: Reader,
    /// For going back to a message, without losing the place of `unread`.
    revisit: Reader,
    /// It has a turn, or will have once it grows.
    may_give: bool,
    on_arrival: Waker,
    on_removal: Waker,
}

impl Feed {
    /// `waker` is woken whenever a queue that may give a message gets one, and at every removal.
    pub fn new(queues: &[Progress], subscription: &Subscription, waker: Waker) -> Result<Self> {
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
                may_give: false,
                on_arrival: arrivals.waker(queue),
                on_removal: removals.waker(queue),
            }
        };
        Ok(Self {
            lanes: queues.iter().map(lane).collect(),
            turns: BinaryHeap::new(),
            last_turn: 0,
            oldest_first: subscription.oldest_first,
            on_damage: subscription.on_damage,
            tags: subscription.tags.parse()?,
            filter: subscription.hooks.filter.clone(),
            arrivals,
            removals,
        })
    }

    #[inline]
    pub fn progress(&self, queue: QueueId) -> &Progress {
        &self.lanes[queue.index()].progress
    }

    pub fn ends(&self) -> Vec<Offset> {
        self.queues().map(|progress| progress.queue().end()).collect()
    }

    /// Whether it is at or after all of these, and has gone on after one.
    pub fn has_read_past(&self, ends: &[Offset]) -> bool {
        let mut positions = self.lanes.iter().map(|lane| lane.unread.offset()).zip(ends);
        positions.clone().all(|(next, &end)| next >= end)
            && positions.any(|(next, &end)| next > end)
    }

    pub fn queues(&self) -> impl Iterator<Item = &Progress> {
        self.lanes.iter().map(|lane| &lane.progress)
    }

    #[inline]
    fn await_turn(&mut self, queue: QueueId) {
        let lane = &self.lanes[queue.index()];
        if !lane.progress.queue().watch(lane.unread.offset(), &lane.on_arrival) {
            let rank = self.rank(queue);
            self.turns.push(Reverse((rank, queue)));
        }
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

impl Backlog for Feed {
    type Message = Record;
    type Loss = Loss;

    #[inline]
    fn accepts(&self, record: &Record) -> bool {
        (self.tags.is_all() || self.tags.matches(record.tag()))
            && self.filter.run(record).unwrap_or(true)
    }

    #[inline]
    fn read_on(&mut self, queue: QueueId) {
        if !std::mem::replace(&mut self.lanes[queue.index()].may_give, true) {
            self.await_turn(queue);
        }
    }

    #[inline]
    fn next_unread(&mut self) -> Result<Option<(QueueId, Option<Record>)>> {
        while let Some(queue) = self.arrivals.take() {
            self.await_turn(queue);
        }
        let Some(Reverse((_, queue))) = self.turns.pop() else { return Ok(None) };
        let Lane { unread, progress, may_give, .. } = &mut self.lanes[queue.index()];
        *may_give = false;
        Ok(Some((queue, read(unread, progress, self.on_damage)?)))
    }

    #[inline]
    fn has_unread(&self) -> bool {
        !self.turns.is_empty() || self.arrivals.has_any()
    }

    #[inline]
    fn unread_from(&self, queue: QueueId) -> Offset {
        self.lanes[queue.index()].unread.offset()
    }

    fn end(&self, queue: QueueId) -> Offset {
        self.progress(queue).queue().end()
    }

    fn first_sent_since(&self, queue: QueueId, time: SystemTime) -> Result<Option<Offset>> {
        let end = self.end(queue);
        Ok(Some(self.progress(queue).queue().offset_at(time)?).filter(|&first| first < end))
    }

    fn fetch(&mut self, place: Place) -> Result<Option<Record>> {
        let Lane { revisit, progress, .. } = &mut self.lanes[place.queue.index()];
        if place.is_letter {
            return Ok(progress.letter(place.offset)?.map(|letter| letter.record));
        }
        revisit.seek(place.offset);
        Ok(read(revisit, progress, self.on_damage)?
            .filter(|record| record.offset() == place.offset))
    }

    #[inline]
    fn status(&self, place: Place) -> Result<Status> {
        let progress = self.progress(place.queue);
        if place.is_letter {
            progress.letter_status(place.offset)
        } else {
            progress.status(place.offset)
        }
    }

    #[inline]
    fn set_status(&mut self, place: Place, status: Status) -> Result<()> {
        let progress = self.progress(place.queue);
        if place.is_letter {
            progress.set_letter_status(place.offset, status)
        } else {
            progress.set_status(place.offset, status)
        }
    }

    fn floor(&self, queue: QueueId) -> Offset {
        self.progress(queue).floor()
    }

    fn pending_before(&self, end: Place) -> Result<u64> {
        self.progress(end.queue).pending_before(end.offset)
    }

    fn open_letters(&self, queue: QueueId) -> Range<Offset> {
        self.progress(queue).open_letters()
    }

    fn each_holder(&self, queue: QueueId, visit: impl FnMut(&Record)) -> Result<()> {
        self.progress(queue).each_holder(visit)
    }

    #[inline]
    fn may_have_changes(&self) -> bool {
        self.removals.has_any()
    }

    fn take_changes(&mut self) -> Option<Changes<Loss>> {
        let queue = self.removals.take()?;
        let lane = &mut self.lanes[queue.index()];
        // The watch starts first, so that a later change is not missed.
        let losses = lane.progress.watch_removals(&lane.on_removal);
        let LetterChanges { redriven, freed, .. } = lane.progress.take_letter_changes();
        // So that neither keeps the room of a removed segment.
        [&mut lane.unread, &mut lane.revisit]
            .into_iter()
            .for_each(|reader| reader.seek(reader.offset()));
        let lost = losses.first().map(|loss| loss.offsets.start).map(|start| (start, losses));
        Some(Changes { queue, lost, redriven, freed })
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
