//! Delays, limits and timeouts, in exact time.

use std::time::{Duration, SystemTime};

use super::model::Model;
use crate::scheduler::pending::WaitUntil;
use crate::types::{Backoff, Failure, Idle};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_delayed_message_has_the_same_place_however_late_it_is_read() {
    for is_keeping_up in [true, false] {
        let (mut model, mut order) = (Model::with_keys(&[], |settings| settings), Vec::new());
        model.send_delayed(0, "a", 5 * SECOND);
        model.send_delayed(0, "a", 3 * SECOND);
        for _ in 0..4 {
            model.send(0, "a");
            if is_keeping_up {
                order.extend(model.drain());
            }
            model.advance(2 * SECOND);
        }
        order.extend(model.drain());
        assert_eq!(order, [2, 3, 1, 4, 0, 5]);
    }
}

#[test]
fn a_clock_that_is_set_back_or_forward_neither_strands_a_delay_nor_cuts_it_short() {
    let mut model = Model::with_keys(&[], |settings| settings);
    model.send_delayed(0, "a", 10 * SECOND);
    model.clock.set_wall(SystemTime::UNIX_EPOCH);
    model.restart();
    model.expect_none();
    model.clock.set_wall(SystemTime::now() + 3600 * SECOND);
    model.advance(9 * SECOND);
    model.send(0, "a");
    assert_eq!(model.drain(), [1]);
    assert_eq!(model.idle(WaitUntil::Idle), Some(Idle { delayed: 1, ..Idle::default() }));
    assert_eq!(model.idle(WaitUntil::Drained), None);
    model.advance(SECOND);
    assert_eq!(model.drain(), [0]);
}

#[test]
fn delays_do_not_count_toward_the_limit_on_tracking() {
    let mut model = Model::with_keys(&[], |settings| settings.max_tracked(2));
    for _ in 0..5 {
        model.send_delayed(0, "a", SECOND);
    }
    model.send(0, "a");
    assert_eq!(model.drain(), [5]);
    model.advance(SECOND);
    assert_eq!(model.drain(), [0, 1, 2, 3, 4]);
}

#[test]
fn a_key_that_is_unavailable_probes_with_capped_backoff_and_spends_no_attempts() {
    let backoff = Backoff::list([SECOND, 2 * SECOND, 4 * SECOND]);
    let mut model =
        Model::with_keys(&["a", "a"], |settings| settings.max_attempts(1).backoff(backoff));
    for wait in [1, 2, 4, 4] {
        let probe = model.expect(0, 1);
        model.fail(&probe, Failure::key_unavailable("down"));
        let other = model.send(0, "b").offset.0;
        assert_eq!(model.drain(), [other]);
        model.advance(wait * SECOND - Duration::from_nanos(1));
        model.expect_none();
        model.advance(Duration::from_nanos(1));
    }
    assert_eq!(model.drain(), [0, 1]);
}

#[test]
fn a_limit_of_age_or_none_replaces_the_number_of_attempts() {
    let hourly = Backoff::fixed(3600 * SECOND);
    let attempts_in_two_days = |mut model: Model| {
        let attempts = (0..48).filter(|_| {
            let failed = model.call().map(|call| model.fail(&call, "no"));
            model.advance(3600 * SECOND);
            failed.is_some()
        });
        attempts.count()
    };
    let day = 24 * 3600 * SECOND;
    assert_eq!(
        attempts_in_two_days(Model::with_keys(&["a"], |settings| settings
            .backoff(hourly.clone())
            .max_age(day))),
        25
    );
    assert_eq!(
        attempts_in_two_days(Model::with_keys(&["a"], |settings| settings
            .backoff(hourly)
            .retry_forever())),
        48
    );
}

#[test]
fn an_adaptive_timeout_follows_successes_within_its_bounds_and_doubles_for_a_retry() {
    let mut model =
        Model::with_keys(&["a"; 500], |settings| settings.adaptive_timeout(SECOND, 60 * SECOND));
    let mut timeout_after = |calls: usize, each: Duration| {
        for _ in 0..calls {
            let call = model.call().unwrap();
            model.advance(each);
            model.succeed(&call);
        }
        [0, 1].map(|failures| model.scheduler.timeout(failures).as_secs())
    };
    assert_eq!(timeout_after(15, 2 * SECOND), [60, 60]);
    assert_eq!(timeout_after(1, 2 * SECOND), [8, 16]);
    assert_eq!(timeout_after(128, SECOND / 100), [1, 2]);
    assert_eq!(timeout_after(16, 30 * SECOND), [60, 60]);
}

#[test]
fn an_extension_moves_the_deadline_and_comes_too_late_after_it() {
    let mut model = Model::with_keys(&["a"], |settings| settings);
    let call = model.expect(0, 1);
    assert_eq!(model.scheduler.extend(call.token, model.now() + SECOND), Some(call.deadline));
    model.advance(4 * SECOND);
    model.scheduler.extend(call.token, model.now() + 10 * SECOND).unwrap();
    model.advance(9 * SECOND);
    assert_eq!(model.scheduler.cancelled().count(), 0);
    model.advance(SECOND);
    assert_eq!(model.scheduler.extend(call.token, model.now() + SECOND), None);
}

#[test]
fn a_rate_limit_spreads_calls_evenly_and_saves_none_up() {
    let mut model = Model::with_keys(&[""; 100], |settings| settings.rate(10.0));
    for _ in 0..5 {
        assert_eq!(model.drain().len(), 1);
        assert_eq!(model.scheduler.next_timer(), Some(model.now() + SECOND / 10));
        model.advance(SECOND / 10);
    }
    model.advance(60 * SECOND);
    assert_eq!(model.drain().len(), 1);
}

#[test]
fn a_delay_that_had_passed_keeps_its_place_when_the_clock_is_set_back() {
    let mut model = Model::with_keys(&[], |settings| settings);
    model.send_delayed(0, "a", 10 * SECOND);
    model.advance(20 * SECOND);
    model.send(0, "a");
    model.clock.set_wall(SystemTime::UNIX_EPOCH);
    model.restart();
    assert_eq!(model.drain(), [0, 1]);
}

#[test]
fn a_delay_until_a_time_of_day_ends_within_a_minute_of_the_clock_being_set_past_it() {
    let (mut model, today) = (Model::with_keys(&[], |settings| settings), SystemTime::now());
    model.clock.set_wall(SystemTime::UNIX_EPOCH);
    let place = model.send(0, "a");
    model.stored.borrow_mut().entry(place).due = Some(today);
    model.expect_none();
    model.clock.set_wall(today);
    assert_eq!(model.scheduler.next_timer(), Some(model.now() + 60 * SECOND));
    model.advance_to_timer();
    assert_eq!(model.drain(), [0]);
}

#[test]
fn a_wait_covers_a_delayed_message_that_falls_due_behind_a_later_one() {
    let mut model = Model::with_keys(&[], |settings| settings);
    model.send_delayed(0, "a", SECOND);
    let mut wait = model.begin_wait(WaitUntil::Drained);
    model.send(0, "a");
    let later = model.expect(1, 1);
    model.advance(SECOND);
    model.expect_none();
    assert!(model.scheduler.idle(&mut wait).is_none());
    model.succeed(&later);
    model.drain();
    assert_eq!(model.scheduler.idle(&mut wait).unwrap().unwrap(), Idle::default());
}

#[test]
fn the_clock_is_not_watched_once_no_message_waits_for_a_time_of_day() {
    let mut model = Model::with_keys(&[], |settings| settings);
    let (started, place) = (model.now(), model.send(0, "a"));
    let mut stored = model.stored.borrow_mut();
    stored.entry(place).due = Some(stored.entry(place).sent + SECOND);
    drop(stored);
    model.send_delayed(0, "b", 3600 * SECOND);
    model.expect_none();
    model.advance(SECOND);
    assert_eq!(model.drain(), [0]);
    model.advance(60 * SECOND);
    assert_eq!(model.scheduler.next_timer(), Some(started + 3600 * SECOND));
}
