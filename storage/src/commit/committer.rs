//! Syncing many parts of a store at once: on request, for a future, and in the background.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, select};
use futures_channel::oneshot;
use parking_lot::Mutex;

use super::group_commit::{Durable, GroupCommit, WeakPart};
use crate::runtime::Pool;
use crate::types::Result;

pub(crate) struct Committer {
    pool: Arc<Pool>,
    report_dirty: Sender<WeakPart>,
    dirty: Receiver<WeakPart>,
    futures: Arc<Futures>,
}

/// The futures that wait for a flush that has not begun. It is `None` while no job serves them.
type Futures = Mutex<Option<Vec<oneshot::Sender<Result<()>>>>>;

impl Committer {
    pub fn new(pool: Arc<Pool>) -> Self {
        let (report_dirty, dirty) = crossbeam_channel::unbounded();
        Self { pool, report_dirty, dirty, futures: Arc::default() }
    }

    /// Takes charge of a part that is durable up to `position`.
    pub fn register(&self, part: WeakPart, position: u64) -> GroupCommit {
        GroupCommit::new(part, position, self.report_dirty.clone())
    }

    /// Syncs the parts at once. The results are in the same order.
    pub fn sync_each(&self, parts: Vec<Arc<dyn Durable>>) -> Vec<Result<()>> {
        self.pool.map(parts, |part| part.sync())
    }

    /// Runs `flush` on the pool, once for all the futures that have gathered by then.
    pub fn flush_async(
        &self,
        flush: impl Fn() -> Result<()> + Send + 'static,
    ) -> Result<oneshot::Receiver<Result<()>>> {
        let mut waiting = self.futures.lock();
        if waiting.is_none() {
            let futures = self.futures.clone();
            self.pool.spawn(move || serve(&futures, flush))?;
        }
        let (reply, answer) = oneshot::channel();
        waiting.get_or_insert_default().push(reply);
        Ok(answer)
    }

    /// Flushes in rounds, until the sender of `stop` is dropped.
    pub fn run_flusher(&self, interval: Duration, stop: &Receiver<()>, after_round: &Waker) {
        let mut period_start = Instant::now();
        loop {
            // What was written during a round is due an interval after that round began.
            let was_idle = self.dirty.is_empty();
            let first = select! { recv(self.dirty) -> it => it.ok(), recv(stop) -> _ => return };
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
    pub fn flush_round(&self, first: Option<WeakPart>) {
        let parts = first.into_iter().chain(self.dirty.try_iter()).filter_map(|it| it.upgrade());
        if let Err(error) = self.pool.try_map(parts, |part| part.flush()) {
            tracing::error!(%error, "a background flush failed");
        }
    }
}

fn serve(futures: &Futures, flush: impl Fn() -> Result<()>) {
    let mut flush = Some(flush);
    while let Some(run) = &flush {
        let replies = futures.lock().replace(Vec::new()).unwrap_or_default();
        let flushed = run();
        if futures.lock().take_if(|waiting| waiting.is_empty()).is_some() {
            // It holds the store, which a caller who has its answer must be able to close by a drop.
            flush = None;
        }
        replies.into_iter().for_each(|reply| drop(reply.send(flushed.clone())));
    }
}
