//! The scheduler's [`Backlog`], on real queues.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

use ferrylog_storage::internals::GroupEvents;
use ferrylog_storage::{Offset, Progress, QueueId, Reader, Record, Result, Status, Tries};

use super::inbox::Inbox;
use super::letters::DeadLetters;
use super::records::past_damage;
use crate::scheduler::{Backlog, Place};
use crate::types::{Hook, OnDamage, Subscription, Tags};

pub(crate) struct Feed {
    queues: Vec<QueueFeed>,
    letters: DeadLetters,
    /// The queues that may give a message and have one, in the order in which they are read. If the
    /// oldest message goes first, each queue comes with the time when its next one was sent.
    ready: VecDeque<(u64, QueueId)>,
    oldest_first: bool,
    on_damage: OnDamage,
    tags: Tags,
    filter: Hook<Record, bool>,
    /// The queues that have grown while they were watched.
    arrivals: Arc<Inbox>,
    /// The queues that have lost messages or segments, or whose dead letters have changed.
    removals: Arc<Inbox>,
}

struct QueueFeed {
    progress: Progress,
    unread: Reader,
    /// This reader goes back to messages, so that `unread` keeps its place.
    revisit: Reader,
    /// The queue is in `ready`, or will be once it grows.
    may_give: bool,
    on_arrival: Waker,
    on_removal: Waker,
}

impl Feed {
    /// `waker` is woken whenever a queue that may give a message gets one, and at every removal.
    pub(super) fn new(queues: Vec<Progress>, of: &Subscription, waker: &Waker) -> Result<Self> {
        let (arrivals, removals) = (Inbox::new(waker.clone()), Inbox::new(waker.clone()));
        let open = |progress: &Progress| {
            let queue = progress.queue().id();
            // Looking starts the watch, and finds what was lost while nobody was subscribed.
            removals.put(queue);
            let unread = progress.queue().reader(progress.floor());
            let (progress, revisit) = (progress.clone(), unread.clone());
            let (on_arrival, on_removal) = (arrivals.waker(queue), removals.waker(queue));
            QueueFeed { progress, unread, revisit, may_give: false, on_arrival, on_removal }
        };
        Ok(Self {
            queues: queues.iter().map(open).collect(),
            letters: DeadLetters(queues.into()),
            ready: VecDeque::new(),
            oldest_first: of.oldest_first,
            on_damage: of.on_damage,
            tags: of.tags.parse()?,
            filter: of.hooks.filter.clone(),
            arrivals,
            removals,
        })
    }

    pub fn dead_letters(&self) -> DeadLetters {
        self.letters.clone()
    }

    /// The group's progress through each queue, for a transaction to complete messages in.
    pub fn progress_of_all(&self) -> Arc<[Progress]> {
        self.letters.0.clone()
    }

    pub fn queue_ids(&self) -> Vec<QueueId> {
        self.queues.iter().map(|feed| feed.progress.queue().id()).collect()
    }

    /// Marks a message in flight and returns true, if that takes no system call and no wait.
    pub fn start_at_once(&self, place: Place, tries: Tries) -> bool {
        self.progress(place.queue).start_at_once(place.offset, tries)
    }

    #[inline]
    fn progress(&self, queue: QueueId) -> &Progress {
        &self.queues[queue.index()].progress
    }

    pub fn ends(&self) -> Vec<Offset> {
        self.queues.iter().map(|feed| feed.progress.queue().end()).collect()
    }

    /// Whether the reading has reached each of these ends, and has gone past one.
    pub fn has_read_past(&self, ends: &[Offset]) -> bool {
        let mut positions = self.queues.iter().map(|feed| feed.unread.offset()).zip(ends);
        positions.clone().all(|(next, &end)| next >= end)
            && positions.any(|(next, &end)| next > end)
    }

    #[inline]
    fn has_wanted_tag(&self, record: &Record) -> bool {
        self.tags.is_all() || self.tags.matches(record.tag())
    }

    #[inline(always)]
    fn enqueue_or_watch(&mut self, queue: QueueId) {
        let feed = &self.queues[queue.index()];
        if feed.progress.queue().watch(feed.unread.offset(), &feed.on_arrival) {
            return;
        }
        if self.oldest_first {
            self.enqueue_by_age(queue)
        } else {
            self.ready.push_back((0, queue))
        }
    }

    fn take_arrivals(&mut self) {
        while let Some(queue) = self.arrivals.take() {
            self.enqueue_or_watch(queue);
        }
    }

    fn enqueue_by_age(&mut self, queue: QueueId) {
        // A record that cannot be read goes first, and reports its error when it is read again.
        let QueueFeed { unread, revisit, progress, .. } = &mut self.queues[queue.index()];
        revisit.seek(unread.offset().max(progress.queue().first()));
        let next = revisit.read().ok().flatten();
        let age =
            next.and_then(|record| record.timestamp().duration_since(SystemTime::UNIX_EPOCH).ok());
        let entry = (age.map_or(0, |age| age.as_nanos() as u64), queue);
        self.ready.insert(self.ready.partition_point(|other| *other < entry), entry);
    }
}

impl Backlog for Feed {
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
        if !std::mem::replace(&mut self.queues[queue.index()].may_give, true) {
            self.enqueue_or_watch(queue);
        }
    }

    #[inline(always)]
    fn next_queue(&mut self) -> Option<QueueId> {
        if self.arrivals.has_any() {
            self.take_arrivals();
        }
        let (_, queue) = self.ready.pop_front()?;
        self.queues[queue.index()].may_give = false;
        Some(queue)
    }

    #[inline]
    fn read(&mut self, queue: QueueId) -> Result<Option<Record>> {
        let QueueFeed { unread, progress, .. } = &mut self.queues[queue.index()];
        past_damage(unread, progress, self.on_damage, Reader::read)
    }

    #[inline(always)]
    fn read_into(&mut self, queue: QueueId, record: &mut Record) -> Result<bool> {
        let QueueFeed { unread, progress, .. } = &mut self.queues[queue.index()];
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
        !self.ready.is_empty() || self.arrivals.has_any()
    }

    #[inline]
    fn unread_from(&self, queue: QueueId) -> Offset {
        self.queues[queue.index()].unread.offset()
    }

    fn end(&self, queue: QueueId) -> Offset {
        self.progress(queue).queue().end()
    }

    fn first_sent_since(&self, queue: QueueId, time: SystemTime) -> Result<Option<Offset>> {
        let end = self.end(queue);
        Ok(Some(self.progress(queue).queue().offset_at(time)?).filter(|&first| first < end))
    }

    fn fetch(&mut self, place: Place) -> Result<Option<Record>> {
        let QueueFeed { revisit, progress, .. } = &mut self.queues[place.queue.index()];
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

    fn take_changes(&mut self) -> Option<(QueueId, GroupEvents)> {
        let queue = self.removals.take()?;
        let feed = &mut self.queues[queue.index()];
        let changes = feed.progress.take_events(&feed.on_removal);
        // Both readers move on, so that neither keeps the room of a removed segment.
        let first = feed.progress.queue().first();
        for reader in [&mut feed.unread, &mut feed.revisit] {
            reader.seek(reader.offset().max(first));
        }
        Some((queue, changes))
    }

    fn is_losing(&self) -> bool {
        self.queues.iter().any(|feed| feed.progress.has_unreported_losses())
    }

    fn take_cut_links(&mut self, queue: QueueId) -> Vec<Offset> {
        self.progress(queue).take_cut_links()
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        for feed in &self.queues {
            feed.progress.queue().unwatch(&feed.on_arrival);
            feed.progress.unwatch(&feed.on_removal);
        }
    }
}
