//! The timer thread of a dispatcher. It only wakes subscriptions, so none can hold it up.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use ferrylog_storage::{Clock, Result};

use super::pool;

/// As good as for ever, yet it can be added to any instant.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 86_400);

/// When an alarm rings, and a number that tells it from others at the same instant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timer {
    pub at: Instant,
    serial: u64,
}

enum Change {
    Set(Timer, Waker),
    Cancel(Timer),
    ClockJumped,
}

/// It is weak, since the clock may outlive the thread.
struct OnJump(Weak<Sender<Change>>);

impl Wake for OnJump {
    fn wake(self: Arc<Self>) {
        let _ = self.0.upgrade().map(|changes| changes.send(Change::ClockJumped));
    }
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
        clock.watch(Arc::new(OnJump(Arc::downgrade(&changes))).into());
        pool::spawn("ferrylog-timer", move || ring(&*clock, &receiver))?;
        Ok(Self { changes, next_serial: AtomicU64::new(0) })
    }

    pub fn set(&self, at: Instant, waker: Waker) -> Timer {
        let alarm = Timer { at, serial: self.next_serial.fetch_add(1, Ordering::Relaxed) };
        // This cannot fail, as the thread outlives the sender.
        let _ = self.changes.send(Change::Set(alarm, waker));
        alarm
    }

    pub fn cancel(&self, alarm: Timer) {
        let _ = self.changes.send(Change::Cancel(alarm));
    }
}

fn ring(clock: &dyn Clock, changes: &Receiver<Change>) {
    let mut alarms: BTreeMap<Timer, Waker> = BTreeMap::new();
    loop {
        let now = clock.monotonic();
        while let Some(due) = alarms.first_entry().filter(|first| first.key().at <= now) {
            due.remove().wake();
        }
        let wait = alarms.first_key_value().map_or(Duration::MAX, |(next, _)| next.at - now);
        match changes.recv_timeout(wait) {
            Ok(Change::Set(alarm, waker)) => drop(alarms.insert(alarm, waker)),
            Ok(Change::Cancel(alarm)) => drop(alarms.remove(&alarm)),
            Ok(Change::ClockJumped) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
