//! Finding messages and dead letters by key and by id: what is found, and how little is read.

use std::ops::Range;

use ferrylog::{Error, Message, MessageId, Offset, Position, QueueId, Selection, Stage};
use ferrylog_simulation::step_background;
use ferrylog_storage::Status;
use ferrylog_tests::{TOPIC, finish, read_all, unsynced};

use crate::rig::{LARGE, Rig, record};

/// These two keys have the same CRC, which is their hash in a table.
const COLLIDING: [&str; 2] = ["plumless", "buckeroo"];

impl Rig {
    /// With segments of 4 MiB.
    pub fn roomy() -> Self {
        let rig = Self::new();
        rig.store.ensure_topic(TOPIC, unsynced().segment_bytes(4 << 20)).unwrap();
        rig
    }

    /// Sends messages of about 1 KiB, with the keys `0` to `keys - 1` in turn.
    pub fn send_keyed(&self, numbers: Range<u64>, keys: u64) {
        let message = |number: u64| Message::new(vec![7; 1000]).key((number % keys).to_string());
        for batch in Vec::from_iter(numbers.map(message)).chunks(10) {
            self.queue().append_batch(batch).unwrap();
        }
    }

    pub fn found(&self, key: &str) -> Vec<u64> {
        self.topic.find(key).map(|found| found.unwrap().record.offset().0).collect()
    }

    pub fn scanned(&self, key: &str) -> Vec<u64> {
        let records = read_all(self.queue()).into_iter().filter(|it| it.key() == Some(key));
        records.map(|record| record.offset().0).collect()
    }

    pub fn bytes_read_by(&self, work: impl FnOnce()) -> u64 {
        let before = self.disk.bytes_read();
        work();
        self.disk.bytes_read() - before
    }

    fn id(&self, offset: u64) -> MessageId {
        record(self.queue(), offset).unwrap().id()
    }

    /// Lets the store find its last segment at rest.
    fn rest(&self) {
        for seconds in 1..=3 {
            self.clock.set(self.queue().end().0 * 10 + seconds * 2);
            step_background(&self.store);
        }
    }
}

#[test]
fn a_search_finds_what_a_scan_does_whatever_has_happened() {
    let keys = [COLLIDING[0], COLLIDING[1], "a", "b", "rare", ""];
    for seed in 0..30 {
        let (mut random, mut rig) = (fastrand::Rng::with_seed(seed), Rig::with(seed, unsynced()));
        let segment_bytes = 64 << 10 << (seed % 2 * 4);
        rig.store.ensure_topic(TOPIC, unsynced().segment_bytes(segment_bytes)).unwrap();
        for step in 0..25 {
            match random.u8(..10) {
                0 => rig = rig.after_power_cut(),
                1 => rig = rig.after_close(),
                2 => rig.rest(),
                3 => step_background(&rig.store),
                4 => {
                    random.choice(rig.files(".keys")).into_iter().for_each(|it| rig.disk.remove(it))
                }
                _ => {
                    let used = &keys[random.usize(..keys.len())..];
                    for _ in 0..random.usize(..150) {
                        let message = Message::new(vec![7; random.usize(..segment_bytes / 100)]);
                        rig.queue().append(message.key(*random.choice(used).unwrap())).unwrap();
                    }
                }
            }
            let rig = if random.bool() { rig.read_only() } else { rig.clone() };
            let key = random.choice(keys).unwrap();
            assert_eq!(rig.found(key), rig.scanned(key), "seed {seed}, step {step}, key {key:?}");
        }
    }
}

#[test]
fn a_search_reads_little_whatever_the_fill_of_the_last_segment() {
    for messages in [12_100, 14_000, 16_000] {
        let rig = Rig::roomy();
        rig.send_keyed(0..messages, messages - 1);
        let search =
            |rig: &Rig| rig.bytes_read_by(|| assert_eq!(rig.found("0"), [0, messages - 1]));
        let closed = rig.disk.snapshot();
        rig.rest();
        assert!(search(&rig.read_only()) < 1 << 20, "beside the owner, of {messages}");
        assert!(search(&rig) < 1 << 20, "for the owner, of {messages}");

        let rig = Rig { disk: closed, ..rig }.after_kill();
        rig.store.close().unwrap();
        assert!(search(&rig.read_only()) < 1 << 20, "once closed, of {messages}");
    }
}

#[test]
fn the_owner_reads_the_newest_records_for_its_first_search_only() {
    let rig = Rig::roomy();
    rig.send_keyed(0..3000, 3000);
    assert!(rig.bytes_read_by(|| assert_eq!(rig.found("5"), [5])) > 2 << 20);
    rig.send_keyed(3000..3010, 3000);
    assert!(rig.bytes_read_by(|| assert_eq!(rig.found("6"), [6, 3006])) < 1 << 20);
}

#[test]
fn a_search_reports_the_damage_that_may_have_been_its_own() {
    for is_built_first in [true, false] {
        let rig = Rig::new();
        rig.send_keyed(0..200, 100);
        rig.store.flush().unwrap();
        if is_built_first {
            step_background(&rig.store);
        }
        rig.flip(&rig.files(".log")[0], 4096 + 500);
        step_background(&rig.store);
        let rig = rig.read_only();
        let results =
            |key| Vec::from_iter(rig.topic.find(key).map(|it| it.map(|it| it.record.offset().0)));
        let own = results("0");
        let is_first = |offsets: &Range<Offset>| *offsets == (Offset(0)..Offset(1));
        assert!(
            matches!(&own[..], [Err(Error::DamagedRecords { offsets, .. }), Ok(100)] if is_first(offsets))
        );
        // A table that was built around the damage cannot say whose the record was.
        let other = results("1");
        assert_eq!(other.iter().any(Result::is_err), !is_built_first);
        assert_eq!(Vec::from_iter(other.into_iter().flatten()), [1, 101]);
    }
}

#[test]
fn a_message_is_got_by_its_id_from_whichever_queue_has_it() {
    let rig = Rig::with(0, unsynced().queues(3));
    let send =
        |queue: &ferrylog::Queue| queue.append(Message::new(queue.id().to_string())).unwrap().id;
    let ids = Vec::from_iter(rig.topic.queues().iter().map(send));
    rig.progress().set_status(Offset(0), Status::Done).unwrap();
    for (queue, id) in (0..).zip(&ids) {
        let found = rig.topic.get(*id).unwrap().unwrap();
        let stage = if queue == 0 { Stage::Done } else { Stage::Waiting };
        assert_eq!(
            (found.record.id(), found.queue, found.groups[0].1),
            (*id, QueueId(queue), stage)
        );
    }
    for unknown in ["0".repeat(32), "f".repeat(32)] {
        assert!(rig.topic.get(unknown.parse().unwrap()).unwrap().is_none());
    }
    rig.store.flush().unwrap();
    rig.store.close().unwrap();
    assert!(matches!(rig.topic.get(ids[0]), Err(Error::Closed { .. })));
    rig.flip(&rig.files(".log")[0], 4096 + 24);
    let damaged = rig.read_only().topic;
    assert!(matches!(damaged.get(ids[0]), Err(Error::DamagedRecords { .. })));
    assert!(damaged.get(ids[1]).unwrap().is_some());
}

#[test]
fn a_dead_letter_is_got_by_its_id_after_its_message_has_left_the_queue() {
    let rig = Rig::with(0, unsynced().keep_bytes(0));
    rig.send(6, LARGE);
    let (dead, done) = (rig.id(0), rig.id(1));
    rig.bury([0]);
    finish(&rig.progress(), 1..6);
    rig.topic.ensure_group("other", Position::Latest).unwrap();
    step_background(&rig.store);
    assert!(rig.queue().first() > Offset(1));
    let found = rig.topic.get(dead).unwrap().unwrap();
    let stages = Vec::from_iter(found.groups.iter().map(|(_, stage)| *stage));
    assert_eq!((found.record.id(), &stages[..]), (dead, &[Stage::Dead, Stage::Done][..]));
    assert!(rig.topic.get(done).unwrap().is_none());
    rig.group().purge_selected(&Selection::ids([dead])).unwrap();
    assert!(rig.topic.get(dead).unwrap().is_none());
}

#[test]
fn a_selection_changes_just_the_letters_that_it_names() {
    let rig = Rig::new();
    for key in [COLLIDING[0], COLLIDING[1], "", "a", "a", "b", "c"] {
        rig.queue().append(Message::new(vec![7; LARGE]).key(key)).unwrap();
    }
    rig.bury(0..7);
    step_background(&rig.store);
    assert!(!rig.files(".originals").is_empty());
    for (selection, left) in [
        (Selection::ids([]), &[0, 1, 2, 3, 4, 5, 6][..]),
        (Selection::keys([COLLIDING[1]]), &[0, 2, 3, 4, 5, 6]),
        (Selection::keys(["a"]).and_ids([rig.id(4), rig.id(5)]), &[0, 2, 3, 5, 6]),
        (Selection::keys(["", "c"]), &[0, 3, 5]),
        (Selection::ids([rig.id(5), rig.id(0)]), &[3]),
    ] {
        let named = (rig.listed().len() - left.len()) as u64;
        assert_eq!(rig.group().selected_dead_letters(&selection).count() as u64, named);
        assert_eq!(rig.group().purge_selected(&selection).unwrap(), named);
        assert_eq!(rig.listed(), left);
    }
}

#[test]
fn one_letter_is_found_and_changed_without_reading_the_others() {
    let rig = Rig::new();
    rig.send_keyed(0..2000, 2000);
    rig.bury(0..2000);
    step_background(&rig.store);
    let (group, id) = (rig.group(), rig.id(900));
    let stage = |key| rig.topic.find(key).next().unwrap().unwrap().groups[0].1;
    let all = rig.bytes_read_by(|| assert_eq!(rig.listed().len(), 2000));
    let works: [&dyn Fn(); 4] = [
        &|| assert_eq!(group.redrive_selected(&Selection::keys(["500"])).unwrap(), 1),
        &|| assert_eq!(group.purge_selected(&Selection::ids([id])).unwrap(), 1),
        &|| assert_eq!(stage("500"), Stage::Waiting),
        &|| assert_eq!(stage("501"), Stage::Dead),
    ];
    for work in works {
        let read = rig.bytes_read_by(work);
        assert!(read < all / 4, "{read} of {all}");
    }
}
