//! Keeping a store within its room.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

mod cap;
mod clock;
mod deleting;
mod dropping;
mod expected;
mod full_disk;
mod history;
mod readers;
mod retention;
mod stragglers;

use ferrylog::{Error, Message, Offset, Queue, TopicOptions, WhenFull};
use ferrylog_storage::{Progress, Verdict};
use ferrylog_tests::{numbered, unsynced};

const CAP: u64 = 512 << 10;

fn capped(when_full: WhenFull) -> TopicOptions {
    unsynced().max_bytes(CAP).when_full(when_full)
}

/// Sends numbered messages until one is refused.
fn send_until_refused(queue: &Queue) -> Error {
    numbered(queue.end().0..1 << 20)
        .find_map(|body| queue.append(Message::new(body)).err())
        .unwrap()
}

fn bury(progress: &Progress, offset: u64) -> ferrylog::Result<Offset> {
    let record = progress.queue().reader(Offset(offset)).read()?.unwrap();
    progress.bury(&record, &Verdict::new(1, "no"))
}
