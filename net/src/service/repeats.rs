//! Stores a producer's parcels once each, however often they come.
//!
//! The broker remembers the receipts of what a producer may still retry. That is in memory, since
//! ids in the log would crowd out the users' own. So a parcel that is in doubt from before that
//! memory began is not stored again: its outcome stays unknown.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrylog::broker::{Broker, Request};
use ferrylog::{Durability, Message, QueueId, Store, check_topic_name};
use parking_lot::{Mutex, MutexGuard};

use crate::api::parcels::{Answer, Call, Parcel};
use crate::api::transaction::Origin;
use crate::api::{MAX_WAIT, Receipt};
use crate::{Code, Error, Result};

/// Beyond this, the history that has been quiet for longest is forgotten.
const MAX_HISTORIES: usize = 10_000;
/// Beyond this the largest is, so that one producer cannot make it forget the others.
const MAX_RECEIPTS: usize = 1_000_000;
/// Remembering a parcel takes as much memory as so many receipts, besides its own.
const RECEIPTS_A_PARCEL: usize = 6;

#[derive(Default)]
pub(super) struct Repeats(Mutex<Histories>);

#[derive(Default)]
struct Histories {
    /// By producer and topic.
    entries: HashMap<(u64, String), Entry>,
    receipts: usize,
}

struct Entry {
    /// Locked for the whole of a call, so that its retry waits for it.
    history: Arc<Mutex<History>>,
    used: Instant,
    receipts: usize,
}

/// What is remembered of the calls of one producer to one topic.
struct History {
    first_call: u64,
    last_call: u64,
    /// By number, for the parcels that were stored or may have been.
    answers: BTreeMap<u64, Answer>,
}

impl Repeats {
    /// Stores the parcels of a call that have not been stored before.
    pub fn store(&self, store: &Store, topic: &str, call: Call) -> Result<Vec<Answer>> {
        if call.parcels.iter().any(|parcel| parcel.messages.is_empty()) {
            return Err(Error::new(Code::Invalid, "a parcel has at least one message"));
        }
        let options = store.topic(topic)?.options();
        let dedups = options.get_dedup_ids() > 0 && !options.get_dedup_for().is_zero();
        let key = (call.producer, topic.to_owned());
        let history = self.0.lock().history(&key, call.call);
        let mut history = take_turn(&history, call.call)?;
        let answers = history.answer(store, topic, call, dedups);
        self.0.lock().weigh(&key, history.receipts());
        answers
    }

    /// Runs `commit` as a call to each of these topics, which are in the order of their names so that
    /// no two calls wait for each other. A transaction is not retried, and so leaves no answer here.
    pub fn in_turn<T>(
        &self,
        Origin { producer, call }: Origin,
        topics: Vec<String>,
        commit: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        topics.iter().try_for_each(|topic| check_topic_name(topic))?;
        let history = |topic| self.0.lock().history(&(producer, topic), call);
        let histories = Vec::from_iter(topics.into_iter().map(history));
        self.0.lock().forget_excess();
        let turns = histories.iter().map(|history| take_turn(history, call));
        let _turns = turns.collect::<Result<Vec<_>>>()?;
        commit()
    }
}

/// Waits for the call that is under way, if any, and makes this one the last.
fn take_turn(history: &Mutex<History>, call: u64) -> Result<MutexGuard<'_, History>> {
    let mut history = (history.try_lock_for(MAX_WAIT))
        .ok_or_else(|| Error::new(Code::Busy, "an earlier call has not ended"))?;
    // The producer has given up on it, and may have sent its keys' next messages since.
    if call < history.last_call {
        return Err(Error::new(Code::Conflict, "a later call has taken this one's place"));
    }
    history.last_call = call;
    Ok(history)
}

impl Histories {
    fn history(&mut self, key: &(u64, String), call: u64) -> Arc<Mutex<History>> {
        let entry = self.entries.entry(key.clone()).or_insert_with(|| {
            let history = History { first_call: call, last_call: call, answers: BTreeMap::new() };
            Entry { history: Arc::new(Mutex::new(history)), used: Instant::now(), receipts: 0 }
        });
        entry.used = Instant::now();
        entry.history.clone()
    }

    fn weigh(&mut self, key: &(u64, String), receipts: usize) {
        if let Some(entry) = self.entries.get_mut(key) {
            self.receipts = self.receipts - mem::replace(&mut entry.receipts, receipts) + receipts;
        }
        self.forget_excess();
    }

    fn forget_excess(&mut self) {
        while let Some(key) = self.next_to_forget()
            && let Some(forgotten) = self.entries.remove(&key)
        {
            self.receipts -= forgotten.receipts;
        }
    }

    fn next_to_forget(&self) -> Option<(u64, String)> {
        let chosen = match self.entries.iter() {
            all if self.receipts > MAX_RECEIPTS => all.max_by_key(|(_, entry)| entry.receipts),
            all if all.len() > MAX_HISTORIES => all.min_by_key(|(_, entry)| entry.used),
            _ => None,
        };
        chosen.map(|(key, _)| key.clone())
    }
}

impl History {
    fn answer(
        &mut self,
        store: &Store,
        topic: &str,
        call: Call,
        dedups: bool,
    ) -> Result<Vec<Answer>> {
        self.answers = self.answers.split_off(&call.settled_below);

        let recall = |parcel: &Parcel| self.recall(parcel, dedups);
        let mut answers: Vec<Answer> = call.parcels.iter().map_while(recall).collect();
        if answers.iter().any(|answer| matches!(answer, Answer::Error(_))) {
            return Ok(answers);
        }
        let fresh = call.parcels.into_iter().skip(answers.len());
        let (numbers, fresh): (Vec<u64>, Vec<ferrylog::broker::Parcel>) = fresh
            .take_while(|parcel| recall(parcel).is_none())
            .map(|parcel| (parcel.number, for_store(parcel)))
            .unzip();
        if fresh.is_empty() {
            return Ok(answers);
        }
        let stored = store.send(&Request::new(topic, call.queues, fresh));
        for (number, result) in
            numbers.into_iter().zip(stored.unwrap_or_else(|error| vec![Err(error)]))
        {
            let answer = match result {
                Ok(places) => Answer::Receipts(places.into_iter().map(Receipt::from).collect()),
                Err(error) => Answer::Error(error.into()),
            };
            if !matches!(&answer, Answer::Error(error) if error.code() != Code::OutcomeUnknown) {
                self.answers.insert(number, answer.clone());
            }
            answers.push(answer);
        }
        Ok(answers)
    }

    /// The answer for a parcel that must not be stored now.
    fn recall(&self, parcel: &Parcel, dedups: bool) -> Option<Answer> {
        let is_forgotten = parcel.in_doubt_since.is_some_and(|call| call < self.first_call);
        let has_id = |message: &Message<'_>| message.get_dedup_id().is_some();
        let is_unsafe = is_forgotten && !(dedups && parcel.messages.iter().all(has_id));
        let unknown = || {
            let cause = "the broker has no record of the earlier attempt, as after a restart";
            Answer::Error(Error::new(Code::OutcomeUnknown, cause))
        };
        self.answers.get(&parcel.number).cloned().or_else(|| is_unsafe.then(unknown))
    }

    fn receipts(&self) -> usize {
        let count = |answer: &Answer| match answer {
            Answer::Receipts(receipts) => receipts.len(),
            Answer::Error(_) => 1,
        };
        self.answers.values().map(count).sum::<usize>() + RECEIPTS_A_PARCEL * self.answers.len()
    }
}

fn for_store(Parcel { queue, mut messages, sync, .. }: Parcel) -> ferrylog::broker::Parcel {
    if sync == Some(true) {
        messages = messages.into_iter().map(|one| one.durability(Durability::Sync)).collect();
    }
    ferrylog::broker::Parcel::new(QueueId(queue), messages, sync == Some(false), Duration::ZERO)
}
