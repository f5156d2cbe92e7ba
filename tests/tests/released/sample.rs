//! Writes a small store with every kind of file, record, status and loss.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use ferrylog::{
    Durability, Error, Message, Offset, Position, Record, Store, StoreOptions, TopicOptions,
    Verdict, WhenFull,
};
use ferrylog_storage::{Due, Progress, Status, Tries};
use ferrylog_tests::files::{self, FIRST_POSITION, RECORD_HEAD};
use ferrylog_tests::{SMALL_SEGMENT, SetClock, append_numbered, finish};

/// In seconds since 1970.
pub const WRITTEN_AT: u64 = 1_800_000_000;
pub const HOUR: Duration = Duration::from_secs(3600);
pub const TRIES: Tries = Tries { failed: 2, interrupted: 1 };

/// Its name needs escaping. Queue 0 has each kind of record, and queue 1 each status.
pub const ORDERS: &str = "Orders.";
/// It has lost messages to its cap and to damage.
pub const READINGS: &str = "readings";
/// It has never had a message, and its name is that of a device.
pub const UNUSED: &str = "con";

pub fn settings() -> [(&'static str, TopicOptions); 3] {
    let orders = (TopicOptions::new().queues(2).durability(Durability::Sync))
        .segment_bytes(SMALL_SEGMENT)
        .max_body_bytes(1 << 20)
        .keep_for(Duration::MAX)
        .keep_bytes(5 << 20)
        .dedup_for(24 * HOUR)
        .dedup_ids(77);
    // Release 0.1 stores its default number of ids.
    let unsynced = TopicOptions::new().durability(Durability::Interval).dedup_ids(100_000);
    let readings = unsynced.max_bytes(256 << 10).when_full(WhenFull::DropOldest);
    let unused = unsynced.when_full(WhenFull::Block(HOUR));
    [(ORDERS, orders), (UNUSED, unused), (READINGS, readings)]
}

/// The last three are a batch.
pub fn each_kind_of_record() -> Vec<Message<'static>> {
    let due = SystemTime::UNIX_EPOCH + Duration::from_secs(WRITTEN_AT + 60);
    vec![
        Message::new(""),
        Message::new(b"\0\xff"),
        Message::new("keyed").key("é".repeat(100)),
        Message::new("tagged").tag("payment"),
        Message::new("headed").header("a", "1").header("b", "").header("a", "2"),
        Message::new("delayed").delay(Duration::from_secs(30)),
        Message::new("due").delay_until(due),
        Message::new("once").dedup_id("id-1"),
        Message::new("all").key("k").tag("t").header("h", "v").delay_until(due).dedup_id("id-2"),
        Message::new("batch-1"),
        Message::new("batch-2"),
        Message::new("batch-3"),
    ]
}

/// The keys and bodies of the second queue. Each body says what `billing` has done with it.
pub const EACH_STATUS: [(&str, &str); 17] = [
    ("a", "done"),
    ("b", "in-flight"),
    ("b", "linked"),
    ("b", "waiting"),
    ("c", "retry"),
    ("d", "done-early"),
    ("e", "letter-lost"),
    ("f", "letter-holds"),
    ("f", "held"),
    ("g", "letter-final"),
    ("h", "letter-purged"),
    ("i", "letter-redriven"),
    ("j", "letter-in-flight"),
    ("k", "letter-retry"),
    ("l", "letter-replaced"),
    ("m", "letter-condemned"),
    ("n", "condemned"),
];

pub fn offset_of(body: &str) -> Offset {
    Offset(EACH_STATUS.iter().position(|(_, known)| *known == body).unwrap() as u64)
}

/// Leaves in `target` what a kill would: `store/`, and beside it the ids that sending returned.
pub fn write(target: &Path) {
    let (dir, (clock, options)) = (tempfile::tempdir().unwrap(), SetClock::with_options());
    let (now, options) = (clock.set(WRITTEN_AT), options.flush_interval(Duration::MAX));

    let store = options.open(&dir).unwrap();
    settings().into_iter().for_each(|(name, topic)| drop(store.ensure_topic(name, topic).unwrap()));
    let ids = send_orders(&store);
    bury(&billing(&store), "letter-lost", &Verdict::new(1, "its copy is damaged"));
    overfill_readings(&store);
    store.close().unwrap();
    damage_and_repair(&options, dir.path());

    let store = options.open(&dir).unwrap();
    store.topic(ORDERS).unwrap().ensure_group("Late", Position::Latest).unwrap();
    leave_each_status(&store, now);
    // It is never synced, and so is left in a segment that has no lasting name yet.
    store.topic(READINGS).unwrap().queues()[0].append(Message::new(&[b'.'; 40_000])).unwrap();

    files::copy_tree(dir.path(), &target.join("store"));
    fs::write(target.join("ids.txt"), ids).unwrap();
    fit_for_git(&target.join("store"));
}

fn send_orders(store: &Store) -> String {
    let (topic, records) = (store.topic(ORDERS).unwrap(), each_kind_of_record());
    let [first, second] = topic.queues() else { unreachable!() };
    let (singles, batch) = records.split_at(records.len() - 3);
    let mut sent = Vec::from_iter(singles.iter().map(|message| first.append(message).unwrap()));
    sent.extend(first.append_batch(batch).unwrap());
    for (key, body) in EACH_STATUS {
        let message = Message::new(body).key(key).tag("t").header("h", "v").dedup_id(body);
        sent.push(second.append(message).unwrap());
    }
    sent.iter().map(|appended| format!("{}\n", appended.id)).collect()
}

fn overfill_readings(store: &Store) {
    let upload = store.claim_group(READINGS, "upload").unwrap().open().unwrap().remove(0);
    append_numbered(upload.queue(), 0..10);
    finish(&upload, 0..10);
    append_numbered(upload.queue(), 10..200);
    store.flush().unwrap();
    finish(&upload, upload.floor().0..190);
}

/// The last segment of `readings` loses its last record, and `billing` its one dead letter.
fn damage_and_repair(options: &StoreOptions, dir: &Path) {
    let readings = files::segments(&dir.join("topics/readings/queues")).pop().unwrap();
    files::edit(&readings, |bytes| *bytes.last_mut().unwrap() ^= 1);
    let letters = files::segments(&dir.join("topics/+orders.+/groups")).remove(0);
    files::edit(&letters, |bytes| bytes[FIRST_POSITION + RECORD_HEAD] ^= 1);
    assert_eq!(options.repair(dir).unwrap().damage.len(), 2);
}

fn billing(store: &Store) -> Progress {
    store.claim_group(ORDERS, "billing").unwrap().open().unwrap().remove(1)
}

fn bury(progress: &Progress, body: &str, verdict: &Verdict) -> Offset {
    let record: Result<Option<Record>, Error> = progress.queue().reader(offset_of(body)).read();
    progress.bury(&record.unwrap().unwrap(), verdict).unwrap()
}

fn leave_each_status(store: &Store, now: SystemTime) {
    let (progress, retry) = (billing(store), Status::Retry(TRIES, Due::after(now, HOUR / 2)));
    let set = |body: &str, status: Status| progress.set_status(offset_of(body), status).unwrap();
    let redriven = |body: &str| {
        let copy = bury(&progress, body, &Verdict::new(3, "first round"));
        assert_eq!(progress.redrive(|letter| letter.copy == Some(copy)).unwrap(), 1);
        copy
    };
    let mut rejected = Verdict::new(1, "malformed: é");
    rejected.is_final = true;

    set("done", Status::Done);
    bury(&progress, "letter-holds", &Verdict::new(16, "refused").holding(true));
    bury(&progress, "letter-final", &rejected);
    progress.remove_letter(bury(&progress, "letter-purged", &rejected)).unwrap();
    redriven("letter-redriven");
    progress.set_letter_status(redriven("letter-in-flight"), Status::InFlight(TRIES)).unwrap();
    progress.set_letter_status(redriven("letter-retry"), retry).unwrap();
    progress.replace_letter(redriven("letter-replaced"), &Verdict::new(4, "second round")).unwrap();
    let condemned = Status::Condemned { tries: TRIES, holds: true };
    progress.set_letter_status(redriven("letter-condemned"), condemned).unwrap();
    store.flush().unwrap();

    set("in-flight", Status::InFlight(TRIES));
    set("linked", Status::Waiting { tries: Tries::default(), next: Some(offset_of("waiting")) });
    set("retry", retry);
    set("done-early", Status::Done);
    set("condemned", condemned);
}

/// Drops what only holds room, and puts a file in each empty directory.
fn fit_for_git(dir: &Path) {
    fs::remove_file(dir.join("ferrylog-reserve")).unwrap();
    let _ = fs::remove_dir_all(dir.join("ferrylog-spares"));
    for path in files::contents(dir).into_keys() {
        if fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_none()) {
            fs::write(path.join(".gitkeep"), "").unwrap();
        }
    }
}
