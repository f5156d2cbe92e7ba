//! Successes that have sends, and what follows from each result of their commit.

use std::time::Duration;

use ferrylog_storage::{QueueId, Status};

use super::model::{Call, Model, TIMEOUT};
use super::rounds::{self, attach};
use crate::scheduler::pending::WaitUntil;
use crate::types::{Backoff, Batching, Failure, Idle};

const NONE: [&str; 0] = [];

fn forward(model: &mut Model, call: &Call) {
    attach(model, call);
    model.succeed(call);
}

/// Writes and ends the next round, with no room from this offset on. Returns what it has stored.
fn commit_before(model: &mut Model, full_at: u64) -> Vec<String> {
    let (round, mut stored) = (model.scheduler.begin_round().unwrap(), Vec::new());
    let results = rounds::write(
        model,
        &round,
        |it| (it.place.offset.0 >= full_at).then(|| Failure::unavailable("full")),
        |it| stored.extend(rounds::bodies(it)),
    );
    rounds::end(model, results);
    stored
}

fn commit(model: &mut Model) -> Vec<String> {
    commit_before(model, u64::MAX)
}

#[test]
fn the_key_stays_held_until_the_commit_and_the_one_worker_goes_on() {
    let mut model = Model::with_keys(&["a", "a", "b", "c"], |it| it.workers(1).stand_ins(0));
    for offset in [0, 2, 3] {
        let call = model.expect(offset, 1);
        forward(&mut model, &call);
    }
    model.expect_none();
    assert_eq!(model.idle(WaitUntil::Idle), None);
    assert!(!model.scheduler.is_quiet());
    assert_eq!(commit(&mut model), ["0#1", "2#1", "3#1"]);
    assert_eq!(model.drain(), [1]);
    assert_eq!(model.idle(WaitUntil::Drained), Some(Idle::default()));
}

#[test]
fn no_call_starts_while_too_many_messages_await_their_commit() {
    let mut model = Model::with_keys(&[""; 5000], |settings| settings);
    while let Some(call) = model.call() {
        forward(&mut model, &call);
    }
    assert_eq!(commit(&mut model).len(), 4096);
    model.expect(4096, 1);
}

#[test]
fn a_message_that_awaits_its_commit_counts_against_the_limit() {
    let mut model = Model::with_keys(&["", ""], |settings| settings.limit(1));
    let call = model.expect(0, 1);
    forward(&mut model, &call);
    model.expect_none();
    assert!(!model.scheduler.has_reached_limit());
    commit(&mut model);
    assert!(model.scheduler.has_reached_limit());
}

#[test]
fn a_crash_before_the_commit_is_not_held_against_the_message() {
    let mut model = Model::with_keys(&["a"], |settings| settings);
    for _ in 0..10 {
        let call = model.expect(0, 1);
        assert!(!call.is_suspect);
        forward(&mut model, &call);
        model.restart();
    }
}

#[test]
fn a_full_topic_costs_no_attempt_and_its_probes_back_off_until_one_is_committed() {
    let backoff = Backoff::exponential(Duration::from_secs(1), Duration::from_secs(3600));
    let mut model = Model::with_keys(&["a", "b"], |it| it.max_attempts(1).backoff(backoff));
    for probes in 1..5 {
        let call = model.call().unwrap();
        assert_eq!(call.offers[0].attempt, 1);
        forward(&mut model, &call);
        if probes > 1 {
            model.expect_none();
        }
        assert_eq!(commit_before(&mut model, 0), NONE);
        model.expect_none();
        let (pauses, left) = model.scheduler.pace.outage_at(model.now());
        assert_eq!(pauses, probes);
        model.advance(left);
    }
    let call = model.call().unwrap();
    forward(&mut model, &call);
    assert_eq!(commit(&mut model).len(), 1);
    assert!(!model.scheduler.pace.is_in_outage());
}

#[test]
fn in_a_batch_nothing_of_a_key_is_finished_or_failed_ahead_of_an_earlier_commit() {
    let mut model = Model::batching(&["a"; 4], Batching::up_to(4), |it| it.max_attempts(1));
    let call = model.expect_batch(&[0, 1, 2, 3]);
    model.scheduler.attach(call.token, vec![rounds::sends_of("only".into())]);
    let answer = |index| if index == 2 { Err(Failure::reject("bad")) } else { Ok(()) };
    model.scheduler.returned(call.token, answer).unwrap();
    model.expect_none();
    assert!((0..4).all(|offset| !model.status(offset).is_finished()));
    assert_eq!(commit(&mut model), ["only"]);
    model.expect_batch(&[3]);
    assert_eq!([0, 1, 2].map(|at| model.status(at)), [Status::Done, Status::Done, Status::Dead]);
}

#[test]
fn in_a_batch_those_behind_a_refused_message_come_again_after_it() {
    let mut model = Model::batching(&["a"; 3], Batching::up_to(3), |settings| settings);
    let call = model.expect_batch(&[0, 1, 2]);
    forward(&mut model, &call);
    assert_eq!(commit_before(&mut model, 1), ["0#1"]);
    model.expect_none();
    model.advance(Duration::from_secs(1));
    let call = model.expect_batch(&[1, 2]);
    forward(&mut model, &call);
    assert_eq!(commit(&mut model), ["1#1", "2#1"]);
}

#[test]
fn of_two_attempts_only_the_first_success_is_committed() {
    for (slow_is_first, expected) in [(true, "0#1"), (false, "0#2")] {
        let mut model = Model::with_keys(&[""], |it| it.backoff(Backoff::fixed(Duration::ZERO)));
        let slow = model.expect(0, 1);
        model.advance(TIMEOUT);
        let second = model.expect(0, 2);
        for call in if slow_is_first { [&slow, &second] } else { [&second, &slow] } {
            forward(&mut model, call);
        }
        assert_eq!(commit(&mut model), [expected]);
        assert_eq!(model.idle(WaitUntil::Drained), Some(Idle::default()));
    }
}

#[test]
fn a_late_success_removes_the_dead_letter_only_with_its_sends() {
    for (full_at, letters, next) in [(u64::MAX, 0, vec![1]), (0, 1, vec![])] {
        let mut model = Model::with_keys(&["a", "a"], |settings| settings.max_attempts(1));
        let slow = model.expect(0, 1);
        model.advance(TIMEOUT);
        model.expect_none();
        forward(&mut model, &slow);
        assert_eq!(commit_before(&mut model, full_at).len(), 1 - letters);
        assert_eq!((model.drain(), model.letters().len()), (next, letters));
    }
}

#[test]
fn a_message_that_is_dropped_during_its_call_sends_nothing_and_frees_its_key() {
    let mut model = Model::with_keys(&["a", "a"], |settings| settings);
    let call = model.expect(0, 1);
    model.stored.borrow_mut().lose(QueueId(0), 0..1);
    forward(&mut model, &call);
    assert_eq!(commit(&mut model), NONE);
    assert_eq!(model.drain(), [1]);
}

#[test]
fn a_success_after_one_that_was_refused_sends_nothing_and_the_message_comes_again() {
    let mut model = Model::with_keys(&[""], |it| it.backoff(Backoff::fixed(Duration::ZERO)));
    let slow = model.expect(0, 1);
    model.advance(TIMEOUT);
    let second = model.expect(0, 2);
    forward(&mut model, &slow);
    assert_eq!(commit_before(&mut model, 0), NONE);
    forward(&mut model, &second);
    assert!(model.scheduler.begin_round().is_none());
    model.advance(Duration::from_secs(1));
    assert_eq!(model.drain(), [0]);
}
