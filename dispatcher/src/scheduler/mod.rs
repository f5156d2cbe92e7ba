//! Decides, for one subscription, which message is tried next and what each outcome leads to.
//!
//! It is a plain state machine. It has no threads or locks, reaches storage only through a
//! [`Backlog`] and time only through a [`Clock`], and so runs unchanged against a model.
//!
//! Each unfinished message that has been read is in exactly one place:
//!
//! ```text
//! delayed ─> behind its key ─> ready ─> staged ─> on a lease ─> finished
//!                                         ^           │
//!                                         └─ timer <──┘
//! ```
//!
//! From ready on, it has its key.

mod backlog;
mod calls;
mod changes;
mod delays;
mod failures;
mod gather;
mod idle;
mod insight;
mod key_hash;
mod keys;
mod late;
mod letters;
mod lines;
mod outcome;
mod pace;
mod shortcut;
mod staging;
mod successors;
#[cfg(test)]
mod tests;
mod timeouts;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrylog_storage::{Clock, Offset, QueueId, Result, Status, Tries};

use crate::types::{Batching, Next, Order, Policy, Redrive};
pub(crate) use backlog::{Backlog, Changes, Envelope, Place};
pub(crate) use calls::Token;
use calls::{Calls, LeaseId};
use delays::Delays;
pub(crate) use gather::{Gathered, LONG_SEARCH, SHORT_SEARCH, earlier};
pub(crate) use idle::{Patience, Wait};
use key_hash::{Key, KeyMaker, KeyMap};
use keys::Keys;
use late::Hanging;
use letters::Letters;
use pace::Pace;
pub(crate) use staging::Offer;
use staging::Staging;
use timeouts::Timeouts;

/// Work other than calls. It waits for the disk or runs a hook, so it is done outside.
pub(crate) enum Effect<B: Backlog> {
    /// Write the dead letter if it is one, report it, then call [`Scheduler::failure_recorded`].
    RecordFailure(Box<FailedCall<B::Message>>),
    /// Finish what is at `place` and remove its `letter`, then call [`Scheduler::failure_recorded`].
    CompleteLate { lease: LeaseId, place: Place, letter: Option<Offset> },
    /// Tell the program, then call [`Scheduler::losses_reported`].
    ReportLosses(Vec<B::Loss>),
    /// Redrive the dead letters whose time has come, then call [`Scheduler::redriven`].
    Redrive(Redrive),
}

/// An attempt that did not succeed.
pub(crate) struct FailedCall<M> {
    pub lease: LeaseId,
    pub place: Place,
    pub message: M,
    pub attempt: u32,
    pub reason: String,
    pub next: Next,
    /// If it is dead, no schedule is to redrive it.
    pub is_final: bool,
    /// Not if it has only met an outage that a call beside it has reported.
    pub is_news: bool,
    /// The handler's [guard](crate::Failure::with_guard), which is kept until this is filed.
    pub guard: Option<Arc<()>>,
}

/// A message that has its key.
#[derive(Debug, Clone, Copy)]
struct Turn {
    place: Place,
    /// Kept, as it could not be told once the message is lost.
    key: Option<Key>,
    /// How often in a row it has found its key's destination unavailable.
    probes: u8,
    /// It has come from a timer.
    has_waited: bool,
}

impl Turn {
    #[inline]
    fn new(place: Place, key: Option<Key>) -> Self {
        Self { place, key, probes: 0, has_waited: false }
    }
}

pub(crate) struct Scheduler<B: Backlog> {
    backlog: B,
    clock: Arc<dyn Clock>,
    policy: Policy,
    random: fastrand::Rng,
    keys: Keys,
    delays: Delays,
    letters: Letters,
    ready: VecDeque<Turn>,
    taken_from_ready: u64,
    /// So many at the front of `ready` go before any other source has its turn.
    put_first: usize,
    staging: Staging<B::Message>,
    calls: Calls,
    /// By due time and place, the rest of each [`Turn`].
    timers: BTreeMap<(Instant, Place), (Option<Key>, u8)>,
    /// The messages with no key that have gone on without a call that hangs.
    left_hanging: BTreeMap<Place, Hanging>,
    /// By key, the call that is to get it from the one that has it.
    successors: KeyMap<Token>,
    effects: VecDeque<Effect<B>>,
    pace: Pace,
    timeouts: Timeouts,
    /// The sources of messages take turns.
    next_source: usize,
    /// Messages that became done or dead in this run.
    finished: u64,
    /// Losses that wait for the report before theirs, and where they start.
    unreported: Option<(Place, Vec<B::Loss>)>,
    /// Where the losses start whose report is with a worker.
    reporting: Option<Place>,
}

impl<B: Backlog> Scheduler<B> {
    /// Reads nothing before [`Self::open_queue`].
    pub fn new(
        backlog: B,
        clock: Arc<dyn Clock>,
        policy: Policy,
        batching: Batching,
        seed: u64,
    ) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            backlog,
            clock,
            keys: Keys::new(KeyMaker {
                order: policy.order,
                seed: [random.u64(..), random.u64(..)],
            }),
            policy,
            random,
            delays: Delays::default(),
            letters: Letters::default(),
            ready: VecDeque::new(),
            taken_from_ready: 0,
            put_first: 0,
            staging: Staging::new(batching),
            calls: Calls::default(),
            timers: BTreeMap::new(),
            left_hanging: BTreeMap::new(),
            successors: KeyMap::default(),
            effects: VecDeque::new(),
            pace: Pace::default(),
            timeouts: Timeouts::default(),
            next_source: 0,
            finished: 0,
            unreported: None,
            reporting: None,
        }
    }

    pub fn backlog(&self) -> &B {
        &self.backlog
    }

    /// Starts reading a queue, with the holds and redrives of an earlier run in place.
    pub fn open_queue(&mut self, queue: QueueId) -> Result<()> {
        self.open_letters(queue)?;
        self.read_on_unless_blocked(queue);
        Ok(())
    }

    /// Goes by another policy, which has the same order, from the next decision on.
    pub fn set_policy(&mut self, policy: Policy) {
        self.policy = policy;
        self.follow_rate();
        self.sweep_in(Duration::ZERO);
    }

    /// The next effect. Those come before calls, and need no room.
    #[inline]
    pub fn next_effect(&mut self) -> Option<Effect<B>> {
        self.effects.pop_front()
    }

    /// The effect that answering for a call with one message has just left, if any.
    pub fn effect_of(&mut self, token: Token) -> Option<Effect<B>> {
        let is_its_own = match self.effects.back()? {
            Effect::RecordFailure(setback) => setback.lease.0 == token,
            Effect::CompleteLate { lease, .. } => lease.0 == token,
            Effect::ReportLosses(_) | Effect::Redrive(_) => false,
        };
        is_its_own.then(|| self.effects.pop_back())?
    }

    #[inline]
    pub fn has_effect(&self) -> bool {
        !self.effects.is_empty()
    }

    fn set_timer(&mut self, Turn { place, key, probes, .. }: Turn, due: Instant) {
        self.timers.insert((due, place), (key, probes));
        self.left_hanging.entry(place).and_modify(|hanging| hanging.due = due);
    }

    /// Lets go of a message that needs no more turns, and lets the next of its key go.
    #[inline]
    fn retire(&mut self, Turn { place, key, .. }: Turn) -> Result<()> {
        if place.is_letter {
            self.letters.taken.remove(&place);
        }
        key.map_or(Ok(()), |key| self.release(key, place.queue))
    }

    #[inline]
    fn release(&mut self, key: Key, queue: QueueId) -> Result<()> {
        if !self.successors.is_empty() && self.successors.remove(&key).is_some() {
            return Ok(());
        }
        if let Some(place) = self.keys.release(key, &mut self.backlog)? {
            self.ready.push_back(Turn::new(place, Some(key)));
        }
        if self.policy.order == Order::Queue {
            self.read_on_unless_blocked(queue);
        }
        Ok(())
    }

    #[inline]
    fn read_on_unless_blocked(&mut self, queue: QueueId) {
        if !self.is_blocked(queue) {
            self.backlog.read_on(queue);
        }
    }

    /// A queue that is ordered as a whole is read only as far as the next call could use.
    #[inline]
    fn is_blocked(&self, queue: QueueId) -> bool {
        let line = self.keys.of(queue, None).and_then(|key| self.keys.lines.behind(key));
        let takes_more = self.staging.takes_many() || self.pace.is_looking_behind;
        line.is_some_and(|line| line.is_some() || !takes_more)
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
        status => status.tries(),
    }
}

/// The status of a message that is free to be tried.
fn waiting(place: Place, tries: Tries) -> Status {
    if place.is_letter { Status::Redriven(tries) } else { Status::Waiting { tries, next: None } }
}
