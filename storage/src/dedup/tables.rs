//! The tables of ids that a window has, and searching them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::bounds::Bounds;
use crate::format::{Digest, IdTable};
use crate::types::{AppendOptions, Error, MessageId, Offset, Result, Timestamp};

#[derive(Clone)]
pub(super) struct Listed {
    pub table: Arc<IdTable>,
    /// The lowest that the clock is known to have been since its last id was stored.
    pub seen: Timestamp,
    is_damaged: bool,
}

impl Listed {
    pub fn offsets(&self) -> &Range<Offset> {
        &self.table.head.offsets
    }

    /// Notes if an error of this table's means that it is of no more use.
    pub fn check<T>(&mut self, read: Result<T>) -> Result<T> {
        read.inspect_err(|error| {
            if is_damage(error) && !self.is_damaged {
                report_damage(error, self.offsets());
                self.is_damaged = true;
            }
        })
    }

    fn remaining(&self, bounds: Bounds) -> Option<Duration> {
        bounds.remaining(self.table.head.newest, self.seen)
    }
}

/// Whether a table can never be read again. A disk that fails to read may yet do so.
pub(super) fn is_damage(error: &Error) -> bool {
    matches!(error, Error::Damaged { .. }) || error.is_io(std::io::ErrorKind::NotFound)
}

pub(super) fn report_damage(error: &Error, offsets: &Range<Offset>) {
    tracing::error!(
        %error, first = offsets.start.0, end = offsets.end.0,
        "a table of dedup ids is damaged, so those of its messages that are gone count no more"
    );
}

/// They are in the order of their offsets, and no two overlap.
#[derive(Default)]
pub(super) struct IdTables {
    listed: Vec<Listed>,
    bytes: u64,
}

impl IdTables {
    pub fn all(&self) -> &[Listed] {
        &self.listed
    }

    pub fn all_mut(&mut self) -> &mut [Listed] {
        &mut self.listed
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn insert(&mut self, table: IdTable) {
        let at = self.listed.partition_point(|it| it.offsets().start < table.head.offsets.start);
        self.bytes += table.head.file_bytes();
        let (seen, table) = (table.head.seen, Arc::new(table));
        self.listed.insert(at, Listed { table, seen, is_damaged: false });
    }

    /// Takes out the tables that are picked, asking from the oldest on, and returns their offsets.
    pub fn take(&mut self, mut pick: impl FnMut(&Listed) -> bool) -> Vec<Range<Offset>> {
        let taken = self.listed.extract_if(.., |listed| pick(listed));
        let taken = taken.inspect(|listed| self.bytes -= listed.table.head.file_bytes());
        taken.map(|listed| listed.offsets().clone()).collect()
    }

    /// Takes out those that are damaged or have no id that counts. `later` ids follow them all.
    pub fn take_useless(&mut self, bounds: Bounds, later: u64) -> Vec<Range<Offset>> {
        let mut later = later + self.ids();
        self.take(|listed| {
            later -= listed.table.head.ids;
            let is_spent = later >= bounds.ids || listed.remaining(bounds).is_none();
            listed.is_damaged || is_spent && !bounds.is_guess
        })
    }

    pub fn ids(&self) -> u64 {
        self.listed.iter().map(|listed| listed.table.head.ids).sum()
    }

    pub fn has_damaged(&self) -> bool {
        self.listed.iter().any(|listed| listed.is_damaged)
    }

    pub fn cover(&self, offsets: &Range<Offset>) -> bool {
        let first = self.listed.partition_point(|it| it.offsets().end <= offsets.start);
        let mut reached = offsets.start;
        for listed in &self.listed[first..] {
            if reached >= offsets.end || listed.offsets().start > reached || listed.is_damaged {
                break;
            }
            reached = listed.offsets().end;
        }
        reached >= offsets.end
    }

    /// Notes that the clock showed `time` after all of these were written.
    pub fn note_time(&mut self, time: Timestamp) {
        self.listed.iter_mut().for_each(|listed| listed.seen = listed.seen.min(time));
    }

    /// How soon time ends one of them.
    pub fn next_expiry(&self, bounds: Bounds) -> Option<Duration> {
        self.listed.iter().filter_map(|listed| listed.remaining(bounds)).min()
    }

    /// The message that came with this id, if that still counts. `later` ids follow all the tables.
    pub fn find(
        &mut self,
        digest: Digest,
        (bounds, mut later): (Bounds, u64),
        options: &AppendOptions<'_>,
    ) -> Result<Option<MessageId>> {
        for listed in self.listed.iter_mut().rev() {
            if later >= bounds.ids {
                break;
            }
            later += listed.table.head.ids;
            if listed.table.surely_lacks(digest) || listed.remaining(bounds).is_none() {
                continue;
            }
            options.may_wait_for_disk()?;
            if let Some(entry) = listed.check(listed.table.find(digest))? {
                let counts = later.saturating_sub(entry.rank) <= bounds.ids
                    && bounds.remaining(entry.stamp, listed.seen).is_some();
                return Ok(counts.then_some(entry.id));
            }
        }
        Ok(None)
    }
}
