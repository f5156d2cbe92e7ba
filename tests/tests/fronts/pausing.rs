//! Pausing, resuming and unsubscribing.

use ferrylog::{Backoff, Error, Message, Producer, Subscription};
use ferrylog_tests::{Fixture, GROUP, Inbox, PATIENCE, Watched};

use crate::{HOUR, available, expect, pull, subscription, with_clock};

#[test]
fn a_pause_lets_a_running_call_finish_and_holds_the_rest_until_it_ends() {
    let (fixture, outcomes) = (Fixture::default(), Inbox::default());
    fixture.send(["k:running", "k:next"]);
    let given = outcomes.clone();
    let watched = Watched::new(&fixture, subscription(), move |_| given.take());
    assert_eq!(watched.calls.take(), "running#1");
    watched.handle.pause().unwrap();
    fixture.send(["k:later"]);
    (0..3).for_each(|_| outcomes.put(Ok(())));
    assert_eq!(watched.dispatcher.wait_idle(PATIENCE).unwrap().held, 2);
    assert_eq!(watched.calls.drain().len(), 0);

    watched.handle.resume().unwrap();
    assert_eq!([watched.calls.take(), watched.calls.take()], ["next#1", "later#1"]);
}

#[test]
fn a_retry_that_falls_due_in_a_pause_waits_for_its_end() {
    let (fixture, clock) = with_clock();
    fixture.send(["m"]);
    let (dispatcher, receiver) = pull(&fixture, subscription().backoff(Backoff::fixed(HOUR)));
    expect(&receiver, "m#1").fail("no").unwrap();
    dispatcher.wait_idle(PATIENCE).unwrap();
    receiver.handle().pause().unwrap();
    clock.advance(HOUR);
    assert_eq!(available(&receiver).len(), 0);

    receiver.handle().resume().unwrap();
    expect(&receiver, "m#2").ack().unwrap();
}

#[test]
fn a_pause_before_the_topic_exists_holds_once_it_does() {
    let fixture = Fixture::default();
    let watched = Watched::new(&fixture, Subscription::new("later", GROUP), |_| Ok(()));
    watched.handle.pause().unwrap();
    Producer::new(&fixture.store).send("later", Message::new("m")).unwrap();
    assert_eq!(watched.dispatcher.wait_idle(PATIENCE).unwrap().held, 1);

    watched.handle.resume().unwrap();
    assert_eq!(watched.calls.take(), "m#1");
}

#[test]
fn a_group_exists_from_its_first_subscription_even_if_its_topic_does_not() {
    let (fixture, later) = (Fixture::default(), Subscription::new("later", GROUP));
    let watched = Watched::new(&fixture, later.clone(), |_| Ok(()));
    watched.handle.unsubscribe();
    watched.handle.wait_stopped(PATIENCE).unwrap();
    Producer::new(&fixture.store).send("later", Message::new("m")).unwrap();
    let group = fixture.store.topic("later").unwrap().group(GROUP).unwrap();
    assert_eq!(group.stats().unwrap().pending, 1);
    expect(&watched.dispatcher.subscribe_pull(later).unwrap(), "m#1").ack().unwrap();
}

#[test]
fn a_paused_subscription_can_be_ended_and_its_handle_then_refuses_all() {
    let fixture = Fixture::default();
    let Watched { handle, dispatcher, .. } = Watched::new(&fixture, subscription(), |_| Ok(()));
    handle.pause().unwrap();
    fixture.send(["m"]);
    handle.unsubscribe();
    handle.wait_stopped(PATIENCE).unwrap();

    let successor = dispatcher.subscribe_pull(subscription()).unwrap();
    let reconfigured = handle.reconfigure(|settings| settings.workers(1));
    for refused in [handle.pause(), handle.resume(), reconfigured, handle.stats().map(drop)] {
        assert!(matches!(refused, Err(Error::Closed { what: "subscription" })));
    }
    handle.unsubscribe();
    expect(&successor, "m#1").ack().unwrap();
}
