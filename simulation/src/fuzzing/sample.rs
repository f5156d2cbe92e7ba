//! The sample is a small valid store that has every kind of file, field and status.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use ferrylog_storage::seams::step_background;
use ferrylog_storage::{
    Clock, Due, Durability, Message, Offset, Progress, Queue, Result, Status, Store, StoreOptions,
    TopicOptions, Tries, Verdict, WhenFull,
};

use super::original::Original;
use super::sealed;
use crate::disk::SimulatedDisk;

pub(super) const TOPIC: &str = "Orders";
pub(super) const KEY: &str = "order-17";
/// The messages that become dead letters have this key.
pub(super) const DEAD_KEY: &str = "ordre-né";
pub(super) const GROUP: &str = "Billing";
/// The store has had this many owners. A kill makes the next begin a segment, however small.
pub(super) const SESSIONS: u64 = 4;
const LAST_SESSION: u64 = SESSIONS - 1;
/// This owner sends enough for two entries in an index, and closes the store so that they are
/// saved.
const INDEXED_SESSION: u64 = 1;
pub(super) const TRIES: Tries = Tries { failed: 2, interrupted: 1 };
const CAP_BYTES: usize = 256 << 10;

pub(super) struct Sample {
    pub disk: SimulatedDisk,
    pub path: PathBuf,
    pub original: Original,
}

thread_local! {
    static CLOSED: Rc<Sample> = Rc::new(Sample::build(true).expect("the closed sample"));
    static KILLED: Rc<Sample> = Rc::new(Sample::build(false).expect("the killed sample"));
}

impl Sample {
    pub fn closed() -> Rc<Self> {
        CLOSED.with(Rc::clone)
    }

    /// Returns the sample of a killed store. Its last segment is pending, and its journal has two
    /// generations to replay.
    pub fn killed() -> Rc<Self> {
        KILLED.with(Rc::clone)
    }

    fn build(closes: bool) -> Result<Self> {
        let path = path();
        let (disk, mut original) = (SimulatedDisk::new(0), Original::default());
        for session in 0..SESSIONS {
            let store = options(&disk, session).open(&path)?;
            if session == 0 {
                overfill(&store)?;
                sealed::build(&store)?;
            }
            let progress = store.claim_group(TOPIC, GROUP)?.open()?.remove(0);
            let start = send(progress.queue(), session)?;
            forward(&store, &progress, start + 3)?;
            if session == LAST_SESSION {
                disk.stall_checkpoint(&store)?;
            }
            consume(&progress, start, session)?;
            original = Original::of(&progress, closes)?;
            match session {
                LAST_SESSION if !closes => {}
                LAST_SESSION | INDEXED_SESSION => store.close()?,
                _ => step_background(&store),
            }
            disk.kill();
        }
        Ok(Self { disk, path, original })
    }
}

/// Leaves the topic over its cap, so that the next send drops these messages.
fn overfill(store: &Store) -> Result<()> {
    let topic = store.ensure_topic(TOPIC, TopicOptions::new().durability(Durability::Interval))?;
    topic.queues()[0].append_batch(&vec![Message::new(vec![0; CAP_BYTES / 2]); 2])?;
    let capped = TopicOptions::new()
        .durability(Durability::Interval)
        .max_bytes(CAP_BYTES as u64)
        .when_full(WhenFull::DropOldest);
    store.ensure_topic(TOPIC, capped).map(drop)
}

/// Returns the first offset that it sent to.
fn send(queue: &Queue, session: u64) -> Result<Offset> {
    let start = queue.append(Message::new("created").key(KEY))?.offset;
    queue.append_batch(&[
        Message::new("paid").key(DEAD_KEY).tag("payment").header("currency", "EUR"),
        Message::new("").key(KEY).delay_until(time(SESSIONS)),
        // This key needs two bytes of length.
        Message::new("shipped").key("k".repeat(130)).header("a", "").header("", "b"),
    ])?;
    let refund = Message::new("refunded").tag("payment").dedup_id(session.to_string());
    queue.append(refund.delay(Duration::from_secs(60)))?;
    if session == INDEXED_SESSION {
        queue.append_batch(&vec![Message::new(vec![b'x'; 4 << 10]); 5])?;
    }
    Ok(start)
}

/// Completes a message in one transaction with two others.
fn forward(store: &Store, progress: &Progress, offset: Offset) -> Result<()> {
    let mut transaction = store.transaction();
    transaction.append(progress.queue(), Message::new("invoiced").key(KEY));
    transaction.append(progress.queue(), Message::new("booked").dedup_id(format!("for {offset}")));
    transaction.complete(progress, offset).commit().map(drop)
}

fn consume(progress: &Progress, start: Offset, session: u64) -> Result<()> {
    let unfinished = match session {
        0 => Status::Waiting { tries: TRIES, next: Some(start + 4) },
        1 => Status::InFlight(TRIES),
        2 => Status::Retry(TRIES, Due::after(time(session), Duration::from_secs(1))),
        _ => Status::Condemned { tries: TRIES, holds: true },
    };
    progress.set_status(start, Status::Done)?;
    progress.set_status(start + 2, unfinished)?;
    let record = progress.queue().reader(start + 1).read()?.expect("a message that was just sent");
    let verdict = verdict(record.offset());
    let letter = progress.bury(&record, &verdict)?;
    let redrive = || progress.redrive(|picked| picked.copy == Some(letter));
    match session {
        0 => Ok(()),
        1 => progress.remove_letter(letter),
        2 => redrive().and_then(|_| progress.replace_letter(letter, &verdict)).map(drop),
        _ => redrive().map(drop),
    }
}

/// Returns the verdict with which the message at `offset` becomes a dead letter.
pub(super) fn verdict(offset: Offset) -> Verdict {
    Verdict::new(3, format!("no answer to {offset}")).holding(true)
}

/// Returns what the clock reads throughout a session.
pub(super) fn time(session: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000 + session)
}

/// Returns a path for this thread alone, since group claims go by path.
pub(super) fn path() -> PathBuf {
    format!("/{:?}", thread::current().id()).into()
}

pub(super) fn options(disk: &SimulatedDisk, session: u64) -> StoreOptions {
    disk.options().reserve_bytes(0).clock(Arc::new(Stopped(time(session), Instant::now())))
}

#[derive(Debug)]
struct Stopped(SystemTime, Instant);

impl Clock for Stopped {
    fn wall(&self) -> SystemTime {
        self.0
    }

    fn monotonic(&self) -> Instant {
        self.1
    }
}
