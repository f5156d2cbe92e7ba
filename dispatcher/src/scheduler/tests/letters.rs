//! Dead letters, and the keys that they hold.

use std::time::Duration;

use ferrylog_storage::{QueueId, Status};

use super::model::Model;
use crate::scheduler::pending::WaitUntil;
use crate::scheduler::start::LONG_SEARCH;
use crate::types::{Batching, Failure, Idle, OnDead};

#[test]
fn a_dead_letter_holds_its_key_even_after_a_restart() {
    let mut model =
        Model::with_keys(&["a", "a", "b"], |settings| settings.max_attempts(1).workers(1));
    let call = model.expect(0, 1);
    model.fail(&call, "no");
    model.expect(2, 1);
    model.restart();
    let other = model.expect(2, 1);
    model.succeed(&other);
    model.expect_none();
    assert_eq!(model.idle(WaitUntil::Drained), Some(Idle { retrying: 0, held: 1, delayed: 0 }));
}

#[test]
fn a_rejection_or_the_choice_to_go_on_holds_nothing() {
    for (on_dead, attempts, failure) in
        [(OnDead::Hold, 16, Failure::reject("bad")), (OnDead::Continue, 1, "no".into())]
    {
        let mut model = Model::with_keys(&["a", "a"], |settings| {
            settings.max_attempts(attempts).on_dead(on_dead)
        });
        let call = model.expect(0, 1);
        model.fail(&call, failure);
        model.expect(1, 1);
        assert_eq!(model.status(0), Status::Dead);
    }
}

#[test]
fn letters_that_could_not_be_copied_stay_dead_and_keep_their_choice_to_hold() {
    let mut model = Model::with_keys(&["a", "b", "a", "b"], |settings| settings.max_attempts(1));
    let calls = [model.expect(0, 1), model.expect(1, 1)];
    for (call, failure) in calls.iter().zip([Failure::reject("bad"), "no".into()]) {
        model.fail(call, failure);
        let effect = model.scheduler.next_effect().unwrap();
        model.do_effect(effect, false);
    }
    model.restart();
    model.expect(2, 1);
    model.expect_none();
    // Nothing is left to hold the key once the message itself is dropped.
    model.stored.borrow_mut().lose(QueueId(0), 0..2);
    model.expect(3, 1);
}

#[test]
fn a_message_runs_alone_after_two_crashes_and_is_dead_after_five() {
    let mut model = Model::with_keys(&["a", "a"], |settings| settings);
    for is_suspect in [false, false, true, true, true] {
        assert_eq!(model.expect(0, 1).is_suspect, is_suspect);
        model.restart();
    }
    model.expect_none();
    assert_eq!((model.status(0), model.letters().len()), (Status::Dead, 1));
}

#[test]
fn a_redriven_letter_goes_before_the_messages_that_it_held() {
    let mut model = Model::with_keys(&["a", "a"], |settings| settings.max_attempts(1));
    for _ in 0..2 {
        let call = model.expect(0, 1);
        model.fail(&call, "no");
        model.expect_none();
        let letter = model.letters()[0];
        model.stored.borrow_mut().redrive(letter);
    }
    model.restart();
    assert_eq!(model.drain(), [0, 1]);
}

#[test]
fn a_letter_that_is_redriven_again_while_its_call_hangs_is_not_forgotten() {
    let mut model = Model::with_keys(&["a"], |settings| settings.max_attempts(1));
    let call = model.expect(0, 1);
    model.fail(&call, "no");
    model.expect_none();
    let letter = model.letters()[0];
    model.stored.borrow_mut().redrive(letter);
    let hung = model.expect(0, 1);
    model.advance(Duration::from_secs(60));
    // With no room for a new letter, it is the same one that stands again.
    let effect = model.scheduler.next_effect().unwrap();
    model.do_effect(effect, false);
    model.stored.borrow_mut().redrive(letter);
    model.expect_none();
    model.fail(&hung, "no");
    model.expect(0, 1);
}

/// Rejects the next calls, which are of these offsets.
fn reject(model: &mut Model, offsets: impl IntoIterator<Item = u64>) {
    for offset in offsets {
        let call = model.expect(offset, 1);
        model.fail(&call, Failure::reject("bad"));
    }
    let dead_letter = model.scheduler.next_effect().unwrap();
    model.do_effect(dead_letter, true);
}

fn redrive_all(model: &Model) {
    model.letters().into_iter().for_each(|letter| model.stored.borrow_mut().redrive(letter));
}

#[test]
fn redriven_letters_go_before_the_later_messages_of_their_key_that_wait() {
    for batching in [Batching::SINGLE, Batching::up_to(4).max_wait(Duration::ZERO)] {
        for is_gathered in [false, true] {
            let mut model = Model::with_keys(&["a"; 3], |settings| settings);
            reject(&mut model, 0..3);
            model.batching = batching;
            model.restart();
            (3..6).for_each(|_| _ = model.send(0, "a"));
            if is_gathered {
                model.scheduler.gather(LONG_SEARCH).unwrap();
            }
            redrive_all(&model);
            assert_eq!(model.drain(), [0, 1, 2, 3, 4, 5]);
        }
    }
}

#[test]
fn redriven_letters_go_before_a_later_message_that_waits_for_its_retry() {
    let mut model = Model::with_keys(&["a"; 2], |settings| settings);
    reject(&mut model, [0]);
    let call = model.expect(1, 1);
    model.fail(&call, "no");
    redrive_all(&model);
    model.expect_none();
    model.advance(Duration::from_secs(1));
    assert_eq!(model.drain(), [0, 1]);
}

#[test]
fn letters_come_back_in_the_order_of_their_sends_and_not_of_their_deaths() {
    let mut model = Model::with_keys(&["a"; 3], |settings| settings);
    reject(&mut model, 0..3);
    let first = model.letters()[0];
    model.stored.borrow_mut().redrive(first);
    reject(&mut model, [0]);
    redrive_all(&model);
    assert_eq!(model.drain(), [0, 1, 2]);
}

#[test]
fn a_letter_that_dies_again_holds_back_the_later_letters_of_its_key() {
    for max_tracked in [1, 1000] {
        let mut model = Model::with_keys(&["a"; 3], |settings| settings.max_tracked(max_tracked));
        reject(&mut model, 0..3);
        redrive_all(&model);
        let call = model.expect(0, 1);
        model.fail(&call, Failure::give_up("no"));
        model.expect_none();
        redrive_all(&model);
        assert_eq!(model.drain(), [0, 1, 2]);
    }
}
