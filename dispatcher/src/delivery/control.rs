//! How a call that is running hears from its subscription.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use parking_lot::{Condvar, Mutex};

use crate::consumer::Consumer;

/// What the deliveries of one subscription share.
pub(crate) struct Scope {
    pub topic: String,
    pub group: String,
    /// `None` for a delivery that a test has made up.
    pub consumer: Option<Weak<Consumer>>,
}

/// One call's. A worker keeps it for its next call for as long as it is untouched.
pub(crate) struct Control {
    pub scope: Arc<Scope>,
    is_touched: AtomicBool,
    state: Mutex<State>,
    threads: Condvar,
    task: AtomicWaker,
}

#[derive(Default)]
struct State {
    is_cancelled: bool,
    extended_to: Option<Instant>,
}

impl Control {
    pub fn new(scope: &Arc<Scope>) -> Arc<Self> {
        Arc::new(Self {
            scope: scope.clone(),
            is_touched: AtomicBool::new(false),
            state: Mutex::default(),
            threads: Condvar::new(),
            task: AtomicWaker::new(),
        })
    }

    #[inline]
    pub fn is_touched(&self) -> bool {
        self.is_touched.load(Ordering::Relaxed)
    }

    pub fn cancel(&self) {
        self.is_touched.store(true, Ordering::Relaxed);
        self.state.lock().is_cancelled = true;
    }

    /// Tells a call that waits for its cancellation.
    pub fn wake(&self) {
        self.threads.notify_all();
        self.task.wake();
    }

    pub fn is_cancelled(&self) -> bool {
        self.state.lock().is_cancelled
    }

    pub fn wait_cancelled(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        self.threads.wait_while_for(&mut state, |state| !state.is_cancelled, timeout);
        state.is_cancelled
    }

    pub fn poll_cancelled(&self, context: &Context<'_>) -> Poll<()> {
        self.task.register(context.waker());
        if self.is_cancelled() { Poll::Ready(()) } else { Poll::Pending }
    }

    pub fn extend_to(&self, deadline: Instant) {
        self.is_touched.store(true, Ordering::Relaxed);
        let mut state = self.state.lock();
        state.extended_to = state.extended_to.max(Some(deadline));
    }

    pub fn extended_to(&self) -> Option<Instant> {
        self.state.lock().extended_to
    }
}
