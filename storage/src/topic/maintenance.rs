//! Creating, opening, moving and deleting a topic's groups, and changing its settings.
//!
//! A replay must not undo a move or a deletion, so a checkpoint comes between closing the group and
//! changing its files. Another comes first, so that closing has next to nothing left that can fail.

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::groups::Ledgers;
use super::owned::OwnedTopic;
use super::view::TopicView;
use crate::format::{STAGING_DIR, write_start};
use crate::group::{IfCopied, Ledger};
use crate::runtime::Waiters;
use crate::space::Priority;
use crate::status::{StatusIndex, durable_offset_of, restart_at};
use crate::types::{
    Error, Offset, Position, Result, SyncMode, TopicOptions, best_effort, if_found,
};

/// The sole right to change a topic's groups or settings, or to remove its segments. So no segment
/// goes without every group's knowledge.
pub(crate) struct Maintenance<'a> {
    pub topic: &'a OwnedTopic,
    lock: Option<MutexGuard<'a, ()>>,
    to_wake: Vec<Waiters>,
}

impl Drop for Maintenance<'_> {
    fn drop(&mut self) {
        self.lock = None;
        self.to_wake.drain(..).for_each(Waiters::wake);
    }
}

impl<'a> Maintenance<'a> {
    /// Fails once the topic is closed, for its files may then be another owner's.
    pub fn begin(topic: &'a OwnedTopic) -> Result<Self> {
        let lock = Some(topic.maintenance.lock());
        topic.view.check_open().map(|()| Self { topic, lock, to_wake: Vec::new() })
    }

    /// Has the subscriptions of these indexes hear of a removal, once the lock is released.
    pub fn notify(&mut self, indexes: &[Arc<StatusIndex>]) {
        self.to_wake.extend(indexes.iter().map(|index| index.events.take_waiters()));
    }

    pub fn configure(&self, wanted: TopicOptions) -> Result<()> {
        if self.topic.set_options(wanted)? {
            self.count_dead_letters_if_capped();
            self.topic.all_logs().iter().for_each(|log| log.configure());
            self.announce_change();
        }
        Ok(())
    }

    /// A group's dead letters count toward the cap from when it is opened.
    pub(super) fn count_dead_letters_if_capped(&self) {
        if self.topic.quota.options().max_bytes.is_some() {
            best_effort(self.open_all_groups());
        }
    }

    /// Tells the reclaimer, and those who wait for room, that more may be removed or stored.
    pub fn announce_change(&self) {
        self.topic.quota.announce_change();
        self.topic.context.reclaimer.wake_by_ref();
    }

    /// Opens the group, creating it at `start` if need be.
    pub fn ensure_group(&self, group: &str, start: Position) -> Result<Ledgers> {
        let OwnedTopic { groups, quota, context, .. } = self.topic;
        if groups.get(group).is_none() {
            quota.check_room_for(quota.options(), groups.count() + 1)?;
            // A crash may have cut short the deletion of a group of this name.
            self.forget_losses(group)?;
            if start != Position::Latest {
                self.topic.finishes.lock().clear()?;
            }
            if start != Position::Earliest {
                self.create_group_at(group, start)?;
            }
            // From here on its messages are kept, even if it fails to open.
            groups.insert(group, None);
        }
        let ledgers = self.open_group(group)?;
        // It may have dead messages that are yet to be copied.
        context.reclaimer.wake_by_ref();
        ledgers.iter().try_for_each(|ledger| ledger.dead_lettering.await_marks()).map(|()| ledgers)
    }

    fn create_group_at(&self, group: &str, start: Position) -> Result<()> {
        let OwnedTopic { view, context, logs, .. } = self.topic;
        let (disk, staging) = (&view.disk, view.dir.groups().join(STAGING_DIR));
        let build = || {
            disk.remove(&staging)?;
            disk.create_dirs(&staging)?;
            let ledgers = logs.iter().map(|log| (log.clone(), staging.join(log.queue.to_string())));
            ledgers.clone().try_for_each(|(_, dir)| disk.create_dir(&dir))?;
            let reserve = context.reserve.clone();
            context.pool.try_map(ledgers, move |(log, dir)| {
                let start = durable_offset_of(start, &log)?;
                write_start(&**log.disk(), &dir, start)?;
                restart_at(&log, &dir, start, &reserve)
            })?;
            disk.sync_dir(&staging)?;
            disk.rename_dir(&staging, &view.dir.group(group))
        };
        let built = context.reserve.draw(Priority::Progress, build);
        built.inspect_err(|_| best_effort(disk.remove(&staging)))
    }

    /// Opens a group that exists, unless it is open.
    pub fn open_group(&self, group: &str) -> Result<Ledgers> {
        let OwnedTopic { groups, view, .. } = self.topic;
        let known = groups.get(group).ok_or_else(|| view.no_such_group(group))?;
        known.map_or_else(|| self.open_ledgers(group, IfCopied::MarkDead), Ok)
    }

    pub fn open_all_groups(&self) -> Result<()> {
        self.topic.groups.unopened().iter().try_for_each(|group| self.open_group(group).map(drop))
    }

    fn open_ledgers(&self, group: &str, if_copied: IfCopied) -> Result<Ledgers> {
        let OwnedTopic { view, context, quota, groups, logs, .. } = self.topic;
        let TopicView { disk, dir, .. } = &**view;
        let ledger_dirs = logs.iter().map(|log| dir.ledger(group, log.queue));
        for dir in [dir.groups(), dir.group(group)].into_iter().chain(ledger_dirs.clone()) {
            context.reserve.draw(Priority::Progress, || disk.create_dir(&dir))?;
        }
        disk.sync_dir(&dir.group(group))?;
        disk.sync_dir(&dir.groups())?;
        let (shared, quota, name) = (context.clone(), quota.clone(), group.to_owned());
        let places = logs.iter().cloned().zip(ledger_dirs);
        let opened = context.pool.map(places, move |(log, dir)| {
            Ledger::open(&shared, quota.clone(), &log, (&dir, &name), if_copied)
        });
        let close_all =
            |error: &Error| opened.iter().flatten().for_each(|it| best_effort(it.close(error)));
        let ledgers = opened.iter().cloned().collect::<Result<Ledgers>>().inspect_err(close_all)?;
        groups.insert(group, Some(ledgers.clone()));
        Ok(ledgers)
    }

    /// Closes the group, restarts its indexes at `to`, and reopens it. The caller holds its claim.
    pub fn seek_group(&self, group: &str, to: Position) -> Result<()> {
        let OwnedTopic { view, context, groups, .. } = self.topic;
        let ledgers = self.open_group(group)?;
        let moves = context.pool.try_map(ledgers.to_vec(), move |ledger| {
            let start = durable_offset_of(to, &ledger.status.log)?;
            // A dead message with no copy would vanish below the floor.
            ledger.copy_uncopied(start, SyncMode::Deferred).map(|()| (ledger, start))
        })?;
        context.committer.checkpoint()?;
        self.topic.finishes.lock().clear()?;
        // They are held until the group is open again, or a sender could take their room meanwhile.
        let letters = Vec::from_iter(ledgers.iter().filter_map(|ledger| ledger.letters.if_open()));
        groups.insert(group, None);
        let (dir, reserve) = (view.dir.clone(), context.reserve.clone());
        let close =
            |ledger: Arc<Ledger>| ledger.close_keeping_room(&Error::Closed { what: "group" });
        let restart = move |(ledger, start): (Arc<Ledger>, Offset)| {
            let StatusIndex { log, name, .. } = &*ledger.status;
            restart_at(log, &dir.ledger(&name.group, log.queue), start, &reserve)
        };
        let restarted = (context.pool.try_map(ledgers.to_vec(), close))
            .and_then(|_| context.committer.checkpoint())
            .and_then(|()| context.pool.try_map(moves, restart));
        let moved = restarted.and_then(|_| self.open_ledgers(group, IfCopied::RemoveLetter));
        if moved.is_err() {
            // It opens as after a crash, since the cap counts the letters of open groups only.
            best_effort(self.open_group(group).map(drop));
        }
        letters.iter().for_each(|letters| letters.log.manifest.release());
        self.announce_change();
        moved.map(drop)
    }

    /// The caller holds the group's claim.
    pub fn delete_group(&self, group: &str) -> Result<()> {
        let OwnedTopic { view, context, groups, .. } = self.topic;
        let (not_found, dir) = (view.no_such_group(group), view.dir.group(group));
        let ledgers = groups.get(group).ok_or(not_found.clone())?;
        context.committer.checkpoint()?;
        groups.insert(group, None);
        ledgers.iter().flat_map(|it| it.iter()).for_each(|it| best_effort(it.close(&not_found)));
        let discard = || context.reserve.draw(Priority::Removal, || view.disk.discard_dir(&dir));
        let deleted = context.committer.checkpoint().and_then(|()| discard());
        // Once its directory is gone, opening it again would bring it back empty.
        if deleted.is_ok() || matches!(if_found(view.disk.size(&dir)), Ok(None)) {
            groups.remove(group);
            best_effort(self.forget_losses(group));
            self.announce_change();
        }
        deleted
    }

    fn forget_losses(&self, group: &str) -> Result<()> {
        // Power loss must not bring the group back without them.
        if_found(self.topic.view.disk.sync_dir(&self.topic.view.dir.groups()))?;
        let mut manifests = self.topic.logs.iter().map(|log| &log.manifest);
        manifests.try_for_each(|manifest| manifest.change_losses(|losses| losses.forget(group)))
    }
}
