//! What the futures of the sends that were written on their callers' threads wait for.

use std::mem;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use ferrylog_storage::internals::{Commit, Waiters};
use ferrylog_storage::{Error, Result};
use parking_lot::Mutex;

/// A commit with a timeout, for the sends that were made at about the same time. The thread that
/// leads the commit wakes their futures, so no thread of the producer's has a part in a success.
pub(crate) struct SharedCommit {
    /// The number that all its sends have in the pipeline.
    pub number: u64,
    pub commit: Commit,
    outcome: OnceLock<Result<()>>,
    wakers: Mutex<Waiters>,
}

impl SharedCommit {
    pub fn new(number: u64, commit: Commit) -> Arc<Self> {
        let (outcome, wakers) = Default::default();
        let shared = Arc::new(Self { number, commit, outcome, wakers });
        shared.commit.watch(&shared.clone().into());
        shared
    }

    /// The commit's outcome, unless the timeout came first. It never changes.
    #[inline]
    pub fn outcome(&self) -> Option<&Result<()>> {
        self.outcome.get().or_else(|| {
            let outcome = self.commit.outcome()?;
            Some(self.outcome.get_or_init(|| outcome.clone().map_err(Error::into_unknown)))
        })
    }

    /// The caller must then wake the futures.
    pub fn time_out(&self, after: Duration) {
        self.outcome
            .get_or_init(|| Err(Error::TimedOut { what: "the disk", after }.into_unknown()));
    }

    /// `slot` is this future's number among those that wait.
    pub fn poll(&self, slot: &mut Option<u64>, waker: &Waker) -> Poll<Result<()>> {
        if let Some(outcome) = self.outcome() {
            return Poll::Ready(outcome.clone());
        }
        // A waker is cloned and dropped outside the lock, since either may run any code.
        let waker = waker.clone();
        let mut wakers = self.wakers.lock();
        if let Some(outcome) = self.outcome() {
            return Poll::Ready(outcome.clone());
        }
        let earlier = wakers.enqueue(slot, waker, ());
        drop(wakers);
        drop(earlier);
        Poll::Pending
    }
}

impl Wake for SharedCommit {
    fn wake(self: Arc<Self>) {
        let wakers = mem::take(&mut *self.wakers.lock());
        wakers.wake();
    }
}
