//! All that one group records about one queue: a status index, and dead letters.
//!
//! The dead letters are a log with a status index of their own, in which a letter is finished
//! once it needs no more attention.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::DeadLetter;
use super::burial::{IfCopied, Source};
use super::letters::Letters;
use super::redrive::LetterChanges;
use crate::flusher::Flush;
use crate::log::{Home, Log};
use crate::space::Tenant;
use crate::status::StatusIndex;
use crate::{Error, Offset, QueueId, Result};

pub(crate) const DEAD_DIR: &str = "dead";

pub(crate) struct Ledger {
    pub status: Arc<StatusIndex>,
    dir: PathBuf,
    letters: Mutex<LetterLog>,
    /// Messages that are copied but not yet marked, with their copies. A burial that failed there
    /// goes on from there.
    pub(super) unmarked: Mutex<BTreeMap<Source, Offset>>,
    /// Held to change a condemned message or a standing letter, so that only one change wins.
    pub(super) condemned: Mutex<()>,
    /// What a subscription has yet to hear of.
    pub(super) changes: Mutex<LetterChanges>,
}

enum LetterLog {
    /// There has been no dead letter yet.
    None,
    Open(Arc<StatusIndex>),
    Closed(Error),
}

impl Ledger {
    pub fn open(log: &Arc<Log>, dir: &Path, group: &str, if_copied: IfCopied) -> Result<Self> {
        let ledger = Self {
            status: StatusIndex::open(log, dir, group)?,
            dir: dir.to_owned(),
            letters: Mutex::new(LetterLog::None),
            unmarked: Mutex::default(),
            condemned: Mutex::default(),
            changes: Mutex::default(),
        };
        if log.context.disk.list(dir)?.iter().any(|name| name == DEAD_DIR) {
            ledger.reconcile(if_copied)?;
        }
        Ok(ledger)
    }

    /// The dead letters of the ledger in `dir` as they are now, read-only.
    pub fn snapshot_letters(log: &Log, dir: &Path) -> Result<Arc<Log>> {
        Log::snapshot(&log.context, &dir.join(DEAD_DIR), log.home.queue, Tenant::DeadLetters)
    }

    /// The index of the dead letters, opened or created if need be.
    pub(super) fn letters(&self) -> Result<Arc<StatusIndex>> {
        let mut letters = self.letters.lock();
        match &*letters {
            LetterLog::Open(index) => return Ok(index.clone()),
            LetterLog::Closed(reason) => return Err(reason.clone()),
            LetterLog::None => {}
        }
        let (log, dir) = (&self.status.log, self.dir.join(DEAD_DIR));
        log.context.disk.create_dirs(&dir)?;
        let log = Log::open(Home { tenant: Tenant::DeadLetters, ..log.home.clone() }, &dir)?;
        let index = StatusIndex::open(&log, &dir, &self.status.group)?;
        index.inherit_watchers(&self.status);
        *letters = LetterLog::Open(index.clone());
        Ok(index)
    }

    /// The index of the dead letters, if there have been any.
    pub fn letters_if_any(&self) -> Option<Arc<StatusIndex>> {
        self.letters_unless_closed().ok().flatten()
    }

    /// The same, for a caller who must not take a closed ledger for one with no letters.
    pub(super) fn letters_unless_closed(&self) -> Result<Option<Arc<StatusIndex>>> {
        match &*self.letters.lock() {
            LetterLog::None => Ok(None),
            LetterLog::Open(index) => Ok(Some(index.clone())),
            LetterLog::Closed(reason) => Err(reason.clone()),
        }
    }

    pub fn queue(&self) -> QueueId {
        self.status.log.home.queue
    }

    pub(super) fn unfinished_letters(&self) -> Letters {
        Letters::new(self, Offset(0))
    }

    /// `None` if it is finished or lost.
    pub fn letter(&self, copy: Offset) -> Result<Option<DeadLetter>> {
        let filed = Letters::new(self, copy).read_before(copy + 1)?;
        Ok(filed.map(|filed| filed.letter))
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.indexes().try_for_each(|index| index.sync())
    }

    /// Its indexes: that of the messages, and that of any dead letters.
    pub fn indexes(&self) -> impl Iterator<Item = Arc<StatusIndex>> + use<> {
        [Some(self.status.clone()), self.letters_if_any()].into_iter().flatten()
    }

    /// Syncs for the last time, and refuses all that follows with `reason`.
    pub fn close(&self, reason: &Error) -> Result<()> {
        let letters = self.letters_if_any();
        let closed = self.close_keeping_room(reason);
        letters.inspect(|letters| letters.log.release());
        closed
    }

    /// Its dead letters count toward the cap for as long as their log is held.
    pub fn close_keeping_room(&self, reason: &Error) -> Result<()> {
        let letters =
            std::mem::replace(&mut *self.letters.lock(), LetterLog::Closed(reason.clone()));
        let LetterLog::Open(letters) = letters else { return self.status.close(reason) };
        letters.log.close(reason).and(letters.close(reason)).and(self.status.close(reason))
    }
}
