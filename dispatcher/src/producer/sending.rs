//! A send that is under way.

use std::fmt;
use std::future::{Future, Ready, ready};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use ferrylog_storage::internals::block_on;
use ferrylog_storage::{Error, Result};
use futures_channel::oneshot::Receiver;
use futures_util::future::{BoxFuture, Either};

use super::driver::Driver;
use super::pipeline::SendOutcome;
use super::receipt::{Receipt, Receipts};

const GONE: Error = Error::Closed { what: "producer" };

/// The future of a send, for any async runtime. The send is in line, and goes on even if unpolled.
///
/// Dropping it leaves the message stored whole or not at all, and a failure is then the error of
/// [`Producer::wait_idle`](crate::Producer::wait_idle). The drop fails a send that still waits for
/// room in the producer's [buffer](crate::ProducerOptions::buffer_bytes); any other goes on.
#[must_use = "only the future tells whether the message was stored"]
pub struct Sending<T = Receipt>(Either<Ready<Result<T>>, BoxFuture<'static, Result<T>>>);

impl<T> Sending<T> {
    #[inline]
    pub(crate) fn done(receipts: T) -> Self {
        Self(Either::Left(ready(Ok(receipts))))
    }

    /// The future of the send that has this number in the pipeline.
    pub(super) fn pending(driver: Arc<Driver>, number: u64, outcome: Receiver<SendOutcome>) -> Self
    where
        T: Receipts,
    {
        let send = SendGuard { driver, number, outcome, is_reported: false };
        Self(Either::Right(Box::pin(send.receipts())))
    }

    /// Blocks until the send has ended, which it does by the producer's timeout.
    pub fn wait(self) -> Result<T> {
        match self.0 {
            Either::Left(done) => done.into_inner(),
            Either::Right(pending) => block_on(pending, Duration::MAX).unwrap_or(Err(GONE)),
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
            if let Some(error) = self.driver.apply(|pipeline| pipeline.abandon(self.number)) {
                tracing::warn!(%error, "a send failed, and its future has been dropped");
            }
        }
    }
}

impl<T> Future for Sending<T> {
    type Output = Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.0).poll(context)
    }
}

impl<T> fmt::Debug for Sending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sending").finish_non_exhaustive()
    }
}
