//! Writing a round of accepted successes, in as few transactions as the store takes.
//!
//! All of a round is tried as one transaction. After a refusal the transactions are halved, until
//! each success that is at fault is refused alone. They are committed in the order written.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::{Duration, Instant};

use ferrylog_storage::internals::{AppendOptions, Commit};
use ferrylog_storage::{Error, Progress, Result, Topic};

use crate::delivery::Destinations;
use crate::runtime::{may_block, may_wait_for_disk};
use crate::scheduler::{Accepted, LeaseId, Refusal};
use crate::types::{Failure, Outgoing};

/// A round that has been written, and may still wait for the disk.
pub(super) struct Round {
    /// For each success in order, whether the store has taken it.
    written: Vec<(LeaseId, Result<()>)>,
    commits: Vec<Commit>,
}

/// Where a round goes.
struct Writer<'a> {
    destinations: &'a Destinations,
    progress: &'a [Progress],
    topics: BTreeMap<&'a str, Result<Topic>>,
}

impl Round {
    /// Waits for room in full topics for at most `patience` in all, and never for the commit.
    pub fn write(
        accepted: &[Accepted],
        progress: &[Progress],
        destinations: &Destinations,
        patience: Duration,
    ) -> Self {
        may_wait_for_disk();
        let (writer, started) = (Writer::new(accepted, progress, destinations), Instant::now());
        let mut round = Self { written: Vec::with_capacity(accepted.len()), commits: Vec::new() };
        let mut max_len = accepted.len();
        while let rest @ [first, ..] = &accepted[round.written.len()..] {
            if let (true, Some((_, Err(error)))) = (first.is_follower, round.written.last()) {
                round.written.push((first.lease, Err(error.clone())));
                continue;
            }
            let shared = rest.iter().take(max_len).take_while(|it| !it.is_contested);
            let part = &rest[..shared.count().max(1)];
            let result = match writer.start_commit(part, Duration::ZERO) {
                // Several together might never fit where each alone does, so only one waits.
                Err(Error::TopicFull { .. }) if part.len() == 1 && started.elapsed() < patience => {
                    may_block();
                    writer.start_commit(part, patience.saturating_sub(started.elapsed()))
                }
                result => result,
            };
            match result {
                Err(error) if part.len() > 1 && !is_fatal(&error) => max_len = part.len() / 2,
                result => round.add(part, result),
            }
        }
        round
    }

    fn add(&mut self, part: &[Accepted], result: Result<Commit>) {
        let result = result.map(|commit| {
            if !self.commits.last().is_some_and(|last| last.is(&commit)) {
                self.commits.push(commit);
            }
        });
        self.written.extend(part.iter().map(|accepted| (accepted.lease, result.clone())));
    }

    /// Has `waker` woken when the round may have ended and returns true, unless it has ended.
    pub fn watch(&self, waker: &Waker) -> bool {
        self.commits.iter().any(|commit| commit.watch(waker))
    }

    /// Whether each success of a round that has ended is committed.
    pub fn into_results(mut self) -> Vec<(LeaseId, Result<()>)> {
        if let Some(error) = self.commits.iter().find_map(|it| it.outcome()?.clone().err()) {
            for (_, result) in self.written.iter_mut().filter(|(_, result)| result.is_ok()) {
                *result = Err(error.clone().into_unknown());
            }
        }
        self.written
    }
}

impl<'a> Writer<'a> {
    fn new(all: &'a [Accepted], progress: &'a [Progress], destinations: &'a Destinations) -> Self {
        let mut topics = BTreeMap::new();
        for Outgoing { topic, .. } in all.iter().flat_map(|accepted| accepted.sends.list()) {
            topics.entry(&**topic).or_insert_with(|| destinations.topic_or_create(topic));
        }
        Self { destinations, progress, topics }
    }

    fn start_commit(&self, part: &[Accepted], may_wait: Duration) -> Result<Commit> {
        let mut transaction = self.destinations.store().transaction();
        for Accepted { place, sends, .. } in part {
            for outgoing in sends.list() {
                let queue = self.topic_of(outgoing)?.queue(outgoing.queue)?;
                transaction.append_ref(queue, &outgoing.message);
            }
            let progress = &self.progress[place.queue.index()];
            match place.is_letter {
                true => transaction.complete_letter(progress, place.offset),
                false => transaction.complete(progress, place.offset),
            };
        }
        let options = AppendOptions::new().max_wait_for_room(may_wait);
        transaction.start_commit(&options).map(|(_, commit)| commit)
    }

    fn topic_of(&self, outgoing: &Outgoing) -> Result<&Topic> {
        let topic = self.topics[&*outgoing.topic].as_ref().map_err(Error::clone)?;
        // In a topic that has been made anew, the message's key may belong to another queue.
        if topic.queues().len() != outgoing.queues as usize {
            let (what, detail) = (format!("topic {:?}", topic.name()), "its queues have changed");
            return Err(Error::Unavailable { what, detail: detail.into() });
        }
        Ok(topic)
    }
}

/// Whether a subscription cannot go on after this error of a commit.
pub(super) fn is_fatal(error: &Error) -> bool {
    matches!(error, Error::OutcomeUnknown { .. } | Error::SyncFailed { .. } | Error::Closed { .. })
}

pub(super) fn refusal_of(error: &Error) -> Refusal {
    match error {
        Error::AlreadyFinished { .. } => Refusal::AlreadyFinished,
        _ if is_fatal(error) => Refusal::Stopped,
        _ => Refusal::Failed(Failure::of_refused_sends(error)),
    }
}
