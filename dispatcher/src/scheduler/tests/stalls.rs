//! Ways in which one message could stall the others.

use std::time::Duration;

use ferrylog_storage::Status;

use super::model::Model;
use crate::scheduler::pending::WaitUntil;
use crate::types::{Batching, Failure, Idle};

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn a_message_with_no_key_that_always_hangs_takes_two_slots_and_no_more() {
    let mut model = Model::with_keys(&[""], |settings| settings);
    let mut hung = Vec::new();
    for _ in 0..40 {
        hung.extend(model.call());
        model.advance(MINUTE);
    }
    assert_eq!(hung.len(), 2);
    model.send(0, "healthy");
    assert_eq!(model.drain(), [1]);
    model.succeed(&hung[1]);
    assert_eq!(model.status(0), Status::Done);
}

#[test]
fn a_probe_does_not_wait_for_a_call_from_before_the_outage() {
    let mut model = Model::with_keys(&["a", "b", "c"], |settings| settings.timeout(60 * MINUTE));
    let (_long, refused) = (model.expect(0, 1), model.expect(1, 1));
    model.fail(&refused, Failure::unavailable("down"));
    model.expect_none();
    model.advance(MINUTE);
    assert!(model.call().is_some());
    model.expect_none();
}

#[test]
fn the_letters_of_one_key_do_not_use_up_the_limit_on_tracking() {
    let mut model = Model::with_keys(&["a"; 10], |settings| settings.max_tracked(8));
    while let Some(call) = model.call() {
        model.fail(&call, Failure::reject("bad"));
    }
    model.letters().into_iter().for_each(|letter| model.stored.borrow_mut().redrive(letter));
    model.expect(0, 1);
    model.expect_none();
    model.send(0, "healthy");
    model.expect(10, 1);
}

#[test]
fn the_timeout_of_a_batch_is_no_crash_for_those_behind_the_first_of_a_key() {
    let mut model = Model::batching(&["a", "a"], Batching::up_to(9), |settings| settings);
    model.expect_batch(&[0, 1]);
    model.advance(MINUTE);
    assert_eq!(model.status(1), Status::NEW);
}

#[test]
fn a_wait_ends_when_the_limit_on_messages_lets_nothing_more_start() {
    let mut model = Model::with_keys(&["a", "b"], |settings| settings.limit(1));
    let call = model.expect(0, 1);
    model.fail(&call, "no");
    model.expect_none();
    assert_eq!(model.idle(WaitUntil::Idle), Some(Idle { retrying: 1, delayed: 0, held: 1 }));
    assert_eq!(model.idle(WaitUntil::Drained), None);
}

#[test]
fn a_message_that_does_not_fit_a_batch_begins_the_next() {
    let mut model = Model::batching(&[], Batching::up_to(9).max_bytes(100), |settings| settings);
    for body_len in [1, 100] {
        model.send_delayed(0, "", MINUTE);
        model.stored.borrow_mut().queues[0].last_mut().unwrap().body_len = body_len;
    }
    model.expect_none();
    model.advance(MINUTE);
    for _ in 0..50 {
        model.send(0, "");
    }
    assert!(model.drain()[..5].contains(&1));
}

#[test]
fn a_pause_that_is_asked_for_outlasts_a_shorter_one_that_has_begun() {
    let mut model = Model::with_keys(&["a", "b"], |settings| settings);
    let (first, second) = (model.expect(0, 1), model.expect(1, 1));
    model.fail(&first, Failure::unavailable("down"));
    model.fail(&second, Failure::unavailable("down").retry_after(MINUTE));
    model.advance(MINUTE - Duration::from_millis(1));
    model.expect_none();
    model.advance(Duration::from_millis(1));
    assert!(model.call().is_some());
}
