//! Calls with several messages.

use std::time::Duration;

use ferrylog_storage::Status;

use super::model::Model;
use crate::types::{Batching, Order};

#[test]
fn those_of_a_key_after_a_failed_one_come_again_at_no_cost() {
    let mut model =
        Model::batching(&["a", "b", "a", "a", "b"], Batching::up_to(9), |settings| settings);
    let call = model.expect_batch(&[0, 1, 2, 3, 4]);
    model
        .scheduler
        .returned(call.token, |index| if index == 2 { Err("no".into()) } else { Ok(()) })
        .unwrap();
    model.expect_none();
    model.advance(Duration::from_secs(1));
    let again = model.expect_batch(&[2, 3]);
    assert_eq!([again.offers[0].attempt, again.offers[1].attempt], [2, 1]);
}

#[test]
fn a_batch_goes_when_it_is_full_by_count_or_bytes_or_has_waited() {
    let batching = Batching::up_to(3).max_wait(Duration::from_secs(1));
    let mut model = Model::batching(&[""; 4], batching, |settings| settings);
    model.expect_batch(&[0, 1, 2]);
    model.expect_none();
    model.advance(Duration::from_millis(999));
    model.send(0, "");
    model.expect_none();
    assert_eq!(model.status(3), Status::NEW, "it was marked before its call");
    model.advance(Duration::from_millis(1));
    model.expect_batch(&[3, 4]);

    // The bodies take 1, 2, 3, 1 and 2 bytes.
    let mut model = Model::batching(&[""; 5], Batching::up_to(9).max_bytes(5), |settings| settings);
    model.expect_batch(&[0, 1]);
    model.expect_batch(&[2, 3]);
}

#[test]
fn an_ordered_queue_fills_a_batch_and_has_one_at_a_time() {
    let mut model =
        Model::batching(&["a", "b", "", "c", "d", "e", "f"], Batching::up_to(3), |settings| {
            settings.order(Order::Queue)
        });
    let first = model.expect_batch(&[0, 1, 2]);
    model.expect_none();
    model.succeed(&first);
    model.expect_batch(&[3, 4, 5]);
}

#[test]
fn a_late_success_finishes_the_whole_batch() {
    let mut model = Model::batching(&["a", "a", "b"], Batching::up_to(9), |settings| settings);
    let slow = model.expect_batch(&[0, 1, 2]);
    model.advance(Duration::from_secs(60));
    model.expect_none();
    model.succeed(&slow);
    assert!((0..3).all(|offset| model.status(offset).is_finished()));
}

#[test]
fn after_two_crashes_each_message_of_a_batch_goes_alone() {
    let mut model = Model::batching(&["a", "a", "b"], Batching::up_to(9), |settings| settings);
    for _ in 0..2 {
        assert!(!model.expect_batch(&[0, 1, 2]).is_suspect);
        model.restart();
    }
    for _ in 0..3 {
        let call = model.call().unwrap();
        assert!(call.is_suspect && call.offers.len() == 1);
        model.succeed(&call);
    }
}
