//! A call that succeeds after its timeout, wherever its message has got to by then.

use std::time::Duration;

use ferrylog_storage::Status;

use super::model::{Call, Model, TIMEOUT};
use crate::scheduler::pending::WaitUntil;
use crate::scheduler::start::LONG_SEARCH;
use crate::types::{Backoff, Batching, Failure, Idle};

const BACKOFF: Duration = Duration::from_secs(1);

/// A message with no key, whose first call has timed out and whose second attempt is due.
fn overrun(max_attempts: u32) -> (Model, Call) {
    let mut model = Model::with_keys(&[""], |settings| {
        settings.backoff(Backoff::fixed(BACKOFF)).max_attempts(max_attempts)
    });
    let slow = model.expect(0, 1);
    model.advance(TIMEOUT);
    model.expect_none();
    model.advance(BACKOFF);
    (model, slow)
}

#[track_caller]
fn assert_is_over(model: &mut Model) {
    model.expect_none();
    assert!(model.status(0).is_finished());
    assert_eq!(model.letters(), []);
    assert_eq!(model.idle(WaitUntil::Drained), Some(Idle::default()));
    assert_eq!(model.scheduler.calls.counts().finished, 1);
}

#[test]
fn it_finishes_the_message_beside_a_second_call_whose_end_then_changes_nothing() {
    for second_ends_with in [Ok(()), Err("no")] {
        let (mut model, slow) = overrun(2);
        let second = model.expect(0, 2);
        model.succeed(&slow);
        assert_eq!(model.status(0), Status::Done);
        model.advance(TIMEOUT);
        assert!(!model.scheduler.has_effect(), "the second call's timeout is reported");
        model.scheduler.returned(second.token, |_| Ok(second_ends_with?)).unwrap();
        assert_is_over(&mut model);
    }
}

#[test]
fn it_calls_off_an_attempt_that_is_gathered_or_on_a_later_timer() {
    let (mut model, slow) = overrun(16);
    model.scheduler.gather(LONG_SEARCH).unwrap();
    model.succeed(&slow);
    assert_is_over(&mut model);

    let (mut model, slow) = overrun(16);
    let second = model.expect(0, 2);
    model.fail(&second, "no");
    model.expect_none();
    model.succeed(&slow);
    assert_is_over(&mut model);
}

#[test]
fn it_removes_the_letter_that_a_later_attempt_made_or_is_making() {
    for (is_written_first, has_room) in [(true, true), (true, false), (false, true), (false, false)]
    {
        let (mut model, slow) = overrun(2);
        let second = model.expect(0, 2);
        model.fail(&second, "no");
        let dead_letter = model.scheduler.next_effect().unwrap();
        if !is_written_first {
            model.succeed(&slow);
        }
        model.do_effect(dead_letter, has_room);
        model.succeed(&slow);
        assert_is_over(&mut model);
    }
}

#[test]
fn it_removes_a_letter_that_was_redriven_and_died_again() {
    let (mut model, slow) = overrun(2);
    for attempt in [2, 1] {
        let call = model.expect(0, attempt);
        model.fail(&call, Failure::give_up("no"));
        model.expect_none();
        if attempt == 2 {
            let letter = model.letters()[0];
            model.stored.borrow_mut().redrive(letter);
        }
    }
    model.succeed(&slow);
    model.expect_none();
    assert_eq!(model.letters(), []);
}

#[test]
fn a_batch_whose_first_message_died_of_the_timeout_is_finished_whole() {
    let mut model =
        Model::batching(&["a"; 4], Batching::up_to(3), |settings| settings.max_attempts(1));
    let slow = model.expect_batch(&[0, 1, 2]);
    model.advance(TIMEOUT);
    model.expect_none();
    model.succeed(&slow);
    assert_eq!(model.drain(), [3]);
    assert_eq!((model.letters(), model.scheduler.calls.counts().finished), (Vec::new(), 4));
}
