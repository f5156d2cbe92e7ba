//! Creating, opening and deleting a topic's groups.

use std::sync::Arc;

use super::state::{Groups, TopicState};
use crate::error::{best_effort, if_found};
use crate::group::{IfCopied, Ledger};
use crate::space::Need;
use crate::{Error, Position, QueueId, Result};

impl TopicState {
    /// Opens the group, creating it at `start` if need be.
    pub fn open_group(&self, group: &str, start: Position) -> Result<Vec<Arc<Ledger>>> {
        let _upkeep = self.upkeep()?;
        if !self.groups.lock().contains_key(group) {
            let groups = self.groups.lock().len() + 1;
            self.quota.check_room_for(self.options(), groups)?;
            // In case a crash cut short the deletion of a group of this name.
            self.forget_losses(group)?;
            if start != Position::Earliest {
                self.create_group_at(group, start)?;
            }
            // From here on its messages are kept, even if it fails to open.
            self.change_groups(|groups| drop(groups.insert(group.to_owned(), None)));
        }
        let ledgers = self.ledgers_of(group, IfCopied::MarkDead)?;
        // It may have condemned messages to bury.
        self.context.wake_reclaimer();
        ledgers.iter().try_for_each(|ledger| ledger.complete_burials()).map(|()| ledgers)
    }

    pub fn open_existing_group(&self, group: &str) -> Result<Vec<Arc<Ledger>>> {
        let _upkeep = self.upkeep()?;
        self.check_has_group(group)?;
        self.ledgers_of(group, IfCopied::MarkDead)
    }

    pub(super) fn check_has_group(&self, group: &str) -> Result<()> {
        if self.groups.lock().contains_key(group) { Ok(()) } else { Err(self.no_such_group(group)) }
    }

    /// Goes by the directory, which another process may own.
    pub fn check_group_is_stored(&self, group: &str) -> Result<()> {
        self.check_open()?;
        match if_found(self.context.disk.size(&self.dir.group(group)))? {
            Some(None) => Ok(()),
            _ => Err(self.no_such_group(group)),
        }
    }

    fn no_such_group(&self, group: &str) -> Error {
        Error::GroupNotFound { topic: self.name.clone(), group: group.to_owned() }
    }

    pub fn lock_and_open_all_groups(&self) -> Result<()> {
        self.upkeep().and_then(|_upkeep| self.open_all_groups())
    }

    /// Call this under the upkeep lock.
    pub(super) fn open_all_groups(&self) -> Result<()> {
        let groups = self.groups.lock();
        let unopened: Vec<String> = groups
            .iter()
            .filter(|(_, open)| open.is_none())
            .map(|(name, _)| name.clone())
            .collect();
        drop(groups);
        unopened.iter().try_for_each(|group| self.ledgers_of(group, IfCopied::MarkDead).map(drop))
    }

    pub(super) fn ledgers_of(&self, group: &str, if_copied: IfCopied) -> Result<Vec<Arc<Ledger>>> {
        if let Some(Some(ledgers)) = self.groups.lock().get(group) {
            return Ok(ledgers.clone());
        }
        let disk = &*self.context.disk;
        let ledger_dirs = self.options().queue_ids().map(|queue| self.dir.ledger(group, queue));
        for dir in [self.dir.groups(), self.dir.group(group)].into_iter().chain(ledger_dirs) {
            self.context.reserve.draw(Need::Progress, || disk.create_dir(&dir))?;
        }
        disk.sync_dir(&self.dir.group(group))?;
        disk.sync_dir(&self.dir.groups())?;
        let ledgers = self.context.parallel.try_map(&self.logs, |log| {
            Ledger::open(log, &self.dir.ledger(group, log.home.queue), group, if_copied)
                .map(Arc::new)
        })?;
        self.groups.lock().insert(group.to_owned(), Some(ledgers.clone()));
        Ok(ledgers)
    }

    /// The caller holds the group's claim.
    pub fn delete_group(&self, group: &str) -> Result<()> {
        let _upkeep = self.upkeep()?;
        let not_found = self.no_such_group(group);
        let ledgers = self.groups.lock().get_mut(group).ok_or(not_found.clone())?.take();
        ledgers.iter().flatten().for_each(|ledger| best_effort(ledger.close(&not_found)));
        let dir = self.dir.group(group);
        let deleted =
            self.context.reserve.draw(Need::Removal, || self.context.disk.discard_dir(&dir));
        // Once its directory is gone, opening it again would bring it back empty.
        if deleted.is_err() && !matches!(if_found(self.context.disk.size(&dir)), Ok(None)) {
            return deleted;
        }
        self.change_groups(|groups| drop(groups.remove(group)));
        best_effort(self.forget_losses(group));
        self.quota.announce_change();
        self.context.wake_reclaimer();
        deleted
    }

    fn forget_losses(&self, group: &str) -> Result<()> {
        self.logs.iter().try_for_each(|log| log.change_losses(|losses| losses.forget(group)))
    }

    fn change_groups(&self, change: impl FnOnce(&mut Groups)) {
        let mut groups = self.groups.lock();
        change(&mut groups);
        self.quota.set_groups(groups.len());
    }

    /// The ledgers of the groups that are open.
    pub fn ledgers(&self) -> Vec<Arc<Ledger>> {
        self.groups.lock().values().flatten().flatten().cloned().collect()
    }

    /// Those of them that are for one queue.
    pub(super) fn ledgers_for(&self, queue: QueueId) -> Vec<Arc<Ledger>> {
        self.groups
            .lock()
            .values()
            .flatten()
            .map(|ledgers| ledgers[queue.index()].clone())
            .collect()
    }
}
