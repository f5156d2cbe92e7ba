//! The scheduler's [`Backlog`], on real queues.

mod inbox;
mod records;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

use ferrylog_storage::internals::LetterChanges;
use ferrylog_storage::{Loss, Offset, Progress, QueueId, Reader, Record, Result, Status};

use crate::scheduler::{Backlog, Changes, Place};
use crate::types::{Hook, OnDamage, Subscription, Tags};
use inbox::Inbox;
use records::past_damage;

pub(super) struct Feed {
    lanes: Vec<QueueFeed>,
    /// The queues that may give a message and have one, in turn. With each is when that message
    /// was sent, if the oldest goes first.
    turns: VecDeque<(u64, QueueId)>,
    oldest_first: bool,
    on_damage: OnDamage,
    tags: Tags,
    filter: Hook<Record, bool>,
    /// The queues that have grown while they were watched.
    arrivals: Arc<Inbox>,
    /// Those that have lost messages or segments, or whose dead letters have changed.
    removals: Arc<Inbox>,
}

struct QueueFeed {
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
            QueueFeed {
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
            turns: VecDeque::new(),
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
    fn has_wanted_tag(&self, record: &Record) -> bool {
        self.tags.is_all() || self.tags.matches(record.tag())
    }

    #[inline(always)]
    fn await_turn(&mut self, queue: QueueId) {
        let lane = &self.lanes[queue.index()];
        if lane.progress.queue().watch(lane.unread.offset(), &lane.on_arrival) {
            return;
        }
        if self.oldest_first {
            self.take_turn_by_age(queue)
        } else {
            self.turns.push_back((0, queue))
        }
    }

    fn take_arrivals(&mut self) {
        while let Some(queue) = self.arrivals.take() {
            self.await_turn(queue);
        }
    }

    fn take_turn_by_age(&mut self, queue: QueueId) {
        // A record that cannot be read goes first, and reports its error when its turn comes.
        let QueueFeed { unread, revisit, progress, .. } = &mut self.lanes[queue.index()];
        revisit.seek(unread.offset().max(progress.queue().first()));
        let next = revisit.read().ok().flatten();
        let age =
            next.and_then(|record| record.timestamp().duration_since(SystemTime::UNIX_EPOCH).ok());
        let turn = (age.map_or(0, |age| age.as_nanos() as u64), queue);
        self.turns.insert(self.turns.partition_point(|other| *other < turn), turn);
    }
}

impl Backlog for Feed {
    type Message = Record;
    type Loss = Loss;

    #[inline]
    fn accepts(&self, record: &Record) -> bool {
        self.has_wanted_tag(record) && self.filter.run(record).unwrap_or(true)
    }

    #[inline]
    fn surely_accepts(&self, record: &Record) -> bool {
        !self.filter.is_set() && self.has_wanted_tag(record)
    }

    #[inline(always)]
    fn read_on(&mut self, queue: QueueId) {
        if !std::mem::replace(&mut self.lanes[queue.index()].may_give, true) {
            self.await_turn(queue);
        }
    }

    #[inline(always)]
    fn next_queue(&mut self) -> Option<QueueId> {
        if self.arrivals.has_any() {
            self.take_arrivals();
        }
        let (_, queue) = self.turns.pop_front()?;
        self.lanes[queue.index()].may_give = false;
        Some(queue)
    }

    #[inline]
    fn read(&mut self, queue: QueueId) -> Result<Option<Record>> {
        let QueueFeed { unread, progress, .. } = &mut self.lanes[queue.index()];
        past_damage(unread, progress, self.on_damage, Reader::read)
    }

    #[inline(always)]
    fn read_into(&mut self, queue: QueueId, record: &mut Record) -> Result<bool> {
        let QueueFeed { unread, progress, .. } = &mut self.lanes[queue.index()];
        past_damage(
            unread,
            progress,
            self.on_damage,
            #[inline(always)]
            |reader| reader.read_into(record),
        )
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
        let QueueFeed { revisit, progress, .. } = &mut self.lanes[place.queue.index()];
        if place.is_letter {
            return Ok(progress.letter(place.offset)?.map(|letter| letter.record));
        }
        revisit.seek(place.offset);
        Ok(past_damage(revisit, progress, self.on_damage, Reader::read)?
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

    #[inline(always)]
    fn finish_and_start(&mut self, done: Place, next: Place) -> Result<bool> {
        let shares_index = done.queue == next.queue;
        if !shares_index {
            self.set_status(done, Status::Done)?;
        }
        self.progress(next.queue).start_if_new(next.offset, shares_index.then_some(done.offset))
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
        let first = lane.progress.queue().first();
        [&mut lane.unread, &mut lane.revisit]
            .into_iter()
            .for_each(|reader| reader.seek(reader.offset().max(first)));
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
