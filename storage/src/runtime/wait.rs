//! The one way to wait.
//!
//! Whatever can be waited for keeps [`Waiters`] under the lock of its own state, so no change is
//! missed. A wait is a future that joins them, and its blocking form is [`block_on`] of that future.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

/// Wakers that each fire once.
#[derive(Debug, Clone, Default)]
pub struct Waiters(Vec<Waker>);

impl Waiters {
    /// Adds a waker, unless it is there already.
    pub fn add(&mut self, waker: &Waker) {
        if !self.0.iter().any(|known| known.will_wake(waker)) {
            self.0.push(waker.clone());
        }
    }

    /// Withdraws a waker.
    pub fn remove(&mut self, waker: &Waker) {
        self.0.retain(|known| !known.will_wake(waker));
    }

    /// Whether nobody waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Wakes them all. Take them out from under their lock first, since a waker may run any code.
    pub fn wake(self) {
        self.0.into_iter().for_each(Waker::wake);
    }
}

/// [`Waiters`] in order of arrival, each with a number and a request. So they can be served one at a
/// time, and one can leave without withdrawing another that has the same waker.
///
/// Dropping a waker may run any code, so the methods return the wakers that they take out.
#[derive(Debug, Default)]
pub struct WaitQueue<T = ()> {
    waiting: BTreeMap<u64, (Waker, T)>,
    last_number: u64,
}

impl<T> WaitQueue<T> {
    /// Adds a waiter, and gives it a number if it has none. Returns its earlier waker.
    pub fn add(&mut self, number: &mut Option<u64>, waker: Waker, request: T) -> Option<Waker> {
        self.last_number += 1;
        let number = *number.get_or_insert(self.last_number);
        self.waiting.insert(number, (waker, request)).map(|(earlier, _)| earlier)
    }

    /// Takes out one waiter.
    pub fn remove(&mut self, number: u64) -> Option<Waker> {
        self.waiting.remove(&number).map(|(waker, _)| waker)
    }

    /// The number and the request of the waiter that came first.
    pub fn first(&self) -> Option<(u64, &T)> {
        self.waiting.first_key_value().map(|(&number, (_, request))| (number, request))
    }

    /// Takes out every waiter.
    pub fn take_all(&mut self) -> Waiters {
        Waiters(std::mem::take(&mut self.waiting).into_values().map(|(waker, _)| waker).collect())
    }
}

/// A waker that sends on a channel, unless a wake-up is waiting there already.
struct Signal(Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let _ = self.0.try_send(());
    }
}

/// A waker for a thread that sleeps on the channel. Wake-ups that it has not taken count as one.
pub(crate) fn signal() -> (Waker, Receiver<()>) {
    let (sender, woken) = crossbeam_channel::bounded(1);
    (Arc::new(Signal(sender)).into(), woken)
}

/// Polls `future` on this thread, and returns `None` if `timeout` passes first. The timeout is in
/// real time, whatever the store's clock.
pub fn block_on<T>(future: impl Future<Output = T>, timeout: Duration) -> Option<T> {
    let (started, (waker, woken), mut future) = (Instant::now(), signal(), pin!(future));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        woken.recv_timeout(timeout.checked_sub(started.elapsed())?).ok()?;
    }
}

/// Waits for as long as `watch` says so, which then adds its waker to some [`Waiters`]. `unwatch`
/// withdraws that if the future is dropped.
pub async fn wait_while(watch: impl Fn(&Waker) -> bool, unwatch: impl Fn(&Waker)) {
    // The waker is this wait's own, so withdrawing it disturbs no other wait of the same task.
    let relay = Arc::new(Relay::default());
    let watching = Watching(relay.clone().into(), unwatch);
    poll_fn(|task| {
        *relay.0.lock() = Some(task.waker().clone());
        if watch(&watching.0) { Poll::Pending } else { Poll::Ready(()) }
    })
    .await;
}

/// A waker that wakes the task that last polled a wait.
#[derive(Default)]
struct Relay(Mutex<Option<Waker>>);

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        let task = self.0.lock().take();
        task.into_iter().for_each(Waker::wake);
    }
}

struct Watching<F: Fn(&Waker)>(Waker, F);

impl<F: Fn(&Waker)> Drop for Watching<F> {
    fn drop(&mut self) {
        (self.1)(&self.0);
    }
}
