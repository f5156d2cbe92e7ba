//! What the random runs check.

use std::time::Duration;

use ferrylog_storage::{Clock, Result, Status};

use super::model::Call;
use super::oracle::Oracle;
use super::random::Run;
use super::rounds;
use super::stored::Entry;
use crate::scheduler::pending::WaitUntil;
use crate::scheduler::{Accepted, Place};
use crate::types::RetryLimit;

impl Run {
    fn running(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(|call| call.deadline > self.model.now())
    }

    /// Whether no effect or commit is under way.
    fn is_settled(&self) -> bool {
        self.effects.is_empty() && !self.model.scheduler.has_commits()
    }

    /// Whether the scheduler has heard of every redrive, and no letter is between two states.
    fn is_up_to_date(&self) -> bool {
        self.model.stored.borrow().changes.is_empty()
            && self.is_settled()
            && !self.model.scheduler.has_effect()
    }

    fn out(&self) -> impl Iterator<Item = &Entry> {
        self.calls.iter().flat_map(|call| &call.entries)
    }

    /// The messages that could start, and that no backoff can be keeping.
    fn startable(&self, oracle: &Oracle<'_>) -> Vec<Entry> {
        let is_startable = |entry: &&Entry| {
            matches!(entry.status, Status::Waiting { .. })
                && !self.called_at.contains_key(&entry.place)
                && oracle.is_free(entry, self.model.clock.wall())
                && !self.out().any(|other| oracle.share_order(other, entry))
        };
        oracle.stored.all().filter(is_startable).copied().collect()
    }

    /// Order, no overlap, backoff, and the limits on calls.
    pub fn check_start(&self, call: &Call) {
        let (stored, policy, now) =
            (self.model.stored.borrow(), &self.model.policy, self.model.now());
        let oracle = Oracle { stored: &stored, order: policy.order };
        let RetryLimit::Attempts(max_attempts) = policy.retry_limit else { unreachable!() };
        for (index, offer) in call.offers.iter().enumerate() {
            let message = &call.entries[index];
            let is_ahead = |other: &Entry| {
                call.entries[..index].iter().any(|ahead| ahead.place == other.place)
            };
            assert!(
                oracle.is_pending(message) && !message.is_filtered_out,
                "{message:?} is not pending"
            );
            assert!(
                message.place.is_letter || !self.counted.contains(&message.place),
                "{message:?} is repeated after a success"
            );
            assert!(!oracle.is_held(message), "{message:?} overtook a dead letter");
            assert!(
                oracle.before(message).all(|other| other.status.is_settled() || is_ahead(other)),
                "{message:?} is out of order"
            );
            let letter = oracle.letter_before(message).filter(|_| self.is_up_to_date());
            assert!(letter.is_none(), "{message:?} overtook {letter:?}");
            assert!(
                message.due.is_none_or(|due| due <= self.model.clock.wall()),
                "{message:?} is early"
            );
            assert!(
                !self.out().any(|other| oracle.share_order(other, message)),
                "{message:?} overlaps"
            );
            let (attempt, due) = self.next_call.get(&message.place).copied().unwrap_or((1, now));
            assert!((attempt..=max_attempts).contains(&offer.attempt), "{message:?}");
            // After a restart, a retry that finds a redriven letter ahead of it waits for that
            // instead.
            let has_been_in_line = matches!(message.status, Status::Waiting { .. })
                && self.redriven.iter().any(|letter| oracle.share_order(letter, message));
            assert!(due <= now || has_been_in_line, "{message:?} cut its backoff short");
        }
        assert!(
            call.offers.len() <= self.model.batching.max_messages
                && (call.offers.len() == 1 || !call.is_suspect)
        );
        assert!(self.running().count() < policy.workers && self.calls.len() < 2 * policy.workers);
    }

    /// A commit is in key order, and has only the sends of a success of its own message. Returns
    /// that message if it has any.
    pub fn check_commit(&self, accepted: &Accepted) -> Option<Place> {
        let message = *self.model.stored.borrow_mut().entry(accepted.place);
        let stored = self.model.stored.borrow();
        let oracle = Oracle { stored: &stored, order: self.model.policy.order };
        assert!(
            oracle.before(&message).all(|other| other.status.is_settled()),
            "{message:?} is committed out of order"
        );
        let number: usize = rounds::bodies(accepted).next()?.parse().unwrap();
        assert_eq!(self.sent[number], Some(message.origin), "the wrong sends are committed");
        Some(message.origin)
    }

    /// A retry is gathered on more than half of the workers only when nothing fresh waits.
    pub fn check_share_of_retries(&self, call: &Call) {
        let stored = self.model.stored.borrow();
        let oracle = Oracle { stored: &stored, order: self.model.policy.order };
        let is_retry = |call: &Call| matches!(call.entries[0].status, Status::Retry(..));
        let half = (self.model.policy.workers / 2).max(1);
        if is_retry(call)
            && self.is_settled()
            && self.running().filter(|call| is_retry(call)).count() >= half
        {
            assert!(self.startable(&oracle).is_empty(), "retries crowd out fresh work");
        }
    }

    /// While a slot is free, no key waits for another. Nor does the scheduler spin.
    pub fn check_nothing_could_start(&self) {
        let (stored, scheduler) = (self.model.stored.borrow(), &self.model.scheduler);
        assert!(!scheduler.has_work());
        assert!(
            scheduler.next_timer().is_none_or(|due| due > self.model.now()),
            "the timer would fire for ever"
        );
        let has_free_slot = self.calls.len() < self.model.policy.workers && self.is_settled();
        let is_paced = scheduler.pace.is_in_outage() || scheduler.pace.not_before().is_some();
        if has_free_slot && !is_paced && self.model.batching.max_wait == Duration::ZERO {
            let startable =
                self.startable(&Oracle { stored: &stored, order: self.model.policy.order });
            assert!(startable.is_empty(), "{startable:?} are kept waiting");
        }
    }

    /// `before` is what the store held when the power failed.
    pub fn check_that_repeats_are_a_suffix(&self, before: &[Vec<Entry>]) {
        let stored = self.model.stored.borrow();
        let oracle = Oracle { stored: &stored, order: self.model.policy.order };
        let is_undone = |entry: &Entry| {
            before[entry.place.queue.index()][entry.place.offset.0 as usize].status == Status::Done
                && !entry.status.is_settled()
                && !self.passed.contains(&entry.place)
        };
        for kept in stored.queues.iter().flatten() {
            if kept.status == Status::Done
                && !kept.is_filtered_out
                && !stored.lost.contains(&kept.place)
            {
                assert!(
                    !oracle.before(kept).any(is_undone),
                    "{kept:?} stays done after an earlier one is undone"
                );
            }
        }
    }

    /// What a wait remembers from one look to the next never changes its answer.
    pub fn check_wait(&mut self) {
        let Some((wait, fresh)) = &mut self.wait else { return };
        let remembered = format!("{wait:?}");
        let [answer, expected] = [wait, &mut fresh.clone()]
            .map(|wait| self.model.scheduler.idle(wait).map(Result::unwrap));
        assert_eq!(answer, expected, "{remembered}");
        self.wait.take_if(|_| answer.is_some());
    }

    pub fn check_is_not_drained(&self) {
        assert!(self.running().next().is_none() || self.model.idle(WaitUntil::Drained).is_none());
    }

    /// Every message has succeeded, or is accounted for.
    pub fn check_the_end(&self) {
        let stored = self.model.stored.borrow();
        let oracle = Oracle { stored: &stored, order: self.model.policy.order };
        let mut held = 0;
        for entry in stored.queues.iter().flatten() {
            let place = &entry.place;
            let standing =
                stored.all().filter(|other| other.origin == *place && other.is_standing()).count();
            let letters = stored.letters.iter().flatten().filter(|other| other.origin == *place);
            let redriven = letters.filter(|letter| oracle.is_pending(letter)).count();
            // A redriven letter may die again while its late completion is being written.
            let is_counted = self.counted.contains(place)
                && !self.redriven.iter().any(|letter| letter.origin == *place);
            assert!(standing == 0 || !is_counted, "{entry:?} has succeeded");
            if oracle.is_pending(entry) {
                assert!(oracle.is_held(entry), "{entry:?} was forgotten");
                held += 1;
            } else {
                // Where every attempt has a send, nothing may be done without one.
                let done = if self.sends_in_four == 4 { &self.forwarded } else { &self.succeeded };
                assert!(standing + redriven == 0 || !self.forwarded.contains(place), "{entry:?}");
                let is_over = done.contains(place)
                    || self.purged.contains(place)
                    || stored.lost.contains(place);
                assert!(
                    standing + redriven == 1
                        || (standing + redriven == 0 && (is_over || entry.is_filtered_out)),
                    "{entry:?}"
                );
            }
        }
        for letter in stored.letters.iter().flatten().filter(|letter| oracle.is_pending(letter)) {
            assert!(oracle.is_held(letter), "{letter:?} was forgotten");
            held += 1;
        }
        drop(stored);
        let idle = self.model.idle(WaitUntil::Drained).unwrap();
        assert_eq!((idle.retrying, idle.delayed, idle.held), (0, 0, held));
    }
}
