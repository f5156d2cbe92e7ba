//! A send that is under way.

use std::fmt;
use std::future::{Future, Ready, ready};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use ferrylog_storage::internals::block_on;
use ferrylog_storage::{Error, Result};
use futures_channel::oneshot::Receiver;
use futures_util::future::BoxFuture;

use super::driver::Driver;
use super::pipeline::SendOutcome;
use super::receipt::{Receipt, Receipts};
use super::shared_commit::SharedCommit;

const GONE: Error = Error::Closed { what: "producer" };

/// The future of a send, for any async runtime. The send is in line, and goes on even if unpolled.
///
/// Dropping it leaves the message stored whole or not at all, and a failure is then the error of
/// [`Producer::wait_idle`](crate::Producer::wait_idle). The drop fails a send that still waits for
/// room in the producer's [buffer](crate::ProducerOptions::buffer_bytes); any other goes on.
#[must_use = "only the future tells whether the message was stored"]
pub struct Sending<T = Receipt>(State<T>);

enum State<T> {
    Done(Ready<Result<T>>),
    /// The result holds if the commit succeeds.
    Written(Ready<Result<T>>, CommitGuard),
    Pending(BoxFuture<'static, Result<T>>),
}

impl<T> Sending<T> {
    #[inline]
    pub(crate) fn done(receipts: T) -> Self {
        Self(State::Done(ready(Ok(receipts))))
    }

    pub(super) fn written(driver: Arc<Driver>, shared: Arc<SharedCommit>, receipts: T) -> Self {
        let commit = CommitGuard { driver, shared, slot: None, is_reported: false };
        Self(State::Written(ready(Ok(receipts)), commit))
    }

    /// The future of the send that has this number in the pipeline.
    pub(super) fn pending(driver: Arc<Driver>, number: u64, outcome: Receiver<SendOutcome>) -> Self
    where
        T: Receipts,
    {
        let send = SendGuard { driver, number, outcome, is_reported: false };
        Self(State::Pending(Box::pin(send.receipts())))
    }

    /// Blocks until the send has ended, which it does by the producer's timeout.
    pub fn wait(self) -> Result<T> {
        match self.0 {
            State::Done(done) => done.into_inner(),
            State::Written(done, commit) if commit.has_succeeded() => done.into_inner(),
            state => block_on(Self(state), Duration::MAX).unwrap_or(Err(GONE)),
        }
    }
}

/// Tells the pipeline if the future of a written send is dropped, and so cannot report a failure.
struct CommitGuard {
    driver: Arc<Driver>,
    shared: Arc<SharedCommit>,
    slot: Option<u64>,
    is_reported: bool,
}

impl CommitGuard {
    fn has_succeeded(&self) -> bool {
        matches!(self.shared.outcome(), Some(Ok(())))
    }
}

impl Drop for CommitGuard {
    fn drop(&mut self) {
        if !self.is_reported && !self.has_succeeded() {
            self.driver.apply(|pipeline| pipeline.abandon_written(&self.shared));
        }
    }
}

/// Tells the pipeline whether a send's caller has learnt its outcome, or has dropped its future.
struct SendGuard {
    driver: Arc<Driver>,
    number: u64,
    outcome: Receiver<SendOutcome>,
    is_reported: bool,
}

impl SendGuard {
    async fn receipts<T: Receipts>(mut self) -> Result<T> {
        let outcome = (&mut self.outcome).await.unwrap_or_else(|_| Err(GONE.into_unknown()));
        self.is_reported = true;
        if outcome.is_err() {
            self.driver.apply(|pipeline| pipeline.completions().take_failure(self.number));
        }
        outcome.and_then(|(broker, places)| T::of(broker, places.into_iter()))
    }
}

impl Drop for SendGuard {
    fn drop(&mut self) {
        if !self.is_reported {
            // A later failure finds the channel closed, and `abandon` finds an earlier one.
            self.outcome.close();
            self.driver.apply(|pipeline| pipeline.abandon(self.number));
        }
    }
}

impl<T> Future for Sending<T> {
    type Output = Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        match &mut self.0 {
            State::Done(done) => Pin::new(done).poll(context),
            State::Written(done, commit) => {
                let outcome = ready!(commit.shared.poll(&mut commit.slot, context.waker()));
                commit.is_reported = true;
                outcome?;
                Pin::new(done).poll(context)
            }
            State::Pending(pending) => pending.as_mut().poll(context),
        }
    }
}

impl<T> fmt::Debug for Sending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sending").finish_non_exhaustive()
    }
}
