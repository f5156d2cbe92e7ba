//! Pulling messages.

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrylog_storage::Result;
use ferrylog_storage::internals::block_on;

use super::dispatcher::Dispatcher;
use super::handle::SubscriptionHandle;
use crate::consumer::{AckError, Consumer, Responder, Subscribed, Taker, UNSUBSCRIBED};
use crate::delivery::Delivery;
use crate::scheduler::Token;
use crate::types::{Failure, Next};

#[cfg(doc)]
use ferrylog_storage::Error;

/// Takes a group's messages when the program asks for them. Its clones share the group, with each
/// key's order kept. Each keeps its dispatcher running, and dropping the last one unsubscribes.
#[derive(Clone)]
pub struct Receiver {
    subscribed: Arc<Subscribed>,
    _dispatcher: Dispatcher,
}

impl Receiver {
    pub(crate) fn new(consumer: Arc<Consumer>, dispatcher: Dispatcher) -> Self {
        Self { subscribed: Arc::new(Subscribed(consumer)), _dispatcher: dispatcher }
    }

    /// The next message, or `None` if none comes in time. No more leases are out at once than the
    /// subscription has [`workers`](crate::Subscription::workers).
    ///
    /// Even with no time to wait it finds a message that is there, so reading past a long run of
    /// blocked or filtered ones can take it over the timeout.
    ///
    /// # Errors
    ///
    /// [`Error::Closed`] once the subscription has stopped, or the error from
    /// the store that stopped it.
    pub fn receive(&self, timeout: Duration) -> Result<Option<Lease>> {
        let started = Instant::now();
        let time_left = || timeout.saturating_sub(started.elapsed());
        match self.subscribed.0.pull(|front| front.take())? {
            None if !timeout.is_zero() => block_on(self.receive_async(), time_left()).transpose(),
            taken => Ok(taken.map(|delivery| self.lease(delivery))),
        }
    }

    /// As [`Self::receive`], on any async runtime, for as long as it takes. Dropping the future
    /// loses no message and costs no attempt.
    pub async fn receive_async(&self) -> Result<Lease> {
        match self.subscribed.0.take_at_once() {
            Some(delivery) => Ok(self.lease(delivery)),
            None => self.receive_many_async(1, usize::MAX).await?.pop().ok_or(UNSUBSCRIBED),
        }
    }

    /// As [`Self::receive_async`], with the messages that can be had at once after the first, until
    /// there are so many or they have so many bytes.
    #[doc(hidden)]
    pub async fn receive_many_async(&self, calls: usize, bytes: usize) -> Result<Vec<Lease>> {
        let mut taker = Taker::new(&self.subscribed.0, calls, bytes);
        let deliveries = poll_fn(|context| taker.poll(context)).await?;
        Ok(deliveries.into_iter().map(|delivery| self.lease(delivery)).collect())
    }

    fn lease(&self, delivery: Delivery) -> Lease {
        Lease { answer: Responder::new(&self.subscribed.0, &delivery), delivery }
    }

    /// The next message, without waiting, for a program that learns that one is done only by
    /// handing over the next. It may have the key of the `earlier` lease. If so, acknowledge that
    /// one first: otherwise this message comes again at no cost in attempts, and its lease is void.
    ///
    /// The flag says whether a pause or the rate limit holds more back.
    #[doc(hidden)]
    pub fn receive_behind(&self, earlier: LeaseRef) -> Result<(Option<Lease>, bool)> {
        let (taken, has_more) = self.subscribed.0.pull(|front| front.take_behind(earlier.0))?;
        Ok((taken.map(|delivery| self.lease(delivery)), has_more))
    }

    /// A message that has failed before, if its next attempt is due. It does not wait, and is for a
    /// program that wants to finish what it has begun before it takes on more.
    #[doc(hidden)]
    pub fn receive_retry(&self) -> Result<Option<Lease>> {
        Ok(self.subscribed.0.pull(|front| front.take_retry())?.map(|delivery| self.lease(delivery)))
    }

    /// How many of the messages read so far wait for another attempt.
    #[doc(hidden)]
    pub fn retrying(&self) -> usize {
        self.subscribed.0.pull(|front| front.retrying())
    }

    /// The subscription's handle.
    pub fn handle(&self) -> SubscriptionHandle {
        SubscriptionHandle(self.subscribed.0.clone())
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receiver").field(&self.handle()).finish()
    }
}

/// One attempt at one message, to be answered from any thread. It dereferences to a [`Delivery`],
/// which can [extend](Delivery::extend) it and attach [sends](Delivery::send) to it.
///
/// At its deadline, or when dropped unanswered, it expires: the attempt fails and frees its key.
#[must_use = "dropping a lease fails its attempt"]
pub struct Lease {
    delivery: Delivery,
    answer: Responder,
}

/// Names a lease to the receiver that it is from.
#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub struct LeaseRef(Token);

impl Lease {
    #[doc(hidden)]
    pub fn to_ref(&self) -> LeaseRef {
        LeaseRef(self.delivery.token)
    }

    /// Gives the message back unhandled. It is the next to go, and loses no attempt.
    pub fn release(self) {
        self.answer.give_back();
    }

    /// Has the lease expire within `time`, for a holder that shows it is alive by extending it.
    /// Call this before any extension.
    #[doc(hidden)]
    pub fn shorten(&mut self, time: Duration) {
        self.delivery.deadline = self.answer.shorten(time).unwrap_or(self.delivery.deadline);
    }

    /// The message is done. For a redriven one, or one that has [sends](Delivery::send), this waits
    /// for a sync. Threads that acknowledge at the same time share it.
    ///
    /// # Errors
    ///
    /// [`Error::LeaseExpired`] if it is too late. If the sends are refused, as by
    /// [`Error::TopicFull`], the attempt has failed, and if the message has been [lost](crate::Loss),
    /// the error is [`Error::AlreadyFinished`]. After any error but [`Error::OutcomeUnknown`], none of
    /// the sends is stored.
    pub fn ack(self) -> Result<()> {
        self.answer.ack(self.delivery.control.take_sends()).map_err(|failed| failed.error)
    }

    /// As [`Self::ack`] for each lease in order, with one sync for all their sends.
    #[doc(hidden)]
    pub fn ack_all(leases: impl IntoIterator<Item = Self>) -> Vec<Result<(), AckError>> {
        let with_sends = |lease: Self| (lease.answer, lease.delivery.control.take_sends());
        Responder::ack_all(leases.into_iter().map(with_sends).collect())
    }

    /// The attempt has failed, as if a handler had returned `failure`. This runs the hooks, and
    /// waits for the sync of any dead letter. The error is [`Error::LeaseExpired`] if it is too late.
    ///
    /// Returns what becomes of the message, unless it has been [lost](crate::Loss) meanwhile.
    pub fn fail(self, failure: impl Into<Failure>) -> Result<Option<Next>> {
        self.answer.fail(failure.into())
    }
}

impl Deref for Lease {
    type Target = Delivery;

    fn deref(&self) -> &Delivery {
        &self.delivery
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&self.delivery).finish()
    }
}
