//! A store of each released format opens whole, and its groups go on where they were.
//!
//! The files under `stores/` must never change. A new format gets a directory of its own, from
//! `FERRYLOG_SAMPLE=DIR cargo test --test released this_release`.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use ferrylog::{
    Delivery, Dispatcher, Loss, LossCause, Message, MessageId, Offset, Record, Store, StoreOptions,
    Subscription,
};
use ferrylog_storage::{Status, Tries};
use ferrylog_tests::{Inbox, PATIENCE, SetClock, files, numbered, read_all};

use crate::sample::{self, EACH_STATUS, HOUR, ORDERS, READINGS, TRIES, WRITTEN_AT, offset_of};

#[test]
fn a_store_of_format_1_opens_whole_and_resumes() {
    check(&format_1());
}

#[test]
fn so_does_one_that_this_release_writes() {
    let dir = tempfile::tempdir().unwrap();
    let target = env::var_os("FERRYLOG_SAMPLE").map_or(dir.path().into(), PathBuf::from);
    sample::write(&target);
    check(&target);
}

pub fn format_1() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("stores/format-1")
}

/// The ids that sending the sample's orders has returned.
pub fn ids_in(sample: &Path) -> Vec<MessageId> {
    let ids = fs::read_to_string(sample.join("ids.txt")).unwrap();
    ids.lines().map(|id| id.parse().unwrap()).collect()
}

fn check(sample: &Path) {
    let (dir, (clock, options)) = (tempfile::tempdir().unwrap(), SetClock::with_options());
    files::copy_tree(&sample.join("store"), dir.path());
    let ids = ids_in(sample);
    clock.set(WRITTEN_AT);

    assert_eq!(options.verify(&dir).unwrap().damage, []);
    for options in [options.clone().read_only(true), options.clone()] {
        let store = options.open(&dir).unwrap();
        assert!(!store.recovery().was_closed);
        check_contents(&store, &ids);
    }
    check_statuses(&options.open(&dir).unwrap());

    clock.set(WRITTEN_AT + HOUR.as_secs());
    check_resuming(&options.open(&dir).unwrap(), &ids);
    assert_eq!(StoreOptions::new().verify(&dir).unwrap().damage, []);
}

pub fn check_contents(store: &Store, ids: &[MessageId]) {
    assert!(store.recovery().damage.is_empty(), "{:?}", store.recovery().damage);
    check_settings(store);
    check_orders(store, ids);
    check_letters(store, ids);
    check_readings(store);
}

fn check_settings(store: &Store) {
    let topics = store.topics().unwrap();
    let found = Vec::from_iter(topics.iter().map(|topic| (topic.name(), topic.options())));
    assert_eq!(found, sample::settings());
    assert_eq!(store.topic(sample::UNUSED).unwrap().queues()[0].end(), Offset(0));
}

fn check_orders(store: &Store, ids: &[MessageId]) {
    let written_at = SystemTime::UNIX_EPOCH + Duration::from_secs(WRITTEN_AT);
    let records = Vec::from_iter(store.topic(ORDERS).unwrap().queues().iter().flat_map(read_all));
    assert_eq!(Vec::from_iter(records.iter().map(Record::id)), ids);
    assert!(records.iter().all(|record| record.timestamp() == written_at));

    let sent = sample::each_kind_of_record();
    for (record, sent) in records.iter().zip(&sent) {
        assert_eq!(
            (record.body(), record.key(), record.tag(), record.dedup_id(), record.delay()),
            (
                sent.get_body(),
                sent.get_key(),
                sent.get_tag(),
                sent.get_dedup_id(),
                sent.get_delay()
            )
        );
        assert!(record.headers().eq(sent.get_headers()));
        let due = sent.get_delay().map(|delay| written_at + delay);
        assert_eq!(record.due(), due.or(sent.get_delay_until()));
    }
    let rest = records[sent.len()..].iter().map(|record| (record.key().unwrap(), text(record)));
    assert!(rest.eq(EACH_STATUS));
}

fn check_letters(store: &Store, ids: &[MessageId]) {
    let billing = store.topic(ORDERS).unwrap().group("billing").unwrap();
    let mut letters = Vec::from_iter(billing.dead_letters().map(Result::unwrap));
    letters.sort_by_key(|letter| letter.record.offset());
    let found = letters.iter().map(|letter| {
        let (record, verdict) = (&letter.record, &letter.verdict);
        assert_eq!(record.offset(), offset_of(text(record)));
        assert_eq!(record.id(), ids[ids.len() - EACH_STATUS.len() + record.offset().0 as usize]);
        assert_eq!((record.tag(), record.header("h")), (Some("t"), Some("v")));
        assert_eq!(record.dedup_id(), Some(text(record)));
        (text(record), verdict.attempts, verdict.holds, verdict.is_final, letter.rounds)
    });
    let expected = [
        ("letter-holds", 16, true, false, 0),
        ("letter-final", 1, false, true, 0),
        ("letter-replaced", 4, false, false, 1),
        ("letter-condemned", 2, true, true, 1),
        ("condemned", 2, true, true, 0),
    ];
    assert_eq!(Vec::from_iter(found), expected);
    let reasons = Vec::from_iter(letters[..3].iter().map(|letter| &letter.verdict.reason));
    assert_eq!(reasons, ["refused", "malformed: é", "second round"]);
    assert_eq!(losses(&billing.stats().unwrap().losses), [(LossCause::DamagedDeadLetters, 1)]);
}

fn check_readings(store: &Store) {
    let topic = store.topic(READINGS).unwrap();
    let (mut records, first) = (read_all(&topic.queues()[0]), topic.queues()[0].first().0);
    let unsynced = records.pop().unwrap();
    assert_eq!((unsynced.offset(), unsynced.body()), (Offset(200), &[b'.'; 40_000][..]));
    assert!(first > 10 && records.iter().map(text).eq(numbered(first..199)));
    let stats = topic.stats().unwrap();
    // The cap took offsets 10 to 55 before the group had finished them, and damage one more.
    assert_eq!((stats.dropped, stats.groups[0].lost), (47, 47));
    assert!(losses(&stats.losses).contains(&(LossCause::Damaged, 1)));
}

pub fn check_statuses(store: &Store) {
    let progress = store.claim_group(ORDERS, "billing").unwrap().open().unwrap().remove(1);
    let status = |body: &str| progress.status(offset_of(body)).unwrap();
    let linked = Status::Waiting { tries: Tries::default(), next: Some(offset_of("waiting")) };
    assert_eq!(
        ["done", "in-flight", "linked", "waiting", "done-early", "letter-holds"].map(status),
        [Status::Done, Status::InFlight(TRIES), linked, Status::NEW, Status::Done, Status::Dead]
    );
    let Status::Retry(TRIES, due) = status("retry") else { unreachable!("{:?}", status("retry")) };
    assert_eq!(due.remaining(store.clock().wall()).as_secs(), HOUR.as_secs() / 2);
}

fn check_resuming(store: &Store, ids: &[MessageId]) {
    let orders = store.topic(ORDERS).unwrap();
    let repeat = orders.queues()[0].append(Message::new("again").dedup_id("id-1")).unwrap();
    assert!(repeat.duplicate && repeat.id == ids[7]);
    assert_eq!(orders.queues()[1].append(Message::new("new").key("b")).unwrap().offset, Offset(17));

    let (calls, held) = drain(store, Subscription::new(ORDERS, "billing"));
    let of_key_b = calls
        .iter()
        .filter(|call| ["in-flight#3", "linked#1", "waiting#1", "new#1"].contains(&&***call));
    assert!(of_key_b.eq(["in-flight#3", "linked#1", "waiting#1", "new#1"]), "{calls:?}");
    for call in ["retry#3", "letter-redriven#1", "letter-in-flight#3", "letter-retry#3", "due#1"] {
        assert!(calls.iter().any(|made| made == call), "{call} is not in {calls:?}");
    }
    assert_eq!((calls.len(), held), (sample::each_kind_of_record().len() + 8, 1));

    assert_eq!(drain(store, Subscription::new(ORDERS, "Late")), (vec!["new#1".into()], 0));
    assert_eq!(drain(store, Subscription::new(READINGS, "upload")).0.len(), 10);
}

/// Each call as `body#attempt`, and how many messages are held.
pub fn drain(store: &Store, subscription: Subscription) -> (Vec<String>, u64) {
    let (dispatcher, calls) = (Dispatcher::new(store), Inbox::default());
    let noted = calls.clone();
    let handler = move |delivery: &Delivery| {
        noted.put(format!("{}#{}", delivery.body().escape_ascii(), delivery.attempt()));
        Ok(())
    };
    dispatcher.subscribe(subscription.timeout(PATIENCE), handler).unwrap();
    let held = dispatcher.wait_drained(PATIENCE).unwrap().held;
    dispatcher.shutdown(PATIENCE).unwrap();
    (calls.drain(), held)
}

fn text(record: &Record) -> &str {
    str::from_utf8(record.body()).unwrap()
}

fn losses(losses: &[Loss]) -> Vec<(LossCause, u64)> {
    losses.iter().map(|loss| (loss.cause, loss.messages)).collect()
}
