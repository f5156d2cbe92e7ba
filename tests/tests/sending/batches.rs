//! A batch is stored whole or not at all.

use std::collections::BTreeSet;

use ferrylog::{Error, Message, QueueId, Target, WhenFull};
use ferrylog_simulation::{Fault, SimulatedDisk};
use ferrylog_tests::{Hold, TOPIC, read_all, unsynced};

use crate::form::Form;
use crate::rig::{FILLER, Rig, capped};
use crate::{assert_fails, ended, in_background, labels, message, options, sized, synced};

const FORMS: [Form; 2] = [Form::Batch, Form::BatchAsync];
pub const PARTS: [&str; 3] = ["a", "b", "c"];

/// It takes several writes, and more than is left of a rig's segment.
pub fn large_batch() -> Vec<Message<'static>> {
    PARTS.map(|label| sized(label, 30_000)).into()
}

#[test]
fn a_batch_takes_consecutive_offsets_of_one_queue() {
    for form in FORMS {
        let rig = Rig::new(unsynced().queues(4));
        let receipts =
            ended(form.start_all(&rig.producer, PARTS.map(Message::new).into())).unwrap();
        let queue = rig.topic.queue(receipts[0].queue).unwrap();
        assert_eq!(labels(queue), PARTS);
        let records = read_all(queue).into_iter().filter(|record| record.key().is_none());
        assert_eq!(
            Vec::from_iter(receipts.iter().map(|sent| (sent.queue, sent.offset, sent.id))),
            Vec::from_iter(records.map(|record| (queue.id(), record.offset(), record.id())))
        );
    }
}

#[test]
fn an_empty_batch_has_no_receipts_and_creates_no_topic() {
    let rig = Rig::new(unsynced());
    assert_eq!(rig.producer.send_batch::<Message>("new", &[]).unwrap(), []);
    assert_eq!(rig.producer.send_batch_async("new", Vec::new()).wait().unwrap(), []);
    assert_eq!(rig.producer.send_each::<Message>("new", []).len(), 0);
    assert_fails!(rig.store.topic("new"), Error::TopicNotFound { .. });
}

#[test]
fn one_bad_message_keeps_the_whole_batch_out() {
    for form in FORMS {
        let rig = Rig::new(synced().max_body_bytes(1000));
        let batch = vec![message("good"), sized("large", 1001)];
        assert_fails!(ended(form.start_all(&rig.producer, batch)), Error::TooLarge { .. }, form);
        assert_eq!(rig.stored(), [""; 0]);
    }
}

#[test]
fn a_topic_with_room_for_a_part_of_a_batch_takes_none_of_it() {
    for form in FORMS {
        let rig = Rig::new(capped(WhenFull::Reject));
        rig.queue().append(sized(FILLER, 120_000)).unwrap();
        let batch = vec![message("fits"), sized("does not", 120_000)];
        assert_fails!(ended(form.start_all(&rig.producer, batch)), Error::TopicFull { .. }, form);
        rig.producer.send(TOPIC, message("alone")).unwrap();
        assert_eq!(rig.stored(), ["alone"]);
    }
}

#[test]
fn a_batch_with_different_keys_needs_a_named_queue_or_a_topic_with_one() {
    let batch = PARTS.map(|label| message(label).key(label));
    let rig = Rig::new(unsynced().queues(2));
    for form in FORMS {
        let sent = ended(form.start_all(&rig.producer, batch.to_vec()));
        assert_fails!(sent, Error::InvalidSetting { setting: "batch", .. }, form);
    }
    rig.producer.send_batch(Target::queue(TOPIC, QueueId(1)), &batch).unwrap();
    assert_eq!(Vec::from_iter(rig.topic.queues().iter().map(labels)), [&[][..], &PARTS]);

    let rig = Rig::new(unsynced());
    rig.producer.send_batch(TOPIC, &batch).unwrap();
    assert_eq!(rig.stored(), PARTS);
}

#[test]
fn a_reader_sees_no_part_of_a_batch_that_is_being_written() {
    // On this disk every write is a system call, and so can be held.
    let rig = || Rig::on(SimulatedDisk::copy_on_write(0), unsynced(), options());
    let batch = || Vec::from(PARTS.map(|label| sized(label, 20_000)));
    let steps = rig().steps(|rig| drop(rig.producer.send_batch(TOPIC, &batch()).unwrap()));
    assert!(steps.end >= 3);
    for step in steps {
        let rig = rig();
        let (hold, producer) = (Hold::at(&rig.disk, step), rig.producer.clone());
        let sent = in_background(move || producer.send_batch(TOPIC, &batch()));
        hold.await_call();
        assert_eq!(labels(rig.queue()), [""; 0], "at step {step}");
        drop(hold);
        sent.take().unwrap();
        assert_eq!(labels(rig.queue()), PARTS);
    }
}

#[test]
fn a_crash_at_any_step_leaves_all_of_a_batch_or_none() {
    let send = |form: Form, rig: &Rig| ended(form.start_all(&rig.producer, large_batch()));
    let mut lengths = BTreeSet::new();
    for form in FORMS {
        let steps = Rig::new(synced()).steps(|rig| drop(send(form, rig).unwrap()));
        for (step, loses_power) in steps.flat_map(|step| [(step, false), (step, true)]) {
            let rig = Rig::on(SimulatedDisk::new(step), synced(), options());
            rig.disk.fail_at(rig.disk.operations() + step, Fault::Crash);
            let is_confirmed = send(form, &rig).is_ok();
            let found = if loses_power { rig.after_power_cut() } else { rig.recovered() };
            assert!(found == PARTS || (found.is_empty() && !is_confirmed), "{found:?} at {step}");
            lengths.insert(found.len());
        }
    }
    assert_eq!(lengths, [0, PARTS.len()].into());
}
