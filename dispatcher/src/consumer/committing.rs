//! A subscription's round of commits that is under way, and those who wait for it.
//!
//! No thread of the subscription's waits for a commit. The store wakes the subscription, and a
//! worker then tells the scheduler.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use ferrylog_storage::{Error, Result};
use futures_channel::oneshot;

use super::round::{Round, refusal_of};
use crate::delivery::Destinations;
use crate::feed::Feed;
use crate::scheduler::{LeaseId, Scheduler, Token};
use crate::types::Next;

/// A round waits this long for room in a topic that blocks. A stop may have to wait for it.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(1);

/// Why an acknowledgement has failed.
#[doc(hidden)]
#[derive(Debug)]
pub struct AckError {
    /// The cause.
    pub error: Error,
    /// What becomes of the message, if its attempt has failed because its sends were refused.
    pub next: Option<Next>,
}

impl From<Error> for AckError {
    fn from(error: Error) -> Self {
        Self { error, next: None }
    }
}

pub(super) type AckAnswer = oneshot::Receiver<Result<(), AckError>>;
type Deferred = Vec<Box<dyn FnOnce() + Send>>;

pub(super) struct Committing {
    pub destinations: Arc<Destinations>,
    round: Option<Round>,
    waker: Waker,
    /// The acknowledgements that wait for their commit, by the slot of their call.
    acks: BTreeMap<usize, oneshot::Sender<Result<(), AckError>>>,
    /// These wait until no commit is left.
    flushes: Vec<oneshot::Sender<()>>,
}

impl Committing {
    pub fn new(destinations: Arc<Destinations>, waker: Waker) -> Self {
        Self { destinations, round: None, waker, acks: BTreeMap::new(), flushes: Vec::new() }
    }

    /// An acknowledgement waits for no room, since it may be holding one of a broker's threads.
    pub fn patience(is_pulled: bool) -> Duration {
        if is_pulled { Duration::ZERO } else { WAIT_FOR_ROOM }
    }

    pub fn begin(&mut self, round: Round) {
        self.round = Some(round);
    }

    /// Takes the results of the round if it has ended. If not, the subscription is woken later.
    pub fn take_results(&mut self) -> Option<Vec<(LeaseId, Result<()>)>> {
        self.round.take_if(|round| !round.watch(&self.waker)).map(Round::into_results)
    }

    pub fn await_commit(&mut self, call: Token) -> AckAnswer {
        let (reply, answer) = oneshot::channel();
        self.acks.insert(call.slot, reply);
        answer
    }

    pub fn await_all(&mut self) -> oneshot::Receiver<()> {
        let (reply, answer) = oneshot::channel();
        self.flushes.push(reply);
        answer
    }

    /// Tells the scheduler of every result, whatever fails. Those who wait are told by `deferred`.
    pub fn end(
        &mut self,
        results: Vec<(LeaseId, Result<()>)>,
        scheduler: &mut Scheduler<Feed>,
        deferred: &mut Deferred,
    ) -> Result<()> {
        scheduler.end_round(results.iter().map(|&(id, _)| id));
        let (mut told, mut acks) = (Ok(()), Vec::new());
        for (id, result) in results {
            let next = scheduler.committed(id, result.as_ref().copied().map_err(refusal_of));
            if let Some(reply) = self.acks.remove(&id.0.slot) {
                let next = next.as_ref().ok().copied().flatten();
                acks.push((reply, result.map_err(|error| AckError { error, next })));
            }
            told = told.and(next.map(drop));
        }
        let flushes = Vec::from_iter(self.flushes.extract_if(.., |_| !scheduler.has_commits()));
        deferred.push(Box::new(|| {
            acks.into_iter().for_each(|(reply, result)| drop(reply.send(result)));
            drop(flushes);
        }));
        told
    }
}
