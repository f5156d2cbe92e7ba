//! Waiting for a message to pull, alone or among others.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use ferrylog::{Error, Idle, Lease, Message, Receiver, Result};
use ferrylog_tests::{Fixture, GROUP, Inbox, PATIENCE, unsynced};

use crate::{available, expect, label, pull, subscription};

/// A `receive_async` that is polled by hand, and has found nothing yet.
struct Waiting<'a> {
    future: Pin<Box<dyn Future<Output = Result<Lease>> + 'a>>,
    wakes: Arc<Wakes>,
}

#[derive(Default)]
struct Wakes(Inbox<()>);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.put(());
    }
}

impl<'a> Waiting<'a> {
    fn on(receiver: &'a Receiver) -> Self {
        let mut waiting =
            Self { future: Box::pin(receiver.receive_async()), wakes: Arc::default() };
        assert!(waiting.poll().is_pending());
        waiting
    }

    fn poll(&mut self) -> Poll<Result<Lease>> {
        self.future.as_mut().poll(&mut Context::from_waker(&Waker::from(self.wakes.clone())))
    }

    /// It is polled only when it has been woken.
    fn outcome(mut self) -> Result<Lease> {
        loop {
            self.wakes.0.take();
            if let Poll::Ready(outcome) = self.poll() {
                return outcome;
            }
        }
    }
}

#[test]
fn receivers_on_several_threads_keep_each_key_in_order() {
    const KEYS: usize = 7;
    const EACH: u32 = 1000;
    let fixture = Fixture::new(unsynced().queues(2));
    let (dispatcher, receiver) = pull(&fixture, subscription());
    // A key's lock is held for as long as its message is being handled.
    let handled: [Mutex<Vec<u32>>; KEYS] = Default::default();
    let work = |receiver: Receiver| {
        while let Ok(lease) = receiver.receive(PATIENCE).map(Option::unwrap) {
            let number: u32 = str::from_utf8(lease.body()).unwrap().parse().unwrap();
            let key: usize = lease.key().unwrap().parse().unwrap();
            let mut handled = handled[key].try_lock().unwrap();
            thread::yield_now();
            let fails = number.is_multiple_of(50) && lease.attempt() == 1;
            handled.extend((!fails).then_some(number));
            drop(handled);
            if fails { lease.fail("once").map(drop) } else { lease.ack() }.unwrap();
        }
    };
    thread::scope(|scope| {
        for receiver in vec![receiver; 4] {
            scope.spawn(|| work(receiver));
        }
        fixture
            .send((0..EACH).flat_map(|number| (0..KEYS).map(move |key| format!("{key}:{number}"))));
        dispatcher.wait_drained(PATIENCE).unwrap();
        dispatcher.shutdown(PATIENCE).unwrap();
    });
    for handled in handled {
        assert_eq!(handled.into_inner().unwrap(), Vec::from_iter(0..EACH));
    }
}

#[test]
fn a_receive_that_does_not_wait_gets_what_has_just_been_sent() {
    let fixture = Fixture::default();
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    for round in 0..2000 {
        assert!(receiver.receive(Duration::ZERO).unwrap().is_none());
        fixture.send([format!("k:{round}")]);
        let lease = receiver.receive(Duration::ZERO).unwrap().unwrap();
        assert_eq!(label(&lease), format!("{round}#1"));
        lease.ack().unwrap();
    }
}

#[test]
fn a_receive_that_does_not_wait_looks_past_a_busy_key_with_a_long_backlog() {
    let fixture = Fixture::default();
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    receiver.handle().pause().unwrap();
    fixture.send(vec!["k:busy"; 20_000]);
    fixture.send(["other:free"]);
    receiver.handle().resume().unwrap();
    let leases = available(&receiver);
    assert_eq!(leases.iter().map(|lease| label(lease)).collect::<Vec<_>>(), ["busy#1", "free#1"]);
}

#[test]
fn a_waiting_receiver_is_woken_by_every_send() {
    let (fixture, acked) = (Fixture::default(), Inbox::default());
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..2000).for_each(|round| acked.put(expect(&receiver, &format!("{round}#1")).ack()))
        });
        for round in 0..2000 {
            fixture.send([round.to_string()]);
            acked.take().unwrap();
        }
    });
}

#[test]
fn a_cancelled_receive_loses_nothing_and_passes_its_wake_up_on() {
    let fixture = Fixture::default();
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    for round in 0..50 {
        let (first, second) = (Waiting::on(&receiver), Waiting::on(&receiver));
        fixture.send([round.to_string()]);
        first.wakes.0.take();
        drop(first);
        let lease = second.outcome().unwrap();
        assert_eq!(label(&lease), format!("{round}#1"));
        lease.ack().unwrap();
    }
}

#[test]
fn messages_that_come_together_wake_as_many_receivers() {
    let fixture = Fixture::default();
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    let waiting = [(); 3].map(|()| Waiting::on(&receiver));
    fixture.queue().append_batch(&["a", "b", "c"].map(Message::new)).unwrap();
    let leases = waiting.map(|waiting| waiting.outcome().unwrap());
    assert_eq!(leases.each_ref().map(|lease| label(lease)), ["a#1", "b#1", "c#1"]);
}

#[test]
fn trailing_messages_that_are_filtered_out_need_no_receive_to_be_idle() {
    let fixture = Fixture::default();
    fixture.send(["wanted"]);
    fixture.send(vec!["other"; 3000]);
    let wanted = subscription().workers(1).filter(|record| record.body() == b"wanted");
    let (dispatcher, receiver) = pull(&fixture, wanted);
    assert!(matches!(dispatcher.wait_idle(Duration::ZERO), Err(Error::TimedOut { .. })));
    expect(&receiver, "wanted#1").ack().unwrap();
    assert_eq!(dispatcher.wait_idle(PATIENCE).unwrap(), Idle::default());

    fixture.send(["other"]);
    assert_eq!(dispatcher.wait_idle(PATIENCE).unwrap(), Idle::default());
    assert_eq!(fixture.stats(GROUP).pending, 0);
}

#[test]
fn dropping_the_last_receiver_frees_the_group() {
    let fixture = Fixture::default();
    fixture.send(["a", "b"]);
    let (dispatcher, receiver) = pull(&fixture, subscription());
    let (clone, handle) = (receiver.clone(), receiver.handle());
    drop(receiver);
    expect(&clone, "a#1").ack().unwrap();

    drop(clone);
    handle.wait_stopped(PATIENCE).unwrap();
    expect(&dispatcher.subscribe_pull(subscription()).unwrap(), "b#1").ack().unwrap();
}

#[test]
fn closing_the_store_wakes_every_waiting_receiver_with_an_error() {
    let fixture = Fixture::default();
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    let waiting = [(); 2].map(|()| Waiting::on(&receiver));
    thread::scope(|scope| {
        let blocked = scope.spawn(|| receiver.receive(PATIENCE));
        fixture.store.close().unwrap();
        assert!(matches!(blocked.join().unwrap(), Err(Error::Closed { what: "store" })));
    });
    for waiting in waiting {
        assert!(matches!(waiting.outcome(), Err(Error::Closed { what: "store" })));
    }
}

#[test]
fn a_receiver_keeps_its_dispatcher_running() {
    let fixture = Fixture::default();
    let (_, receiver) = pull(&fixture, subscription());
    fixture.send(["first"]);
    expect(&receiver, "first#1").ack().unwrap();
}

/// A task that nothing owns but its waker, as when its executor is gone.
struct Orphan(Mutex<Pin<Box<dyn Future<Output = ()> + Send>>>);

impl Wake for Orphan {
    fn wake(self: Arc<Self>) {}
}

#[test]
fn waking_a_task_may_drop_its_receive() {
    let fixture = Fixture::default();
    let (dispatcher, receiver) = pull(&fixture, subscription());
    let task =
        Arc::new(Orphan(Mutex::new(Box::pin(async move { drop(receiver.receive_async().await) }))));
    let waker = Waker::from(task.clone());
    assert!(task.0.lock().unwrap().as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    drop((task, waker));
    let outcome = Inbox::default();
    let reply = outcome.clone();
    thread::spawn(move || reply.put(dispatcher.shutdown(PATIENCE)));
    assert_eq!(outcome.take().unwrap().still_running, []);
}
