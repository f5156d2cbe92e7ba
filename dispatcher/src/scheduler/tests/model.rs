//! A scheduler on a store and a clock in memory, with its effects done at the test's word.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrylog_storage::{Clock, Offset, QueueId, Result, Status};

use super::memory::Memory;
use super::stored::{Entry, Stored};
use crate::scheduler::backlog::Place;
use crate::scheduler::calls::Token;
use crate::scheduler::effect::{Completion, Effect};
use crate::scheduler::pending::{Gathered, Offer, Wait, WaitUntil};
use crate::scheduler::start::LONG_SEARCH;
use crate::scheduler::{Scheduler, earlier};
use crate::testing::ManualClock;
use crate::types::{Batching, Failure, Idle, Next, Policy, Subscription};

/// Short enough for the random runs to meet.
pub const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Call {
    pub token: Token,
    pub deadline: Instant,
    pub is_suspect: bool,
    pub offers: Vec<Offer>,
    /// The entry of each offer, as it was when the scheduler read it.
    pub entries: Vec<Entry>,
}

impl Call {
    pub fn offsets(&self) -> Vec<u64> {
        self.offers.iter().map(|offer| offer.message.offset().0).collect()
    }
}

pub struct Model {
    pub scheduler: Scheduler<Memory>,
    pub stored: Rc<RefCell<Stored>>,
    pub clock: Arc<ManualClock>,
    pub policy: Policy,
    pub batching: Batching,
}

impl Model {
    pub fn new(
        queues: usize,
        batching: Batching,
        settings: impl FnOnce(Subscription) -> Subscription,
    ) -> Self {
        let (stored, clock) = (Rc::new(RefCell::new(Stored::new(queues))), ManualClock::new());
        // Stored times are rounded, so a seed replays only from the same time of day.
        clock.set_wall(std::time::UNIX_EPOCH + Duration::from_secs(1_800_000_000));
        let policy = settings(Subscription::new("t", "g").workers(4).timeout(TIMEOUT)).policy;
        let scheduler =
            Scheduler::new(Memory::new(&stored), clock.clone(), policy.clone(), batching, 1);
        let mut model = Self { scheduler, stored, clock, policy, batching };
        model.restart();
        model
    }

    /// One queue, with a message for each key. An empty key is none.
    pub fn with_keys(
        keys: &[&'static str],
        settings: impl FnOnce(Subscription) -> Subscription,
    ) -> Self {
        Self::batching(keys, Batching::SINGLE, settings)
    }

    pub fn batching(
        keys: &[&'static str],
        batching: Batching,
        settings: impl FnOnce(Subscription) -> Subscription,
    ) -> Self {
        let mut model = Self::new(1, batching, settings);
        for key in keys {
            model.send(0, key);
        }
        model
    }

    /// Starts a new scheduler, as after a killed process.
    pub fn restart(&mut self) {
        let memory = Memory::new(&self.stored);
        self.scheduler =
            Scheduler::new(memory, self.clock.clone(), self.policy.clone(), self.batching, 1);
        let queues = self.stored.borrow().queues.len() as u32;
        (0..queues).for_each(|queue| self.scheduler.open_queue(QueueId(queue)).unwrap());
    }

    pub fn send(&mut self, queue: u32, key: &'static str) -> Place {
        let entries = &mut self.stored.borrow_mut().queues[queue as usize];
        let place = Place::new(QueueId(queue), Offset(entries.len() as u64));
        entries.push(Entry {
            place,
            origin: place,
            key: Some(key).filter(|key| !key.is_empty()),
            body_len: 1 + entries.len() % 3,
            sent: self.clock.wall(),
            due: None,
            is_delayed_by_duration: false,
            is_filtered_out: false,
            status: Status::NEW,
            holds: false,
        });
        place
    }

    pub fn send_delayed(&mut self, queue: u32, key: &'static str, delay: Duration) -> Place {
        let place = self.send(queue, key);
        let mut stored = self.stored.borrow_mut();
        let entry = stored.entry(place);
        (entry.due, entry.is_delayed_by_duration) = (Some(self.clock.wall() + delay), true);
        place
    }

    pub fn now(&self) -> Instant {
        self.clock.monotonic()
    }

    pub fn advance(&mut self, time: Duration) {
        self.clock.advance(time);
        self.scheduler.fire_timers(self.now()).unwrap();
    }

    /// Moves the clock to the next timer, the scheduler's or a wait's, and returns false if there is none.
    pub fn advance_to_timer(&mut self) -> bool {
        let mut wait = self.begin_wait(WaitUntil::Drained);
        let _ = self.scheduler.idle(&mut wait);
        let timer = earlier(self.scheduler.next_timer(), wait.next_look());
        timer.map(|due| self.advance(due.saturating_duration_since(self.now()))).is_some()
    }

    pub fn do_effect(&mut self, effect: Effect, has_room: bool) {
        let mut stored = self.stored.borrow_mut();
        let completion = match effect {
            Effect::RecordFailure(failed) => match failed.next {
                Next::Dead { holds } => Completion::Recorded(
                    failed.lease,
                    stored.write_letter(failed.place, holds, has_room),
                ),
                _ => Completion::Recorded(failed.lease, None),
            },
            Effect::CompleteLate { lease, place, letter } => {
                stored.set(
                    letter.map_or(place, |copy| Place::letter(place.queue, copy)),
                    Status::Done,
                );
                stored.sync();
                Completion::Recorded(lease, None)
            }
            Effect::ReportLosses(_) => Completion::LossesReported,
            Effect::Redrive(_) => Completion::Redriven(None),
        };
        drop(stored);
        self.scheduler.complete(completion).unwrap();
    }

    /// Starts the call that is ready, if one is.
    pub fn start(&mut self, gathered: Gathered) -> Option<Call> {
        let (Gathered::Call { is_suspect }, mut offers) = (gathered, Vec::new()) else {
            return None;
        };
        let (token, deadline) = self.scheduler.start(&mut offers).unwrap();
        Some(Call { token, deadline, is_suspect, entries: self.entries(&offers), offers })
    }

    pub fn entries(&self, offers: &[Offer]) -> Vec<Entry> {
        offers.iter().map(|offer| self.stored.borrow().entry_of(&offer.message)).collect()
    }

    /// The next call, with any effects before it done.
    pub fn call(&mut self) -> Option<Call> {
        loop {
            self.scheduler.follow_changes().unwrap();
            if let Some(effect) = self.scheduler.next_effect() {
                self.do_effect(effect, true);
                continue;
            }
            match self.scheduler.gather(LONG_SEARCH).unwrap() {
                Gathered::Nothing if self.scheduler.has_effect() => {}
                Gathered::Yield => {}
                gathered => return self.start(gathered),
            }
        }
    }

    #[track_caller]
    pub fn expect(&mut self, offset: u64, attempt: u32) -> Call {
        let call = self.expect_batch(&[offset]);
        assert_eq!(call.offers[0].attempt, attempt);
        call
    }

    #[track_caller]
    pub fn expect_batch(&mut self, offsets: &[u64]) -> Call {
        let call = self.call().expect("no call was started");
        assert_eq!(call.offsets(), offsets);
        call
    }

    #[track_caller]
    pub fn expect_none(&mut self) {
        assert_eq!(self.call().map(|call| call.offsets()), None);
    }

    /// Lets every call succeed for as long as there are any, and returns their offsets.
    pub fn drain(&mut self) -> Vec<u64> {
        let calls = std::iter::from_fn(|| self.call().inspect(|call| self.succeed(call)));
        calls.flat_map(|call| call.offsets()).collect()
    }

    pub fn succeed(&mut self, call: &Call) {
        self.scheduler.returned(call.token, |_| Ok(())).unwrap();
    }

    pub fn fail(&mut self, call: &Call, failure: impl Into<Failure>) {
        let failure = failure.into();
        self.scheduler.returned(call.token, |_| Err(failure.clone())).unwrap();
    }

    pub fn status(&self, offset: usize) -> Status {
        self.stored.borrow().queues[0][offset].status
    }

    /// The dead letters that stand.
    pub fn letters(&self) -> Vec<Place> {
        self.stored
            .borrow()
            .all()
            .filter(|entry| entry.is_standing())
            .map(|entry| entry.place)
            .collect()
    }

    pub fn begin_wait(&self, until: WaitUntil) -> Wait {
        let ends =
            self.stored.borrow().queues.iter().map(|queue| Offset(queue.len() as u64)).collect();
        Wait::new(ends, until)
    }

    pub fn idle(&self, until: WaitUntil) -> Option<Idle> {
        self.scheduler.idle(&mut self.begin_wait(until)).map(Result::unwrap)
    }
}
