//! A send that is under way.

use std::fmt;
use std::future::{Future, Ready, ready};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use ferrylog_storage::internals::block_on;
use ferrylog_storage::{Error, Result};
use futures_channel::oneshot::Receiver;
use futures_util::future::{BoxFuture, Either};

use super::courier::GONE;
use super::receipt::{Receipt, Receipts};
use super::ticket::Ticket;
use super::transit::Outcome;

/// The future of a send, for any async runtime. The send has its place in the order already, and
/// goes on whether this is polled or not.
///
/// Dropping it leaves the message stored whole or not at all, and a failure is then the error of
/// [`Producer::wait_idle`](crate::Producer::wait_idle). A send that is still waiting for room in the
/// producer's [buffer](crate::ProducerOptions::buffer_bytes) fails when it is dropped; any other
/// goes on.
#[must_use = "only the future tells whether the message was stored"]
pub struct Sending<T = Receipt>(Either<Ready<Result<T>>, BoxFuture<'static, Result<T>>>);

impl<T> Sending<T> {
    #[inline]
    pub(super) fn done(receipts: T) -> Self {
        Self(Either::Left(ready(Ok(receipts))))
    }

    pub(super) fn failed(mut ticket: Ticket, error: Error) -> Self {
        Self(Either::Right(Box::pin(async move { ticket.redeem(Err(error)) })))
    }

    pub(super) fn later(ticket: Ticket, outcome: Receiver<Outcome>) -> Self
    where
        T: Receipts,
    {
        let mut awaited = Awaited { outcome, ticket };
        Self(Either::Right(Box::pin(async move {
            let outcome = awaited.outcome().await;
            let (broker, places) = awaited.ticket.redeem(outcome)?;
            T::of(broker, places.into_iter())
        })))
    }

    /// Blocks until the send has ended, which it does by the producer's timeout.
    pub fn wait(self) -> Result<T> {
        match self.0 {
            Either::Left(done) => done.into_inner(),
            Either::Right(later) => wait(later),
        }
    }
}

struct Awaited {
    /// It is dropped first. So a failure finds it gone, or else is found by the ticket.
    outcome: Receiver<Outcome>,
    ticket: Ticket,
}

impl Awaited {
    async fn outcome(&mut self) -> Outcome {
        self.ticket.room().await?;
        (&mut self.outcome).await.unwrap_or_else(|_| Err(GONE.into_unknown()))
    }
}

/// For a future that the producer's timer ends.
pub(super) fn wait<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    block_on(future, Duration::MAX).unwrap_or(Err(GONE))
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
