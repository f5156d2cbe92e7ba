//! Syncs in the background whatever was written, and sleeps while nothing is.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, select};

use crate::parallel::Parallel;
use crate::{Error, Result};

/// A log or a status index.
pub(crate) trait Flush: Send + Sync {
    /// Whether anything that was written may not be durable.
    fn is_dirty(&self) -> bool;

    /// Makes all that was written durable.
    fn sync(&self) -> Result<()>;

    /// The flusher's turn, after which the next write schedules another: syncs, and records how
    /// far that reached.
    fn flush(&self) -> Result<()>;

    /// Refuses further writes, with this error, and flushes for the last time.
    fn close(&self, reason: &Error) -> Result<()>;
}

/// Where a part reports its first write since it was last flushed.
pub(crate) struct Flusher(Sender<Weak<dyn Flush>>);

/// The work of the flusher's thread.
pub(crate) struct Rounds(Receiver<Weak<dyn Flush>>);

impl Flusher {
    pub fn new() -> (Self, Rounds) {
        let (sender, receiver) = crossbeam_channel::unbounded();
        (Self(sender), Rounds(receiver))
    }

    pub fn schedule(&self, part: Weak<dyn Flush>) {
        // With no thread to receive it, the part waits for an explicit flush.
        let _ = self.0.send(part);
    }
}

impl Rounds {
    /// Runs until the sender of `stop` is dropped.
    pub fn run(self, interval: Duration, stop: &Receiver<()>, after_each: impl Fn()) {
        let mut period_start = Instant::now();
        loop {
            // What was written during a round is due an interval after that round began.
            let was_idle = self.0.is_empty();
            let first = select! {
                recv(self.0) -> part => if let Ok(part) = part { part } else { return },
                recv(stop) -> _ => return,
            };
            if was_idle {
                period_start = Instant::now();
            }
            let waited = stop.recv_timeout(interval.saturating_sub(period_start.elapsed()));
            if waited.is_err_and(|error| error.is_disconnected()) {
                return;
            }
            period_start = Instant::now();
            self.flush(Some(first), Parallel::WIDE);
            after_each();
        }
    }

    /// One round: flushes `first`, and all that have reported themselves so far.
    pub fn flush(&self, first: Option<Weak<dyn Flush>>, parallel: Parallel) {
        let parts: Vec<Arc<dyn Flush>> =
            first.into_iter().chain(self.0.try_iter()).filter_map(|part| part.upgrade()).collect();
        if let Err(error) = parallel.try_map(&parts, |part| part.flush()) {
            tracing::error!(%error, "a background flush failed");
        }
    }
}
