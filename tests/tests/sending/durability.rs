//! What a power cut leaves of each form of send.

use ferrylog::{Brokers, Durability, Message, Producer, TopicOptions};
use ferrylog_simulation::SimulatedDisk;
use ferrylog_tests::{TOPIC, unsynced};

use crate::form::Form;
use crate::remote::ByCalls;
use crate::rig::Rig;
use crate::{ended, labels, message, options, sized, synced};

/// It covers so many sectors that few power cuts leave all of them by luck.
pub fn plain(label: &str) -> Message<'static> {
    sized(label, 20_000)
}

pub fn raised(label: &str) -> Message<'static> {
    plain(label).durability(Durability::Sync)
}

/// What is left after `work` and a power cut, on the least lucky of several disks.
pub fn survivors(topic: TopicOptions, work: impl Fn(&Rig)) -> Vec<String> {
    let outcomes = (0..6).map(|seed| {
        let rig = Rig::on(SimulatedDisk::new(seed), topic, options());
        work(&rig);
        rig.after_power_cut()
    });
    outcomes.min_by_key(Vec::len).unwrap()
}

fn sending(form: Form, sent: Message<'static>) -> impl Fn(&Rig) {
    move |rig| assert!(form.send(&rig.producer, sent.clone()).is_ok())
}

#[test]
fn a_raised_append_is_durable_with_those_before_it_and_raises_none_after_it() {
    let found = survivors(unsynced(), |rig| {
        for sent in [plain("before"), raised("raised"), plain("after")] {
            rig.queue().append(sent).unwrap();
        }
    });
    assert_eq!(found, ["before", "raised"]);
}

#[test]
fn every_form_syncs_a_raised_message_and_no_other() {
    for form in Form::Deferred.all_but() {
        assert_eq!(survivors(unsynced(), sending(form, raised("m"))), ["m"], "{form:?}");
        assert_eq!(survivors(unsynced(), sending(form, plain("m"))), [""; 0], "{form:?}");
    }
}

#[test]
fn a_message_cannot_lower_the_durability_of_its_topic() {
    for form in Form::Deferred.all_but() {
        let lowered = plain("m").durability(Durability::Interval);
        assert_eq!(survivors(synced(), sending(form, lowered)), ["m"], "{form:?}");
    }
}

#[test]
fn one_raised_message_makes_its_whole_batch_durable() {
    for form in [Form::Batch, Form::BatchAsync] {
        let found = survivors(unsynced(), |rig| {
            let batch = vec![plain("a"), raised("b"), plain("c")];
            ended(form.start_all(&rig.producer, batch)).unwrap();
        });
        assert_eq!(found, ["a", "b", "c"], "{form:?}");
    }
}

#[test]
fn send_each_syncs_every_queue_that_it_wrote_to() {
    let rig = Rig::new(synced().queues(4));
    let results = rig.producer.send_each(TOPIC, vec![Message::new("m".repeat(20_000)); 4]);
    assert!(results.iter().all(Result::is_ok));
    rig.disk.cut_power();
    let store = rig.disk.options().open(rig.store.path()).unwrap();
    let topic = store.topic(TOPIC).unwrap();
    assert_eq!(Vec::from_iter(topic.queues().iter().map(|queue| labels(queue).len())), [1; 4]);
}

#[test]
fn send_deferred_syncs_nothing_whatever_the_topic_or_the_message_asks() {
    assert_eq!(survivors(synced(), sending(Form::Deferred, plain("m"))), [""; 0]);
    assert_eq!(survivors(unsynced(), sending(Form::Deferred, raised("m"))), [""; 0]);
}

#[test]
fn a_deferred_message_survives_the_process_and_after_a_flush_the_power() {
    let rig = Rig::new(synced());
    rig.producer.send_deferred(TOPIC, message("m")).unwrap();
    assert_eq!(labels(rig.queue()), [""; 0], "it is not readable before it is durable");
    rig.disk.kill();
    assert_eq!(rig.recovered(), ["m"]);

    let found = survivors(synced(), |rig| {
        rig.producer.send_deferred(TOPIC, plain("m")).unwrap();
        rig.store.flush().unwrap();
    });
    assert_eq!(found, ["m"]);
}

#[test]
fn a_store_that_is_reached_by_calls_syncs_what_a_local_one_would() {
    let through_calls = |form: Form, sent: Message<'static>| {
        move |rig: &Rig| {
            let brokers = Brokers::new().with("remote", ByCalls(rig.store.clone())).unwrap();
            form.send(&Producer::with_name_server(brokers, options()), sent.clone()).unwrap();
        }
    };
    assert_eq!(survivors(synced(), through_calls(Form::Send, plain("m"))), ["m"]);
    assert_eq!(survivors(synced(), through_calls(Form::Deferred, plain("m"))), [""; 0]);
    assert_eq!(survivors(unsynced(), through_calls(Form::Send, raised("m"))), ["m"]);
    assert_eq!(survivors(unsynced(), through_calls(Form::Send, plain("m"))), [""; 0]);
}

#[test]
fn a_send_that_creates_its_topic_survives_a_power_cut() {
    for seed in 0..6 {
        let disk = SimulatedDisk::new(seed);
        let store = disk.options().open("/new-topic").unwrap();
        Producer::new(&store).send(TOPIC, plain("paid")).unwrap();
        disk.cut_power();
        let topic = disk.options().open("/new-topic").unwrap().topic(TOPIC).unwrap();
        assert_eq!(topic.stats().unwrap().messages, 1, "seed {seed}");
    }
}
