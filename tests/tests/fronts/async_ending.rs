//! Ending a subscription whose async call is still running.

use std::sync::Arc;
use std::time::Duration;

use ferrylog::{Dispatcher, Error, Offset, Result, SubscriptionHandle};
use ferrylog_tests::{Fixture, GROUP, Inbox, PATIENCE};
use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use crate::{Traced, expect, on_tokio, pull, subscription};

/// A subscription whose call for `stuck` has started, and waits to be released. `never` is behind
/// it.
struct Stuck {
    fixture: Fixture,
    dispatcher: Dispatcher,
    handle: SubscriptionHandle,
    task: JoinHandle<Result<()>>,
    events: Inbox<String>,
    release: Arc<Notify>,
}

impl Stuck {
    async fn new() -> Self {
        let (fixture, events) = (Fixture::default(), Inbox::default());
        fixture.send(["k:stuck", "k:never"]);
        let (started, release) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
        let shared = (events.clone(), started.clone(), release.clone());
        let handler = move |delivery| {
            let (events, started, release) = shared.clone();
            async move {
                let _traced = Traced::new(&delivery, &events);
                started.notify_one();
                release.notified().await;
                Ok(())
            }
        };
        let dispatcher = Dispatcher::new(&fixture.store);
        let (handle, calls) = dispatcher.subscribe_async(subscription(), handler).unwrap();
        let task = tokio::spawn(calls);
        started.notified().await;
        assert_eq!(events.drain(), ["start stuck#1"]);
        Self { fixture, dispatcher, handle, task, events, release }
    }
}

#[track_caller]
fn assert_next_run_begins_with(fixture: &Fixture, expected: &str) {
    assert_eq!((fixture.stats(GROUP).in_flight, fixture.stats(GROUP).retrying), (0, 0));
    let (_dispatcher, receiver) = pull(fixture, subscription());
    expect(&receiver, expected).ack().unwrap();
}

#[test]
fn a_shutdown_lets_a_call_on_the_same_thread_finish_and_starts_no_other() {
    on_tokio(async {
        let Stuck { fixture, dispatcher, task, events, release, .. } = Stuck::new().await;
        // The call cannot see this before the shutdown has begun, and yielded the thread.
        release.notify_one();
        assert_eq!(dispatcher.shutdown_async(PATIENCE).await.unwrap().still_running, []);
        task.await.unwrap().unwrap();
        assert_eq!(events.drain(), ["drop stuck#1"]);
        assert_next_run_begins_with(&fixture, "never#1");
    });
}

#[test]
fn a_call_that_outlasts_a_shutdown_is_dropped_and_reported_and_costs_no_attempt() {
    on_tokio(async {
        let Stuck { fixture, dispatcher, task, events, .. } = Stuck::new().await;
        let running = dispatcher.shutdown_async(Duration::ZERO).await.unwrap().still_running;
        assert_eq!(
            running.iter().map(|call| (&*call.group, call.offset)).collect::<Vec<_>>(),
            [(GROUP, Offset(0))]
        );
        task.await.unwrap().unwrap();
        assert_eq!(events.drain(), ["drop stuck#1"]);
        assert_next_run_begins_with(&fixture, "stuck#1");
    });
}

#[test]
fn a_shutdown_that_has_been_polled_carries_on_when_it_is_dropped() {
    on_tokio(async {
        let Stuck { fixture, dispatcher, task, .. } = Stuck::new().await;
        dispatcher.shutdown_async(Duration::from_millis(1)).now_or_never();
        task.await.unwrap().unwrap();
        assert_next_run_begins_with(&fixture, "stuck#1");
    });
}

#[test]
fn dropping_the_future_drops_its_calls_and_unsubscribes_at_no_cost() {
    on_tokio(async {
        let stuck = Stuck::new().await;
        stuck.task.abort();
        assert!(stuck.task.await.unwrap_err().is_cancelled());
        assert_eq!(stuck.events.drain(), ["drop stuck#1"]);
        stuck.handle.wait_stopped(PATIENCE).unwrap();
        assert_next_run_begins_with(&stuck.fixture, "stuck#1");
    });
}

#[test]
fn dropping_a_future_that_was_never_polled_frees_the_group() {
    let fixture = Fixture::default();
    fixture.send(["m"]);
    let dispatcher = Dispatcher::new(&fixture.store);
    let (handle, calls) = dispatcher.subscribe_async(subscription(), |_| async { Ok(()) }).unwrap();
    drop(calls);
    handle.wait_stopped(PATIENCE).unwrap();
    assert_next_run_begins_with(&fixture, "m#1");
}

#[test]
fn the_future_returns_the_error_that_stopped_its_subscription() {
    on_tokio(async {
        let stuck = Stuck::new().await;
        stuck.fixture.store.close().unwrap();
        stuck.release.notify_one();
        assert!(matches!(stuck.task.await.unwrap(), Err(Error::Closed { what: "store" })));
    });
}
