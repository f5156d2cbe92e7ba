//! Follows the journal of a store that another may own, to see all its logs as of one commit.
//!
//! A watermark passes a transaction at some time after its commit, so snapshots of two logs can
//! show half of one. But a snapshot has only transactions that are committed. So a reader takes
//! its snapshots, reads on in the journal, and then [takes again](Follower::log_as_of_now) those
//! that the journal has taken further. Each of these ends before its first later transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::directory::StoreDir;
use crate::format::{Change, Format, Frame, PartName};
use crate::journal::{JournalContents, JournalReader};
use crate::log::{LogEnd, LogView, cut_later_transactions};
use crate::replay::overlay;
use crate::types::{Error, Result, Verification, beside_owner, until_steady};

pub(crate) struct Follower {
    /// It shows what a crash has left in the journal alone.
    pub store: StoreDir,
    pub format: Format,
    /// This is what the first reading found in the journal's files.
    pub found: Verification,
    /// Whether it has missed commits, to a checkpoint or an error. It stays so until it is reset.
    pub was_outrun: bool,
    reader: JournalReader,
    latest: Latest,
}

/// What the commits that were read have last said of each part.
#[derive(Default)]
struct Latest {
    /// They take each of these logs this far.
    ends: BTreeMap<PartName, LogEnd>,
    /// A transaction has finished something in each of these indexes, in this generation.
    completions: BTreeMap<PartName, u64>,
}

impl Follower {
    pub fn start(store: &StoreDir, format: Format) -> Result<Self> {
        let mut started = None;
        until_steady(&store.path, || {
            let mut reader = JournalReader::new(&store.disk, &store.path, format);
            let (mut journal, mut latest) = (reader.read()?, Latest::default());
            latest.note(&journal.frames);
            let disk = overlay(&mut journal, (&store.disk, &store.path))?;
            // The overlay lasts as long as the newer generation. If the older has gone meanwhile, its
            // frames may have been laid over a topic or a group that was made again.
            let is_steady = !journal.is_partly_checkpointed();
            let (store, found) = (store.on(disk), journal.found);
            started = Some(Self { store, format, found, was_outrun: false, reader, latest });
            Ok(is_steady)
        })?;
        started.ok_or_else(|| Error::KeptChanging { path: store.path.clone() })
    }

    /// Reads the commits that have come since.
    pub fn read_on(&mut self) -> Result<JournalContents> {
        // A reading that fails may have passed commits, and drops their frames.
        let journal = self.reader.read().inspect_err(|_| self.was_outrun = true)?;
        self.was_outrun |= journal.was_outrun;
        self.latest.note(&journal.frames);
        Ok(journal)
    }

    /// Returns where the commits that were read leave a log, if they speak of it.
    pub fn end_of(&self, log: &PartName) -> Option<LogEnd> {
        self.latest.ends.get(log).copied()
    }

    /// Returns the generation of the last transaction that was read to finish anything in an index.
    pub fn last_completion_in(&self, index: &PartName) -> Option<u64> {
        self.latest.completions.get(index).copied()
    }

    /// Returns a snapshot with all the transactions that were read, and perhaps later ones.
    pub fn log(&self, log: &PartName) -> Result<Arc<LogView>> {
        let (disk, dir) = (&self.store.disk, log.dir(&self.store.topics()));
        LogView::snapshot_past(disk, &dir, (log.queue, log.kind), self.end_of(log))
    }

    /// Returns a snapshot with exactly the transactions that were read, unless it was outrun.
    /// `seen` is the end of a snapshot from before the last reading, if the log had begun by then.
    pub fn log_as_of_now(&self, log: &PartName, seen: Option<LogEnd>) -> Result<Arc<LogView>> {
        beside_owner(|| {
            let log = self.log(log)?;
            cut_later_transactions(&log, seen).map(|()| log)
        })
    }
}

impl Latest {
    fn note(&mut self, frames: &[Frame]) {
        for Frame { generation, part, segment, change } in frames {
            match change {
                Change::Records { end, .. } => _ = self.ends.insert(part.clone(), (*segment, *end)),
                Change::Counts(_) => _ = self.completions.insert(part.clone(), *generation),
                Change::Words(_) => {}
            }
        }
    }
}
