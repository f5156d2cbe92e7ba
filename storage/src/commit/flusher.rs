//! What the store does in the background: rounds of flushing, and checkpoints.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select};
use futures_channel::oneshot;
use parking_lot::Mutex;

use super::committer::Committer;
use super::part::{SyncKind, WeakPart};
use crate::runtime::Pool;
use crate::types::{Error, Result};

/// A part that takes more than this in one round is a stream, and syncs its own files.
const MAX_ROUND_BYTES: usize = 16 << 10;
/// A checkpoint that has failed is tried again this soon.
const RETRY: Duration = Duration::from_secs(5);

pub(crate) struct Flusher {
    committer: Arc<Committer>,
    pool: Arc<Pool>,
    dirty: Receiver<WeakPart>,
    futures: Arc<Futures>,
}

/// The futures that wait for a flush that has not begun. It is `None` while no job serves them.
type Futures = Mutex<Option<Vec<oneshot::Sender<Result<()>>>>>;

impl Flusher {
    pub fn new(committer: Arc<Committer>, pool: Arc<Pool>, dirty: Receiver<WeakPart>) -> Self {
        Self { committer, pool, dirty, futures: Arc::default() }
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
    pub fn run(&self, interval: Duration, stop: &Receiver<()>, after_round: &Waker) {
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
        let parts = Vec::from_iter(parts);
        parts.iter().for_each(|part| part.state().is_reported.store(false, Ordering::Relaxed));
        let (large, small): (Vec<_>, Vec<_>) = (parts.into_iter())
            .partition(|part| part.begin_round() || part.is_larger_than(MAX_ROUND_BYTES));
        let synced = self.committer.sync_each_own(large, SyncKind::Flush);
        match synced.and(self.committer.commit_round(&small)) {
            Ok(()) | Err(Error::Closed { .. }) => {}
            Err(error) => tracing::error!(%error, "a background flush failed"),
        }
    }

    /// Makes each checkpoint when it is due, until the sender of `stop` is dropped.
    pub fn run_checkpoints(&self, changes: &Receiver<()>, stop: &Receiver<()>) {
        let mut retry_at = None;
        loop {
            let due = retry_at.or_else(|| self.committer.checkpoint_due());
            let timer = due.map_or_else(crossbeam_channel::never, crossbeam_channel::at);
            select! { recv(timer) -> _ => {}, recv(changes) -> _ => continue, recv(stop) -> _ => return }
            match self.committer.checkpoint() {
                Ok(()) => retry_at = None,
                Err(Error::Closed { .. }) => return,
                Err(error) => {
                    tracing::error!(%error, "a checkpoint failed, so the journal stays as it is");
                    if error.is_failed_sync() {
                        return;
                    }
                    retry_at = Some(Instant::now() + RETRY);
                }
            }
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
