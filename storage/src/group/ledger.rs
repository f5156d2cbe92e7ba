//! All that one group records about one queue, as the store's owner has it.

use std::collections::HashSet;
use std::iter;
use std::path::Path;
use std::sync::Arc;

use super::dead_lettering::{DeadLettering, IfCopied};
use super::letter_log::LetterLog;
use super::letters::StoredLetter;
use super::uncopied::Uncopied;
use crate::commit::Durable;
use crate::format::{DEAD_DIR, Record};
use crate::log::{Log, StoreContext};
use crate::space::Quota;
use crate::status::{EventQueue, StatusIndex};
use crate::types::{Error, LogKind, Offset, Result, Status};
pub(crate) struct Ledger {
    pub status: Arc<StatusIndex>,
    pub letters: Arc<LetterLog>,
    pub dead_lettering: Arc<DeadLettering>,
    pub uncopied: Uncopied,
}

impl Ledger {
    /// Opens the ledger of `log` that `group` has in `dir`, and recovers it.
    pub fn open(
        context: &Arc<StoreContext>,
        quota: &Arc<Quota>,
        log: &Arc<Log>,
        (dir, group): (&Path, &str),
        if_copied: IfCopied,
    ) -> Result<Arc<Self>> {
        let status = StatusIndex::open(context, quota, log, (dir, group), Arc::default())?;
        let letters = Arc::new(LetterLog::new({
            let (context, quota, status) = (context.clone(), quota.clone(), status.clone());
            let (dir, id) = (dir.join(DEAD_DIR), (log.queue, LogKind::DeadLetters));
            Box::new(move || {
                context.disk.create_dirs(&dir)?;
                let log = Log::open(&context, &quota, &dir, id)?;
                StatusIndex::open(
                    &context,
                    &quota,
                    &log,
                    (&dir, &status.group),
                    status.events.clone(),
                )
            })
        }));
        let dead_lettering =
            Arc::new(DeadLettering::new(status.clone(), letters.clone(), context.reserve.clone()));
        if context.disk.list(dir)?.iter().any(|name| name == DEAD_DIR) {
            dead_lettering.recover(if_copied)?;
        }
        let uncopied = Uncopied::new(status.clone(), dead_lettering.clone(), quota.clone());
        Ok(Arc::new(Self { status, letters, dead_lettering, uncopied }))
    }

    /// Its indexes: that of the messages, and that of any dead letters.
    pub fn indexes(&self) -> impl Iterator<Item = Arc<StatusIndex>> + use<> {
        iter::once(self.status.clone()).chain(self.letters.if_open())
    }

    /// Its events. A drop shows in the log before it is posted, so this waits for one under way.
    pub fn events(&self) -> &EventQueue {
        self.status.floor();
        &self.status.events
    }

    /// Visits once each dead message that holds back those ordered after it. One that is redriven
    /// holds until it is finished.
    pub fn each_holder(&self, mut visit: impl FnMut(&Record)) -> Result<()> {
        let mut visited = HashSet::new();
        let mut visit_if_holder = |record: &Record, holds: bool| {
            if holds && visited.insert(record.id()) {
                visit(record);
            }
        };
        self.uncopied.for_each(|letter| visit_if_holder(&letter.record, letter.verdict.holds))?;
        for stored in self.letters.unfinished(Offset::ALL) {
            let StoredLetter { letter, status, .. } = stored?;
            let holds = match status {
                Status::Condemned { holds, .. } => holds,
                _ => letter.verdict.holds,
            };
            visit_if_holder(&letter.record, holds);
        }
        Ok(())
    }

    /// Finishes a message that was handled after making it a dead letter had failed, however far
    /// that has got since.
    pub fn complete_late(&self, offset: Offset) -> Result<()> {
        if self.uncopied.finish(offset, Status::Done, |old| !old.is_finished())? {
            return Ok(());
        }
        // In an earlier run, the offset may have been another message's.
        let this_run = self.letters.if_open().map_or(Offset(0), |index| index.log.recovery.end);
        for stored in self.letters.unfinished(this_run..Offset::ALL.end) {
            let StoredLetter { copy, letter, .. } = stored?;
            if letter.record.offset() == offset {
                return self.dead_lettering.remove(copy);
            }
        }
        Ok(())
    }

    /// Syncs for the last time, and refuses all that follows with `reason`.
    pub fn close(&self, reason: &Error) -> Result<()> {
        let letters = self.letters.if_open();
        let closed = self.close_keeping_room(reason);
        letters.inspect(|letters| letters.log.manifest.release());
        closed
    }

    /// Closes it, but its dead letters count toward the cap for as long as their log is held.
    pub fn close_keeping_room(&self, reason: &Error) -> Result<()> {
        self.letters.close(reason).and(self.status.close(reason))
    }
}
