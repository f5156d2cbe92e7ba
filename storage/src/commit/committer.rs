//! Syncing many parts of a store at once: on request, for a future, and in the background.

use std::mem;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, select};
use futures_channel::oneshot;
use parking_lot::Mutex;

use super::group_commit::{Durable, GroupCommit};
use crate::runtime::Pool;
use crate::types::Result;

pub(crate) struct Committer {
    pool: Arc<Pool>,
    report_dirty: Sender<Weak<dyn Durable>>,
    dirty: Receiver<Weak<dyn Durable>>,
    futures: Arc<Mutex<Futures>>,
}

/// The futures that wait for a flush of the whole store.
#[derive(Default)]
struct Futures {
    /// These need a flush that has not begun.
    waiting: Vec<oneshot::Sender<Result<()>>>,
    is_served: bool,
}

impl Committer {
    pub fn new(pool: Arc<Pool>) -> Self {
        let (report_dirty, dirty) = crossbeam_channel::unbounded();
        Self { pool, report_dirty, dirty, futures: Arc::default() }
    }

    /// Takes charge of a part that is durable up to `position`.
    pub fn register(&self, part: Weak<dyn Durable>, position: u64) -> GroupCommit {
        GroupCommit::new(part, position, self.report_dirty.clone())
    }

    /// Syncs the parts at once. The results are in the same order.
    pub fn sync_each(&self, parts: Vec<Arc<dyn Durable>>) -> Vec<Result<()>> {
        self.pool.map(parts, |part| part.sync())
    }

    /// Runs `flush` on the pool, once for all the futures that have gathered by then.
    pub fn flush_async<F: Fn() -> Result<()> + Send + 'static>(
        &self,
        flush: F,
    ) -> Result<oneshot::Receiver<Result<()>>> {
        let ((reply, answer), mut futures) = (oneshot::channel(), self.futures.lock());
        if !futures.is_served {
            let futures = self.futures.clone();
            self.pool.spawn(move || serve(&futures, flush))?;
        }
        futures.is_served = true;
        futures.waiting.push(reply);
        Ok(answer)
    }

    /// Flushes in rounds, until the sender of `stop` is dropped.
    pub fn run_flusher(&self, interval: Duration, stop: &Receiver<()>, after_round: &Waker) {
        let mut period_start = Instant::now();
        loop {
            // What was written during a round is due an interval after that round began.
            let was_idle = self.dirty.is_empty();
            let first =
                select! { recv(self.dirty) -> part => part.ok(), recv(stop) -> _ => return };
            if was_idle {
                period_start = Instant::now();
            }
            let waited = stop.recv_timeout(interval.saturating_sub(period_start.elapsed()));
            if waited.is_err_and(|error| error.is_disconnected()) {
                return;
            }
            period_start = Instant::now();
            self.flush_round(first);
            after_round.wake_by_ref();
        }
    }

    /// Flushes `first`, and all parts that have reported a write so far.
    pub fn flush_round(&self, first: Option<Weak<dyn Durable>>) {
        let parts =
            first.into_iter().chain(self.dirty.try_iter()).filter_map(|part| part.upgrade());
        if let Err(error) = self.pool.try_map(parts, |part| part.flush()) {
            tracing::error!(%error, "a background flush failed");
        }
    }
}

fn serve(futures: &Mutex<Futures>, flush: impl Fn() -> Result<()>) {
    let mut flush = Some(flush);
    while let Some(run) = &flush {
        let replies = mem::take(&mut futures.lock().waiting);
        let flushed = run();
        let mut futures = futures.lock();
        futures.is_served = !futures.waiting.is_empty();
        let last = flush.take_if(|_| !futures.is_served);
        // It holds the store, which a caller who has its answer must be able to close by a drop.
        drop((futures, last));
        replies.into_iter().for_each(|reply| drop(reply.send(flushed.clone())));
    }
}
