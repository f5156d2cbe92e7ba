//! What each form does at the topic's cap.

use ferrylog::{Durability, Error, WhenFull};
use ferrylog_tests::{PATIENCE, TOPIC};

use crate::form::Form;
use crate::remote::Remote;
use crate::rig::{FILLER, Rig, capped, fill};
use crate::{TIMEOUT, assert_fails, assert_holds_nothing, ended, message, sized};

#[test]
fn a_topic_that_rejects_fails_every_form_that_could_wait() {
    let rig = Rig::new(capped(WhenFull::Reject));
    rig.fill();
    for form in Form::Try.all_but() {
        assert_fails!(form.send(&rig.producer, message("m")), Error::TopicFull { .. }, form);
    }
    rig.consume();
    assert_holds_nothing(&rig.producer);
    assert_eq!(rig.stored(), [""; 0]);
}

#[test]
fn try_send_would_wait_on_a_full_topic_until_its_messages_are_finished() {
    for when_full in [WhenFull::Reject, WhenFull::Block(PATIENCE)] {
        let rig = Rig::new(capped(when_full));
        rig.fill();
        let refused = rig.producer.try_send(TOPIC, message("m"));
        assert_fails!(refused, Error::WouldWait { what: "room in the topic" });
        assert_eq!(rig.stored(), [""; 0]);
        rig.consume();
        Form::Try.send(&rig.producer, message("later")).unwrap();
        assert_eq!(rig.stored(), ["later"]);
    }
}

#[test]
fn a_topic_that_drops_its_oldest_is_never_full_for_any_form() {
    for form in Form::ALL {
        let rig = Rig::new(capped(WhenFull::DropOldest));
        for _ in 0..40 {
            form.send(&rig.producer, sized("m", 10_000)).unwrap();
        }
        assert!(rig.queue().first().0 > 0, "{form:?}");
    }
}

#[test]
fn the_future_of_try_send_does_not_wait_on_a_full_remote_topic() {
    let remote = Remote::new();
    let queue = remote.queue();
    remote.broker.store.ensure_topic(TOPIC, capped(WhenFull::Block(TIMEOUT))).unwrap();
    fill(&queue, &message(FILLER));
    let sending = remote.producer.try_send(TOPIC, message("m")).unwrap();
    assert_fails!(ended(sending), Error::TopicFull { .. });
}

#[test]
fn a_send_that_waits_for_room_holds_up_no_other_topic() {
    let rig = Rig::new(capped(WhenFull::Block(PATIENCE)));
    rig.fill();
    let waiting = rig.producer.send_async(TOPIC, message("m"));
    rig.producer.send_async("other", message("m")).wait().unwrap();
    assert_eq!(rig.producer.stats().waiting, 1);
    rig.consume();
    waiting.wait().unwrap();
}

#[test]
fn try_send_answers_a_repeat_on_a_full_topic() {
    let rig = Rig::new(capped(WhenFull::Reject).durability(Durability::Sync));
    rig.producer.send(TOPIC, message("m").dedup_id("1")).unwrap();
    rig.fill();
    assert!(Form::Try.send(&rig.producer, message("m").dedup_id("1")).unwrap().duplicate);
}
