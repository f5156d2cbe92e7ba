//! Lets a message that may be crashing the process run alone, so that the next crash tells.
//!
//! It is a readers-writer lock over a dispatcher's subscriptions that wakes instead of blocking. A
//! busy one keeps its share from one call to the next, and pays one load for each.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use ferrylog_storage::internals::Waiters;
use parking_lot::Mutex;

use crate::delivery::Scope;

/// A suspect keeps its place in the queue for this long after its program has stopped asking for
/// it. A program that polls would otherwise never get to run it.
const PLACE_KEPT_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Isolation {
    /// Whether a suspect is queued or the lock is closed. A subscription that misses a change
    /// starts one more call, which is waited for.
    is_wanted: AtomicBool,
    holders: Mutex<Holders>,
}

#[derive(Default)]
struct Holders {
    sharing: usize,
    /// The members that want the lock alone. The first has it once nobody shares it.
    queue: Waiters,
    refused: Waiters,
    is_closed: bool,
}

impl Isolation {
    pub fn close(&self) {
        let mut holders = self.holders.lock();
        holders.is_closed = true;
        self.is_wanted.store(true, Ordering::Relaxed);
    }
}

/// What a subscription would start now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Want {
    Nothing,
    Share,
    Alone,
}

/// One subscription's hold on the lock.
pub(crate) struct Participant {
    isolation: Arc<Isolation>,
    waker: Waker,
    shares: bool,
    /// The member has a number while it wants the lock alone.
    number: Option<u64>,
    place_kept_until: Option<Instant>,
}

impl Participant {
    /// `waker` is woken when it is worth asking again after a refusal.
    pub fn new(isolation: Arc<Isolation>, waker: Waker) -> Self {
        Self { isolation, waker, shares: false, number: None, place_kept_until: None }
    }

    #[inline]
    pub fn has_suspect(&self) -> bool {
        self.isolation.is_wanted.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn place_kept_until(&self) -> Option<Instant> {
        self.place_kept_until
    }

    /// As [`Self::ask`], for a call that can start only if it has a taker.
    #[inline]
    pub fn admit(&mut self, want: Want, has_taker: bool, is_running: bool, scope: &Scope) -> bool {
        let kept_until = self.place_kept_until.take();
        if want == Want::Alone && !has_taker && self.number.is_some() {
            let now = scope.clock.monotonic();
            self.place_kept_until =
                Some(kept_until.unwrap_or(now + PLACE_KEPT_FOR)).filter(|&until| now < until);
        } else if want == Want::Alone && has_taker && self.number.is_none() {
            tracing::warn!(
                topic = scope.topic,
                group = scope.group,
                "all other calls make way for a message that was in flight at the last crashes"
            );
        }
        let is_asking = has_taker || self.place_kept_until.is_some();
        self.ask(if is_asking { want } else { Want::Nothing }, is_running) && has_taker
    }

    /// Whether a call that is no suspect may start without asking.
    #[inline]
    pub fn has_share(&self) -> bool {
        self.shares && self.number.is_none() && !self.has_suspect()
    }

    /// Whether the call may start. Call this too whenever the last running call may have ended.
    #[inline]
    pub fn ask(&mut self, want: Want, is_running: bool) -> bool {
        match (want, self.number) {
            (Want::Share, _) if self.has_share() => true,
            (Want::Nothing, None) if is_running || !self.shares => false,
            _ => self.ask_under_lock(want, is_running),
        }
    }

    fn ask_under_lock(&mut self, want: Want, is_running: bool) -> bool {
        let mut holders = self.isolation.holders.lock();
        let (is_running_alone, mut has_opened) = (is_running && !self.shares, false);
        if self.shares && !is_running {
            (self.shares, holders.sharing) = (false, holders.sharing - 1);
            has_opened = holders.sharing == 0;
        }
        if want == Want::Alone && self.number.is_none() {
            holders.queue.enqueue(&mut self.number, self.waker.clone(), ());
        } else if let Some(number) =
            self.number.take_if(|_| want != Want::Alone && !is_running_alone)
        {
            holders.queue.dequeue(number);
            has_opened = true;
        }
        let first = holders.queue.first().map(|(number, ())| number);
        self.isolation.is_wanted.store(first.is_some() || holders.is_closed, Ordering::Relaxed);
        let woken = if has_opened { mem::take(&mut holders.refused) } else { Waiters::default() };
        let is_admitted = match want {
            _ if holders.is_closed => false,
            Want::Nothing => false,
            Want::Share => first.is_none(),
            Want::Alone => !is_running && holders.sharing == 0 && first == self.number,
        };
        if is_admitted && want == Want::Share && !self.shares {
            (self.shares, holders.sharing) = (true, holders.sharing + 1);
        }
        if !is_admitted && want != Want::Nothing {
            holders.refused.add(&self.waker);
        }
        drop(holders);
        woken.wake();
        is_admitted
    }
}

impl Drop for Participant {
    fn drop(&mut self) {
        self.ask(Want::Nothing, false);
    }
}

#[cfg(test)]
mod tests {
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct Flag(AtomicBool);

    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    struct Party {
        member: Participant,
        woken: Arc<Flag>,
        want: Want,
        running: Vec<Want>,
    }

    impl Party {
        /// As a subscription does: it asks after each change of its own, until it is refused.
        fn start_if_admitted(&mut self) {
            while self.member.ask(self.want, !self.running.is_empty()) {
                self.running.push(mem::replace(&mut self.want, Want::Nothing));
            }
        }
    }

    proptest::proptest! {
        #[test]
        fn a_call_that_is_alone_has_no_company_and_nobody_is_left_waiting(seed: u64) {
            let (isolation, mut random) = (Arc::new(Isolation::default()), fastrand::Rng::with_seed(seed));
            let mut parties = [(); 3].map(|()| {
                let woken = Arc::new(Flag::default());
                Party { member: Participant::new(isolation.clone(), woken.clone().into()), woken, want: Want::Nothing, running: Vec::new() }
            });
            for _ in 0..200 {
                let party = &mut parties[random.usize(..3)];
                match random.u8(..8) {
                    0 => party.want = Want::Alone,
                    1 | 2 => party.want = Want::Share,
                    3 => party.want = Want::Nothing,
                    _ => drop(party.running.pop()),
                }
                party.start_if_admitted();
                while let Some(woken) = parties.iter_mut().find(|party| party.woken.0.swap(false, Ordering::Relaxed)) {
                    woken.start_if_admitted();
                }
                let running: Vec<Want> = parties.iter().flat_map(|party| party.running.clone()).collect();
                assert!(running.len() <= 1 || !running.contains(&Want::Alone));
                assert!(!running.is_empty() || parties.iter().all(|party| party.want == Want::Nothing));
            }
        }
    }
}
