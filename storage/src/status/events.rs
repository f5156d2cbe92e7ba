//! What has happened to a group's messages in one queue, that its subscription has yet to hear of.

use std::mem;
use std::ops::Range;
use std::task::Waker;

use parking_lot::Mutex;

use crate::format::add_loss;
use crate::runtime::Waiters;
use crate::types::{Loss, LossCause, Offset};

/// The events since they were last taken.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupEvents {
    /// What was dropped or damaged before the group had finished it. Dead letters come last.
    pub losses: Vec<Loss>,
    /// The dead letters that were redriven lie in this range.
    pub redriven: Option<Range<Offset>>,
    /// Where the purged dead letters that held back other messages had been in their queue.
    pub freed: Vec<Offset>,
}

/// The index of a group's messages and that of its dead letters share one of these.
#[derive(Default)]
pub(crate) struct EventQueue(Mutex<Queued>);

#[derive(Default)]
struct Queued {
    events: GroupEvents,
    /// The messages that dropped ones were linked to, in order.
    cut_links: Vec<Offset>,
    waiters: Waiters,
}

impl EventQueue {
    /// Takes the events, and has `waker` woken once, at the next event or removal of a segment.
    pub fn take(&self, waker: &Waker) -> GroupEvents {
        let mut queued = self.0.lock();
        queued.waiters.add(waker);
        let mut events = mem::take(&mut queued.events);
        events.losses.sort_by_key(|loss| loss.cause == LossCause::DamagedDeadLetters);
        events
    }

    pub fn unwatch(&self, waker: &Waker) {
        self.0.lock().waiters.remove(waker);
    }

    /// Whoever posts an event wakes these, once it holds no lock.
    pub fn take_waiters(&self) -> Waiters {
        mem::take(&mut self.0.lock().waiters)
    }

    pub fn has_losses(&self) -> bool {
        !self.0.lock().events.losses.is_empty()
    }

    pub fn take_cut_links(&self) -> Vec<Offset> {
        mem::take(&mut self.0.lock().cut_links)
    }

    /// Posts a loss in a log that starts at `first`.
    pub(super) fn post_loss(&self, loss: Loss, first: Offset) {
        add_loss(&mut self.0.lock().events.losses, loss, first);
    }

    /// Posts the links that lead out of what was dropped before `first`.
    pub(super) fn post_cut_links(&self, links: Vec<Offset>, first: Offset) {
        let cut_links = &mut self.0.lock().cut_links;
        cut_links.retain(|&link| link >= first);
        cut_links.extend(links);
        cut_links.sort_unstable();
    }

    /// Posts what a redrive or a purge has done.
    pub fn post_letter_changes(&self, new: GroupEvents) {
        let events = &mut self.0.lock().events;
        events.freed.extend(new.freed);
        let ranges = events.redriven.take().into_iter().chain(new.redriven);
        events.redriven = ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    }
}
