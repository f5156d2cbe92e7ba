//! Retention when the time of day is wrong for a while.

use std::sync::Arc;

use ferrylog::StoreOptions;
use ferrylog_tests::{
    Fixture, PER_SEGMENT, SMALL_SEGMENT, SetClock, files, finish, numbered, unsynced,
};

const HOURS: u64 = 3600;
const YEARS: u64 = 365 * 24 * HOURS;
/// The right time at the start of each test.
const START: u64 = 50 * YEARS;

struct Rig {
    clock: Arc<SetClock>,
    fixture: Fixture,
}

impl Rig {
    fn at(time: u64) -> Self {
        let (clock, options) = SetClock::with_options();
        clock.set(time);
        let topic = unsynced().segment_bytes(SMALL_SEGMENT);
        Self { clock, fixture: Fixture::with(options, topic) }
    }

    /// Sends and finishes so many messages.
    fn handle(&self, count: u64) {
        let start = self.fixture.queue().end().0;
        self.fixture.send(numbered(start..start + count));
        finish(&self.fixture.progress("g"), start..start + count);
        self.fixture.store.reclaim().unwrap();
    }

    /// Lets time pass, and returns the oldest offset that retention then keeps.
    fn first_at(&self, time: u64) -> u64 {
        self.clock.run_until(time);
        self.first()
    }

    /// Sets the clock while no time passes, and returns the oldest offset that is then kept.
    fn step_to(&self, time: u64) -> u64 {
        self.clock.set(time);
        self.first()
    }

    fn first(&self) -> u64 {
        self.fixture.store.reclaim().unwrap();
        self.fixture.queue().first().0
    }

    /// The clock changes while the store is closed.
    fn restart_at(self, time: u64) -> Self {
        let fixture = self.fixture.reopen_after(|_| {
            self.clock.set(time);
        });
        fixture.store.reclaim().unwrap();
        Self { fixture, ..self }
    }
}

#[test]
fn messages_from_the_future_expire_and_so_do_those_after_them() {
    let rig = Rig::at(START + 5 * YEARS);
    rig.handle(PER_SEGMENT + 10);
    assert_eq!(rig.step_to(START), 0);
    rig.first_at(START + 10 * HOURS);
    // These share a segment with some from the future.
    rig.handle(PER_SEGMENT - 10);
    rig.first_at(START + 20 * HOURS);
    rig.handle(10);
    for (hours, first) in [(71, 0), (72, 60), (81, 60), (82, 120), (91, 120), (92, 130)] {
        assert_eq!(rig.first_at(START + hours * HOURS), first, "after {hours} hours");
    }
}

#[test]
fn they_expire_in_a_program_that_restarts_every_day() {
    let mut rig = Rig::at(START + 5 * YEARS);
    rig.handle(100);
    for (day, first) in [(0, 0), (1, 0), (2, 0), (3, 100)] {
        rig = rig.restart_at(START + day * 24 * HOURS);
        assert_eq!(rig.fixture.queue().first().0, first, "on day {day}");
    }
}

#[test]
fn they_expire_if_the_note_of_the_step_is_damaged() {
    let rig = Rig::at(START + 5 * YEARS);
    rig.handle(PER_SEGMENT);
    rig.step_to(START);
    rig.handle(10);
    let fixture = rig.fixture.reopen_after(|dir| {
        files::edit(&dir.join("topics/orders/queues/0/clock"), |bytes| bytes[20] ^= 1);
        assert_eq!(StoreOptions::new().verify(dir).unwrap().damage, []);
    });
    let rig = Rig { fixture, ..rig };
    assert_eq!([rig.first_at(START), rig.first_at(START + 72 * HOURS)], [0, 70]);
}

#[test]
fn a_clock_that_is_set_back_and_put_right_costs_no_young_message() {
    for wrong in [0, START - 48 * HOURS] {
        for restarts in [false, true] {
            let step = |rig: Rig, time| {
                let rig = if restarts { rig.restart_at(time) } else { rig };
                assert_eq!(rig.step_to(time), 0);
                rig
            };
            let rig = Rig::at(START - 60 * HOURS);
            rig.handle(PER_SEGMENT - 1);
            rig.first_at(START - 50 * HOURS);
            rig.handle(1);
            let rig = step(rig, START - 2 * HOURS);
            rig.handle(1);
            let rig = step(rig, wrong);
            rig.handle(2 * PER_SEGMENT);
            let rig = step(step(rig, wrong + HOURS), START);
            let firsts = [21, 22, 71, 72].map(|hours| rig.first_at(START + hours * HOURS));
            assert_eq!(firsts, [0, 60, 60, 181], "from {wrong}, restarts: {restarts}");
        }
    }
}

#[test]
fn nor_does_one_that_is_put_right_in_steps() {
    let rig = Rig::at(START);
    rig.handle(100);
    for time in [START, 0, START - 5 * YEARS, START - HOURS, START] {
        assert_eq!(rig.step_to(time), 0, "at {time}");
    }
    assert_eq!([71, 72].map(|hours| rig.first_at(START + hours * HOURS)), [0, 100]);
}

#[test]
fn nor_does_one_that_comes_back_less_than_half_of_the_way() {
    for (back, forth) in [(START - 240 * HOURS, START - 144 * HOURS), (0, 20 * YEARS)] {
        let rig = Rig::at(START);
        rig.handle(100);
        assert_eq!([rig.first(), rig.step_to(back)], [0, 0]);
        rig.handle(100);
        assert_eq!([rig.step_to(forth), rig.first_at(forth + 71 * HOURS)], [0, 0], "from {back}");
    }
}

#[test]
fn messages_expire_by_the_time_that_has_passed_since_the_last_step() {
    let rig = Rig::at(START);
    rig.handle(100);
    assert_eq!([rig.first(), rig.step_to(0), rig.step_to(YEARS)], [0, 0, 0]);
    assert_eq!([71, 72].map(|hours| rig.first_at(YEARS + hours * HOURS)), [0, 100]);
}
