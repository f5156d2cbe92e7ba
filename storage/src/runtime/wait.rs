//! The one way to wait.
//!
//! Whatever can be waited for keeps [`Waiters`] under the lock of its own state, so no change is
//! missed. A wait is a future that joins them, and its blocking form is [`block_on`] of that future.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem;
use std::panic::catch_unwind;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;

/// Wakers that each fire once, in order of arrival.
///
/// A waiter that has a waker of its own is known by that. Any other is known by a number, so that it
/// can leave without withdrawing another wait of its task, or be served alone with its request.
#[derive(Debug, Default)]
pub struct Waiters<T = ()> {
    waiting: VecDeque<(u64, Waker, T)>,
    last_number: u64,
}

impl Waiters {
    /// Adds a waker, unless it is there already.
    pub fn add(&mut self, waker: &Waker) {
        if !self.waiting.iter().any(|(_, known, ())| known.will_wake(waker)) {
            self.enqueue(&mut None, waker.clone(), ());
        }
    }

    /// Withdraws a waker.
    pub fn remove(&mut self, waker: &Waker) {
        self.waiting.retain(|(_, known, ())| !known.will_wake(waker));
    }
}

impl<T> Waiters<T> {
    /// Adds a waiter, numbered if new. Returns its earlier waker, whose drop may run any code.
    pub fn enqueue(&mut self, number: &mut Option<u64>, waker: Waker, request: T) -> Option<Waker> {
        self.last_number += 1;
        let number = *number.get_or_insert(self.last_number);
        let waiter = (number, waker, request);
        match self.position(number) {
            Ok(index) => return Some(mem::replace(&mut self.waiting[index], waiter).1),
            Err(index) => self.waiting.insert(index, waiter),
        }
        None
    }

    /// Takes out the waiter with this number.
    pub fn dequeue(&mut self, number: u64) -> Option<Waker> {
        self.waiting.remove(self.position(number).ok()?).map(|(_, waker, _)| waker)
    }

    fn position(&self, number: u64) -> Result<usize, usize> {
        self.waiting.binary_search_by_key(&number, |&(number, ..)| number)
    }

    /// The number and the request of the waiter that came first.
    pub fn first(&self) -> Option<(u64, &T)> {
        self.waiting.front().map(|(number, _, request)| (*number, request))
    }

    /// Whether nobody waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Wakes them all. Take them out from under their lock first, since a waker may run any code.
    pub fn wake(self) {
        for (_, waker, _) in self.waiting {
            // The thread may be one that all commits depend on.
            if catch_unwind(|| waker.wake()).is_err() {
                tracing::error!("a waker has panicked");
            }
        }
    }
}

/// Something that happens once. It has its waiters until then, and `None` afterwards.
#[derive(Debug)]
pub struct Event(Mutex<Option<Waiters>>);

impl Default for Event {
    fn default() -> Self {
        Self(Mutex::new(Some(Waiters::default())))
    }
}

impl Event {
    /// Returns the waiters, for the caller to wake once it holds no lock.
    pub fn set(&self) -> Waiters {
        self.0.lock().take().unwrap_or_default()
    }

    /// Whether the event has happened.
    #[inline]
    pub fn is_set(&self) -> bool {
        self.0.lock().is_none()
    }

    /// Completes once the event has happened.
    pub async fn wait(&self) {
        let leave = |number| self.0.lock().as_mut()?.dequeue(number);
        let mut number = OnDrop(None, |number| drop(number.and_then(leave)));
        poll_fn(|task| {
            let (waker, mut waiters) = (task.waker().clone(), self.0.lock());
            let earlier = waiters.as_mut().map(|waiters| waiters.enqueue(&mut number.0, waker, ()));
            drop(waiters);
            if earlier.is_some() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }
}

/// Waits while `watch` returns true, having added its waker to [`Waiters`]. `unwatch` undoes that.
pub async fn wait_while(watch: impl Fn(&Waker) -> bool, unwatch: impl Fn(&Waker)) {
    let mut wakers: Option<(Waker, OnDrop<Waker, _>)> = None;
    poll_fn(|context| {
        wakers.take_if(|(task, _)| !task.will_wake(context.waker()));
        // The waker is this wait's own, so withdrawing it disturbs no other wait of the same task.
        let (_, own) = wakers.get_or_insert_with(|| {
            let task = context.waker().clone();
            (task.clone(), OnDrop(waker_fn(move || task.wake_by_ref()), &unwatch))
        });
        if watch(&own.0) { Poll::Pending } else { Poll::Ready(()) }
    })
    .await;
}

/// Polls `future` on this thread. Returns `None` if `timeout`, which is in real time, passes first.
pub fn block_on<T>(future: impl Future<Output = T>, timeout: Duration) -> Option<T> {
    let (started, (waker, woken), mut future) = (Instant::now(), signal(), pin!(future));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        woken.recv_timeout(timeout.checked_sub(started.elapsed())?).ok()?;
    }
}

/// A waker for a thread that sleeps on the channel. Wake-ups that it has not taken count as one.
pub(crate) fn signal() -> (Waker, Receiver<()>) {
    let (sender, woken) = crossbeam_channel::bounded(1);
    (waker_fn(move || _ = sender.try_send(())), woken)
}

/// A waker that calls `on_wake`.
pub fn waker_fn(on_wake: impl Fn() + Send + Sync + 'static) -> Waker {
    Arc::new(WakeFn(on_wake)).into()
}

struct WakeFn<F>(F);

impl<F: Fn()> Wake for WakeFn<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0();
    }
}

/// A value, and what to do with it when it is dropped.
struct OnDrop<T, F: Fn(&T)>(T, F);

impl<T, F: Fn(&T)> Drop for OnDrop<T, F> {
    fn drop(&mut self) {
        (self.1)(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_that_is_dropped_withdraws_only_itself() {
        let (event, (wake, woken)) = (Event::default(), crossbeam_channel::unbounded());
        let waker = waker_fn(move || wake.send(()).unwrap());
        let context = &mut Context::from_waker(&waker);
        let [mut kept, mut dropped] = [(); 2].map(|()| Box::pin(event.wait()));
        assert!(kept.as_mut().poll(context).is_pending());
        assert!(dropped.as_mut().poll(context).is_pending());
        drop(dropped);
        event.set().wake();
        assert_eq!(woken.len(), 1);
        assert!(kept.as_mut().poll(context).is_ready());
    }

    #[test]
    fn a_wait_follows_its_task_and_leaves_no_waker_behind() {
        let waiters = Mutex::new(Waiters::default());
        let watch = |waker: &Waker| {
            waiters.lock().add(waker);
            true
        };
        let wait = || Box::pin(wait_while(watch, |waker| waiters.lock().remove(waker)));
        let [(first, first_woken), (second, second_woken)] = [signal(), signal()];
        let (mut kept, mut dropped) = (wait(), wait());
        assert!(kept.as_mut().poll(&mut Context::from_waker(&first)).is_pending());
        assert!(kept.as_mut().poll(&mut Context::from_waker(&second)).is_pending());
        assert!(dropped.as_mut().poll(&mut Context::from_waker(&second)).is_pending());
        drop(dropped);
        assert_eq!(waiters.lock().waiting.len(), 1);
        std::mem::take(&mut *waiters.lock()).wake();
        assert_eq!([first_woken.len(), second_woken.len()], [0, 1]);
    }
}
