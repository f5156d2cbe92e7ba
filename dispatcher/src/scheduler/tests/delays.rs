//! More delays than the scheduler keeps in memory, with tables and without.

use std::time::Duration;

use ferrylog_storage::{Clock, Offset, QueueId};

use super::memory::BLOCK;
use super::model::Model;
use crate::scheduler::pending::WaitUntil;
use crate::types::{Failure, Idle, Order};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const COUNT: u64 = 100;

/// Each message is due so many seconds after the start, and no two at once.
fn seconds(offset: u64) -> u32 {
    (1 + offset * 37 % COUNT) as u32
}

fn by_due_time() -> Vec<u64> {
    let mut offsets = Vec::from_iter(0..COUNT);
    offsets.sort_by_key(|&offset| seconds(offset));
    offsets
}

/// Models with a key's messages due in a shuffled order, and with no, some or all tables.
fn shuffled(order: Order) -> impl Iterator<Item = Model> {
    [0, COUNT / 2, u64::MAX].into_iter().map(move |tables_end| {
        let mut model = Model::with_keys(&[], |settings| settings.order(order));
        model.stored.borrow_mut().tables_end = Offset(tables_end);
        (0..COUNT).for_each(|offset| _ = model.send_delayed(0, "a", seconds(offset) * SECOND));
        model
    })
}

#[test]
fn each_comes_at_its_time_and_counts_as_delayed_until_then() {
    for mut model in shuffled(Order::Key) {
        for (left, offset) in (1..=COUNT).rev().zip(by_due_time()) {
            model.expect_none();
            assert_eq!(model.idle(WaitUntil::Idle).unwrap().delayed, left);
            model.advance(SECOND);
            assert_eq!(model.drain(), [offset]);
        }
        model.advance(HOUR);
        assert_eq!(model.scheduler.next_timer(), None);
    }
}

#[test]
fn those_that_fall_due_together_come_in_order_and_are_tracked_only_as_they_are_taken() {
    for mut model in shuffled(Order::None) {
        model.advance(HOUR);
        for offset in by_due_time() {
            let call = model.expect(offset, 1);
            assert_eq!(model.scheduler.pending.tracked(), 0);
            model.succeed(&call);
        }
    }
}

#[test]
fn a_restart_reads_one_message_of_each_block_that_has_a_table() {
    let mut model = shuffled(Order::Key).last().unwrap();
    model.advance(50 * SECOND);
    assert_eq!(model.drain().len(), 50);
    model.send(0, "a");
    model.stored.borrow_mut().reads = 0;
    model.restart();
    assert_eq!(model.drain(), [COUNT]);
    assert_eq!(model.stored.borrow().reads, COUNT.div_ceil(BLOCK) + 1);
}

#[test]
fn those_in_a_held_queue_are_held_once_they_are_due_and_take_no_memory() {
    for mut model in shuffled(Order::Queue) {
        model.advance(SECOND);
        let first = model.expect(0, 1);
        model.fail(&first, Failure::give_up("stuck"));
        model.advance(29 * SECOND);
        model.expect_none();
        assert_eq!(model.idle(WaitUntil::Idle), Some(Idle { delayed: 70, held: 29, retrying: 0 }));
        assert_eq!(model.idle(WaitUntil::Drained), None);
        while model.advance_to_timer() {
            model.expect_none();
        }
        assert_eq!(model.idle(WaitUntil::Drained), Some(Idle { held: 99, ..Idle::default() }));
        assert_eq!(model.scheduler.pending.tracked(), 1);
    }
}

#[test]
fn a_wait_is_for_none_that_was_sent_after_it_began() {
    let mut model = Model::with_keys(&[], |settings| settings);
    (1..=3).for_each(|seconds| _ = model.send_delayed(0, "", seconds * SECOND));
    let mut wait = model.begin_wait(WaitUntil::Drained);
    (0..5).for_each(|_| _ = model.send_delayed(0, "", HOUR));
    for offset in 0..3 {
        model.expect_none();
        assert!(model.scheduler.idle(&mut wait).is_none());
        model.advance(SECOND);
        assert_eq!(model.drain(), [offset]);
    }
    assert_eq!(model.scheduler.idle(&mut wait).unwrap().unwrap(), Idle::default());
}

#[test]
fn a_wait_covers_one_that_falls_due_while_a_later_message_has_the_queue() {
    let mut model = Model::with_keys(&[], |settings| settings.order(Order::Queue));
    model.send_delayed(0, "", SECOND);
    let mut wait = model.begin_wait(WaitUntil::Drained);
    model.send(0, "");
    let later = model.expect(1, 1);
    model.advance(SECOND);
    model.expect_none();
    assert!(model.scheduler.idle(&mut wait).is_none());
    model.succeed(&later);
    assert_eq!(model.drain(), [0]);
    assert_eq!(model.scheduler.idle(&mut wait).unwrap().unwrap(), Idle::default());
}

#[test]
fn after_a_restart_with_the_clock_set_back_each_waits_its_delay_again() {
    for mut model in shuffled(Order::Key) {
        model.clock.set_wall(model.clock.wall() - HOUR);
        model.restart();
        for offset in by_due_time() {
            model.expect_none();
            model.advance(SECOND);
            assert_eq!(model.drain(), [offset]);
        }
    }
}

#[test]
fn one_that_has_been_tried_does_not_wait_again_when_the_clock_is_set_back() {
    for mut model in shuffled(Order::Key) {
        model.advance(SECOND);
        model.expect(0, 1);
        model.clock.set_wall(model.clock.wall() - SECOND);
        model.restart();
        assert_eq!(model.drain(), [0]);
        model.advance(HOUR);
        assert_eq!(model.drain(), by_due_time()[1..]);
    }
}

#[test]
fn a_clock_that_is_set_ahead_moves_only_those_that_wait_for_a_time_of_day() {
    for tables_end in [0, u64::MAX] {
        let mut model = Model::with_keys(&[], |settings| settings);
        model.stored.borrow_mut().tables_end = Offset(tables_end);
        for number in 0..40 {
            let place = model.send_delayed(0, "a", HOUR);
            model.stored.borrow_mut().entry(place).is_delayed_by_duration = number % 2 == 1;
        }
        model.expect_none();
        model.clock.set_wall(model.clock.wall() + 2 * HOUR);
        model.advance(60 * SECOND);
        assert_eq!(model.drain(), Vec::from_iter((0..40).step_by(2)));
        model.advance(HOUR);
        assert_eq!(model.drain(), Vec::from_iter((1..40).step_by(2)));
    }
}

#[test]
fn a_clock_that_is_set_ahead_wakes_a_queue_in_which_another_delay_has_just_ended() {
    let mut model = Model::with_keys(&[], |settings| settings);
    for delay in [10 * SECOND, HOUR] {
        let place = model.send_delayed(0, "a", delay);
        model.stored.borrow_mut().entry(place).is_delayed_by_duration = false;
    }
    model.expect_none();
    model.clock.set_wall(model.clock.wall() + 2 * HOUR);
    model.send_delayed(0, "b", HOUR);
    model.expect_none();
    model.advance(10 * SECOND);
    assert_eq!(model.drain(), [0]);
    model.advance(60 * SECOND);
    assert_eq!(model.drain(), [1]);
}

#[test]
fn those_that_are_truncated_are_neither_counted_nor_waited_for() {
    for mut model in shuffled(Order::Key) {
        model.expect_none();
        model.stored.borrow_mut().lose(QueueId(0), 0..COUNT as usize - 1);
        model.expect_none();
        assert_eq!(model.idle(WaitUntil::Idle), Some(Idle { delayed: 1, ..Idle::default() }));
        model.advance(seconds(COUNT - 1) * SECOND);
        assert_eq!(model.drain(), [COUNT - 1]);
        assert_eq!(model.idle(WaitUntil::Drained), Some(Idle::default()));
    }
}

#[test]
fn one_that_was_sent_after_the_clock_was_set_back_overtakes_no_earlier_message() {
    for tables_end in [0, u64::MAX] {
        let mut model = Model::with_keys(&[], |settings| settings);
        model.stored.borrow_mut().tables_end = Offset(tables_end);
        model.send_delayed(0, "b", HOUR);
        model.advance(2 * SECOND);
        model.send(0, "a");
        model.clock.set_wall(model.clock.wall() - 2 * SECOND);
        model.send_delayed(0, "a", SECOND);
        model.advance(5 * SECOND);
        assert_eq!(model.drain(), [1, 2]);
    }
}
