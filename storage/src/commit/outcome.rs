//! What those who share a commit hold of it.

use std::mem;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::runtime::Waiters;
use crate::types::Result;

/// One commit of the store's journal, which many writes share. As a future it gives the outcome.
/// It does not keep the store open, and it has an outcome by the time that the store is closed.
#[derive(Debug, Clone, Default)]
pub struct Commit(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    outcome: OnceLock<Result<()>>,
    tasks: Mutex<Waiters>,
    has_leader: AtomicBool,
}

impl Commit {
    /// The outcome, if the commit has ended. It takes no lock. After an error, which is not
    /// wrapped in `OutcomeUnknown`, the writes may or may not be stored.
    #[inline]
    pub fn outcome(&self) -> Option<&Result<()>> {
        self.0.outcome.get()
    }

    /// Has `waker` woken once and returns true, unless the commit has ended. The waker runs on the
    /// thread that led the commit. It should be quick, and must not write to the store.
    pub fn watch(&self, waker: &Waker) -> bool {
        let mut tasks = self.0.tasks.lock();
        self.outcome().is_none().then(|| tasks.add(waker)).is_some()
    }

    /// Whether both are the same commit.
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Blocks until the commit has ended.
    pub fn wait(&self) -> Result<()> {
        self.0.outcome.wait().clone()
    }

    /// Returns true to the first caller alone, who must then see that it ends.
    pub(super) fn claim_lead(&self) -> bool {
        !self.0.has_leader.swap(true, Relaxed)
    }

    /// Returns the tasks that wait, for the caller to wake once it holds no lock.
    pub(super) fn end(&self, outcome: Result<()>) -> Waiters {
        let _ = self.0.outcome.set(outcome);
        mem::take(&mut self.0.tasks.lock())
    }
}

impl Future for Commit {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if self.outcome().is_none() {
            self.watch(context.waker());
        }
        self.outcome().cloned().map_or(Poll::Pending, Poll::Ready)
    }
}
