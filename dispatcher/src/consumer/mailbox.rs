//! Where tasks and a subscription's workers leave things for each other.
//!
//! A step of the scheduler can wait for the disk, and holds the subscription's lock meanwhile. So a
//! poll takes no step, and never waits for that lock. It asks here for calls, which a worker starts,
//! and leaves its answers here. This lock is taken after the subscription's, and no code of the
//! program's runs under it.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use ferrylog_storage::{Error, Result};
use futures_channel::oneshot;
use parking_lot::Mutex;

use crate::delivery::Delivery;
use crate::scheduler::Token;
use crate::types::Failure;

/// What a task has to say of a call.
pub(super) enum Note {
    Answer(Token, Result<(), Failure>),
    /// The call may go on until then.
    Extend(Token, Instant),
    /// The call was started for a taker that has left.
    GiveBack(Token),
}

/// How much a taker wants. It gets one call at least, and no more once either limit is reached.
#[derive(Clone, Copy)]
pub(super) struct Wish {
    pub calls: usize,
    pub bytes: usize,
    /// How long the calls wait for it, before they are taken back.
    pub patience: Duration,
}

#[derive(Default)]
pub(super) struct Mailbox {
    contents: Mutex<Contents>,
    /// Whether there are notes. It changes under the lock, and is read without.
    has_notes: AtomicBool,
}

#[derive(Default)]
struct Contents {
    /// By number, and so oldest first, the takers who wait for calls.
    waiting: BTreeMap<u64, (Waker, Wish)>,
    /// The calls that have been started for each taker, and by when it is to collect them.
    started: BTreeMap<u64, (Instant, Vec<Delivery>)>,
    last_number: u64,
    notes: Vec<Note>,
    /// Why there will be no more calls.
    closed: Option<Error>,
    /// The subscription has let go of all that it held.
    has_ended: bool,
    end_watchers: Vec<oneshot::Sender<()>>,
}

impl Mailbox {
    /// Collects the calls of the taker with this number, or has it wait for some. The flag says
    /// whether it has only now begun to wait, so that a worker must be woken.
    pub fn collect(
        &self,
        number: &mut Option<u64>,
        wish: Wish,
        waker: &Waker,
    ) -> (Poll<Result<Vec<Delivery>>>, bool) {
        let (waker, mut contents) = (waker.clone(), self.contents.lock());
        if let Some((_, calls)) = number.and_then(|number| contents.started.remove(&number)) {
            *number = None;
            return (Poll::Ready(Ok(calls)), false);
        }
        if let Some(reason) = &contents.closed {
            return (Poll::Ready(Err(reason.clone())), false);
        }
        contents.last_number += 1;
        let number = *number.get_or_insert(contents.last_number);
        let earlier = contents.waiting.insert(number, (waker, wish));
        drop(contents);
        (Poll::Pending, earlier.is_none())
    }

    /// Ends a taker's wait, and gives back the calls that it has not collected.
    pub fn leave(&self, number: u64) {
        let mut contents = self.contents.lock();
        let (wait, calls) = (contents.waiting.remove(&number), contents.started.remove(&number));
        drop(contents);
        drop(wait);
        let calls = calls.into_iter().flat_map(|(_, calls)| calls);
        calls.rev().for_each(|call| self.post(Note::GiveBack(call.token)));
    }

    pub fn post(&self, note: Note) {
        let mut contents = self.contents.lock();
        contents.notes.push(note);
        self.has_notes.store(true, Ordering::Release);
    }

    #[inline]
    pub fn has_notes(&self) -> bool {
        self.has_notes.load(Ordering::Acquire)
    }

    pub fn take_notes(&self) -> Vec<Note> {
        let mut contents = self.contents.lock();
        self.has_notes.store(false, Ordering::Release);
        mem::take(&mut contents.notes)
    }

    /// The taker who has waited longest.
    pub fn next_taker(&self) -> Option<(u64, Wish)> {
        self.contents.lock().waiting.first_key_value().map(|(&number, &(_, wish))| (number, wish))
    }

    /// Leaves calls for a taker, and returns its waker. If it has gone, they come back.
    pub fn deliver(
        &self,
        number: u64,
        until: Instant,
        calls: Vec<Delivery>,
    ) -> Result<Waker, Vec<Delivery>> {
        let mut contents = self.contents.lock();
        let Some((waker, _)) = contents.waiting.remove(&number) else { return Err(calls) };
        contents.started.insert(number, (until, calls));
        Ok(waker)
    }

    /// Takes back the calls that were to be collected by `now`, or without that all of them.
    pub fn recall(&self, now: Option<Instant>) -> Vec<Delivery> {
        let mut recalled = Vec::new();
        self.contents.lock().started.retain(|_, (until, calls)| {
            if now.is_none_or(|now| *until <= now) {
                recalled.append(calls);
            }
            !calls.is_empty()
        });
        recalled
    }

    pub fn next_recall(&self) -> Option<Instant> {
        self.contents.lock().started.values().map(|&(until, _)| until).min()
    }

    /// Returns the wakers of those who were waiting.
    pub fn close(&self, reason: Error) -> Vec<Waker> {
        let mut contents = self.contents.lock();
        contents.closed = Some(reason);
        mem::take(&mut contents.waiting).into_values().map(|(waker, _)| waker).collect()
    }

    pub fn has_ended(&self) -> bool {
        self.contents.lock().has_ended
    }

    /// The watcher is dropped once the subscription has ended.
    pub fn watch_end(&self, watcher: oneshot::Sender<()>) {
        let mut contents = self.contents.lock();
        if !contents.has_ended {
            contents.end_watchers.retain(|watcher| !watcher.is_canceled());
            contents.end_watchers.push(watcher);
        }
    }

    /// Returns the watchers, for the caller to drop.
    pub fn end(&self) -> Vec<oneshot::Sender<()>> {
        let mut contents = self.contents.lock();
        contents.has_ended = true;
        mem::take(&mut contents.end_watchers)
    }
}
