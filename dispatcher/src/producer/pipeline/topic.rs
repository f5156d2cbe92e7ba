//! The sends to one topic: where each waits, and what the answers of brokers mean for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{Error, Result};

use super::actions::{Job, JobKind, SendOutcome};
use super::context::Context;
use super::outbox::{Ahead, BrokerCall, Outbox, Unsynced};
use super::pending::{PendingSend, SendAttempt};
use super::route::RouteState;
use crate::broker::{Answers, BrokerName, LinkedRoute, Parcel, Remedy, Written};
use crate::routing::RouteTable;

#[derive(Default)]
pub(crate) struct TopicPipeline {
    name: Arc<str>,
    pub route: RouteState,
    /// Each of these sends is in `deadlines`, and in `unrouted` or with the outbox of its broker.
    sends: BTreeMap<u64, Box<PendingSend>>,
    deadlines: BTreeSet<(Duration, u64)>,
    unrouted: BTreeSet<u64>,
    /// The boxes keep a topic with one broker from taking the memory of a full node of outboxes.
    outboxes: BTreeMap<BrokerName, Box<Outbox>>,
    /// The numbers of the transactions that have a place in the topic's line.
    pub(super) transactions: BTreeSet<u64>,
    /// How many more sends to the topic wait for room in the buffer.
    blocked: usize,
}

impl TopicPipeline {
    pub(super) fn new(name: Arc<str>, first_position: u32) -> Self {
        Self { name, route: RouteState::new(first_position), ..Self::default() }
    }

    pub(super) fn count_blocked(&mut self, change: isize) {
        self.blocked = self.blocked.saturating_add_signed(change);
    }

    /// Has a send pick its queue, at no cost in attempts.
    pub(super) fn add(&mut self, mut send: Box<PendingSend>, cx: &mut Context) {
        match send.pick(self.route.table(), cx) {
            Ok(()) => self.place(send, cx),
            Err(error) => send.end(Err(error), cx),
        }
    }

    /// Puts a send where its attempt waits.
    fn place(&mut self, send: Box<PendingSend>, cx: &mut Context) {
        match self.outbox_of(send.attempt()) {
            Some(outbox) => outbox.add(&send),
            None => drop(self.unrouted.insert(send.number)),
        }
        cx.held_bytes += send.bytes;
        self.deadlines.insert((send.attempt().deadline, send.number));
        self.sends.insert(send.number, send);
    }

    /// Undoes [`Self::place`].
    fn take(&mut self, number: u64, cx: &mut Context) -> Option<Box<PendingSend>> {
        let send = self.sends.remove(&number)?;
        cx.held_bytes -= send.bytes;
        self.deadlines.remove(&(send.attempt().deadline, number));
        self.unrouted.remove(&number);
        if let Some(outbox) = self.outbox_of(send.attempt()) {
            outbox.remove(number);
        }
        Some(send)
    }

    fn outbox_of(&mut self, attempt: SendAttempt) -> Option<&mut Outbox> {
        self.outboxes.get_mut(&attempt.broker?).map(Box::as_mut)
    }

    fn pick_again(&mut self, number: u64, cx: &mut Context) {
        let Some(send) = self.take(number, cx) else { return };
        self.add(send, cx);
    }

    fn end(&mut self, number: u64, outcome: SendOutcome, cx: &mut Context) {
        let Some(send) = self.take(number, cx) else { return };
        send.end(outcome, cx);
    }

    /// Ends the current attempt of a send, which is then retried as [`PendingSend::retry`] decides.
    fn fail(&mut self, number: u64, error: Error, keeps_order: bool, cx: &mut Context) {
        let Some(mut send) = self.take(number, cx) else { return };
        if let Some(broker) = send.attempt().broker
            && Remedy::of(&error) != Remedy::Nowhere
            && !self.timed_out_elsewhere(send.attempt(), broker, cx)
            && self.route.note_failure(&error, cx)
        {
            cx.health(broker).note_failure(&error, cx.now);
        }
        match send.retry(error, keeps_order, self.route.table(), cx) {
            Ok(()) => self.place(send, cx),
            Err(error) => send.end(Err(error), cx),
        }
    }

    /// Whether an attempt's time ran out in the buffer or behind a transaction or a wait for a route.
    fn timed_out_elsewhere(&self, attempt: SendAttempt, broker: BrokerName, cx: &Context) -> bool {
        let even_share = cx.options.timeout / (cx.options.retries + 1);
        let is_busy = self.outboxes.get(&broker).is_some_and(|outbox| outbox.is_busy());
        let is_held_up = self.ahead().is_any() && !is_busy;
        cx.now >= attempt.deadline
            && (is_held_up || cx.now.saturating_sub(attempt.start) < even_share / 2)
    }

    pub(super) fn expire(&mut self, cx: &mut Context) {
        let after = cx.options.timeout;
        while let Some(&(_, number)) = self.deadlines.first().filter(|(time, _)| *time <= cx.now)
            && let Some(send) = self.sends.get(&number)
        {
            let error = match send.attempt().broker.and_then(|broker| self.outboxes.get(&broker)) {
                Some(outbox) => outbox.time_out(send, after),
                None => Error::TimedOut { what: "the topic's route", after },
            };
            self.fail(number, error, true, cx);
            // It may have been ahead of sends whose commit has ended.
            self.end_commits(cx);
        }
    }

    /// Returns whether the fetch may create the topic, which a refused send must not do.
    pub fn start_fetch(&mut self, cx: &mut Context) -> bool {
        self.route.start_fetch(!self.sends.is_empty())
            || self.sends.values().any(|send| self.refusal_by_new_topic(send, cx).is_none())
    }

    fn refusal_by_new_topic(&self, send: &PendingSend, cx: &Context) -> Option<Error> {
        match cx.options.new_topics {
            Some(options) => options.check_batch(&send.payload.messages).err(),
            None => Some(Error::TopicNotFound { topic: self.name.to_string() }),
        }
    }

    pub(super) fn set_route(&mut self, route: Result<LinkedRoute>, cx: &mut Context) {
        let gate = |broker| self.outboxes.entry(broker).or_default().gate.clone();
        let (lack, is_same) = self.route.update(&self.name, route, cx, gate);
        let mut numbers = self.unrouted.clone();
        if !is_same {
            numbers.extend(self.outboxes.values().flat_map(|outbox| outbox.waiting()));
            let handed_over = self.sends.iter_mut().filter(|(number, _)| !numbers.contains(number));
            handed_over.for_each(|(_, send)| send.tie_to_broker());
        }
        for number in numbers {
            self.pick_again(number, cx);
            let Some(error) = lack.clone().filter(|_| self.unrouted.contains(&number)) else {
                continue;
            };
            let is_missing = matches!(error, Error::TopicNotFound { .. });
            let send = self.sends.get(&number).filter(|_| is_missing);
            match send.and_then(|send| self.refusal_by_new_topic(send, cx)) {
                Some(refusal) => self.end(number, Err(refusal), cx),
                None => self.fail(number, error, true, cx),
            }
        }
    }

    pub fn start_write(&mut self, broker: BrokerName, cx: &mut Context) -> Option<BrokerCall> {
        let (ahead, outbox) = (self.ahead(), self.outboxes.get_mut(&broker)?);
        outbox.start_write(broker, &mut self.sends, ahead, self.route.table(), cx)
    }

    fn ahead(&self) -> Ahead {
        let [unrouted, transaction] =
            [&self.unrouted, &self.transactions].map(|it| it.first().copied());
        Ahead { unrouted, transaction }
    }

    /// The transaction before which all has been written, if there is one.
    pub(super) fn next_transaction(&self) -> Option<u64> {
        self.transactions.first().copied().filter(|&number| {
            self.unrouted.first().is_none_or(|&first| number < first)
                && self.outboxes.values().all(|outbox| outbox.has_written_before(number))
        })
    }

    pub fn end_write(&mut self, call: &BrokerCall, answers: Result<Answers>, cx: &mut Context) {
        let broker = call.broker;
        let Some(outbox) = self.outboxes.get_mut(&broker) else { return };
        let (parcels, fails_as_one) = (call.request.parcels(), answers.is_err());
        let answers =
            answers.unwrap_or_else(|error| parcels.iter().map(|_| Err(error.clone())).collect());
        outbox.end_write(call, &answers);
        cx.health(broker).note_latency(call.started, cx.now);
        let answered = answers.len();
        for (index, (parcel, answer)) in parcels.iter().zip(answers).enumerate() {
            match answer {
                // A success counts even for an abandoned attempt, as it may save a second copy.
                Ok(Written { places, commit: None }) => {
                    self.end(parcel.number, Ok((broker, places)), cx);
                }
                _ if !self.is_current(parcel) => {}
                Ok(Written { places, commit: Some(commit) }) => {
                    let send = Unsynced { commit, places, since: call.started };
                    let outbox = self.outboxes.get_mut(&broker);
                    if let Some(commit) = outbox.and_then(|it| it.add_unsynced(parcel.number, send))
                    {
                        let job = Job::Committed(Some(self.name.clone()));
                        cx.actions.after_commits.push((commit, job));
                    }
                }
                // A retry must not come after a later send that may be stored.
                Err(error) => {
                    self.fail(parcel.number, error, fails_as_one || index + 1 == answered, cx)
                }
            }
        }
        // The untouched sends pick again, since the route or a broker's health may have changed.
        for parcel in parcels.iter().skip(answered) {
            if self.is_current(parcel) {
                parcel.payload.allow_attempt(parcel.attempt);
                self.pick_again(parcel.number, cx);
            }
        }
    }

    fn is_current(&self, parcel: &Parcel) -> bool {
        self.sends.get(&parcel.number).is_some_and(|send| send.attempt().number == parcel.attempt)
    }

    /// Ends the attempts whose commits have ended.
    pub fn end_commits(&mut self, cx: &mut Context) {
        let outboxes = self.outboxes.iter_mut();
        let ended = Vec::from_iter(outboxes.map(|(&broker, it)| (broker, it.take_committed())));
        for (broker, sends) in ended {
            if let Some((_, oldest)) = sends.first() {
                cx.health(broker).note_latency(oldest.since, cx.now);
            }
            for (number, Unsynced { commit, places, .. }) in sends {
                match commit.outcome() {
                    Some(Err(error)) => self.fail(number, error.clone().into_unknown(), false, cx),
                    _ => self.end(number, Ok((broker, places)), cx),
                }
            }
        }
    }

    /// Asks for the jobs that can start now. Call this after every event.
    pub(super) fn plan(&mut self, cx: &mut Context) {
        if self.route.plan(!self.unrouted.is_empty()) {
            cx.actions.jobs.push(Job::Step(self.name.clone(), JobKind::Fetch));
        }
        let ahead = self.ahead();
        let all_have_picked = self.blocked == 0 && !ahead.is_any();
        self.outboxes.retain(|&broker, outbox| {
            let member = self.route.table().and_then(|table| table.member(&broker));
            if outbox.plan(ahead, all_have_picked && member.is_some()) {
                cx.actions.jobs.push(Job::Step(self.name.clone(), JobKind::Write(broker)));
            }
            member.is_some() || !outbox.is_idle()
        });
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|(time, _)| *time)
    }

    pub(super) fn oldest(&self) -> Option<u64> {
        self.sends.keys().next().copied()
    }

    pub(super) fn waiting(&self) -> usize {
        self.sends.len()
    }

    /// Whether all that is remembered, if anything, is the way to a topic that has been deleted.
    pub(super) fn is_obsolete(&self) -> bool {
        self.sends.len() + self.transactions.len() + self.blocked == 0
            && !self.route.is_fetching()
            && self.route.table().is_none_or(RouteTable::is_deleted)
            && self.outboxes.values().all(|outbox| outbox.is_idle())
    }

    /// Whether there is nothing to remember, as after a send to a topic that does not exist.
    pub(super) fn is_blank(&self) -> bool {
        self.outboxes.is_empty() && self.is_obsolete()
    }
}
