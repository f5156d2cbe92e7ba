//! Worker threads, which take their jobs from one channel.
//!
//! A job may block, so it never waits for a thread: if none is idle, another is started. Whoever
//! submits the jobs limits how many there are, and that bounds the pool.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use ferrylog_storage::{Error, Result};

/// All threads but the first end after this long without a job.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

pub(crate) trait Job: Send + Sync {
    fn run(self: Arc<Self>);
}

/// The threads end once this is dropped and the jobs are done.
pub(crate) struct Pool {
    jobs: Sender<Arc<dyn Job>>,
    worker: Worker,
}

#[derive(Clone)]
struct Worker {
    jobs: Receiver<Arc<dyn Job>>,
    /// How many threads wait, less how many jobs wait.
    spare: Arc<AtomicIsize>,
}

impl Pool {
    pub fn start() -> Result<Self> {
        let (sender, jobs) = crossbeam_channel::unbounded();
        let worker = Worker { jobs, spare: Arc::new(AtomicIsize::new(0)) };
        worker.start(Duration::MAX)?;
        Ok(Self { jobs: sender, worker })
    }

    pub fn submit(&self, job: Arc<dyn Job>) {
        let has_thread = self.worker.spare.fetch_sub(1, Ordering::Relaxed) > 0;
        // This cannot fail, as the pool holds a receiver.
        let _ = self.jobs.send(job);
        if !has_thread && let Err(error) = self.worker.start(KEEP_ALIVE) {
            tracing::warn!(%error, "work waits for a busy worker");
        }
    }
}

impl Worker {
    fn start(&self, keep_alive: Duration) -> Result<()> {
        let worker = self.clone();
        self.spare.fetch_add(1, Ordering::Relaxed);
        spawn("ferrylog-worker", move || worker.work(keep_alive)).inspect_err(|_| {
            self.spare.fetch_sub(1, Ordering::Relaxed);
        })
    }

    fn work(self, keep_alive: Duration) {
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

    /// Fails if a job that counts on this thread is on its way.
    fn retire(&self) -> bool {
        let one_fewer = |spare: isize| (spare > 0).then(|| spare - 1);
        self.spare.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_fewer).is_ok()
    }
}

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    match thread::Builder::new().name(name.into()).spawn(work) {
        Ok(_detached) => Ok(()),
        Err(cause) => Err(Error::Thread { cause: Arc::new(cause) }),
    }
}
