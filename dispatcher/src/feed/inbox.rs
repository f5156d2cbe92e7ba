//! How storage tells a subscription which queues to look at, without waiting for its scheduler.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use ferrylog_storage::QueueId;
use parking_lot::Mutex;

pub(super) struct Inbox {
    queues: Mutex<VecDeque<QueueId>>,
    /// Whether there are any. It changes under their lock, and is read without.
    has_any: AtomicBool,
    subscription: Waker,
}

impl Inbox {
    pub fn new(subscription: Waker) -> Arc<Self> {
        Arc::new(Self { queues: Mutex::default(), has_any: AtomicBool::new(false), subscription })
    }

    /// A waker that puts `queue` in, and then wakes the subscription.
    pub fn waker(self: &Arc<Self>, queue: QueueId) -> Waker {
        Arc::new(Notice(queue, self.clone())).into()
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

struct Notice(QueueId, Arc<Inbox>);

impl Wake for Notice {
    fn wake(self: Arc<Self>) {
        let Self(queue, inbox) = &*self;
        inbox.put(*queue);
        inbox.subscription.wake_by_ref();
    }
}
