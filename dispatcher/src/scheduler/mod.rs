//! Decides, for one subscription, which message is tried next and what each outcome leads to.
//!
//! It is a plain state machine. It has no threads or locks, reaches storage only through a
//! [`Backlog`] and time only through a [`Clock`], and so runs unchanged against a model.
//!
//! Each unfinished message that has been read is in exactly one place: on a lease, on a timer,
//! ready, or in its key's line. In the first three it holds its key.

mod backlog;
mod idle;
mod keys;
mod leases;
mod losses;
mod outcome;
mod pick;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use ferrylog_storage::{Status, Tries};

use crate::subscription::Policy;
use crate::{Clock, Next, Offset, Order, QueueId, Result};
pub(crate) use backlog::{Backlog, Place};
pub use idle::Idle;
pub(crate) use idle::Patience;
use keys::{Key, Keys};
pub(crate) use leases::Token;
use leases::{CallState, Leases};

/// What a worker should do next.
pub(crate) enum Work<B: Backlog> {
    /// Call the handler, then [`Scheduler::returned`].
    Call(Call<B::Message>),
    /// Write the dead letter if it is one, report it, then call [`Scheduler::filed`].
    File(Box<Setback<B::Message>>),
    /// Finish this message and remove its dead letter, then call [`Scheduler::filed`].
    Pardon { token: Token, place: Place, letter: Option<Offset> },
    /// Tell the program, then call [`Scheduler::reported`].
    Report(Vec<B::Loss>),
    /// Let others at the scheduler, then ask again.
    Yield,
}

pub(crate) struct Call<M> {
    pub token: Token,
    pub queue: QueueId,
    pub message: M,
    pub attempt: u32,
    pub deadline: Instant,
}

/// An attempt that did not succeed.
pub(crate) struct Setback<M> {
    pub token: Token,
    pub queue: QueueId,
    pub message: M,
    pub attempt: u32,
    pub reason: String,
    pub next: Next,
}

/// A time when the group's destination is down.
#[derive(Debug, Clone, Copy)]
struct Outage {
    probes: u32,
    next_probe: Instant,
}

pub(crate) struct Scheduler<B: Backlog> {
    backlog: B,
    clock: Arc<dyn Clock>,
    policy: Policy,
    random: fastrand::Rng,
    keys: Keys,
    leases: Leases,
    /// How many leases have a call that is running and not cancelled.
    running: usize,
    /// How many of those are retries.
    running_retries: usize,
    /// No running call times out before this.
    earliest_deadline: Option<Instant>,
    /// With each message goes its key, which could not be told once the message is lost.
    timers: BTreeMap<(Instant, Place), Option<Key>>,
    /// Messages that have just been passed their key.
    ready: VecDeque<(Place, Key)>,
    /// Work other than calls. It goes first, and needs no room.
    chores: VecDeque<Work<B>>,
    /// Timers, ready and unread messages take turns.
    turn: usize,
    outage: Option<Outage>,
    /// Messages that became done or dead in this run.
    finished: u64,
    /// Losses that wait for the report before theirs, and where they start.
    unreported: Option<(Place, Vec<B::Loss>)>,
    /// Where the losses start whose report is with a worker.
    reporting: Option<Place>,
    stopped: bool,
}

impl<B: Backlog> Scheduler<B> {
    /// Reads nothing before [`Self::open_queue`].
    pub fn new(backlog: B, clock: Arc<dyn Clock>, policy: Policy, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            backlog,
            clock,
            policy,
            keys: Keys::new(policy.order, [random.u64(..), random.u64(..)]),
            random,
            leases: Leases::default(),
            running: 0,
            running_retries: 0,
            earliest_deadline: None,
            timers: BTreeMap::new(),
            ready: VecDeque::new(),
            chores: VecDeque::new(),
            turn: 0,
            outage: None,
            finished: 0,
            unreported: None,
            reporting: None,
            stopped: false,
        }
    }

    pub fn backlog(&self) -> &B {
        &self.backlog
    }

    /// Starts reading a queue, with the holds of an earlier run in place.
    pub fn open_queue(&mut self, queue: QueueId) -> Result<()> {
        self.backlog.each_held_key(queue, |key| {
            self.keys.of(queue, key).into_iter().for_each(|key| self.keys.hold(key, queue));
        })?;
        if !self.keys.blocks(queue) {
            self.backlog.read_on(queue);
        }
        Ok(())
    }

    /// Lets the next message of a key go.
    #[inline]
    fn release(&mut self, key: Option<Key>, queue: QueueId) -> Result<()> {
        let Some(key) = key else { return Ok(()) };
        self.ready.extend(self.keys.release(key, &mut self.backlog)?.map(|place| (place, key)));
        if self.policy.order == Order::Queue {
            self.backlog.read_on(queue);
        }
        Ok(())
    }

    /// Starts no more calls. Those that are running still time out, return and are filed.
    pub fn stop(&mut self) {
        self.stopped = true;
    }

    /// Whether as many messages are finished as the subscription asked for.
    #[inline]
    pub fn has_reached_limit(&self) -> bool {
        self.policy.limit.is_some_and(|limit| self.finished >= limit)
    }

    /// The calls that have been told to return, and have not.
    pub fn cancelled(&self) -> impl Iterator<Item = Token> {
        self.leases
            .iter()
            .filter(|(_, lease)| lease.call == CallState::Cancelled)
            .map(|(token, _)| token)
    }

    /// The messages that are out with a worker, and the first of any whose loss is.
    pub fn leased(&self) -> impl Iterator<Item = Place> {
        self.leases.iter().map(|(_, lease)| lease.place).chain(self.reporting)
    }
}

/// Whether nothing is left for a scheduler to do with the message.
#[inline]
fn is_settled(status: Status) -> bool {
    status.is_finished() || matches!(status, Status::Condemned { .. })
}

/// The tries of a message that no lease of this run is on.
#[inline]
fn tries_so_far(status: Status) -> Tries {
    match status {
        Status::InFlight(tries) => {
            Tries { interrupted: tries.interrupted.saturating_add(1), ..tries }
        }
        Status::Waiting { tries, .. }
        | Status::Retry(tries, _)
        | Status::Redriven(tries)
        | Status::Condemned { tries, .. } => tries,
        Status::Done | Status::Dead => Tries::default(),
    }
}
