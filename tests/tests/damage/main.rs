//! Files that a bad disk or a careless hand has harmed, and the copy that guards against both.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]
#![allow(clippy::single_range_in_vec_init, reason = "a list of ranges is meant")]

mod backup;
mod backup_in_use;
mod backup_segments;
mod backup_transactions;
mod beside;
mod beside_transactions;
mod journal_readers;
mod packs;
mod pipeline;
mod reading;
mod repair;
mod simulated;

use std::path::Path;

use ferrylog_tests::files::{self, FIRST_POSITION};
use ferrylog_tests::{Fixture, PER_SEGMENT, numbered};

/// The size of a numbered record.
const RECORD: usize = 1024;
const MESSAGES: u64 = 2 * PER_SEGMENT + 30;

/// A closed and reopened store with three segments.
fn three_segments() -> Fixture {
    let fixture = Fixture::without_flusher();
    fixture.send(numbered(0..MESSAGES));
    fixture.reopen()
}

/// Flips a bit so many bytes into a numbered record.
fn flip(dir: &Path, offset: u64, byte: usize) {
    let position = FIRST_POSITION + (offset % PER_SEGMENT) as usize * RECORD + byte;
    files::edit(
        &files::segments(&dir.join("topics/orders/queues"))[(offset / PER_SEGMENT) as usize],
        |bytes| bytes[position] ^= 0x02,
    );
}

fn all_but(lost: &[u64]) -> Vec<u64> {
    (0..MESSAGES).filter(|offset| !lost.contains(offset)).collect()
}
