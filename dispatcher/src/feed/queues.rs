//! The scheduler's [`Backlog`], on real queues.

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

use ferrylog_storage::internals::{DelayKind, DelaySurvey, Delayed, GroupEvents};
use ferrylog_storage::{Offset, Progress, QueueId, Reader, Record, Result, Status, Tries};

use super::inbox::Inbox;
use super::letters::DeadLetters;
use super::records::{despite_damage, past_damage};
use super::turns::{Turn, Turns};
use crate::scheduler::{Backlog, Place};
use crate::types::{Hook, OnDamage, Subscription, Tags};

pub(crate) struct Feed {
    queues: Vec<QueueFeed>,
    letters: DeadLetters,
    turns: Turns,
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
    turn: Turn,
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
            QueueFeed { progress, unread, revisit, turn: Turn::None, on_arrival, on_removal }
        };
        Ok(Self {
            queues: queues.iter().map(open).collect(),
            letters: DeadLetters(queues.into()),
            turns: Turns::default(),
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
        let feed = &mut self.queues[queue.index()];
        if feed.progress.queue().watch(feed.unread.offset(), &feed.on_arrival) {
            feed.turn = Turn::OnArrival;
        } else {
            self.enqueue(queue, None);
        }
    }

    /// Gives a queue a turn, for its next message or one that fell due at this time.
    #[inline(always)]
    fn enqueue(&mut self, queue: QueueId, due: Option<SystemTime>) {
        let feed = &mut self.queues[queue.index()];
        feed.turn = Turn::InLine;
        if self.oldest_first {
            self.turns.insert(queue, feed.next_sent().into_iter().chain(due).min());
        } else {
            self.turns.push(queue);
        }
    }

    fn take_arrivals(&mut self) {
        while let Some(queue) = self.arrivals.take() {
            // A delayed message may have got the queue its turn since the watch began.
            if self.queues[queue.index()].turn == Turn::OnArrival {
                self.enqueue_or_watch(queue);
            }
        }
    }
}

impl QueueFeed {
    /// A record that cannot be read has no time, and reports its error when it is read again.
    fn next_sent(&mut self) -> Option<SystemTime> {
        self.revisit.seek(self.unread.offset().max(self.progress.queue().first()));
        self.revisit.read().ok().flatten().map(|record| record.timestamp())
    }
}

impl Backlog for Feed {
    const DELAYS_IN_MEMORY: usize = 1 << 17;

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
        if self.queues[queue.index()].turn == Turn::None {
            self.enqueue_or_watch(queue);
        }
    }

    fn read_on_for(&mut self, queue: QueueId, due: SystemTime) {
        if self.queues[queue.index()].turn != Turn::InLine {
            self.enqueue(queue, Some(due));
        }
    }

    #[inline(always)]
    fn next_queue(&mut self) -> Option<QueueId> {
        if self.arrivals.has_any() {
            self.take_arrivals();
        }
        let queue = self.turns.pop()?;
        self.queues[queue.index()].turn = Turn::None;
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

    fn seek(&mut self, queue: QueueId, next: Offset) {
        self.queues[queue.index()].unread.seek(next);
    }

    #[inline]
    fn has_unread(&self) -> bool {
        !self.turns.is_empty() || self.arrivals.has_any()
    }

    #[inline]
    fn unread_from(&self, queue: QueueId) -> Offset {
        self.queues[queue.index()].unread.offset()
    }

    fn end(&self, queue: QueueId) -> Offset {
        self.progress(queue).queue().end()
    }

    fn newest_from(&self, place: Place) -> Result<(SystemTime, Offset)> {
        self.progress(place.queue).queue().newest_from(place.offset)
    }

    fn block_of(&self, place: Place) -> Offset {
        self.progress(place.queue).queue().block_of(place.offset)
    }

    fn survey(&self, place: Place) -> Result<Option<DelaySurvey>> {
        // A filter must see each message, so that those it refuses are finished at once.
        let takes_all = self.tags.is_all() && !self.filter.is_set();
        if takes_all { self.progress(place.queue).survey_delays(place.offset) } else { Ok(None) }
    }

    fn delayed(
        &self,
        queue: QueueId,
        offsets: Range<Offset>,
        kind: DelayKind,
        from: Delayed,
        most: usize,
    ) -> Result<Vec<Delayed>> {
        let progress = self.progress(queue);
        let list = || progress.delayed(offsets.clone(), kind, from, most);
        despite_damage(progress, self.on_damage, list)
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

    fn pass_removed(&self, place: Place) -> Result<Offset> {
        self.progress(place.queue).pass_removed(place.offset, place.is_letter)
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
