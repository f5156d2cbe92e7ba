//! Where a group starts, and moving it somewhere else.

use std::sync::Arc;
use std::time::SystemTime;

use super::{STAGING_DIR, TopicState};
use crate::error::best_effort;
use crate::flusher::Flush;
use crate::group::{IfCopied, Ledger};
use crate::log::Log;
use crate::log::Manner;
use crate::space::Need;
use crate::{Error, Offset, Result, status};

/// A place in each queue of a topic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// At the oldest message kept.
    #[default]
    Earliest,
    /// After the last message sent so far.
    Latest,
    /// At the first message stamped this time or later; if there is none, as `Latest`.
    Time(SystemTime),
}

impl Position {
    /// The log is durable up to the offset, or a floor there could claim later messages.
    fn in_log(self, log: &Log) -> Result<Offset> {
        log.sync()?;
        let offset = match self {
            Self::Earliest => log.first(),
            Self::Latest => log.visible_end(),
            Self::Time(time) => log.offset_at(time.into())?,
        };
        Ok(offset.min(log.durable_end()))
    }
}

impl TopicState {
    /// Builds a new group's directory aside, so that no crash leaves it at another position.
    pub(super) fn create_group_at(&self, group: &str, start: Position) -> Result<()> {
        let (disk, staging) = (&*self.context.disk, self.dir.groups().join(STAGING_DIR));
        let ledger_dir = |log: &Log| staging.join(log.home.queue.to_string());
        let build = || {
            disk.remove(&staging)?;
            disk.create_dirs(&staging)?;
            self.logs.iter().try_for_each(|log| disk.create_dir(&ledger_dir(log)))?;
            self.context.parallel.try_map(&self.logs, |log| {
                status::restart_at(log, &ledger_dir(log), start.in_log(log)?)
            })?;
            disk.sync_dir(&staging)?;
            disk.rename_dir(&staging, &self.dir.group(group))
        };
        let built = self.context.reserve.draw(Need::Progress, build);
        built.inspect_err(|_| best_effort(disk.remove(&staging)))
    }

    /// The caller holds the group's claim.
    pub fn seek_group(&self, group: &str, position: Position) -> Result<()> {
        let _upkeep = self.upkeep()?;
        self.check_has_group(group)?;
        let ledgers = self.ledgers_of(group, IfCopied::MarkDead)?;
        let moves = self.context.parallel.try_map(&ledgers, |ledger| {
            let start = position.in_log(&ledger.status.log)?;
            // A dead message with no copy would vanish below the floor.
            ledger.bury_condemned(start, Manner::Deferred).map(|()| (ledger.clone(), start))
        })?;
        // Held until the group is open again, or a sender could take their room meanwhile.
        let letters: Vec<_> = ledgers.iter().filter_map(|ledger| ledger.letters_if_any()).collect();
        let moved = self.reopen_at(group, &moves);
        if moved.is_err() {
            // As after a crash. The cap counts the letters of open groups only.
            best_effort(self.ledgers_of(group, IfCopied::MarkDead).map(drop));
        }
        letters.iter().for_each(|letters| letters.log.release());
        self.quota.announce_change();
        self.context.wake_reclaimer();
        moved
    }

    fn reopen_at(&self, group: &str, moves: &[(Arc<Ledger>, Offset)]) -> Result<()> {
        self.groups.lock().insert(group.to_owned(), None);
        self.context.parallel.try_map(moves, |(ledger, start)| {
            ledger.close_keeping_room(&Error::Closed { what: "group" })?;
            status::restart_at(&ledger.status.log, &self.dir.ledger(group, ledger.queue()), *start)
        })?;
        self.ledgers_of(group, IfCopied::DismissLetter).map(drop)
    }
}
