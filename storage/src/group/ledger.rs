//! All that one group records about one queue: a status index, and dead letters.
//!
//! The dead letters are a log with a status index of their own, in which a letter is finished
//! once it needs no more attention.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::DeadLetters;
use crate::flusher::Flush;
use crate::log::{Home, Log};
use crate::space::Tenant;
use crate::status::StatusIndex;
use crate::{Error, Offset, Result};

pub(crate) const DEAD_DIR: &str = "dead";

pub(crate) struct Ledger {
    pub status: Arc<StatusIndex>,
    dir: PathBuf,
    letters: Mutex<Letters>,
    /// Messages that are copied but not yet marked, with their copies. A burial that failed there
    /// goes on from there.
    pub(super) unmarked: Mutex<BTreeMap<Offset, Offset>>,
    /// Held by whoever needs the condemned messages to stay so, or buries them.
    pub(super) condemned: Mutex<()>,
}

enum Letters {
    /// There has been no dead letter yet.
    None,
    Open(Arc<StatusIndex>),
    Closed(Error),
}

impl Ledger {
    pub fn open(log: &Arc<Log>, dir: &Path, group: &str) -> Result<Self> {
        let ledger = Self {
            status: StatusIndex::open(log, dir, group)?,
            dir: dir.to_owned(),
            letters: Mutex::new(Letters::None),
            unmarked: Mutex::default(),
            condemned: Mutex::default(),
        };
        if log.context.disk.list(dir)?.iter().any(|name| name == DEAD_DIR) {
            ledger.letters()?;
            ledger.mark_copied_as_dead()?;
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
            Letters::Open(index) => return Ok(index.clone()),
            Letters::Closed(reason) => return Err(reason.clone()),
            Letters::None => {}
        }
        let (log, dir) = (&self.status.log, self.dir.join(DEAD_DIR));
        log.context.disk.create_dirs(&dir)?;
        let log = Log::open(Home { tenant: Tenant::DeadLetters, ..log.home.clone() }, &dir)?;
        let index = StatusIndex::open(&log, &dir, &self.status.group)?;
        *letters = Letters::Open(index.clone());
        Ok(index)
    }

    /// The index of the dead letters, if there have been any.
    pub fn letters_if_any(&self) -> Option<Arc<StatusIndex>> {
        if let Letters::Open(index) = &*self.letters.lock() { Some(index.clone()) } else { None }
    }

    pub fn dead_letters(&self) -> DeadLetters {
        DeadLetters::new(self.letters_if_any(), Offset(0))
    }

    /// Its indexes: that of the messages, and that of any dead letters.
    pub fn indexes(&self) -> impl Iterator<Item = Arc<StatusIndex>> + use<> {
        [Some(self.status.clone()), self.letters_if_any()].into_iter().flatten()
    }

    /// Syncs for the last time, and refuses all that follows with `reason`.
    pub fn close(&self, reason: &Error) -> Result<()> {
        let letters = std::mem::replace(&mut *self.letters.lock(), Letters::Closed(reason.clone()));
        let Letters::Open(letters) = letters else { return self.status.close(reason) };
        let closed =
            letters.log.close(reason).and(letters.close(reason)).and(self.status.close(reason));
        letters.log.release();
        closed
    }
}
