//! Ending a subscription, in each way.

use std::thread;
use std::time::Duration;

use ferrylog::{
    Delivery, Dispatcher, Error, Failure, Message, Offset, Order, Producer, Store, Subscription,
};
use ferrylog_tests::{Fixture, Inbox, PATIENCE, TOPIC};

use crate::{GROUP, Watched, stuck_until, subscription};

#[test]
fn stopping_lets_running_calls_finish_and_starts_no_others() {
    let stop = |watched: Watched| {
        watched.handle.unsubscribe();
        Some(watched.dispatcher)
    };
    let drop_the_dispatcher = |_: Watched| None;
    for end in [stop, drop_the_dispatcher] {
        let (fixture, outcome) = (Fixture::default(), Inbox::default());
        fixture.send(["stuck", "never"]);
        let watched = Watched::new(&fixture, subscription().workers(1), stuck_until(&outcome));
        let (handle, calls) = (watched.handle.clone(), watched.calls.clone());
        assert_eq!(calls.take(), "stuck#1");
        let _dispatcher = end(watched);

        outcome.put(Ok(()));
        handle.wait_stopped(PATIENCE).unwrap();
        assert_eq!((calls.drain().len(), fixture.progress(GROUP).floor()), (0, Offset(1)));
    }
}

#[test]
fn a_call_that_outlasts_a_shutdown_is_reported_costs_nothing_and_keeps_its_group() {
    let (fixture, outcome) = (Fixture::default(), Inbox::default());
    fixture.send(["stuck"]);
    let watched = Watched::new(&fixture, subscription(), stuck_until(&outcome));
    watched.calls.take();
    let running = watched.dispatcher.shutdown(Duration::from_millis(1)).unwrap().still_running;
    assert_eq!(
        running.iter().map(|call| (&*call.group, call.offset)).collect::<Vec<_>>(),
        [(GROUP, Offset(0))]
    );
    assert_eq!((fixture.stats(GROUP).pending, fixture.stats(GROUP).in_flight), (1, 0));
    assert!(matches!(
        watched.dispatcher.subscribe(subscription(), |_| Ok(())),
        Err(Error::Closed { .. })
    ));

    let fixture = fixture.reopen();
    let refused = Dispatcher::new(&fixture.store).subscribe(subscription(), |_| Ok(()));
    assert!(matches!(refused, Err(Error::GroupInUse { .. })));
    outcome.put(Err("cancelled".into()));
    watched.handle.wait_stopped(PATIENCE).unwrap();
    assert_eq!(Watched::new(&fixture, subscription(), |_| Ok(())).calls.take(), "stuck#1");
}

#[test]
fn a_clean_shutdown_is_no_interruption() {
    let (mut fixture, outcome) = (Fixture::without_flusher(), Inbox::default());
    fixture.send(["stuck"]);
    // Five interruptions would make it a dead letter.
    for _ in 0..7 {
        let watched = Watched::new(&fixture, subscription(), stuck_until(&outcome));
        assert_eq!(watched.calls.take(), "stuck#1");
        assert_eq!(watched.dispatcher.shutdown(Duration::ZERO).unwrap().still_running.len(), 1);
        // As if the process had exited with the call still running.
        let next = fixture.after_crash(|_| {});
        assert_eq!((next.stats(GROUP).in_flight, next.stats(GROUP).dead), (0, 0));
        outcome.put(Ok(()));
        watched.handle.wait_stopped(PATIENCE).unwrap();
        fixture = next;
    }
}

#[test]
fn a_shutdown_cancels_what_it_stops_waiting_for() {
    let fixture = Fixture::default();
    fixture.send(["m"]);
    let watched = Watched::new(&fixture, subscription(), |delivery| {
        delivery.wait_cancelled(Duration::MAX);
        Err("cancelled".into())
    });
    watched.calls.take();
    watched.dispatcher.shutdown(Duration::ZERO).unwrap();
    watched.handle.wait_stopped(PATIENCE).unwrap();
    assert_eq!((fixture.stats(GROUP).pending, fixture.stats(GROUP).retrying), (1, 0));
}

#[test]
fn after_a_shutdown_nothing_but_the_dispatcher_holds_the_store() {
    let dir = tempfile::tempdir().unwrap();
    for _ in 0..50 {
        let store = Store::open(&dir).unwrap();
        let (dispatcher, producer) = (Dispatcher::new(&store), Producer::new(&store));
        producer.send(TOPIC, Message::new("m")).unwrap();
        dispatcher
            .subscribe(subscription(), move |_| {
                producer.send("audit", Message::new("m"))?;
                Ok(())
            })
            .unwrap();
        assert_eq!(dispatcher.shutdown(PATIENCE).unwrap().still_running, []);
    }
}

#[test]
fn a_limit_ends_the_subscription() {
    let fixture = Fixture::default();
    fixture.send(vec!["m"; 100]);
    for (limit, pending) in [(0, 100), (7, 93), (7, 86)] {
        let watched = Watched::new(&fixture, subscription().limit(limit), |_| Ok(()));
        watched.handle.wait_stopped(PATIENCE).unwrap();
        assert_eq!(
            (watched.calls.drain().len() as u64, fixture.stats(GROUP).pending),
            (limit, pending)
        );
    }
}

#[test]
fn closing_the_store_ends_its_subscriptions() {
    let fixture = Fixture::default();
    let on_a_topic = Watched::new(&fixture, subscription(), |_| Ok(()));
    let on_none_yet = Watched::new(&fixture, Subscription::new("later", GROUP), |_| Ok(()));
    fixture.store.close().unwrap();
    for watched in [on_a_topic, on_none_yet] {
        assert!(matches!(watched.handle.wait_stopped(PATIENCE), Err(Error::Closed { .. })));
    }
}

#[test]
fn closing_the_store_ends_a_subscription_that_is_held_and_watches_no_queue() {
    let fixture = Fixture::default();
    fixture.send(["dies", "held"]);
    let watched =
        Watched::new(&fixture, subscription().order(Order::Queue).max_attempts(1), |_| {
            Err("no".into())
        });
    watched.dispatcher.wait_drained(PATIENCE).unwrap();
    fixture.store.close().unwrap();
    assert!(matches!(watched.handle.wait_stopped(PATIENCE), Err(Error::Closed { .. })));
}

#[test]
fn a_stopped_subscription_is_not_called_drained_nor_waited_for() {
    let (fixture, outcome) = (Fixture::default(), Inbox::default());
    fixture.send(["k:stuck", "k:never"]);
    let watched = Watched::new(&fixture, subscription(), stuck_until(&outcome));
    watched.calls.take();
    let waiting = thread::spawn({
        let handle = watched.handle.clone();
        move || handle.wait_drained(PATIENCE)
    });
    watched.handle.unsubscribe();
    assert!(matches!(waiting.join().unwrap(), Err(Error::Closed { .. })));
    watched.dispatcher.wait_idle(PATIENCE).unwrap();
    outcome.put(Ok(()));
}

/// Runs a closure when the handler that owns it is dropped.
struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

fn owning<T: Send + Sync>(owned: T) -> impl Fn(&Delivery) -> Result<(), Failure> {
    move |_| {
        let _ = &owned;
        Ok(())
    }
}

#[test]
fn dropping_a_handler_may_use_the_dispatcher_or_panic() {
    let (fixture, refused) = (Fixture::default(), Inbox::default());
    let dispatcher = Dispatcher::new(&fixture.store);
    let first = dispatcher.subscribe(subscription(), owning(OnDrop(|| panic!("in drop")))).unwrap();
    let (owned, answer) = (dispatcher.clone(), refused.clone());
    thread::spawn(move || {
        let shuts_down = OnDrop(move || drop(owned.shutdown(PATIENCE)));
        answer.put(dispatcher.subscribe(subscription(), owning(shuts_down)).is_err());
    });
    assert!(refused.take());
    first.wait_stopped(PATIENCE).unwrap();
}

#[test]
fn a_hook_that_outlasts_a_shutdown_is_reported() {
    let (fixture, entered, release) = (Fixture::default(), Inbox::default(), Inbox::default());
    fixture.send(["m"]);
    let gates = (entered.clone(), release.clone());
    let subscription = subscription().on_failure(move |_| {
        gates.0.put(());
        gates.1.take()
    });
    let watched = Watched::new(&fixture, subscription, |_| Err("no".into()));
    entered.take();
    assert_eq!(watched.dispatcher.shutdown(Duration::ZERO).unwrap().still_running.len(), 1);
    release.put(());
}
