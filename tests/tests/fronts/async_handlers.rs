//! Async handlers and waits, on several kinds of runtime.

use std::cell::RefCell;
use std::future::{pending, ready};
use std::pin::pin;
use std::rc::Rc;
use std::thread;

use ferrylog::{
    Backoff, Delivery, Dispatcher, Durability, Failure, Idle, Message, Subscription, TopicOptions,
};
use ferrylog_tests::{Fixture, GROUP, Inbox, PATIENCE, TOPIC, unsynced};
use futures_util::FutureExt;
use futures_util::future::join;
use tokio::sync::Barrier;

use crate::{HOUR, SECOND, available, label, on_tokio, pull, subscription, with_clock};

#[test]
fn a_thousand_calls_are_in_flight_at_once_on_one_thread() {
    on_tokio(async {
        let (fixture, all_in) = (Fixture::default(), &Barrier::new(1000));
        fixture.send((0..1000).map(|key| format!("{key}:m")));
        let (dispatcher, home) = (Dispatcher::new(&fixture.store), thread::current().id());
        let subscription = subscription().workers(1000).max_attempts(1).limit(1000);
        let handler = |_| async move {
            all_in.wait().await;
            assert_eq!(thread::current().id(), home);
            Ok(())
        };
        dispatcher.subscribe_async(subscription, handler).unwrap().1.await.unwrap();
        assert_eq!((fixture.stats(GROUP).pending, fixture.stats(GROUP).dead), (0, 0));
    });
}

#[test]
fn a_panic_in_making_or_polling_a_call_is_a_failed_attempt() {
    on_tokio(async {
        let (fixture, reasons) = (Fixture::default(), Inbox::default());
        fixture.send(["m"]);
        let (dispatcher, noted) = (Dispatcher::new(&fixture.store), reasons.clone());
        let subscription =
            subscription().limit(1).on_failure(move |failed| noted.put(failed.reason.clone()));
        let handler = |delivery: Delivery| {
            assert!(delivery.attempt() != 1, "in making it");
            async move {
                tokio::task::yield_now().await;
                assert!(delivery.attempt() != 2, "in polling it");
                Ok(())
            }
        };
        dispatcher.subscribe_async(subscription, handler).unwrap().1.await.unwrap();
        assert_eq!(reasons.drain(), ["panicked: in making it", "panicked: in polling it"]);
        assert_eq!((fixture.stats(GROUP).pending, fixture.stats(GROUP).dead), (0, 0));
    });
}

#[test]
fn a_panic_in_dropping_a_call_that_timed_out_does_not_end_the_subscription() {
    struct PanicsWhenDropped;
    impl Drop for PanicsWhenDropped {
        fn drop(&mut self) {
            panic!("in drop");
        }
    }
    on_tokio(async {
        let (fixture, clock) = with_clock();
        fixture.send(["k:m"]);
        let (dispatcher, clock) = (Dispatcher::new(&fixture.store), &clock);
        let handler = |delivery: Delivery| async move {
            if delivery.attempt() == 1 {
                let _guard = PanicsWhenDropped;
                clock.advance(SECOND);
                pending::<()>().await;
            }
            Ok(())
        };
        let subscription = subscription().timeout(SECOND).limit(1);
        dispatcher.subscribe_async(subscription, handler).unwrap().1.await.unwrap();
        assert_eq!(fixture.stats(GROUP).pending, 0);
    });
}

#[test]
fn an_async_wait_for_idle_leaves_a_retry_and_one_for_drained_does_not() {
    on_tokio(async {
        let (fixture, clock) = with_clock();
        fixture.send(["k:fails", "k:behind", "other:free"]);
        let dispatcher = Dispatcher::new(&fixture.store);
        let handler = |delivery| async move {
            if label(&delivery) == "fails#1" { Err("once".into()) } else { Ok(()) }
        };
        let subscription = subscription().backoff(Backoff::fixed(HOUR));
        let (handle, calls) = dispatcher.subscribe_async(subscription, handler).unwrap();
        tokio::spawn(calls);

        let idle = dispatcher.wait_idle_async().await.unwrap();
        assert_eq!((idle.retrying, idle.held, fixture.stats(GROUP).pending), (1, 1, 2));
        assert_eq!(handle.wait_idle_async().await.unwrap(), idle);
        assert!(handle.wait_drained_async().now_or_never().is_none());
        let mut drained = pin!(dispatcher.wait_drained_async());
        assert!(drained.as_mut().now_or_never().is_none());

        clock.advance(HOUR);
        assert_eq!((drained.await.unwrap(), fixture.stats(GROUP).pending), (Idle::default(), 0));
    });
}

#[test]
fn an_async_flush_makes_a_deferred_send_durable_and_so_deliverable() {
    on_tokio(async {
        let fixture = Fixture::still(TopicOptions::new().durability(Durability::Sync));
        let (_dispatcher, receiver) = pull(&fixture, subscription());
        fixture.queue().append_deferred(Message::new("m")).unwrap();
        assert_eq!(available(&receiver).len(), 0);
        fixture.store.flush_async().await.unwrap();
        assert_eq!(available(&receiver).len(), 1);
    });
}

#[test]
fn an_async_wait_covers_a_deferred_send_that_is_not_yet_durable() {
    on_tokio(async {
        let fixture = Fixture::still(TopicOptions::new().durability(Durability::Sync));
        let (dispatcher, calls) = (Dispatcher::new(&fixture.store), Inbox::default());
        let noted = calls.clone();
        let handler = move |delivery| {
            noted.put(label(&delivery));
            ready(Ok(()))
        };
        tokio::spawn(dispatcher.subscribe_async(subscription(), handler).unwrap().1);
        fixture.queue().append_deferred(Message::new("m")).unwrap();
        dispatcher.wait_idle_async().await.unwrap();
        assert_eq!(calls.drain(), ["m#1"]);
    });
}

#[test]
fn a_handler_need_not_be_send() {
    on_tokio(async {
        let (fixture, calls) = (Fixture::default(), Rc::new(RefCell::new(Vec::new())));
        fixture.send(["k:a", "k:b"]);
        let dispatcher = Dispatcher::new(&fixture.store);
        let handler = |delivery| {
            let calls = Rc::clone(&calls);
            async move {
                tokio::task::yield_now().await;
                calls.borrow_mut().push(label(&delivery));
                Ok(())
            }
        };
        dispatcher.subscribe_async(subscription().limit(2), handler).unwrap().1.await.unwrap();
        assert_eq!(*calls.borrow(), ["a#1", "b#1"]);
    });
}

#[test]
fn calls_timeouts_and_waits_need_no_tokio() {
    let ((fixture, clock), calls) = (with_clock(), Inbox::default());
    fixture.send(["k:hangs", "k:after"]);
    let (store, noted) = (fixture.store.clone(), calls.clone());
    let program = async move {
        let (dispatcher, clock, noted) = (Dispatcher::new(&store), &clock, &noted);
        let handler = |delivery| async move {
            noted.put(label(&delivery));
            if label(&delivery) == "hangs#1" {
                clock.advance(SECOND);
                pending::<()>().await;
            }
            Ok(())
        };
        let (_, calls) = dispatcher.subscribe_async(subscription().timeout(SECOND), handler)?;
        let wind_up = async {
            dispatcher.wait_drained_async().await?;
            store.flush_async().await?;
            dispatcher.shutdown_async(PATIENCE).await
        };
        let (ended, shutdown) = join(calls, wind_up).await;
        ended.and(shutdown)
    };
    let outcome = Inbox::default();
    let reported = outcome.clone();
    thread::spawn(move || reported.put(futures_executor::block_on(program)));
    assert_eq!(outcome.take().unwrap().still_running, []);
    assert_eq!(calls.drain(), ["hangs#1", "hangs#2", "after#1"]);
}

/// The compiler is the judge.
#[test]
fn the_futures_are_send() {
    fn is_send(_: impl Future + Send) {}
    let fixture = Fixture::default();
    let (dispatcher, receiver) = pull(&fixture, Subscription::new(TOPIC, "pulling"));
    let (handle, calls) = dispatcher.subscribe_async(subscription(), |_| ready(Ok(()))).unwrap();
    is_send(calls);
    is_send(handle.wait_idle_async());
    is_send(handle.wait_drained_async());
    is_send(dispatcher.wait_idle_async());
    is_send(dispatcher.wait_drained_async());
    is_send(dispatcher.shutdown_async(PATIENCE));
    is_send(receiver.receive_async());
    is_send(fixture.store.flush_async());
}

#[test]
fn each_key_keeps_its_order_on_a_runtime_with_several_threads() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build().unwrap();
    let fixture = Fixture::new(unsynced().queues(2));
    let (dispatcher, handled) = (Dispatcher::new(&fixture.store), Inbox::default());
    let noted = handled.clone();
    let handler = move |delivery: Delivery| {
        let noted = noted.clone();
        let task = tokio::spawn(async move {
            let number: u32 = str::from_utf8(delivery.body())?.parse()?;
            if number.is_multiple_of(47) && delivery.attempt() == 1 {
                return Err(Failure::new("once"));
            }
            noted.put(number);
            Ok(())
        });
        async { task.await? }
    };
    runtime.spawn(dispatcher.subscribe_async(subscription(), handler).unwrap().1);
    fixture.send((0..5000).map(|number| format!("{}:{number}", number % 10)));
    dispatcher.wait_drained(PATIENCE).unwrap();

    // The sort is stable, so it keeps the order within each key.
    let (mut handled, mut sent) = (handled.drain(), Vec::from_iter(0..5000));
    handled.sort_by_key(|number| number % 10);
    sent.sort_by_key(|number| number % 10);
    assert_eq!(handled, sent);
}
