//! All that one group records about one queue: a status index, and dead letters.
//!
//! The dead letters are a log with a status index of their own, in which a letter is finished
//! once it needs no more attention.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{DeadLetters, Verdict, dead_letter};
use crate::error::if_found;
use crate::flusher::Flush;
use crate::log::{Log, LogSettings, ReadHead};
use crate::status::{self, Counts, StatusIndex};
use crate::{Durability, Offset, Record, Result, Status};

const DEAD_DIR: &str = "dead";
const DEAD_LOG: LogSettings = LogSettings { durability: Durability::Sync, segment_bytes: 4 << 20 };

pub(crate) struct Ledger {
    pub status: Arc<StatusIndex>,
    dir: PathBuf,
    /// `None` until there is a first dead letter.
    letters: Mutex<Option<Arc<StatusIndex>>>,
    /// Messages that are copied but not yet marked, with their copies. A burial that failed there
    /// goes on from there.
    unmarked: Mutex<BTreeMap<Offset, Offset>>,
}

impl Ledger {
    pub fn open(log: &Arc<Log>, dir: &Path) -> Result<Self> {
        let ledger = Self {
            status: StatusIndex::open(log, dir)?,
            dir: dir.to_owned(),
            letters: Mutex::default(),
            unmarked: Mutex::default(),
        };
        if log.context.disk.list(dir)?.iter().any(|name| name == DEAD_DIR) {
            ledger.letters()?;
            ledger.mark_copied_as_dead()?;
        }
        Ok(ledger)
    }

    /// Counts the messages by status, and the dead letters, without opening or changing anything.
    pub fn count(log: &Log, dir: &Path) -> Result<(Counts, u64)> {
        let dead_dir = dir.join(DEAD_DIR);
        let letters = if_found(Log::open(&log.context.to_read_only(), &dead_dir, DEAD_LOG))?;
        let letters = letters.map(|letters| status::count(&letters, &dead_dir)).transpose()?;
        Ok((status::count(log, dir)?, letters.map_or(0, |counts| counts.unfinished)))
    }

    /// Finishes the job of a crash that came between copying a message and marking it.
    fn mark_copied_as_dead(&self) -> Result<()> {
        let log = &self.status.log;
        let mut head = ReadHead::new(Offset(0));
        for letter in self.dead_letters() {
            let letter = letter?;
            let offset = letter.original_offset;
            if offset < log.visible_end() && !self.status.get(offset)?.is_finished() {
                head.next = offset;
                // Power loss may have given the offset to another message.
                if head.read(log)?.is_some_and(|record| record.id() == letter.record.id()) {
                    self.status.set(offset, Status::Dead)?;
                }
            }
        }
        Ok(())
    }

    /// The index of the dead letters, opened or created if need be.
    pub fn letters(&self) -> Result<Arc<StatusIndex>> {
        let mut letters = self.letters.lock();
        if let Some(letters) = &*letters {
            return Ok(letters.clone());
        }
        let (context, dir) = (&self.status.log.context, self.dir.join(DEAD_DIR));
        // Closing the store takes this lock only after it has closed the queues.
        self.status.log.check_open()?;
        context.disk.create_dir(&dir)?;
        context.disk.sync_dir(&self.dir)?;
        Ok(letters.insert(StatusIndex::open(&Log::open(context, &dir, DEAD_LOG)?, &dir)?).clone())
    }

    pub fn dead_letters(&self) -> DeadLetters {
        DeadLetters::new(self.letters.lock().clone())
    }

    pub fn bury(&self, record: &Record, verdict: &Verdict) -> Result<Offset> {
        // Were an earlier message of its key to come back after a power cut, it would wait behind
        // this one.
        self.status.sync()?;
        let (letters, offset) = (self.letters()?, record.offset());
        let letter = match self.unmarked.lock().entry(offset) {
            Entry::Occupied(copied) => *copied.get(),
            Entry::Vacant(entry) => *entry.insert(dead_letter::append(&letters, record, verdict)?),
        };
        self.complete_burial(offset, letter).map(|()| letter)
    }

    fn complete_burial(&self, offset: Offset, letter: Offset) -> Result<()> {
        self.letters()?.log.sync_to(letter + 1)?;
        self.status.set(offset, Status::Dead)?;
        self.unmarked.lock().remove(&offset);
        Ok(())
    }

    /// Completes the burials that failed after their copy was written.
    pub fn complete_burials(&self) -> Result<()> {
        let unmarked = self.unmarked.lock().clone();
        unmarked.into_iter().try_for_each(|(offset, letter)| self.complete_burial(offset, letter))
    }

    /// The copy that a failed burial left of this message, if any, once that is durable.
    pub fn recover_letter(&self, offset: Offset) -> Result<Option<Offset>> {
        let letter = self.unmarked.lock().get(&offset).copied();
        letter.map(|letter| self.complete_burial(offset, letter).map(|()| letter)).transpose()
    }

    pub fn parts(&self) -> Vec<Arc<dyn Flush>> {
        let mut parts: Vec<Arc<dyn Flush>> = vec![self.status.clone()];
        if let Some(letters) = &*self.letters.lock() {
            parts.push(letters.log.clone());
            parts.push(letters.clone());
        }
        parts
    }
}
