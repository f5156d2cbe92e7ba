//! A future leaves its thread free, whatever the send waits for.

use ferrylog::{Message, Producer, WhenFull};
use ferrylog_tests::{Hold, PATIENCE, SMALL_SEGMENT, TOPIC, unsynced};
use futures_util::FutureExt;

use crate::form::Form;
use crate::remote::Remote;
use crate::rig::{Rig, capped};
use crate::{ended, labels, message, one_at_a_time, options, outgrowing, raised, sized, synced};

/// Sends in one task of a single-threaded runtime. Only another task of it can end the wait.
#[track_caller]
fn send_beside(form: Form, producer: &Producer, sent: Message<'static>, release: impl FnOnce()) {
    ended(async {
        let mut sending = form.start(producer, sent);
        assert!((&mut sending).now_or_never().is_none(), "{form:?} did not have to wait");
        let task = tokio::spawn(sending);
        tokio::task::yield_now().await;
        release();
        task.await.unwrap().unwrap();
    });
}

/// Holds each disk operation of a send in turn. None of them may be on the sender's thread.
fn check_each_step(rig: impl Fn() -> Rig, sent: Message<'static>) {
    for form in Form::UNBLOCKING {
        let steps = rig().steps(|rig| assert!(form.send(&rig.producer, sent.clone()).is_ok()));
        assert!(steps.end >= 2);
        for step in steps {
            let rig = rig();
            let hold = Hold::at(&rig.disk, step);
            send_beside(form, &rig.producer, sent.clone(), move || hold.await_call());
            assert_eq!(labels(&rig.store.topic(TOPIC).unwrap().queues()[0]), ["m"]);
        }
    }
}

#[test]
fn the_sync_of_a_topic_does_not_block() {
    check_each_step(|| Rig::new(synced()), message("m"));
}

#[test]
fn the_sync_of_one_message_does_not_block() {
    check_each_step(|| Rig::new(unsynced()), raised("m"));
}

#[test]
fn a_roll_to_the_next_segment_does_not_block() {
    for form in Form::UNBLOCKING {
        let rig = Rig::new(unsynced());
        let hold = Hold::at(&rig.disk, 0);
        send_beside(form, &rig.producer, sized("m", SMALL_SEGMENT), move || hold.await_call());
        assert_eq!(rig.stored(), ["m"]);
    }
}

#[test]
fn creating_the_topic_does_not_block() {
    let without_topic = || {
        let rig = Rig::new(unsynced());
        rig.store.delete_topic(TOPIC).unwrap();
        let producer = Producer::with_options(&rig.store, options().create_topics(synced()));
        Rig { producer, ..rig }
    };
    check_each_step(without_topic, message("m"));
}

#[test]
fn another_thread_that_is_stuck_in_an_append_does_not_block() {
    for form in Form::UNBLOCKING {
        let rig = Rig::new(unsynced());
        let hold = rig.hold_write();
        let stuck = Form::Send.spawn(&rig.producer, outgrowing("stuck"));
        hold.await_call();
        send_beside(form, &rig.producer, message("m"), || drop(hold));
        stuck.take().unwrap();
        assert_eq!(rig.stored(), ["stuck", "m"]);
    }
}

#[test]
fn a_full_topic_does_not_block() {
    for form in [Form::Async, Form::BatchAsync, Form::Then] {
        let rig = Rig::new(capped(WhenFull::Block(PATIENCE)));
        rig.fill();
        send_beside(form, &rig.producer, message("m"), || rig.consume());
        assert_eq!(rig.stored(), ["m"]);
    }
}

#[test]
fn a_full_buffer_does_not_block() {
    for form in [Form::Async, Form::BatchAsync] {
        let remote = Remote::with(one_at_a_time());
        let _first = remote.freeze_on("first");
        send_beside(form, &remote.producer, message("m"), || remote.thaw());
        assert_eq!(remote.stored(), ["first", "m"]);
    }
}

#[test]
fn a_send_that_wants_no_sync_does_not_wait_for_that_of_another() {
    let rig = Rig::new(unsynced());
    let hold = rig.hold_sync();
    let first = rig.producer.send_async(TOPIC, raised("raised"));
    hold.await_call();
    for form in Form::ALL {
        form.spawn(&rig.producer, message("plain")).take().unwrap();
    }
    assert_eq!(rig.producer.stats().waiting, 1);
    drop(hold);
    first.wait().unwrap();
}

#[test]
fn a_future_goes_on_unpolled() {
    for form in Form::UNBLOCKING {
        let rig = Rig::new(synced());
        let sending = form.start(&rig.producer, message("m"));
        rig.producer.wait_idle(PATIENCE).unwrap();
        assert_eq!(rig.after_power_cut(), ["m"], "{form:?}");
        ended(sending).unwrap();
    }
}

#[test]
fn futures_in_line_for_the_buffer_go_on_unpolled_and_hold_up_nobody() {
    let remote = Remote::with(one_at_a_time());
    let _first = remote.freeze_on("first");
    let unpolled = ["a", "b"].map(|label| remote.producer.send_async(TOPIC, message(label)));
    remote.thaw();
    Form::Send.spawn(&remote.producer, message("last")).take().unwrap();
    assert_eq!(remote.stored(), ["first", "a", "b", "last"]);
    assert!(unpolled.into_iter().all(|sending| sending.now_or_never().unwrap().is_ok()));
}

#[test]
fn a_future_wakes_the_task_that_polled_it_last() {
    let remote = Remote::with(one_at_a_time());
    let mut at_broker = remote.freeze_on("first");
    let mut in_line = remote.producer.send_async(TOPIC, message("second"));
    assert!((&mut at_broker).now_or_never().is_none() && (&mut in_line).now_or_never().is_none());
    ended(async {
        let tasks = [tokio::spawn(at_broker), tokio::spawn(in_line)];
        tokio::task::yield_now().await;
        remote.thaw();
        for task in tasks {
            task.await.unwrap().unwrap();
        }
    });
    assert_eq!(remote.stored(), ["first", "second"]);
}
