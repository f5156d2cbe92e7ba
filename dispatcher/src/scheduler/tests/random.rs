//! Random sends, outcomes, commits, timeouts, losses, redrives, restarts and power cuts, with the promises
//! checked at every step.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fastrand::Rng;
use ferrylog_storage::{Offset, QueueId, Result};

use super::model::{Call, Model};
use super::rounds::{self, Results};
use super::stored::Entry;
use crate::scheduler::Accepted;
use crate::scheduler::backlog::Place;
use crate::scheduler::effect::Effect;
use crate::scheduler::outcome::Outcome;
use crate::scheduler::pending::{Gathered, Wait, WaitUntil};
use crate::scheduler::start::LONG_SEARCH;
use crate::types::{Batching, Failure, Next, OnDead, OnTimeout, Order, Sends};

const KEYS: [&str; 5] = ["", "a", "a", "b", "c"];

/// How far the round that is under way has got.
enum Round {
    Taken(Vec<Accepted>),
    Written(Results),
}

pub struct Run {
    pub model: Model,
    random: Rng,
    has_losses: bool,
    /// So many messages in ten are delayed.
    delays_in_ten: u8,
    /// So many attempts in four have a send.
    pub sends_in_four: u8,
    round: Option<Round>,
    /// By the number in each send's body, its message, if its attempt has succeeded.
    pub sent: Vec<Option<Place>>,
    /// The messages whose sends have been committed.
    pub forwarded: BTreeSet<Place>,
    /// The messages for which a commit has been refused.
    refused: BTreeSet<Place>,
    /// A wait that has begun, and how it began.
    pub wait: Option<(Wait, Wait)>,
    pub calls: Vec<Call>,
    pub effects: Vec<Effect>,
    /// The messages that have succeeded, by their place in their queue.
    pub succeeded: BTreeSet<Place>,
    /// The messages whose success came in this run, and in a call of their own.
    pub counted: BTreeSet<Place>,
    pub purged: BTreeSet<Place>,
    /// The messages that their key has gone on without.
    pub passed: BTreeSet<Place>,
    pub redriven: Vec<Entry>,
    /// The least attempt and time of each message's next call.
    pub next_call: BTreeMap<Place, (u32, Instant)>,
    /// When each message was last called. Its backoff starts no earlier.
    pub called_at: BTreeMap<Place, Instant>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let batching = match random.u8(..3) {
            0 => Batching::up_to(random.usize(2..6))
                .max_bytes(random.usize(2..12))
                .max_wait(Duration::from_millis(random.u64(..2) * 150)),
            _ => Batching::SINGLE,
        };
        let model = Model::new(2, batching, |settings| {
            settings
                .order([Order::Key, Order::Key, Order::Queue, Order::None][random.usize(..4)])
                .on_timeout(if random.u8(..4) == 0 {
                    OnTimeout::Unavailable
                } else {
                    OnTimeout::Fail
                })
                .on_dead(if random.bool() { OnDead::Hold } else { OnDead::Continue })
                .workers(random.usize(1..5))
                .max_attempts(random.u32(1..5))
                .rate(if random.u8(..8) == 0 { 20.0 } else { f64::INFINITY })
        });
        model.stored.borrow_mut().loses_links = random.u8(..4) == 0;
        let (calls, effects, succeeded, purged, passed, redriven, next_call, called_at) =
            Default::default();
        Self {
            model,
            has_losses: random.bool(),
            delays_in_ten: [1, 1, 4, 8][random.usize(..4)],
            sends_in_four: [0, 0, 2, 4][random.usize(..4)],
            round: None,
            sent: Vec::new(),
            forwarded: BTreeSet::new(),
            refused: BTreeSet::new(),
            wait: None,
            counted: BTreeSet::new(),
            random,
            calls,
            effects,
            succeeded,
            purged,
            passed,
            redriven,
            next_call,
            called_at,
        }
    }

    fn send(&mut self) {
        let (queue, key) = (self.random.u32(..2), KEYS[self.random.usize(..KEYS.len())]);
        let delay = Duration::from_millis(
            100 * if self.random.bool() { self.random.u64(1..30) } else { self.random.u64(1..300) },
        );
        let place = match self.random.u8(..10) < self.delays_in_ten {
            true => self.model.send_delayed(queue, key, delay),
            false => self.model.send(queue, key),
        };
        let mut stored = self.model.stored.borrow_mut();
        stored.entry(place).is_delayed_by_duration &= self.random.u8(..3) > 0;
        stored.entry(place).is_filtered_out = self.random.u8(..10) == 0;
        // Tables come and go.
        stored.tables_end = Offset(self.random.u64(..100));
    }

    /// Returns whether there was anything to do.
    fn take_work(&mut self) -> bool {
        self.model.scheduler.follow_changes().unwrap();
        if let Some(effect) = self.model.scheduler.next_effect() {
            self.effects.push(effect);
            return true;
        }
        let was_expected = self.model.scheduler.has_work();
        let is_gathered_now = self.model.batching == Batching::SINGLE
            && self.model.scheduler.pending.batch.len() == 0;
        match self.model.scheduler.gather(LONG_SEARCH).unwrap() {
            Gathered::Nothing if !self.model.scheduler.has_effect() => {
                self.check_nothing_could_start();
                return false;
            }
            // A batch that is ready may wait for a taker, as a lease does that nobody asks for.
            Gathered::Call { .. } if self.random.u8(..10) == 0 => {}
            gathered => {
                if let Some(call) = self.model.start(gathered) {
                    self.note_start(call, is_gathered_now);
                }
            }
        }
        assert!(was_expected, "no worker would have been woken for this");
        true
    }

    fn note_start(&mut self, call: Call, is_gathered_now: bool) {
        self.check_start(&call);
        if is_gathered_now {
            self.check_share_of_retries(&call);
        }
        let now = self.model.now();
        for place in call.entries.iter().map(|entry| entry.place) {
            self.called_at.insert(place, now);
            self.next_call.entry(place).and_modify(|(_, due)| *due = now);
        }
        self.calls.push(call);
    }

    fn outcome(&mut self) -> Result<(), Failure> {
        match self.random.u8(..24) {
            0..14 => Ok(()),
            14..19 => Err("no".into()),
            19 => Err(Failure::give_up("stuck")),
            20 => Err(Failure::new("busy").retry_after(Duration::from_millis(700))),
            21 => Err(Failure::reject("bad")),
            22 => Err(Failure::key_unavailable("down")),
            _ => Err(Failure::unavailable("down")),
        }
    }

    fn finish_call(&mut self, may_fail: bool) {
        let mut call = self.calls.swap_remove(self.random.usize(..self.calls.len()));
        let outcomes: Vec<_> =
            call.offers.iter().map(|_| if may_fail { self.outcome() } else { Ok(()) }).collect();
        let has_sends = self.attach_sends(&call, &outcomes);
        let succeeded = call.entries.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
        self.succeeded.extend(succeeded.map(|(entry, _)| entry.origin));
        // A success that comes after another attempt's counts for nothing, even if that is refused.
        let is_taken = |place| {
            let leases = self.model.scheduler.calls.leases();
            leases.filter(|(_, it)| it.claim.place == place).any(|(_, it)| {
                (it.has_succeeded && it.needs_commit)
                    || (it.outcome == Outcome::Superseded && self.refused.contains(&place))
            })
        };
        if let ([entry], [Ok(())], false) = (&*call.entries, &*outcomes, has_sends)
            && !is_taken(entry.place)
        {
            self.counted.insert(entry.place);
        }
        if let ([offer], [Ok(())], true) = (&mut *call.offers, &*outcomes, self.random.bool()) {
            if let Some((token, deadline)) =
                self.model.scheduler.finish_and_start(call.token, offer).unwrap()
            {
                assert!(!self.model.scheduler.returned(call.token, |_| Ok(())).unwrap());
                let entries = self.model.entries(&call.offers);
                self.note_start(Call { token, deadline, is_suspect: false, entries, ..call }, true);
            }
            return;
        }
        assert!(
            self.model.scheduler.returned(call.token, |index| outcomes[index].clone()).unwrap()
        );
    }

    /// Returns whether any message of the call has a send.
    fn attach_sends(&mut self, call: &Call, outcomes: &[Result<(), Failure>]) -> bool {
        let sends = Vec::from_iter(call.entries.iter().zip(outcomes).map(|(entry, outcome)| {
            if self.random.u8(..4) >= self.sends_in_four {
                return Sends::default();
            }
            self.sent.push(outcome.is_ok().then_some(entry.origin));
            rounds::sends_of((self.sent.len() - 1).to_string())
        }));
        let has_any = sends.iter().any(|sends| !sends.list().is_empty());
        self.model.scheduler.attach(call.token, if has_any { sends } else { Vec::new() });
        has_any
    }

    /// Takes a round, or writes it, or ends it.
    fn advance_round(&mut self, may_refuse: bool) {
        self.round = match self.round.take() {
            None => self.model.scheduler.begin_round().map(Round::Taken),
            Some(Round::Taken(round)) => {
                let (mut random, mut committed) = (self.random.fork(), Vec::new());
                let refuse = |_: &Accepted| match random.u8(..12) {
                    0 if may_refuse => Some(Failure::unavailable("full")),
                    1 if may_refuse => Some(Failure::give_up("too large")),
                    _ => None,
                };
                let note = |it: &Accepted| committed.extend(self.check_commit(it));
                let results = rounds::write(&self.model, &round, refuse, note);
                let refused = round.iter().zip(&results).filter(|(_, (_, result))| result.is_err());
                self.refused.extend(refused.map(|(accepted, _)| accepted.place));
                for origin in committed {
                    assert!(self.forwarded.insert(origin), "{origin:?} is forwarded twice");
                }
                Some(Round::Written(results))
            }
            Some(Round::Written(results)) => {
                rounds::end(&mut self.model, results);
                None
            }
        };
    }

    fn finish_effect(&mut self) {
        let effect = self.effects.swap_remove(self.random.usize(..self.effects.len()));
        if let Effect::RecordFailure(failed) = &effect {
            let place = failed.place;
            match failed.next {
                Next::Retry(delay) => {
                    self.next_call
                        .insert(place, (failed.attempt + 1, self.called_at[&place] + delay));
                }
                // A late success whose commit is refused is the latest failure, and sets the wait.
                Next::Pause(_) | Next::PauseKey(_) if self.refused.contains(&place) => {
                    let called_at = self.called_at[&place];
                    self.next_call.entry(place).and_modify(|(_, due)| *due = called_at);
                }
                Next::Dead { holds: false } => drop(self.passed.insert(place)),
                _ => {}
            }
        }
        self.model.do_effect(effect, self.random.u8(..4) > 0);
    }

    /// Drops the start of a queue, or damages a few messages anywhere.
    fn lose(&mut self) {
        let (queue, mut stored) = (QueueId(self.random.u32(..2)), self.model.stored.borrow_mut());
        let end = self.random.usize(..=stored.queues[queue.index()].len());
        stored.lose(queue, if self.random.bool() { 0..end } else { end.saturating_sub(3)..end });
    }

    fn redrive_or_purge(&mut self) {
        let Some(place) = self.random.choice(self.model.letters()) else { return };
        let mut stored = self.model.stored.borrow_mut();
        if place.is_letter && self.random.u8(..3) > 0 {
            self.next_call.remove(&place);
            self.redriven.push(*stored.entry(place));
            stored.redrive(place);
        } else {
            self.purged.insert(stored.entry(place).origin);
            stored.purge(place);
        }
    }

    fn crash(&mut self, cuts_power: bool) {
        (self.calls, self.effects, self.wait, self.counted, self.round) = Default::default();
        if cuts_power {
            self.next_call.clear();
            let before = self.model.stored.borrow().queues.clone();
            self.model.stored.borrow_mut().cut_power(&mut self.random);
            self.check_that_repeats_are_a_suffix(&before);
        }
        // Recovery syncs.
        self.model.stored.borrow_mut().sync();
        self.model.restart();
    }

    fn step(&mut self) {
        match self.random.u8(..if self.sends_in_four > 0 { 140 } else { 110 }) {
            0..15 => self.send(),
            15..50 => drop(self.take_work()),
            50..72 if !self.calls.is_empty() => self.finish_call(true),
            72..88 if !self.effects.is_empty() => self.finish_effect(),
            88..95 => self.model.advance(Duration::from_millis(self.random.u64(..4) * 50)),
            95 if self.has_losses => self.lose(),
            95..99 => self.model.advance(Duration::from_secs(3)),
            99 => self.crash(false),
            100 => self.crash(true),
            101..103 => self.model.stored.borrow_mut().sync(),
            103..106 => self.redrive_or_purge(),
            106..108 if self.wait.is_none() => {
                let wait = self.model.begin_wait(if self.random.bool() {
                    WaitUntil::Idle
                } else {
                    WaitUntil::Drained
                });
                self.wait = Some((wait.clone(), wait));
            }
            110.. => self.advance_round(true),
            _ => {}
        }
        self.check_wait();
    }

    /// Lets everything succeed. Time passes only by timers, so a missing one leaves work undone.
    fn drain(&mut self) {
        loop {
            if !self.calls.is_empty() {
                self.check_is_not_drained();
                self.finish_call(false);
            } else if !self.effects.is_empty() {
                self.finish_effect();
            } else if self.model.scheduler.has_commits() {
                assert!(self.model.idle(WaitUntil::Idle).is_none());
                self.advance_round(false);
            } else if !self.take_work() && !self.model.advance_to_timer() {
                return;
            }
        }
    }
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(cases()))]

    #[test]
    fn order_isolation_and_completeness_hold_whatever_happens(seed: u64) {
        let mut run = Run::new(seed);
        (0..600).for_each(|_| run.step());
        run.drain();
        run.check_the_end();
    }
}

fn cases() -> u32 {
    std::env::var("FERRYLOG_MODELS").map_or(4000, |cases| cases.parse().unwrap())
}
