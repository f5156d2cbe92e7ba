//! A pool of threads that start when there is work, and end when there is none.
//!
//! A job may block, so if no thread is idle, another is started, up to the pool's limit. A store
//! has a pool since a disk finishes many syncs at once much sooner than one after another.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::Duration;
use std::{iter, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;

use crate::fs::addresses_for_stores;
use crate::types::{Error, Result};

const MAX_DISK_THREADS: usize = 32;
/// One caller gets at most this many helpers, so that a long job leaves threads for another.
const MAX_HELPERS: usize = 15;
/// A thread takes its stack, and the addresses that glibc sets aside for its heap.
const THREAD_BYTES: usize = 66 << 20;

/// Work for a [`Pool`]. What is in an `Arc` already can be submitted without an allocation.
pub trait Job: Send + Sync {
    /// Does the work.
    fn run(self: Arc<Self>);
}

impl<F: FnOnce() + Send> Job for Mutex<Option<F>> {
    fn run(self: Arc<Self>) {
        if let Some(work) = self.lock().take() {
            work();
        }
    }
}

/// The threads end once this is dropped and the jobs are done.
#[derive(Debug)]
pub struct Pool {
    jobs: Sender<Arc<dyn Job>>,
    threads: Arc<Threads>,
    keep_alive: Duration,
    max_helpers: usize,
}

#[derive(Debug)]
struct Threads {
    name: &'static str,
    jobs: Receiver<Arc<dyn Job>>,
    /// How many threads wait, less how many jobs wait.
    spare: AtomicIsize,
    /// A thread starts and ends under this lock, so no job is left to one that is ending.
    running: Mutex<usize>,
    max_running: usize,
}

impl Pool {
    /// A store's pool for disk work. A simulation's is not parallel: its `map` works in order.
    pub(crate) fn new(is_parallel: bool) -> Self {
        let pool = Self::with_limits("ferrylog-sync", MAX_DISK_THREADS, Duration::from_secs(1));
        Self { max_helpers: if is_parallel { MAX_HELPERS } else { 0 }, ..pool }
    }

    /// A pool with no limit. Its first thread stays, so every job runs even if no other can start.
    pub fn start() -> Result<Self> {
        let pool = Self::with_limits("ferrylog-worker", usize::MAX, Duration::from_secs(30));
        pool.start_thread(&mut pool.threads.running.lock(), Duration::MAX)?;
        Ok(pool)
    }

    fn with_limits(name: &'static str, max_running: usize, keep_alive: Duration) -> Self {
        let (sender, jobs) = crossbeam_channel::unbounded();
        let threads = Threads { name, jobs, spare: 0.into(), running: 0.into(), max_running };
        Self { jobs: sender, threads: Arc::new(threads), keep_alive, max_helpers: 0 }
    }

    /// Runs `job` on a pool from [`Self::start`].
    pub fn submit(&self, job: Arc<dyn Job>) {
        if let Err(error) = self.claim_thread() {
            tracing::warn!(%error, "work waits for a busy worker");
        }
        // This cannot fail, as the pool holds a receiver.
        let _ = self.jobs.send(job);
    }

    /// Runs `work` in the background. It fails only if there is no thread and none can be started.
    pub(crate) fn spawn(&self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        if let Err(error) = self.claim_thread()
            && *self.threads.running.lock() == 0
        {
            self.threads.spare.fetch_add(1, Ordering::Relaxed);
            return Err(error);
        }
        let _ = self.jobs.send(Arc::new(Mutex::new(Some(work))));
        Ok(())
    }

    /// Counts one more job as waiting, and starts a thread for it if none is idle.
    fn claim_thread(&self) -> Result<()> {
        let Threads { spare, running, max_running, .. } = &*self.threads;
        if spare.fetch_sub(1, Ordering::Relaxed) <= 0 {
            let mut running = running.lock();
            // A thread may have become idle while this one waited for the lock.
            if spare.load(Ordering::Relaxed) < 0 && *running < *max_running {
                self.start_thread(&mut running, self.keep_alive)?;
            }
        }
        Ok(())
    }

    fn start_thread(&self, running: &mut usize, keep_alive: Duration) -> Result<()> {
        let threads = self.threads.clone();
        spawn_thread(threads.name, move || threads.work(keep_alive))?;
        *running += 1;
        self.threads.spare.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    /// As [`Self::map`], and returns the first error in order. Every item is tried all the same.
    pub(crate) fn try_map<T: Send + 'static, R: Send + 'static>(
        &self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> Result<R> + Clone + Send + 'static,
    ) -> Result<Vec<R>> {
        self.map(items, work).into_iter().collect()
    }

    /// Maps the items, keeping their order. The caller works too, so it never waits for a thread.
    pub(crate) fn map<T: Send + 'static, R: Send + 'static>(
        &self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> R + Clone + Send + 'static,
    ) -> Vec<R> {
        let items = Vec::from_iter(items);
        let helpers = self.helpers_for(items.len());
        if helpers == 0 {
            return items.into_iter().map(work).collect();
        }
        // Each item has its own copy of `work`, so a helper that starts late keeps nothing alive.
        let (answers, results) = crossbeam_channel::unbounded();
        let tasks = items.into_iter().enumerate().map(|task| (task, work.clone(), answers.clone()));
        let tasks = Arc::new(Mutex::new(Vec::from_iter(tasks).into_iter()));
        drop(answers);
        let drain = move || {
            for ((index, item), work, answers) in iter::from_fn(|| tasks.lock().next()) {
                let _ = answers.send((index, catch_unwind(AssertUnwindSafe(move || work(item)))));
            }
        };
        // A helper that cannot start leaves its share to this thread.
        let _ = (0..helpers).try_for_each(|_| self.spawn(drain.clone()));
        drain();
        let mut results = Vec::from_iter(results);
        results.sort_unstable_by_key(|(index, _)| *index);
        let runs = results.into_iter().map(|(_, run)| run);
        runs.map(|run| run.unwrap_or_else(|panic| resume_unwind(panic))).collect()
    }

    fn helpers_for(&self, items: usize) -> usize {
        let wanted = items.saturating_sub(1).min(self.max_helpers);
        // If a hung disk holds every thread, no more jobs pile up behind them.
        let is_hung = self.threads.spare.load(Ordering::Relaxed) < -(MAX_DISK_THREADS as isize);
        if wanted == 0 || is_hung { 0 } else { wanted.min(addresses_for_stores() / THREAD_BYTES) }
    }
}

impl Threads {
    fn work(&self, keep_alive: Duration) {
        loop {
            match self.jobs.recv_timeout(keep_alive) {
                Ok(job) => {
                    job.run();
                    self.spare.fetch_add(1, Ordering::Relaxed);
                }
                Err(RecvTimeoutError::Timeout) if !self.retire() => {}
                Err(_) => return,
            }
        }
    }

    /// Returns false if a job that counts on this thread is on its way.
    fn retire(&self) -> bool {
        let mut running = self.running.lock();
        let one_fewer = |spare: isize| (spare > 0).then(|| spare - 1);
        let retired = self.spare.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_fewer);
        retired.inspect(|_| *running -= 1).is_ok()
    }
}

/// Starts a thread that nobody joins.
pub fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map(drop).map_err(|cause| Error::Thread { cause: Arc::new(cause) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_job_is_left_behind_by_threads_that_end_at_the_limit() {
        let pool = Pool::with_limits("test", 2, Duration::ZERO);
        let (finish, finished) = crossbeam_channel::unbounded();
        for jobs in (1..=4).cycle().take(1000) {
            for finish in vec![finish.clone(); jobs] {
                pool.spawn(move || finish.send(()).unwrap()).unwrap();
            }
            assert!(*pool.threads.running.lock() <= 2);
            (0..jobs).for_each(|_| finished.recv_timeout(Duration::from_secs(60)).unwrap());
        }
    }
}
