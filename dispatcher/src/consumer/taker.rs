//! What a program holds of a subscription whose calls it takes. Dropping each part undoes it.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use ferrylog_storage::internals::block_on;
use ferrylog_storage::{Error, Result};

use super::committing::{AckAnswer, AckError};
use super::instance::Consumer;
use super::lifecycle::UNSUBSCRIBED;
use super::mailbox::{Demand, Report};
use crate::delivery::Delivery;
use crate::runtime::{FOREVER, may_block};
use crate::scheduler::Token;
use crate::types::{Failure, Next, Sends};

/// A future that is not being polled keeps calls from other takers for this long, the first time.
const COLLECT_WITHIN: Duration = Duration::from_millis(100);

/// A subscription that stops when this is dropped.
pub(crate) struct Subscribed(pub Arc<Consumer>);

impl Drop for Subscribed {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// A wait for calls. It uses only the mailbox.
pub(crate) struct Taker<'a> {
    consumer: &'a Consumer,
    number: Option<u64>,
    demand: Demand,
}

impl<'a> Taker<'a> {
    /// The taker takes calls until it has so many, or their messages have so many bytes.
    pub fn new(consumer: &'a Consumer, calls: usize, bytes: usize) -> Self {
        let demand = Demand { calls, bytes, collect_within: COLLECT_WITHIN };
        Self { consumer, number: None, demand }
    }

    /// Gives one call at least. An error means that the subscription has stopped.
    pub fn poll(&mut self, context: &Context<'_>) -> Poll<Result<Vec<Delivery>>> {
        let (mailbox, was_waiting) = (self.consumer.mailbox(), self.number.is_some());
        let (polled, is_new) = mailbox.collect(&mut self.number, self.demand, context.waker());
        if is_new {
            self.consumer.wake();
        }
        // The taker's calls were recalled. On a busy executor that must not happen for ever.
        if is_new && was_waiting {
            self.demand.collect_within = (self.demand.collect_within * 2).min(FOREVER);
        }
        polled
    }
}

impl Drop for Taker<'_> {
    fn drop(&mut self) {
        if let Some(number) = self.number {
            self.consumer.mailbox().leave(number);
            // The taker may have left calls behind, or a suspect's place in the isolation lock.
            self.consumer.wake();
        }
    }
}

/// The right and the duty to say how a call went.
pub(crate) struct Responder {
    consumer: Arc<Consumer>,
    token: Option<Token>,
}

impl Responder {
    pub fn new(consumer: &Arc<Consumer>, delivery: &Delivery) -> Self {
        Self { consumer: consumer.clone(), token: Some(delivery.token) }
    }

    /// Leaves the answer for a worker.
    pub fn post(mut self, outcome: Result<Vec<Sends>, Failure>) {
        if let Some(token) = self.token.take() {
            self.consumer.post(Report::Answer(token, outcome));
        }
    }

    /// Gives the failure on this thread, and returns once it has taken effect.
    pub fn fail(mut self, failure: Failure) -> Result<Option<Next>> {
        let token = self.token.take().ok_or(Error::LeaseExpired)?;
        self.consumer.pull(|front| front.answer(token, Err(failure)))
    }

    /// Gives the success on this thread, and returns once it has taken effect.
    pub fn ack(mut self, sends: Vec<Sends>) -> Result<(), AckError> {
        let token = self.token.take().ok_or(Error::LeaseExpired)?;
        wait_for_commit(
            self.consumer
                .pull(|front| front.ack(token, sends).inspect(|_| _ = front.state.write_round())),
        )
    }

    /// As [`Self::ack`] for each call. Those of one subscription are written in one round.
    pub fn ack_all(mut calls: Vec<(Self, Vec<Sends>)>) -> Vec<Result<(), AckError>> {
        let mut acks = Vec::with_capacity(calls.len());
        for calls in
            calls.chunk_by_mut(|one, other| Arc::ptr_eq(&one.0.consumer, &other.0.consumer))
        {
            calls[0].0.consumer.clone().pull(|front| {
                acks.extend(calls.iter_mut().map(|(call, sends)| {
                    front.ack(call.token.take().ok_or(Error::LeaseExpired)?, mem::take(sends))
                }));
                front.state.write_round();
            });
        }
        acks.into_iter().map(wait_for_commit).collect()
    }

    /// Ends the call at no cost to its message.
    pub fn give_back(mut self) {
        let Some(token) = self.token.take() else { return };
        self.consumer.pull(|front| front.give_back(token));
    }

    /// Returns the new deadline, unless the call has ended.
    pub fn shorten(&self, time: Duration) -> Option<Instant> {
        self.consumer.shorten(self.token?, time)
    }
}

fn wait_for_commit(ack: Result<Option<AckAnswer>>) -> Result<(), AckError> {
    let Some(answer) = ack? else { return Ok(()) };
    may_block();
    let answer = block_on(answer, Duration::MAX).and_then(Result::ok);
    answer.unwrap_or_else(|| Err(UNSUBSCRIBED.into_unknown().into()))
}

impl Drop for Responder {
    fn drop(&mut self) {
        let Some(token) = self.token else { return };
        self.consumer.pull(|front| front.abandon(token));
    }
}
