//! Brokers and name servers that panic, or say what cannot be right.

use std::sync::Arc;

use ferrylog::broker::{Answer, Broker, Holder, Lookup, Request, Route};
use ferrylog::{Error, Result, Store};
use ferrylog_tests::TOPIC;

use crate::cluster::Cluster;
use crate::{assert_unavailable, keyless, patient};

type Garble = fn(&mut Vec<Answer>);

/// Stores what it is sent, and then spoils its answers.
struct Garbling(Store, Garble);

impl Broker for Garbling {
    fn queue_count(&self, lookup: &Lookup) -> Result<u32> {
        self.0.queue_count(lookup)
    }

    fn send(&self, request: &Request) -> Result<Vec<Answer>> {
        let mut answers = self.0.send(request)?;
        self.1(&mut answers);
        Ok(answers)
    }
}

const GARBLES: [(Garble, &str); 5] = [
    (|answers| answers.clear(), "do not match"),
    (|answers| answers.extend_from_within(..), "do not match"),
    (|answers| answers[0].as_mut().unwrap().clear(), "do not match"),
    (|answers| answers[0].as_mut().unwrap().extend_from_within(..), "do not match"),
    (|_| panic!("out of order"), "out of order"),
];

fn garbling_a(cluster: &Cluster, garble: Garble) -> Holder {
    Holder::new("a".parse().unwrap(), Arc::new(Garbling(cluster["a"].store.clone(), garble)), 1)
}

/// Each with what its error says.
fn bad_routes(cluster: &Cluster) -> [(Route, &'static str); 4] {
    let store = Arc::new(cluster["a"].store.clone());
    let with_queues = |queues| Holder::new("z".parse().unwrap(), store.clone(), queues);
    [
        (Route::new([]), "no broker"),
        (Route::new(["a", "b", "a"].map(|name| cluster.holder(name))), "twice"),
        (Route::new([cluster.holder("a"), with_queues(0)]), "number of queues"),
        (Route::new([cluster.holder("a"), with_queues(u32::MAX)]), "number of queues"),
    ]
}

#[test]
fn a_route_that_makes_no_sense_is_an_error() {
    let cluster = Cluster::new(&[1, 1]);
    for (route, complaint) in bad_routes(&cluster) {
        cluster.directory.set(Ok(route));
        assert_unavailable(cluster.send(TOPIC, keyless()), complaint);
    }
    assert_eq!(cluster.calls(), [0, 0]);
}

#[test]
fn a_route_that_makes_no_sense_does_not_replace_a_good_one() {
    let cluster = Cluster::new(&[1, 1]);
    let keys = cluster.places_of_keys();
    for (route, _) in bad_routes(&cluster) {
        cluster.directory.set(Ok(route));
        cluster.refresh();
        assert_eq!((&*cluster.spread(4), &cluster.places_of_keys()), ("aabb", &keys));
    }
}

#[test]
fn a_name_server_that_panics_is_one_that_is_down() {
    let cluster = Cluster::new(&[1]);
    cluster.directory.set_with(|_| panic!("out of order"));
    assert_unavailable(cluster.send(TOPIC, keyless()), "out of order");
    cluster.route([cluster.holder("a")]);
    assert_eq!(cluster.spread(1), "a");
    cluster.directory.set_with(|_| panic!("out of order"));
    cluster.refresh();
    assert_eq!(cluster.spread(1), "a");
}

#[test]
fn a_panic_or_a_wrong_number_of_answers_leaves_the_outcome_unknown() {
    for (garble, complaint) in GARBLES {
        let cluster = Cluster::with(&[1], patient().retries(0));
        cluster.route([garbling_a(&cluster, garble)]);
        // Twice, since the first must not leave the broker taken.
        for _ in 0..2 {
            match cluster.send(TOPIC, keyless()) {
                Err(Error::OutcomeUnknown { cause }) => assert_unavailable(Err(*cause), complaint),
                sent => panic!("{sent:?}"),
            }
        }
        assert_eq!(cluster.stored("a"), [2]);
    }
}

#[test]
fn a_broker_that_panics_or_garbles_is_steered_round() {
    for (garble, _) in GARBLES {
        let cluster = Cluster::new(&[1, 1]);
        cluster.route([garbling_a(&cluster, garble), cluster.holder("b")]);
        assert_eq!((&*cluster.spread(6), cluster.stats("a").failures), ("bbbbbb", 1));
    }
}
