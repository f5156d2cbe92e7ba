//! A key's next message, leased behind a lease that is still out.

use ferrylog_net::Access;
use ferrylog_net::api::{Fail, FailureKind, LeaseToken, Leased};
use ferrylog_tests::{GROUP, TOPIC, until};

use crate::{HOUR, SECOND, Served, labels, receive};

fn behind(served: &Served, lease: LeaseToken) -> Vec<Leased> {
    let mut request = receive();
    (request.limit, request.behind) = (Some(1), Some(lease));
    served.client.receive(TOPIC, GROUP, &request).unwrap().messages
}

/// Three messages of one key, of which the first two are leased.
fn two_leases() -> (Served, LeaseToken, LeaseToken) {
    let served = Served::holding(["k:a", "k:b", "k:c"]);
    let first = served.expect("a#1");
    let successors = behind(&served, first);
    assert_eq!(labels(&successors), ["b#1"]);
    (served, first, successors[0].lease)
}

fn ack(served: &Served, lease: LeaseToken) -> bool {
    served.client.ack(TOPIC, GROUP, &[lease]).unwrap().expired.is_empty()
}

fn fail(served: &Served, lease: LeaseToken, kind: FailureKind) {
    let mut fail = Fail::new(vec![lease], &"no".into());
    fail.kind = kind;
    served.client.fail(TOPIC, GROUP, &fail).unwrap();
}

#[track_caller]
fn assert_then_come(served: &Served, expected: &[&str]) {
    expected.iter().for_each(|label| assert!(ack(served, served.expect(label))));
    assert_eq!(served.fixture.stats(GROUP).pending, 0);
}

#[test]
fn the_key_passes_to_the_successor_and_to_nobody_else() {
    let (served, first, second) = two_leases();
    assert!(behind(&served, first).is_empty() && behind(&served, second).is_empty());
    assert!(ack(&served, first) && served.available().is_empty());
    assert!(ack(&served, second));
    assert_then_come(&served, &["c#1"]);
}

#[test]
fn a_successor_counts_for_nothing_if_the_lease_before_it_fails_expires_or_is_released() {
    for (kind, again) in
        [(Some(FailureKind::Error), "a#2"), (None, "a#2"), (Some(FailureKind::Release), "a#1")]
    {
        let (served, first, second) = two_leases();
        served.client.extend(TOPIC, GROUP, &[second], HOUR).unwrap();
        match kind {
            Some(kind) => fail(&served, first, kind),
            None => served.clock.advance(60 * SECOND),
        }
        assert!(ack(&served, served.expect(again)));
        assert_then_come(&served, &["b#1", "c#1"]);
        assert!(!ack(&served, second));
        assert_eq!(served.fixture.stats(GROUP).pending, 0);
    }
}

#[test]
fn a_successor_that_ends_first_comes_again_at_no_cost() {
    let endings: [fn(&Served, LeaseToken); 3] = [
        |served, second| assert!(!ack(served, second)),
        |served, second| fail(served, second, FailureKind::Reject),
        |served, _| {
            served.clock.advance(60 * SECOND);
            until(|| served.fixture.stats(GROUP).in_flight == 1);
        },
    ];
    for end in endings {
        let (served, first, second) = two_leases();
        served.client.extend(TOPIC, GROUP, &[first], HOUR).unwrap();
        end(&served, second);
        assert!(served.available().is_empty() && ack(&served, first));
        assert_then_come(&served, &["b#1", "c#1"]);
    }
}

#[test]
fn a_dead_letter_holds_back_the_successor_of_its_lease() {
    let (served, first, second) = two_leases();
    fail(&served, first, FailureKind::GiveUp);
    assert!(!ack(&served, second) && served.available().is_empty());

    served.client.redrive(TOPIC, GROUP, &Default::default()).unwrap();
    let letter = served.expect("a#1");
    let successors = behind(&served, letter);
    assert_eq!(labels(&successors), ["b#1"]);
    assert!(ack(&served, letter) && ack(&served, successors[0].lease));
    assert_then_come(&served, &["c#1"]);
}
