//! Where tasks and a subscription's workers leave things for each other.
//!
//! A step of the scheduler can wait for the disk, and holds the subscription's lock meanwhile. So a
//! poll takes no step, and never waits for that lock. It asks here for calls, which a worker
//! starts, and leaves its reports here. A call that its taker does not collect in time is recalled.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use ferrylog_storage::internals::Waiters;
use ferrylog_storage::{Error, Result};
use parking_lot::Mutex;

use crate::delivery::Delivery;
use crate::scheduler::Token;
use crate::types::{Failure, Sends};

/// What a task has to say of a call.
pub(super) enum Report {
    Answer(Token, Result<Vec<Sends>, Failure>),
    /// The call may go on until this time.
    Extend(Token, Instant),
    /// The call was started for a taker that has left.
    GiveBack(Token),
}

/// How much a taker wants. It gets one call at least, and no more once either limit is reached.
#[derive(Clone, Copy, Default)]
pub(super) struct Demand {
    pub calls: usize,
    pub bytes: usize,
    /// How long the calls wait for the taker before they are recalled.
    pub collect_within: Duration,
}

#[derive(Default)]
pub(super) struct Mailbox {
    contents: Mutex<Contents>,
    /// Whether there are reports. It changes under the lock, and is read without.
    has_reports: AtomicBool,
    /// Whether a call may be uncollected. It changes under the lock, and is read without.
    may_have_calls: AtomicBool,
}

#[derive(Default)]
struct Contents {
    takers: Waiters<Demand>,
    /// By the number of each taker, the time to collect its calls by, and the calls.
    started: BTreeMap<u64, (Instant, Vec<Delivery>)>,
    reports: Vec<Report>,
    /// Why there will be no more calls.
    closed: Option<Error>,
}

impl Mailbox {
    /// Collects a taker's calls, or has it wait. A new wait sets the flag: a worker must be woken.
    pub fn collect(
        &self,
        number: &mut Option<u64>,
        demand: Demand,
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
        let earlier = contents.takers.enqueue(number, waker, demand);
        drop(contents);
        (Poll::Pending, earlier.is_none())
    }

    /// Ends a taker's wait, and gives back the calls that it has not collected.
    pub fn leave(&self, number: u64) {
        let mut contents = self.contents.lock();
        let (_waker, calls) = (contents.takers.dequeue(number), contents.started.remove(&number));
        drop(contents);
        let calls = calls.into_iter().flat_map(|(_, calls)| calls);
        calls.rev().for_each(|call| self.post(Report::GiveBack(call.token)));
    }

    pub fn post(&self, report: Report) {
        let mut contents = self.contents.lock();
        contents.reports.push(report);
        self.has_reports.store(true, Ordering::Release);
    }

    #[inline]
    pub fn take_reports(&self) -> Option<Vec<Report>> {
        let mut contents =
            self.has_reports.load(Ordering::Acquire).then(|| self.contents.lock())?;
        self.has_reports.store(false, Ordering::Release);
        Some(mem::take(&mut contents.reports))
    }

    /// The taker who has waited longest.
    pub fn next_taker(&self) -> Option<(u64, Demand)> {
        self.contents.lock().takers.first().map(|(number, &demand)| (number, demand))
    }

    /// Leaves calls for a taker, and returns its waker. If the taker has left, the calls come back.
    pub fn deliver(
        &self,
        number: u64,
        until: Instant,
        calls: Vec<Delivery>,
    ) -> Result<Waker, Vec<Delivery>> {
        let mut contents = self.contents.lock();
        let Some(waker) = contents.takers.dequeue(number) else { return Err(calls) };
        contents.started.insert(number, (until, calls));
        self.may_have_calls.store(true, Ordering::Relaxed);
        Ok(waker)
    }

    /// Takes back the calls that were due by `now`, or all. Also says when the next is due.
    pub fn recall(&self, now: Option<Instant>) -> Option<(Vec<Delivery>, Option<Instant>)> {
        let mut contents =
            self.may_have_calls.load(Ordering::Relaxed).then(|| self.contents.lock())?;
        let mut recalled = Vec::new();
        contents.started.retain(|_, (until, calls)| {
            if now.is_none_or(|now| *until <= now) {
                recalled.append(calls);
            }
            !calls.is_empty()
        });
        self.may_have_calls.store(!contents.started.is_empty(), Ordering::Relaxed);
        Some((recalled, contents.started.values().map(|&(until, _)| until).min()))
    }

    /// Refuses takers from now on. Returns those who were waiting, for the caller to wake.
    pub fn close(&self, reason: Error) -> Waiters<Demand> {
        let mut contents = self.contents.lock();
        contents.closed = Some(reason);
        mem::take(&mut contents.takers)
    }
}
