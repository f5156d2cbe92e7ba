//! The requests of one run of a consumer, which are repeated for as long as the broker is away.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{io, thread};

use super::keeper::Keeper;
use super::settings::{POLL, Settings, Timeout};
use super::{Attempt, Ending, Event};
use crate::api::{Answered, Fail, Forward, LeaseToken, Leased, Receive, Received};
use crate::{Access, Code, Error, Result};

pub(super) struct Link<'a> {
    pub consumer: &'a Settings,
    pub broker: &'a dyn Access,
    pub keeper: Keeper<'a>,
    is_in_outage: AtomicBool,
    is_ending: AtomicBool,
}

/// Stops the keeper, even if the run panics.
struct Stop<'a>(&'a Keeper<'a>);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl<'a> Link<'a> {
    /// Joins the group, and keeps its leases for as long as `work` runs.
    pub fn run(
        consumer: &'a Settings,
        broker: &'a dyn Access,
        work: impl FnOnce(&Self) -> Result<Ending>,
    ) -> Result<Ending> {
        if consumer.is_stopped() {
            return Ok(Ending::Stopped);
        }
        let (keeper, [is_in_outage, is_ending]) =
            (Keeper::new(consumer, broker), Default::default());
        let link = Self { consumer, broker, keeper, is_in_outage, is_ending };
        // This takes nothing, but creates the group and has any refusal come before a thread starts.
        link.receive_once(Receive { limit: Some(0), ..consumer.request.clone() })?;
        thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, || link.keeper.run()).map_err(no_thread)?;
            let _stop = Stop(&link.keeper);
            work(&link)
        })
    }

    /// Acknowledges `done` and makes the request. Also returns how many of those are confirmed.
    pub fn receive(
        &self,
        done: &[Leased],
        request: Receive,
    ) -> (Result<(Received, Timeout)>, usize) {
        let request = Receive { ack: done.iter().map(|done| done.lease).collect(), ..request };
        let received = self.through_outages(|| self.receive_once(request.clone()));
        let expired = received.as_ref().ok().map(|(received, _)| &received.expired);
        let late = done.iter().filter(|one| expired.is_none_or(|all| all.contains(&one.lease)));
        let late = late.inspect(|message| self.consumer.tell(Event::TooLate { message })).count();
        (received, done.len() - late)
    }

    /// Does not wait for a broker that is away.
    pub fn receive_once(&self, request: Receive) -> Result<(Received, Timeout)> {
        self.keeper.receive(request).inspect(|(received, _)| {
            received.losses.iter().for_each(|&loss| self.consumer.tell(Event::Lost { loss }));
        })
    }

    pub fn attempt<'b>(&'b self, message: &'b Leased, timeout: Timeout) -> Attempt<'b> {
        let (consumer, broker) = (self.consumer, self.broker);
        Attempt {
            consumer,
            message,
            timeout,
            held: &self.keeper.held,
            broker,
            sends: Default::default(),
        }
    }

    /// A repeat of one that took effect finds its leases expired, and so stores nothing twice.
    pub fn ack_and_send(&self, leases: &[LeaseToken], sends: &[Forward]) -> Result<Answered> {
        let Settings { topic, group, .. } = self.consumer;
        self.through_outages(|| self.broker.ack_and_send(topic, group, leases, sends))
    }

    pub fn fail(&self, fail: &Fail) -> Result<Answered> {
        self.through_outages(|| self.broker.fail(&self.consumer.topic, &self.consumer.group, fail))
    }

    /// From now on no request waits for the broker.
    pub fn begin_ending(&self) {
        self.is_ending.store(true, SeqCst);
    }

    fn through_outages<T>(&self, request: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            let result = request();
            let outage = result.as_ref().err().filter(|error| error.is_outage());
            let was_in_outage = self.is_in_outage.swap(outage.is_some(), SeqCst);
            let is_only_busy = outage.is_some_and(|error| error.code() == Code::Busy);
            let waits = (self.consumer.reconnects || is_only_busy)
                && !(self.is_ending.load(SeqCst) || self.consumer.is_stopped());
            let Some(outage) = outage.filter(|_| waits) else { return result };
            if !was_in_outage {
                self.consumer.tell(Event::Outage { error: outage });
            }
            thread::sleep(POLL);
        }
    }
}

pub(super) fn no_thread(cause: io::Error) -> Error {
    Error::new(Code::Failed, format!("cannot start a thread: {cause}"))
}
