//! When and where the callback of `send_then` runs, and what it may do.

use std::thread;
use std::time::Duration;

use ferrylog::Error;
use ferrylog_tests::staged::{Act, unreachable_peer};
use ferrylog_tests::{Inbox, PATIENCE, TOPIC, unsynced};

use crate::form::Form;
use crate::remote::Remote;
use crate::rig::Rig;
use crate::{
    TIMEOUT, assert_fails, assert_holds_nothing, await_waiting, ended, in_background, is_unknown,
    message, one_at_a_time, raised, synced,
};

/// A callback that passes on what it is given.
fn into<T: Send + 'static>(inbox: &Inbox<T>) -> impl FnOnce(T) + Send + 'static {
    let inbox = inbox.clone();
    move |event| inbox.put(event)
}

#[test]
fn callbacks_run_once_each_in_order_and_never_on_the_senders_thread() {
    for topic in [unsynced(), synced()] {
        let (rig, calls) = (Rig::new(topic), Inbox::default());
        for number in 0..200 {
            let report = into(&calls);
            let callback = move |sent: Result<_, _>| {
                report((number, sent.is_ok(), thread::current().id()));
            };
            rig.producer.send_then(TOPIC, message("m"), callback).unwrap();
        }
        assert_holds_nothing(&rig.producer);
        let calls = calls.drain();
        assert!(calls.iter().map(|call| call.0).eq(0..200));
        assert!(calls.iter().all(|&(_, is_ok, thread)| is_ok && thread != thread::current().id()));
    }
}

#[test]
fn a_callback_runs_once_for_all_the_attempts() {
    let (remote, results) = (Remote::new(), Inbox::default());
    remote.broker.then(Act::Refuse(unreachable_peer())).then(Act::LoseReply);
    remote.producer.send_then(TOPIC, message("m"), into(&results)).unwrap();
    assert_holds_nothing(&remote.producer);
    assert_eq!(Vec::from_iter(results.drain().into_iter().map(|sent| sent.unwrap().offset.0)), [1]);
}

#[test]
fn a_callback_that_has_heard_of_a_timeout_does_not_hear_the_late_answer() {
    let (remote, results) = (Remote::new(), Inbox::default());
    remote.broker.set_frozen(true);
    remote.producer.send_then(TOPIC, message("m"), into(&results)).unwrap();
    remote.broker.await_calls(1);
    remote.clock.advance(TIMEOUT);
    assert!(is_unknown(&results.take()));
    remote.thaw();
    assert_eq!(remote.stored(), ["m"]);
    assert_holds_nothing(&remote.producer);
    assert_eq!(results.drain().len(), 0);
}

#[test]
fn a_callback_is_not_called_if_the_call_itself_fails() {
    let (remote, results) = (Remote::with(one_at_a_time()), Inbox::default());
    let refused = remote.producer.send_then("no/name", message("m"), into(&results));
    assert_fails!(refused, Error::InvalidName { .. });

    let _first = remote.freeze_on("first");
    let (producer, callback) = (remote.producer.clone(), into(&results));
    let late = in_background(move || producer.send_then(TOPIC, message("m"), callback));
    await_waiting(&remote.producer, 2);
    remote.clock.advance(TIMEOUT);
    assert_fails!(late.take(), Error::TimedOut { .. });
    assert_holds_nothing(&remote.producer);
    assert_eq!(results.drain().len(), 0);
    remote.thaw();
}

#[test]
fn a_panic_in_a_callback_harms_neither_the_other_callbacks_nor_later_sends() {
    let (remote, results) = (Remote::new(), Inbox::default());
    let _first = remote.freeze_on("first");
    remote.producer.send_then(TOPIC, message("panics"), |_| panic!("a bug")).unwrap();
    remote.producer.send_then(TOPIC, message("beside"), into(&results)).unwrap();
    remote.thaw();
    results.take().unwrap();
    Form::Then.send(&remote.producer, message("later")).unwrap();
    assert_holds_nothing(&remote.producer);
    assert_eq!(remote.stored(), ["first", "panics", "beside", "later"]);
}

#[test]
fn a_callback_may_send_in_any_form_even_with_room_for_only_one_send() {
    for form in Form::ALL {
        let (rig, inner) = (Rig::with(synced(), one_at_a_time()), Inbox::default());
        let (producer, report) = (rig.producer.clone(), into(&inner));
        let callback = move |_| report(form.start(&producer, message("inner")));
        rig.producer.send_then(TOPIC, message("outer"), callback).unwrap();
        ended(inner.take()).unwrap();
        assert_eq!(rig.stored(), ["outer", "inner"], "{form:?}");
    }
}

#[test]
fn a_slow_callback_holds_up_later_callbacks_and_wait_idle_but_no_send() {
    let (rig, calls, may_return) = (Rig::new(synced()), Inbox::default(), Inbox::<()>::default());
    let (report, permit) = (into(&calls), may_return.clone());
    let slow = move |_| {
        report("slow");
        permit.take();
    };
    rig.producer.send_then(TOPIC, message("slow"), slow).unwrap();
    assert_eq!(calls.take(), "slow");
    assert_fails!(rig.producer.wait_idle(Duration::ZERO), Error::TimedOut { .. });

    let report = into(&calls);
    rig.producer.send_then(TOPIC, message("next"), move |_| report("next")).unwrap();
    Form::Async.send(&rig.producer, raised("future")).unwrap();
    assert_eq!(calls.drain().len(), 0);
    may_return.put(());
    rig.producer.wait_idle(PATIENCE).unwrap();
    assert_eq!(calls.drain(), ["next"]);
}
