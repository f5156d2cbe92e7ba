//! Random sends, outcomes, timeouts, losses and restarts, with the promises checked at every call.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fastrand::Rng;
use ferrylog_storage::Status;

use super::model::{Entry, Model};
use crate::scheduler::{Call, Patience, Place, Setback, Work, is_settled};
use crate::{Failure, Next, OnDead, Order, QueueId};

const KEYS: [Option<&str>; 5] = [None, Some("a"), Some("a"), Some("b"), Some("c")];

struct Run {
    model: Model,
    random: Rng,
    has_losses: bool,
    calls: Vec<Call<Entry>>,
    setbacks: Vec<Setback<Entry>>,
    succeeded: BTreeSet<Place>,
    /// The least attempt and time of each message's next call.
    next_call: BTreeMap<Place, (u32, Instant)>,
    /// When each message was last called. Its backoff starts no earlier.
    called_at: BTreeMap<Place, Instant>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let model = Model::new(2, |settings| {
            settings
                .order([Order::Key, Order::Key, Order::Queue, Order::None][random.usize(..4)])
                .on_dead(if random.bool() { OnDead::Hold } else { OnDead::Continue })
                .workers(random.usize(1..5))
                .max_attempts(random.u32(1..5))
        });
        model.stored.borrow_mut().loses_links = random.u8(..4) == 0;
        let (calls, setbacks, succeeded, next_call, called_at) = Default::default();
        Self {
            model,
            has_losses: random.bool(),
            random,
            calls,
            setbacks,
            succeeded,
            next_call,
            called_at,
        }
    }

    fn is_ordered_before(&self, earlier: &Entry, later: &Entry) -> bool {
        let shares_order = match self.model.policy.order {
            Order::Key => earlier.key.is_some() && earlier.key == later.key,
            Order::Queue => true,
            Order::None => false,
        };
        shares_order && earlier.place.queue == later.place.queue && earlier.place <= later.place
    }

    /// Whether an earlier message rightly keeps this one waiting.
    fn is_held(&self, message: &Entry) -> bool {
        let stored = self.model.stored.borrow();
        let earlier =
            &stored.queues[message.place.queue.index()][..message.place.offset.0 as usize];
        earlier
            .iter()
            .filter(|earlier| self.is_ordered_before(earlier, message))
            .any(|earlier| !is_settled(earlier.status) || stored.holds(earlier))
    }

    fn take_work(&mut self) -> bool {
        let expected =
            self.model.scheduler.has_work() || !self.model.stored.borrow().unreported.is_empty();
        match self.model.scheduler.next_work().unwrap() {
            Some(Work::Call(call)) => self.start(call),
            Some(Work::File(setback)) => self.setbacks.push(*setback),
            Some(Work::Pardon { token, place, letter }) => self.model.pardon(token, place, letter),
            Some(Work::Report(_)) => self.model.scheduler.reported(),
            Some(Work::Yield) => {}
            None => {
                // Nothing is due, so nothing may become due without an alarm.
                let quiet =
                    self.model.scheduler.next_alarm().map_or(Duration::from_secs(3600), |alarm| {
                        alarm.saturating_duration_since(self.model.now())
                    });
                assert!(
                    !self.model.has_work_in(quiet.saturating_sub(Duration::from_nanos(1))),
                    "an alarm is missing"
                );
                return false;
            }
        }
        assert!(expected, "no worker would have been woken for this");
        true
    }

    fn start(&mut self, call: Call<Entry>) {
        let (message, policy, now) = (call.message, self.model.policy, self.model.now());
        assert!(
            !message.status.is_finished() && !self.is_held(&message),
            "{message:?} is out of turn"
        );
        assert!(
            !self.calls.iter().any(|other| self.is_ordered_before(&other.message, &message)),
            "overlap"
        );
        let (attempt, due) = self.next_call.get(&message.place).copied().unwrap_or((1, now));
        assert!(
            (attempt..=policy.max_attempts).contains(&call.attempt) && due <= now,
            "{message:?}"
        );
        self.called_at.insert(message.place, now);
        self.calls.push(call);
        assert!(self.calls.iter().filter(|call| call.deadline > now).count() <= policy.workers);
        assert!(self.calls.len() <= 2 * policy.workers);
    }

    fn finish_call(&mut self, outcome: Result<(), Failure>) {
        let call = self.calls.swap_remove(self.random.usize(..self.calls.len()));
        if outcome.is_ok() {
            self.succeeded.insert(call.message.place);
        }
        self.model.scheduler.returned(call.token, outcome).unwrap();
    }

    fn file_setback(&mut self) {
        let setback = self.setbacks.swap_remove(self.random.usize(..self.setbacks.len()));
        let place = setback.message.place;
        if let Next::Retry(delay) = setback.next {
            self.next_call.insert(place, (setback.attempt + 1, self.called_at[&place] + delay));
        }
        self.model.file(&setback, self.random.u8(..4) > 0);
    }

    /// Drops the start of a queue, or damages a few messages anywhere.
    fn lose(&mut self) {
        let (queue, mut stored) = (QueueId(self.random.u32(..2)), self.model.stored.borrow_mut());
        let end = self.random.usize(..=stored.queues[queue.index()].len());
        stored.lose(queue, if self.random.bool() { 0..end } else { end.saturating_sub(3)..end });
    }

    fn step(&mut self) {
        match self.random.u8(..100) {
            0..15 => self.model.send(self.random.u32(..2), KEYS[self.random.usize(..KEYS.len())]),
            15..50 => drop(self.take_work()),
            50..62 if !self.calls.is_empty() => self.finish_call(Ok(())),
            62..70 if !self.calls.is_empty() => self.finish_call(Err("no".into())),
            70 if !self.calls.is_empty() => self.finish_call(Err(Failure::reject("bad"))),
            71 if !self.calls.is_empty() => self.finish_call(Err(Failure::unavailable("down"))),
            72..88 if !self.setbacks.is_empty() => self.file_setback(),
            88..95 => self.model.advance(Duration::from_millis(self.random.u64(..200))),
            95 if self.has_losses => self.lose(),
            95..99 => self.model.advance(Duration::from_secs(3)),
            99 => {
                (self.calls, self.setbacks) = Default::default();
                self.model.restart();
            }
            _ => {}
        }
    }

    /// Lets everything succeed. Time passes only by alarms, so a missing one leaves work undone.
    fn drain(&mut self) {
        loop {
            if !self.calls.is_empty() {
                let is_awaited = self.calls.iter().any(|call| call.deadline > self.model.now());
                assert!(!is_awaited || self.model.idle(Patience::Drained).is_none());
                self.finish_call(Ok(()));
            } else if !self.setbacks.is_empty() {
                self.file_setback();
            } else if !self.take_work() && !self.model.advance_to_alarm() {
                return;
            }
        }
    }

    fn check_the_end(&self) {
        let stored = self.model.stored.borrow();
        let mut held = 0;
        for entry in stored.queues.iter().flatten() {
            match entry.status {
                Status::Done => assert!(
                    self.succeeded.contains(&entry.place) || stored.lost.contains(&entry.place)
                ),
                Status::Condemned { .. } => {}
                Status::Dead => assert!(
                    stored.letters.contains_key(&entry.place)
                        || self.succeeded.contains(&entry.place)
                ),
                _ => {
                    assert!(self.is_held(entry), "{entry:?} was forgotten");
                    held += 1;
                }
            }
        }
        let idle = self.model.idle(Patience::Drained).unwrap();
        assert_eq!((idle.retrying, idle.held), (0, held));
    }
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(1500))]

    #[test]
    fn order_limits_and_completeness_hold_whatever_happens(seed: u64) {
        let mut run = Run::new(seed);
        (0..600).for_each(|_| run.step());
        run.drain();
        run.check_the_end();
    }
}
