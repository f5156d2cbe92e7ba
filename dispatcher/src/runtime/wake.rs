//! Wakers, and an event that threads and tasks can wait for.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use ferrylog_storage::internals::{WaitQueue, Waiters};
use parking_lot::Mutex;

struct WakeFn<F>(F);

impl<F: Fn()> Wake for WakeFn<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0();
    }
}

pub(crate) fn waker_fn(on_wake: impl Fn() + Send + Sync + 'static) -> Waker {
    Arc::new(WakeFn(on_wake)).into()
}

/// Something that happens once. It has its waiters until then, and `None` afterwards.
pub(crate) struct Event(Mutex<Option<WaitQueue>>);

impl Event {
    pub fn new() -> Self {
        Self(Mutex::new(Some(WaitQueue::default())))
    }

    /// Returns the waiters, for the caller to wake once it holds no lock.
    pub fn set(&self) -> Waiters {
        self.0.lock().take().unwrap_or_default().take_all()
    }

    pub fn is_set(&self) -> bool {
        self.0.lock().is_none()
    }

    pub fn wait(&self) -> impl Future<Output = ()> {
        EventWait { event: self, number: None }
    }
}

struct EventWait<'a> {
    event: &'a Event,
    number: Option<u64>,
}

impl Future for EventWait<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let (waker, mut waiters) = (context.waker().clone(), self.event.0.lock());
        let earlier = waiters.as_mut().map(|waiters| waiters.add(&mut self.number, waker, ()));
        drop(waiters);
        if earlier.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }
}

impl Drop for EventWait<'_> {
    fn drop(&mut self) {
        drop(self.number.and_then(|number| self.event.0.lock().as_mut()?.remove(number)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_that_is_dropped_withdraws_only_itself() {
        let (event, (wake, woken)) = (Event::new(), crossbeam_channel::unbounded());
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
}
