//! A store's pool of threads for disk work. A disk finishes many syncs at once much sooner than
//! one after another.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;
use std::{iter, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;

use crate::fs::addresses_for_stores;
use crate::types::{Error, Result};

const MAX_THREADS: usize = 32;
/// One caller gets at most this many helpers, so that a long job leaves threads for another.
const MAX_HELPERS: usize = 15;
/// A thread takes its stack, and the addresses that glibc sets aside for its heap.
const THREAD_BYTES: usize = 66 << 20;
/// A thread ends after this long without a job.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce() + Send>;

/// Its threads start when there is work, and end when there is none.
pub(crate) struct Pool {
    jobs: Sender<Job>,
    queue: Receiver<Job>,
    threads: Arc<Mutex<Threads>>,
    max_helpers: usize,
}

#[derive(Default)]
struct Threads {
    running: usize,
    /// The threads that wait, less the jobs that wait.
    spare: isize,
}

impl Pool {
    /// Unless it `is_parallel`, a caller does all of its work itself and in order, as a simulation
    /// needs.
    pub fn new(is_parallel: bool) -> Self {
        let (jobs, queue) = crossbeam_channel::unbounded();
        let max_helpers = if is_parallel { MAX_HELPERS } else { 0 };
        Self { jobs, queue, threads: Arc::default(), max_helpers }
    }

    /// Runs `job` in the background. It fails only if there is no thread and none can be started.
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut threads = self.threads.lock();
        if threads.spare <= 0 && threads.running < MAX_THREADS {
            let (queue, shared) = (self.queue.clone(), self.threads.clone());
            match spawn_thread("ferrylog-sync", move || run_jobs(&queue, &shared)) {
                Ok(()) => {
                    (threads.running, threads.spare) = (threads.running + 1, threads.spare + 1)
                }
                Err(error) if threads.running == 0 => return Err(error),
                Err(_) => {}
            }
        }
        threads.spare -= 1;
        // This cannot fail, as the pool holds a receiver.
        let _ = self.jobs.send(Box::new(job));
        Ok(())
    }

    /// As [`Self::map`], and returns the first error in order. Every item is tried all the same.
    pub fn try_map<T: Send + 'static, R: Send + 'static>(
        &self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> Result<R> + Clone + Send + 'static,
    ) -> Result<Vec<R>> {
        self.map(items, work).into_iter().collect()
    }

    /// Runs `work` on every item, and returns the results in order. The caller works too, so it
    /// never waits for a thread to be free.
    pub fn map<T: Send + 'static, R: Send + 'static>(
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
        results
            .into_iter()
            .map(|(_, run)| run.unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    }

    fn helpers_for(&self, items: usize) -> usize {
        let wanted = items.saturating_sub(1).min(self.max_helpers);
        // If a hung disk holds every thread, no more jobs pile up behind them.
        if wanted == 0 || self.threads.lock().spare < -(MAX_THREADS as isize) {
            return 0;
        }
        wanted.min(addresses_for_stores() / THREAD_BYTES)
    }
}

fn run_jobs(queue: &Receiver<Job>, threads: &Mutex<Threads>) {
    loop {
        let has_run = match queue.recv_timeout(KEEP_ALIVE) {
            Err(RecvTimeoutError::Disconnected) => return,
            job => job.map(|job| job()).is_ok(),
        };
        let mut threads = threads.lock();
        if has_run {
            threads.spare += 1;
        } else if threads.spare > 0 {
            // No job that counts on this thread is on its way.
            (threads.running, threads.spare) = (threads.running - 1, threads.spare - 1);
            return;
        }
    }
}

/// Starts a thread that nobody joins.
pub fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map(drop).map_err(|cause| Error::Thread { cause: Arc::new(cause) })
}
