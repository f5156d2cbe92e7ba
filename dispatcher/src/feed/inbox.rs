//! How storage tells a subscription which queues to look at, without waiting for its scheduler.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use ferrylog_storage::QueueId;
use parking_lot::Mutex;

use crate::runtime::waker_fn;

pub(super) struct Inbox {
    queues: Mutex<VecDeque<QueueId>>,
    /// Whether `queues` has any. It changes under that lock, and is read without.
    has_any: AtomicBool,
    subscription: Waker,
}

impl Inbox {
    pub fn new(subscription: Waker) -> Arc<Self> {
        Arc::new(Self { queues: Mutex::default(), has_any: AtomicBool::new(false), subscription })
    }

    /// A waker that puts `queue` in, and then wakes the subscription.
    pub fn waker(self: &Arc<Self>, queue: QueueId) -> Waker {
        let inbox = self.clone();
        waker_fn(move || {
            inbox.put(queue);
            inbox.subscription.wake_by_ref();
        })
    }

    pub fn put(&self, queue: QueueId) {
        let mut queues = self.queues.lock();
        queues.push_back(queue);
        self.has_any.store(true, Ordering::SeqCst);
    }

    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Ordering::SeqCst)
    }

    #[inline]
    pub fn take(&self) -> Option<QueueId> {
        let mut queues = self.has_any().then(|| self.queues.lock())?;
        self.has_any.store(queues.len() > 1, Ordering::SeqCst);
        queues.pop_front()
    }
}
