//! A timer thread. It only wakes wakers, so no subscription can hold it up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use ferrylog_storage::internals::{spawn_thread, waker_fn};
use ferrylog_storage::{Clock, Result};

/// This time is as good as for ever, yet it can be added to any instant.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 86_400);

/// When a timer fires, and a number that tells it from others at the same instant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    at: Instant,
    serial: u64,
}

enum Change {
    Set(Timer, Waker),
    Cancel(Timer),
    ClockJumped,
}

/// The thread ends when this is dropped.
pub(crate) struct Timers {
    changes: Arc<Sender<Change>>,
    next_serial: AtomicU64,
}

impl Timers {
    pub fn start(clock: Arc<dyn Clock>) -> Result<Self> {
        let (changes, receiver) = crossbeam_channel::unbounded();
        let changes = Arc::new(changes);
        // The sender is weak, since the clock may outlive the thread.
        let sender = Arc::downgrade(&changes);
        clock.watch(waker_fn(move || _ = sender.upgrade().map(|it| it.send(Change::ClockJumped))));
        spawn_thread("ferrylog-timer", move || run(&*clock, &receiver))?;
        Ok(Self { changes, next_serial: AtomicU64::new(0) })
    }

    fn set(&self, at: Instant, waker: Waker) -> Timer {
        let timer = Timer { at, serial: self.next_serial.fetch_add(1, Ordering::Relaxed) };
        // This cannot fail, as the thread outlives the sender.
        let _ = self.changes.send(Change::Set(timer, waker));
        timer
    }

    fn cancel(&self, timer: Timer) {
        let _ = self.changes.send(Change::Cancel(timer));
    }
}

/// One timer that only moves earlier until it fires. Firing too early is harmless to its owner, so
/// a stream of quick calls sets a timer once for each timeout, and not once for each call.
pub(crate) struct WakeTimer {
    timers: Arc<Timers>,
    waker: Waker,
    set: Option<Timer>,
}

impl WakeTimer {
    pub fn new(timers: Arc<Timers>, waker: Waker) -> Self {
        Self { timers, waker, set: None }
    }

    #[inline]
    pub fn fires_by(&self, time: Instant) -> bool {
        self.set.is_some_and(|timer| timer.at <= time)
    }

    #[inline]
    pub fn fire_by(&mut self, time: Option<Instant>) {
        if let Some(time) = time.filter(|&time| !self.fires_by(time))
            && let Some(later) = self.set.replace(self.timers.set(time, self.waker.clone()))
        {
            self.timers.cancel(later);
        }
    }

    pub fn forget_if_fired(&mut self, now: Instant) {
        self.set.take_if(|timer| timer.at <= now);
    }
}

impl Drop for WakeTimer {
    fn drop(&mut self) {
        if let Some(timer) = self.set {
            self.timers.cancel(timer);
        }
    }
}

fn run(clock: &dyn Clock, changes: &Receiver<Change>) {
    let mut timers: BTreeMap<Timer, Waker> = BTreeMap::new();
    loop {
        let now = clock.monotonic();
        while let Some(due) = timers.first_entry().filter(|first| first.key().at <= now) {
            due.remove().wake();
        }
        let wait = timers.keys().next().map_or(Duration::MAX, |next| next.at - now);
        match changes.recv_timeout(wait) {
            Ok(Change::Set(timer, waker)) => drop(timers.insert(timer, waker)),
            Ok(Change::Cancel(timer)) => drop(timers.remove(&timer)),
            Ok(Change::ClockJumped) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
