//! Dead letters that are redriven after a set time.

use ferrylog::{Failure, Subscription};
use ferrylog_tests::Inbox;

use crate::steps::{
    NONE, calls, calls_after_exactly, fail_the_bad, group, letters, on_manual_clock, restart,
};
use crate::{HOUR, MINUTE, Watched, stuck_until, subscription};

fn hourly(rounds: u32) -> Subscription {
    subscription().max_attempts(1).redrive_after(HOUR, rounds)
}

#[test]
fn a_letter_is_redriven_on_time_until_its_rounds_are_spent() {
    let (fixture, clock) = on_manual_clock();
    fixture.send(["k:bad", "k:held"]);
    let watched = Watched::new(&fixture, hourly(3), fail_the_bad);
    assert_eq!(calls(&watched), ["bad#1"]);
    for round in 1..=3 {
        assert_eq!(calls_after_exactly(HOUR, &clock, &watched), ["bad#1"]);
        assert_eq!(letters(&fixture)[0].rounds, round);
    }
    clock.advance(100 * HOUR);
    assert_eq!(calls(&watched), NONE);
    assert_eq!(letters(&fixture).len(), 1);
}

#[test]
fn each_letter_has_its_own_time_and_frees_its_key_when_it_succeeds() {
    let ((fixture, clock), outcomes) = (on_manual_clock(), Inbox::default());
    let watched = Watched::new(&fixture, hourly(1), stuck_until(&outcomes));
    for key in ["a", "b"] {
        outcomes.put(Err("no".into()));
        fixture.send([format!("{key}:stuck"), format!("{key}:held-{key}")]);
        assert_eq!(calls(&watched), ["stuck#1"]);
        clock.advance(20 * MINUTE);
    }
    for held in ["held-a#1", "held-b#1"] {
        outcomes.put(Ok(()));
        assert_eq!(calls_after_exactly(20 * MINUTE, &clock, &watched), ["stuck#1", held]);
    }
    assert_eq!(letters(&fixture).len(), 0);
}

#[test]
fn the_time_waited_and_the_rounds_spent_outlast_restarts() {
    let (mut fixture, clock) = on_manual_clock();
    fixture.send(["bad"]);
    let mut watched = Watched::new(&fixture, hourly(2), fail_the_bad);
    assert_eq!(calls(&watched), ["bad#1"]);
    for expected in [&["bad#1"][..], &["bad#1"], &[]] {
        fixture = restart(fixture, watched);
        clock.advance(40 * MINUTE);
        watched = Watched::new(&fixture, hourly(2), fail_the_bad);
        assert_eq!(calls_after_exactly(20 * MINUTE, &clock, &watched), expected);
    }
}

#[test]
fn a_letter_whose_time_came_while_unsubscribed_is_redriven_at_the_start() {
    let (fixture, clock) = on_manual_clock();
    fixture.send(["bad"]);
    let watched = Watched::new(&fixture, hourly(1), fail_the_bad);
    assert_eq!(calls(&watched), ["bad#1"]);
    let fixture = restart(fixture, watched);
    clock.advance(2 * HOUR);
    assert_eq!(calls(&Watched::new(&fixture, hourly(1), |_| Ok(()))), ["bad#1"]);
}

#[test]
fn a_rejected_letter_is_left_alone_unless_it_is_redriven_by_hand() {
    let (fixture, clock) = on_manual_clock();
    fixture.send(["malformed", "bad"]);
    let watched = Watched::new(&fixture, hourly(1), |delivery| match delivery.body() {
        b"malformed" => Err(Failure::reject("never")),
        _ => Err("not now".into()),
    });
    assert_eq!(calls(&watched).len(), 2);
    assert_eq!(calls_after_exactly(HOUR, &clock, &watched), ["bad#1"]);
    assert_eq!(group(&fixture).redrive(|letter| letter.verdict.is_final).unwrap(), 1);
    assert_eq!(calls(&watched), ["malformed#1"]);
}
