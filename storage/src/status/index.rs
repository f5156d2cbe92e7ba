//! A status index as its owner has it: one that is written and synced.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use rangemap::RangeSet;

use super::checkpoint::{Checkpoint, CheckpointFile};
use super::events::EventQueue;
use super::files::StatusFiles;
use super::recovery::recover_status;
use super::table::Table;
use super::view::Counts;
use crate::commit::{Durable, GroupCommit, SyncKind};
use crate::format::{FileKind, Verdict};
use crate::log::{Log, StoreContext};
use crate::runtime::Waiters;
use crate::space::{Priority, Quota, Reserve};
use crate::types::{Error, Loss, LossCause, Offset, Result, Status, Tries, best_effort};

pub(crate) struct StatusIndex {
    pub log: Arc<Log>,
    pub group: String,
    pub events: Arc<EventQueue>,
    dir: PathBuf,
    reserve: Arc<Reserve>,
    commit: GroupCommit,
    checkpoint: Mutex<CheckpointFile>,
    table: Mutex<Table>,
}

impl StatusIndex {
    /// Opens the index of `log` that `group` has in `dir`, which must exist, and recovers it.
    pub fn open(
        context: &Arc<StoreContext>,
        quota: &Arc<Quota>,
        log: &Arc<Log>,
        (dir, group): (&Path, &str),
        events: Arc<EventQueue>,
    ) -> Result<Arc<Self>> {
        let reserve = context.reserve.clone();
        let (checkpoint_file, checkpoint, names) =
            reserve.draw(Priority::Progress, || recover_status(log, dir, &reserve))?;
        let files = StatusFiles::new(log, dir, context, names);
        let table = Table::new(files, quota.clone(), checkpoint, group)?;
        Ok(Arc::new_cyclic(|this: &Weak<Self>| Self {
            log: log.clone(),
            group: group.to_owned(),
            events,
            dir: dir.to_owned(),
            reserve,
            commit: context.committer.register(this.clone(), 0),
            checkpoint: Mutex::new(checkpoint_file),
            table: Mutex::new(table),
        }))
    }

    /// The oldest message that is not finished, or the log's end.
    pub fn floor(&self) -> Offset {
        self.table.lock().checkpoint().floor
    }

    /// How many messages before `end` are neither finished nor uncopied.
    pub fn pending_before(&self, end: Offset) -> Result<u64> {
        self.table.lock().pending_before(end)
    }

    /// Counts these messages by their words, while nothing changes.
    pub fn count(&self, offsets: Range<Offset>) -> Result<Counts> {
        self.table.lock().view().count(offsets)
    }

    /// A message that is lost, or below the floor, reads as [`Status::Done`].
    #[inline]
    pub fn get(&self, offset: Offset) -> Result<Status> {
        self.table.lock().get(offset)
    }

    /// Does nothing to a message that is finished.
    #[inline]
    pub fn set(&self, offset: Offset, status: Status) -> Result<()> {
        self.set_if(offset, status, |old| !old.is_finished()).map(drop)
    }

    /// Returns whether it did: the message has a word, and its old status passed `test`.
    #[inline]
    pub fn set_if(
        &self,
        offset: Offset,
        new: Status,
        test: impl FnOnce(Status) -> bool,
    ) -> Result<bool> {
        self.table.lock().replace(offset, new, test, &self.commit)
    }

    /// Marks `after` as done. Under the same lock, starts `offset` and returns true if it is new.
    #[inline]
    pub fn start_if_new(&self, offset: Offset, after: Option<Offset>) -> Result<bool> {
        let mut table = self.table.lock();
        if let Some(done) = after {
            table.replace(done, Status::Done, |old| !old.is_finished(), &self.commit)?;
        }
        let started = Status::InFlight(Tries::default());
        table.replace(offset, started, |old| old == Status::NEW, &self.commit)
    }

    /// Starts an unfinished message and returns true, if that takes no system call and no wait.
    pub fn start_at_once(&self, offset: Offset, tries: Tries) -> bool {
        let Some(mut table) = self.table.try_lock() else { return false };
        let started = Status::InFlight(tries);
        table.files.is_mapped(offset)
            && table
                .replace(offset, started, |old| !old.is_finished(), &self.commit)
                .unwrap_or(false)
    }

    pub fn may_have_uncopied(&self) -> bool {
        self.table.lock().uncopied_within().is_some()
    }

    /// Visits the uncopied messages before `end`, oldest first and under no lock, until that fails.
    pub fn each_uncopied(
        &self,
        end: Offset,
        mut visit: impl FnMut(Offset, Verdict) -> Result<()>,
    ) -> Result<()> {
        let Some(within) = self.table.lock().uncopied_within() else { return Ok(()) };
        let view = self.table.lock().view();
        let mut next = within.start.max(view.floor());
        for covered in view.covered() {
            let covered = covered?;
            let end = end.min(within.end).min(covered.end);
            for offset in (next.max(covered.start).0..end.0).map(Offset) {
                if let Status::Condemned { tries, holds } = self.get(offset)? {
                    visit(offset, Verdict::of_uncopied(tries, holds))?;
                }
            }
            next = next.max(end);
        }
        // The next call then has little to read.
        self.table.lock().narrow_uncopied()
    }

    /// Durably counts as lost those of these damaged messages that are not finished.
    pub fn record_damage(&self, offsets: Range<Offset>) -> Result<()> {
        let (mut table, log) = (self.table.lock(), &self.log);
        table.check_usable()?;
        let end = offsets.end.min(log.end());
        let lost = table.view().unfinished(offsets.start..end)?;
        let Some(loss) = Loss::of(log.queue, &lost, end, log.damage_cause()) else { return Ok(()) };
        log.manifest.change_losses(|losses| losses.add(&self.group, loss.clone(), log.first()))?;
        table.note_damaged(&loss);
        self.post(loss);
        // A flush is followed by reclaiming, which removes what the lost messages kept.
        self.commit.mark_dirty();
        drop(table);
        self.events.take_waiters().wake();
        Ok(())
    }

    /// Counts what a drop of all before `end` would cost.
    pub fn prepare_drop(&self, end: Offset) -> Result<PreparedDrop<'_>> {
        let table = self.table.lock();
        let (view, mut links) = (table.view(), Vec::new());
        view.each_status(Offset(0)..end, |_, status| {
            if let Status::Waiting { next, .. } = status {
                links.extend(next.filter(|&next| next >= end));
            }
        })?;
        Ok(PreparedDrop { index: self, table, end, lost: view.unfinished(Offset(0)..end)?, links })
    }

    fn post(&self, loss: Loss) {
        tracing::warn!(target: "ferrylog::loss", log = %self.log.path().display(), group = self.group, "{loss}");
        self.events.post_loss(loss, self.log.first());
    }

    /// Records the checkpoint, and removes the files that lie wholly below its floor.
    fn record(&self, checkpoint: Checkpoint) -> Result<()> {
        let (mut file, floor) = (self.checkpoint.lock(), checkpoint.floor);
        file.write(checkpoint, &self.reserve)?;
        let needed_from = match self.log.span(floor).or_else(|| self.log.span_before(floor)) {
            Some(span) => span.offsets.start,
            None if floor == self.log.first() => floor,
            // The log has just moved past the floor, and another checkpoint follows.
            None => return Ok(()),
        };
        let obsolete = self.table.lock().files.unmap_before(needed_from);
        if !obsolete.is_empty() {
            file.sync()?;
        }
        for name in obsolete {
            self.log.leave_behind(name.base);
            self.log.disk().remove(&name.path(&self.dir, FileKind::Status))?;
            self.table.lock().files.note_removed(name);
        }
        Ok(())
    }
}

impl Durable for StatusIndex {
    fn group_commit(&self) -> &GroupCommit {
        &self.commit
    }

    fn written(&self) -> u64 {
        self.table.lock().writes()
    }

    fn sync_files(&self, kind: SyncKind) -> Result<(u64, Waiters)> {
        let mut table = self.table.lock();
        if kind == SyncKind::Close && table.writes() == 0 {
            return Ok(Default::default());
        }
        // An error may have kept it from rising at the time.
        best_effort(table.raise_floor());
        let (maps, has_new_files) = table.files.begin_sync();
        let (mut checkpoint, writes) = (table.checkpoint(), table.writes());
        // A floor beyond what is durable would claim the messages that replace lost ones.
        checkpoint.floor = checkpoint.floor.min(self.log.durable_end());
        drop(table);
        maps.into_iter().try_for_each(|map| map.sync(usize::MAX))?;
        if has_new_files {
            self.log.disk().sync_dir(&self.dir)?;
        }
        self.table.lock().files.end_sync();
        if kind != SyncKind::Request {
            best_effort(self.record(checkpoint));
        }
        Ok((writes, Waiters::default()))
    }

    fn refuse_writes(&self, reason: &Error) {
        self.table.lock().refuse(reason);
    }

    fn release_files(&self, _: &Error) {
        self.checkpoint.lock().close();
        self.table.lock().files.unmap_before(Offset(u64::MAX));
    }
}

/// An index in which nothing can change, so that the count of what it is about to lose stays exact.
pub(crate) struct PreparedDrop<'a> {
    index: &'a StatusIndex,
    table: MutexGuard<'a, Table>,
    end: Offset,
    /// The unfinished messages that would go.
    pub lost: RangeSet<Offset>,
    /// The later messages that some of those are linked to.
    links: Vec<Offset>,
}

impl PreparedDrop<'_> {
    pub fn loss(&self) -> Option<(&str, Loss)> {
        let loss = Loss::of(self.index.log.queue, &self.lost, self.end, LossCause::Dropped);
        Some((&self.index.group, loss?))
    }

    /// Follows the log, which has made the drop durable.
    pub fn complete(mut self) {
        self.table.note_dropped(self.end, &self.lost);
        if let Some((_, loss)) = self.loss() {
            self.index.post(loss);
        }
        self.index.events.post_cut_links(self.links, self.end);
    }
}
