//! A group whose handler fails some messages, and a check of what it was given.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferrylog::{
    Backoff, Delivery, Dispatcher, Failure, Idle, Offset, OnDead, QueueId, Store, Subscription,
};
use ferrylog_tests::{PATIENCE, TOPIC};

use crate::backlog::{Backlog, read_only};

const GROUP: &str = "billing";
const MAX_ATTEMPTS: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Succeeds,
    FailsOnce,
    FailsAlways,
    IsRejected,
}

impl Fate {
    fn of(offset: Offset) -> Self {
        match offset.0 % 1000 {
            5 => Self::FailsAlways,
            505 => Self::IsRejected,
            rest if rest % 50 == 3 => Self::FailsOnce,
            _ => Self::Succeeds,
        }
    }

    fn attempts(self) -> u32 {
        match self {
            Self::Succeeds | Self::IsRejected => 1,
            Self::FailsOnce => 2,
            Self::FailsAlways => MAX_ATTEMPTS,
        }
    }
}

#[derive(Default)]
struct Seen {
    messages: Backlog,
    attempts: BTreeMap<(QueueId, Offset), Vec<u32>>,
}

pub struct Consumer {
    dispatcher: Dispatcher,
    seen: Arc<Mutex<Seen>>,
}

impl Consumer {
    pub fn start(store: &Store) -> Self {
        let (dispatcher, seen) = (Dispatcher::new(store), Arc::<Mutex<Seen>>::default());
        let subscription = Subscription::new(TOPIC, GROUP)
            .backoff(Backoff::exponential(Duration::from_millis(1), Duration::from_millis(2)))
            .max_attempts(MAX_ATTEMPTS)
            .on_dead(OnDead::Continue)
            .timeout(Duration::MAX);
        let shared = seen.clone();
        dispatcher.subscribe(subscription, move |delivery| handle(&shared, delivery)).unwrap();
        Self { dispatcher, seen }
    }

    /// Drains the topic. It must have been given exactly `expected`, with no call repeated.
    #[track_caller]
    pub fn finish(self, expected: &Backlog) {
        assert_eq!(self.dispatcher.wait_drained(PATIENCE).unwrap(), Idle::default());
        self.dispatcher.shutdown(PATIENCE).unwrap();
        let seen = self.seen.lock().unwrap();
        seen.messages.assert_is(expected);
        for (place, attempts) in &seen.attempts {
            assert_eq!(*attempts, Vec::from_iter(1..=Fate::of(place.1).attempts()), "{place:?}");
        }
    }
}

fn handle(seen: &Mutex<Seen>, delivery: &Delivery) -> Result<(), Failure> {
    let (mut seen, place) = (seen.lock().unwrap(), (delivery.queue(), delivery.offset()));
    if !seen.attempts.contains_key(&place) {
        seen.messages.add(delivery.queue(), delivery);
    }
    seen.attempts.entry(place).or_default().push(delivery.attempt());
    match (Fate::of(delivery.offset()), delivery.attempt()) {
        (Fate::FailsOnce, 1) | (Fate::FailsAlways, _) => Err("as planned".into()),
        (Fate::IsRejected, _) => Err(Failure::reject("as planned")),
        _ => Ok(()),
    }
}

/// Closes the store, and checks in its files that the group has finished all that was ever sent,
/// and has each dead letter once.
#[track_caller]
pub fn close_with_all_finished(store: Store) {
    store.close().unwrap();
    let stats = read_only(store.path()).topic(TOPIC).unwrap().stats().unwrap();
    let offsets = stats.queues.iter().flat_map(|queue| (0..queue.end.0).map(Offset));
    let dead = offsets.filter(|&at| matches!(Fate::of(at), Fate::FailsAlways | Fate::IsRejected));
    let group = stats.groups.iter().find(|group| group.name == GROUP).unwrap();
    assert_eq!((group.pending, group.lost, group.dead), (0, 0, dead.count() as u64));
}
