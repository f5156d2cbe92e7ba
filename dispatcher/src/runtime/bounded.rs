//! A pool for bookkeeping, whose threads are bounded by the work and not by the number of jobs.
//!
//! A job needs one of [`MAX_RUNNING`] permits, and waits in a queue while none is free. It keeps
//! its thread but passes its permit on before it runs the program's code ([`may_block`]) or waits
//! for a sync ([`may_wait_for_disk`]). So only those add threads, and neither keeps other jobs
//! waiting. A job that could go on for long asks [`must_yield`] between its steps.

use std::cell::Cell;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender};
use ferrylog_storage::internals::{Job, Pool};
use ferrylog_storage::{Error, Result};
use futures_channel::oneshot;
use parking_lot::Mutex;

use super::panics::caught;

const MAX_RUNNING: isize = 8;
/// This many more jobs may wait for the disk. Any others keep their permits while they wait.
const MAX_DISK_WAITS: isize = 64;

pub(crate) struct BoundedPool {
    pool: Pool,
    sender: Sender<Arc<dyn Job>>,
    queue: Receiver<Arc<dyn Job>>,
    /// How many permits are free, less how many jobs wait for one.
    free: AtomicIsize,
    disk_waits: AtomicIsize,
}

enum Permit {
    Running(Arc<BoundedPool>),
    Disk(Arc<BoundedPool>),
}

thread_local! {
    /// The permit of the job that this thread runs.
    static PERMIT: Cell<Option<Permit>> = const { Cell::new(None) };
}

impl BoundedPool {
    pub fn start() -> Result<Arc<Self>> {
        let (sender, queue) = crossbeam_channel::unbounded();
        let (free, disk_waits) = (MAX_RUNNING.into(), 0.into());
        Ok(Arc::new(Self { pool: Pool::start()?, sender, queue, free, disk_waits }))
    }

    pub fn submit(self: &Arc<Self>, job: Arc<dyn Job>) {
        // This cannot fail, as the pool holds the receiver.
        let _ = self.sender.send(job);
        if self.free.fetch_sub(1, AcqRel) > 0 {
            self.pool.submit(self.clone());
        }
    }

    /// Gives up a permit. Returns whether a queued job has got it, and now needs a thread.
    fn release(&self) -> bool {
        self.free.fetch_add(1, AcqRel) < 0
    }
}

impl Job for BoundedPool {
    /// Runs queued jobs for as long as this thread has a permit.
    fn run(mut self: Arc<Self>) {
        while let Ok(job) = self.queue.recv() {
            PERMIT.set(Some(Permit::Running(self)));
            let _ = caught(|| job.run());
            match PERMIT.take() {
                Some(Permit::Running(pool)) if pool.release() => self = pool,
                Some(disk @ Permit::Disk(_)) => return disk.pass_on(),
                _ => return,
            }
        }
    }
}

impl Permit {
    fn pass_on(self) {
        match self {
            Self::Running(bounded) if bounded.release() => bounded.pool.submit(bounded.clone()),
            Self::Running(_) => {}
            Self::Disk(bounded) => _ = bounded.disk_waits.fetch_sub(1, Relaxed),
        }
    }
}

/// Says that this thread may block for any length of time. Outside a job, it does nothing.
#[inline]
pub(crate) fn may_block() {
    if let Ok(Some(permit)) = PERMIT.try_with(Cell::take) {
        permit.pass_on();
    }
}

/// Says that this thread is about to wait for a sync. Outside a job, it does nothing.
pub(crate) fn may_wait_for_disk() {
    let one_more = |waits| (waits < MAX_DISK_WAITS).then_some(waits + 1);
    let try_add = |waits: &AtomicIsize| waits.fetch_update(Relaxed, Relaxed, one_more).is_ok();
    let _ = PERMIT.try_with(|permit| match permit.take() {
        Some(Permit::Running(pool)) if try_add(&pool.disk_waits) => {
            permit.set(Some(Permit::Disk(pool.clone())));
            Permit::Running(pool).pass_on();
        }
        other => permit.set(other),
    });
}

/// Whether the job that this thread runs has a permit for which another job waits.
pub(crate) fn must_yield() -> bool {
    let permit = PERMIT.take();
    let is_wanted = matches!(&permit, Some(Permit::Running(pool)) if pool.free.load(Relaxed) < 0);
    PERMIT.set(permit);
    is_wanted
}

/// Runs `work` on a bounded pool that the whole process shares, even if the future is dropped. What
/// `work` has captured is dropped before the answer, so that the caller can then close the store.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    static POOL: OnceLock<Arc<BoundedPool>> = OnceLock::new();
    let pool = POOL.get().cloned().map_or_else(BoundedPool::start, Ok)?;
    let (reply, answer) = oneshot::channel();
    POOL.get_or_init(|| pool).submit(Arc::new(Mutex::new(Some(move || drop(reply.send(work()))))));
    answer.await.unwrap_or(Err(Error::Closed { what: "dispatcher" }))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    fn submit(pool: &Arc<BoundedPool>, work: impl FnOnce() + Send + 'static) {
        pool.submit(Arc::new(Mutex::new(Some(work))));
    }

    /// Submits jobs that call `announce` and then block. Checks that `running` of them start, that
    /// the others are queued, and that all run once they are let go.
    fn check_bound(announce: fn(), jobs: isize, running: isize) {
        let pool = BoundedPool::start().unwrap();
        let (enter, entered) = crossbeam_channel::unbounded();
        let (release, released) = crossbeam_channel::unbounded::<()>();
        for _ in 0..jobs {
            let (enter, released) = (enter.clone(), released.clone());
            submit(&pool, move || {
                announce();
                enter.send(()).unwrap();
                released.recv().unwrap_err();
            });
        }
        (0..running).for_each(|_| entered.recv_timeout(PATIENCE).unwrap());
        assert_eq!(pool.queue.len() as isize, jobs - running);
        drop(release);
        (running..jobs).for_each(|_| entered.recv_timeout(PATIENCE).unwrap());
    }

    #[test]
    fn only_jobs_that_announce_a_wait_run_beyond_the_permits() {
        check_bound(|| {}, 100, MAX_RUNNING);
        check_bound(may_wait_for_disk, 100, MAX_RUNNING + MAX_DISK_WAITS);
        check_bound(may_block, 100, 100);
    }

    #[test]
    fn jobs_that_would_go_on_for_ever_are_told_to_yield_and_a_panic_loses_no_permit() {
        let (pool, (done, is_done)) =
            (BoundedPool::start().unwrap(), crossbeam_channel::bounded(1));
        (0..MAX_RUNNING).for_each(|_| submit(&pool, || panic!("a bug")));
        let ran = Arc::new(OnceLock::new());
        for ran in vec![ran.clone(); MAX_RUNNING as usize * 2] {
            submit(&pool, move || {
                while !must_yield() && ran.get().is_none() {
                    std::thread::yield_now();
                }
            });
        }
        submit(&pool, move || done.send(ran.set(())).unwrap());
        is_done.recv_timeout(PATIENCE).unwrap().unwrap();
    }
}
