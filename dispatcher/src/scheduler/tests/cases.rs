//! One behaviour each, in exact time.

use std::time::Duration;

use ferrylog_storage::{QueueId, Status, Tries};

use super::model::{Model, TIMEOUT};
use crate::scheduler::pending::WaitUntil;
use crate::types::{Backoff, Failure, Idle, Order};

#[test]
fn status_is_written_before_and_after_an_attempt_and_not_for_reading_ahead() {
    let mut model = Model::with_keys(&["a", "a"], |settings| settings);
    let call = model.expect(0, 1);
    model.expect_none();
    assert_eq!(
        [model.status(0), model.status(1)],
        [Status::InFlight(Tries::default()), Status::NEW]
    );
    model.succeed(&call);
    assert_eq!([model.status(0), model.status(1)], [Status::Done, Status::NEW]);
}

#[test]
fn a_blocked_key_is_read_past_and_each_of_its_messages_is_read_only_twice() {
    let mut model =
        Model::with_keys(&[["stuck"; 50_000].as_slice(), &["healthy"]].concat(), |settings| {
            settings
        });
    let mut stuck = model.expect(0, 1);
    model.expect(50_000, 1);
    assert_eq!(model.scheduler.pending.tracked(), 2);
    for offset in 1..50_000 {
        model.succeed(&stuck);
        stuck = model.expect(offset, 1);
    }
    assert_eq!(model.stored.borrow().reads, 2 * 50_000);
}

#[test]
fn an_ordered_queue_is_not_read_past() {
    let mut model = Model::with_keys(&["a", "b", ""], |settings| settings.order(Order::Queue));
    let first = model.expect(0, 1);
    model.expect_none();
    assert_eq!(model.stored.borrow().reads, 1);
    model.succeed(&first);
    model.expect(1, 1);
}

#[test]
fn retries_back_off_and_keep_their_count_and_due_time_through_a_restart() {
    let mut model = Model::with_keys(&["a", "a"], |settings| settings);
    for (attempt, millis) in [(1, 100), (2, 200), (3, 400)] {
        let call = model.expect(0, attempt);
        model.fail(&call, "no");
        model.expect_none();
        model.restart();
        model.advance(Duration::from_millis(millis - 1));
        model.expect_none();
        assert_eq!(model.idle(WaitUntil::Idle), Some(Idle { retrying: 1, held: 1, delayed: 0 }));
        assert_eq!(model.idle(WaitUntil::Drained), None);
        model.advance(Duration::from_millis(millis / 4 + 104));
    }
    model.expect(0, 4);
}

#[test]
fn a_crash_costs_no_attempt_and_is_counted() {
    let mut model = Model::with_keys(&["a"], |settings| settings.max_attempts(1));
    for interrupted in 0..3 {
        model.expect(0, 1);
        assert_eq!(model.status(0), Status::InFlight(Tries { failed: 0, interrupted }));
        model.restart();
    }
}

#[test]
fn a_keyed_call_that_overruns_holds_its_key_and_its_late_success_counts() {
    for attempts in [16, 1] {
        let mut model = Model::with_keys(&["a", "a"], |settings| settings.max_attempts(attempts));
        let slow = model.expect(0, 1);
        for _ in 0..3 {
            model.advance(TIMEOUT);
            model.expect_none();
        }
        assert_eq!(model.scheduler.cancelled().count(), 1);
        assert_eq!(model.letters().len(), usize::from(attempts == 1));
        model.succeed(&slow);
        model.expect(1, 1);
        assert!(model.status(0).is_finished() && model.letters().is_empty());
    }
}

#[test]
fn as_many_again_stand_in_for_calls_that_overran() {
    let mut model = Model::with_keys(&["a", "b", "c", "d", "e"], |settings| settings.workers(2));
    for offset in [0, 2] {
        model.expect(offset, 1);
        model.expect(offset + 1, 1);
        model.expect_none();
        model.advance(TIMEOUT);
    }
    model.expect_none();
    assert_eq!(model.scheduler.next_timer(), None);
}

#[test]
fn a_stale_token_is_refused() {
    let mut model = Model::with_keys(&["a", "b"], |settings| settings.workers(1));
    let first = model.expect(0, 1);
    model.succeed(&first);
    model.expect(1, 1);
    model.succeed(&first);
    assert!(matches!(model.status(1), Status::InFlight(_)));
}

#[test]
fn an_outage_pauses_the_group_and_spends_no_attempts() {
    let mut model = Model::with_keys(&["a", "b", "c"], |settings| settings.max_attempts(1));
    for _ in 0..30 {
        let probe = model.call().unwrap();
        assert_eq!(probe.offers[0].attempt, 1);
        model.fail(&probe, Failure::unavailable("down"));
        model.expect_none();
        while !model.scheduler.has_work() {
            assert!(model.advance_to_timer());
        }
    }
    let probe = model.call().unwrap();
    model.expect_none();
    model.succeed(&probe);
    assert_eq!(std::iter::from_fn(|| model.call()).count(), 2);
}

#[test]
fn a_shutdown_costs_no_attempt_and_is_no_interruption() {
    let mut model = Model::with_keys(&["a"], |settings| settings);
    let call = model.expect(0, 1);
    model.scheduler.stop();
    model.scheduler.abandon(None).unwrap();
    model.fail(&call, "cancelled");
    assert_eq!(model.status(0), Status::NEW);
}

#[test]
fn a_limit_takes_up_no_more_messages_than_it_allows() {
    let mut model = Model::with_keys(&["", "", ""], |settings| settings.limit(2));
    let (first, second) = (model.expect(0, 1), model.expect(1, 1));
    model.fail(&first, "no");
    model.succeed(&second);
    model.expect_none();
    model.advance_to_timer();
    let retry = model.expect(0, 2);
    model.succeed(&retry);
    model.expect_none();
    assert!(model.scheduler.has_reached_limit());
}

#[test]
fn reading_stops_at_the_limit_of_tracked_keys_and_goes_on_when_one_clears() {
    let mut model = Model::with_keys(&["a", "b", "c"], |settings| settings.max_tracked(2));
    let first = model.expect(0, 1);
    model.expect(1, 1);
    model.expect_none();
    model.succeed(&first);
    model.expect(2, 1);
}

#[test]
fn lines_that_a_drop_has_cut_go_on_without_a_search() {
    let keys: Vec<&'static str> = (0..100).map(|key| &*format!("{key}").leak()).collect();
    let mut model =
        Model::with_keys(&[keys.repeat(2), vec!["0"; 5000], keys.repeat(2)].concat(), |settings| {
            settings.workers(100)
        });
    let calls: Vec<_> = std::iter::from_fn(|| model.call()).collect();
    calls.iter().for_each(|call| model.fail(call, "no"));
    model.expect_none();
    model.stored.borrow_mut().lose(QueueId(0), 0..200);
    model.stored.borrow_mut().reads = 0;
    let mut offsets: Vec<u64> =
        std::iter::from_fn(|| model.call()).map(|call| call.offsets()[0]).collect();
    offsets.sort_unstable();
    assert_eq!(offsets, Vec::from_iter([200].into_iter().chain(5201..5300)));
    assert_eq!(model.stored.borrow().reads, 200);
}

#[test]
fn retries_take_at_most_half_of_the_workers_while_fresh_work_waits() {
    let mut model = Model::with_keys(&[""; 4], |settings| settings);
    let calls: Vec<_> = std::iter::from_fn(|| model.call()).collect();
    calls.iter().for_each(|call| model.fail(call, "no"));
    model.expect_none();
    model.advance(Duration::from_secs(1));
    for _ in 0..20 {
        model.send(0, "");
    }
    let mut fresh = 0;
    while fresh < 20 {
        let call = model.call().expect("retries hold every worker");
        if call.offers[0].attempt == 1 {
            model.succeed(&call);
            fresh += 1;
        }
    }
    assert_eq!(std::iter::from_fn(|| model.call()).count(), 2);
}

#[test]
fn a_call_that_hangs_is_not_waited_for_once_another_has_finished_its_message() {
    let mut model = Model::with_keys(&[""], |settings| settings);
    model.expect(0, 1);
    model.advance(TIMEOUT);
    model.expect_none();
    model.advance_to_timer();
    let retry = model.expect(0, 2);
    model.succeed(&retry);
    assert_eq!(model.idle(WaitUntil::Drained), Some(Idle::default()));
}

#[test]
fn only_a_probe_ends_an_outage_and_probes_never_spin() {
    let no_backoff = Backoff::exponential(Duration::ZERO, Duration::ZERO);
    let mut model = Model::with_keys(&["a", "b", "c"], |settings| settings.backoff(no_backoff));
    let (refused, earlier) = (model.expect(0, 1), model.expect(1, 1));
    model.fail(&refused, Failure::unavailable("down"));
    model.succeed(&earlier);
    model.expect_none();
}
