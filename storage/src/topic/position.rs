//! Where a group starts, and moving it somewhere else.

use std::time::SystemTime;

use super::{STAGING_DIR, TopicState};
use crate::flusher::Flush;
use crate::group::IfCopied;
use crate::log::Log;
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
        self.context.reserve.draw(Need::Progress, || {
            disk.remove(&staging)?;
            disk.create_dirs(&staging)?;
            self.logs
                .iter()
                .try_for_each(|log| disk.create_dir(&staging.join(log.home.queue.to_string())))
        })?;
        self.context.parallel.try_map(&self.logs, |log| {
            status::restart_at(log, &staging.join(log.home.queue.to_string()), start.in_log(log)?)
        })?;
        disk.sync_dir(&staging)?;
        disk.rename_dir(&staging, &self.dir.group(group))
    }

    /// The caller holds the group's claim.
    pub fn seek_group(&self, group: &str, position: Position) -> Result<()> {
        let _upkeep = self.upkeep()?;
        self.check_has_group(group)?;
        let ledgers = self.ledgers_of(group, IfCopied::MarkDead)?;
        self.groups.lock().insert(group.to_owned(), None);
        let moved = Error::Closed { what: "group" };
        self.context.parallel.try_map(&ledgers, |ledger| {
            let log = &ledger.status.log;
            ledger.close(&moved)?;
            status::restart_at(log, &self.dir.ledger(group, log.home.queue), position.in_log(log)?)
        })?;
        self.ledgers_of(group, IfCopied::DismissLetter)?;
        self.quota.announce_change();
        self.context.wake_reclaimer();
        Ok(())
    }
}
