//! A status index as its owner has it: one that is written and synced.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::changes::add_entries;
use super::dropping::PreparedDrop;
use super::events::EventQueue;
use super::files::StatusFiles;
use super::recorder::Recorder;
use super::recovery::recover_status;
use super::shrinking::Shrinking;
use super::staged::StagedCompletions;
use super::table::Table;
use super::view::Counts;
use crate::commit::{Committer, Durable, Gathered, PartState, SyncKind};
use crate::format::{CompletionCounts, Frames, PartName, Verdict};
use crate::log::{Log, StoreContext};
use crate::runtime::Waiters;
use crate::space::{Priority, Quota};
use crate::types::{
    AppendOptions, Error, LogKind, Loss, LossCause, Offset, Result, Status, Tries, best_effort,
};

pub(crate) struct StatusIndex {
    pub log: Arc<Log>,
    pub name: PartName,
    pub events: Arc<EventQueue>,
    /// This is the ledger's other index, once it has one for dead letters.
    pub sibling: OnceLock<Weak<Self>>,
    state: PartState,
    pub committer: Arc<Committer>,
    /// The commit that is under way covers the writes before this position.
    gathered: AtomicU64,
    recorder: Recorder,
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
        context.committer.check()?;
        let reserve = context.reserve.clone();
        let (checkpoint_file, checkpoint, names) =
            reserve.draw(Priority::Progress, || recover_status(log, dir, &reserve))?;
        let files = StatusFiles::new(log, dir, context, names);
        let table = Table::new(files, quota.clone(), checkpoint, group)?;
        Ok(Arc::new_cyclic(|this: &Weak<Self>| Self {
            log: log.clone(),
            name: PartName { group: group.into(), ..log.name.clone() },
            events,
            sibling: OnceLock::new(),
            state: context.committer.register(this.clone(), 0),
            committer: context.committer.clone(),
            gathered: 0.into(),
            recorder: Recorder::new(dir, checkpoint_file, reserve),
            table: Mutex::new(table),
        }))
    }

    /// The oldest message that is not finished, or the log's end.
    pub fn floor(&self) -> Offset {
        self.table.lock().checkpoint().floor
    }

    /// The group has finished no message from here on.
    pub fn frontier(&self) -> Offset {
        self.table.lock().frontier()
    }

    /// How many messages of the segment with these offsets are not finished.
    pub fn unfinished_in(&self, offsets: &Range<Offset>) -> Result<u64> {
        self.table.lock().unfinished_in(offsets)
    }

    /// Begins to let go of the finished messages among these.
    pub fn begin_shrinking(&self, offsets: Range<Offset>) -> Result<Shrinking<'_>> {
        Shrinking::new((self, &self.table, &self.recorder), offsets)
    }

    /// How many messages before `end` are neither finished nor uncopied.
    pub fn pending_before(&self, end: Offset) -> Result<u64> {
        self.table.lock().pending_before(end)
    }

    /// Counts these messages by their words, while nothing changes.
    pub fn count(&self, offsets: Range<Offset>) -> Result<Counts> {
        self.table.lock().view().count(offsets)
    }

    /// Visits those of these messages that are not finished, in runs, while nothing changes.
    pub fn each_unfinished(
        &self,
        offsets: Range<Offset>,
        visit: impl FnMut(Range<Offset>, Status),
    ) -> Result<()> {
        self.table.lock().view().each_unfinished(offsets, visit)
    }

    /// All the messages from `offset` up to the one that this returns are finished.
    pub fn first_with_word(&self, offset: Offset) -> Result<Offset> {
        self.table.lock().first_with_word(offset)
    }

    /// A message that is lost, or below the floor, reads as [`Status::Done`].
    #[inline]
    pub fn get(&self, offset: Offset) -> Result<Status> {
        self.table.lock().get(offset)
    }

    /// Does nothing to a message that is finished.
    #[inline]
    pub fn set(&self, offset: Offset, status: Status) -> Result<()> {
        // Such a mark has no number, and must not outlast an earlier completion of its key.
        if matches!(status, Status::Condemned { .. }) {
            let position = self.table.lock().last_completion;
            self.committer.sync_to(self, position)?;
        }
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
        let mut higher = None;
        let is_no_lower = |old: Status| {
            let passes = test(old);
            higher = (passes && old.rank() > new.rank()).then_some(old);
            passes && higher.is_none()
        };
        let is_set = self.table.lock().replace(offset, new, is_no_lower, &self.state)?;
        higher.map_or(Ok(is_set), |old| self.lower(offset, old, new))
    }

    /// A replay would undo a change to a lower rank, so the old word leaves the journal first.
    #[cold]
    fn lower(&self, offset: Offset, old: Status, new: Status) -> Result<bool> {
        self.table.lock().changes.leave_to_files();
        self.committer.checkpoint()?;
        self.table.lock().replace(offset, new, |now| now == old, &self.state)
    }

    /// Locks the index for a transaction, which is to finish these messages.
    pub fn stage(
        &self,
        completions: impl Iterator<Item = (Offset, Status)>,
        options: &AppendOptions<'_>,
    ) -> Result<StagedCompletions<'_>> {
        StagedCompletions::new(options.lock(&self.table)?, &self.state, completions)
    }

    /// Returns once the completions of all transactions so far are committed and stored.
    pub fn await_completions(&self) -> Result<()> {
        if self.is_undecided() {
            self.sync()?;
        }
        self.store_completions()
    }

    /// Stores the completions that are committed, if an error has kept their commit from that.
    pub fn store_completions(&self) -> Result<()> {
        self.store_in(&mut self.table.lock())
    }

    /// Dead letters are listed from the files, which must show one before its original is marked.
    fn store_in(&self, table: &mut Table) -> Result<()> {
        if !table.pending.are_unstored() {
            return Ok(());
        }
        let sibling = self.sibling.get().and_then(Weak::upgrade);
        let mut indexes = [Some(self), sibling.as_deref()].into_iter().flatten();
        if let Some(letters) = indexes.find(|index| index.name.kind == LogKind::DeadLetters) {
            letters.log.raise_watermarks()?;
        }
        table.store_completions()
    }

    /// Returns once all that was written before the call is durable.
    pub fn sync(&self) -> Result<()> {
        self.committer.sync_to(self, self.written())
    }

    /// Syncs its own files and records its checkpoint, so that it can remove those below its floor.
    pub fn flush(&self) -> Result<()> {
        self.committer.sync_own(self, SyncKind::Flush)
    }

    pub fn close(&self, reason: &Error) -> Result<()> {
        self.committer.close_part(self, reason)
    }

    /// Marks `after` as done. Under the same lock, starts `offset` and returns true if it is new.
    #[inline]
    pub fn start_if_new(&self, offset: Offset, after: Option<Offset>) -> Result<bool> {
        let mut table = self.table.lock();
        if let Some(done) = after {
            table.replace(done, Status::Done, |old| !old.is_finished(), &self.state)?;
        }
        let started = Status::InFlight(Tries::default());
        table.replace(offset, started, |old| old == Status::NEW, &self.state)
    }

    /// Starts an unfinished message and returns true, if that takes no system call and no wait.
    pub fn start_at_once(&self, offset: Offset, tries: Tries) -> bool {
        let Some(mut table) = self.table.try_lock() else { return false };
        let started = Status::InFlight(tries);
        table.files.is_mapped(offset)
            && table
                .replace(offset, started, |old| !old.is_finished(), &self.state)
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
        for span in self.log.spans_in(within.start..within.end.min(end)) {
            let offsets = span.offsets.start.max(within.start)..span.offsets.end.min(end);
            let mut uncopied = Vec::new();
            self.table.lock().view().each_unfinished(offsets, |run, status| {
                uncopied.extend(matches!(status, Status::Condemned { .. }).then_some(run.start));
            })?;
            for offset in uncopied {
                if let Status::Condemned { tries, holds } = self.get(offset)? {
                    visit(offset, Verdict::of_uncopied(tries, holds))?;
                }
            }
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
        // In a thinned segment the damage spans the removed messages that follow, too.
        let is_thinned = log.span_before(end).is_some_and(|span| span.segment.is_thinned());
        let end = lost.last().filter(|_| is_thinned).map_or(end, |last| last.end);
        let Some(loss) = Loss::of(log.queue, &lost, end, log.damage_cause()) else { return Ok(()) };
        log.manifest
            .change_losses(|losses| losses.add(&self.name.group, loss.clone(), log.first()))?;
        table.note_damaged(&loss);
        self.post(loss);
        // A flush is followed by reclaiming, which removes what the lost messages kept.
        self.state.mark_dirty();
        drop(table);
        self.events.take_waiters().wake();
        Ok(())
    }

    /// Counts what a drop of all before `end` would cost, unless a transaction may yet change that.
    pub fn prepare_drop(&self, end: Offset, why: LossCause) -> Result<Option<PreparedDrop<'_>>> {
        PreparedDrop::new(self, self.table.lock(), (end, why))
    }

    pub(super) fn post(&self, loss: Loss) {
        tracing::warn!(target: "ferrylog::loss", log = %self.log.path().display(), group = &*self.name.group, "{loss}");
        self.events.post_loss(loss, self.log.first());
    }

    /// The messages go first, since a letter is finished before what it held back.
    fn completion_counts(&self) -> CompletionCounts {
        let sibling = self.sibling.get().and_then(Weak::upgrade);
        let count = |kind| {
            let index = if self.name.kind == kind { Some(self) } else { sibling.as_deref() };
            index.map_or(0, |index| index.table.lock().checkpoint().completions)
        };
        CompletionCounts {
            messages: count(LogKind::Messages),
            letters: count(LogKind::DeadLetters),
        }
    }
}

impl Durable for StatusIndex {
    fn state(&self) -> &PartState {
        &self.state
    }

    fn written(&self) -> u64 {
        self.table.lock().writes()
    }

    fn is_larger_than(&self, max_bytes: usize) -> bool {
        self.table.lock().changes.are_more_than(max_bytes)
    }

    fn is_undecided(&self) -> bool {
        self.table.lock().pending.are_undecided()
    }

    fn begin_round(&self) -> bool {
        let table = self.table.lock();
        table.files.begin_round(table.checkpoint().floor) || table.pending.are_unstored()
    }

    fn gather(&self, frames: &mut Frames, max_bytes: usize) -> Gathered {
        let mut table = self.table.lock();
        self.gathered.store(table.writes(), Ordering::Relaxed);
        if self.state.durable() >= table.writes() {
            table.changes.clear();
            return Gathered::default();
        }
        if table.check_usable().is_err() {
            // Its own sync is the one to say whether it has failed, or is closing.
            table.changes.leave_to_files();
        }
        let (changes, completions) = (table.changes.take(max_bytes), table.pending.gather());
        drop(table);
        add_entries(frames, &self.name, changes.as_deref().unwrap_or_default());
        add_entries(frames, &self.name, &completions);
        if let Some(last) = completions.last() {
            frames.add_counts((&self.name, last.segment), self.completion_counts());
        }
        Gathered {
            needs_own_sync: changes.is_none(),
            has_copied: changes.is_some_and(|changes| !changes.is_empty()),
            decides: !completions.is_empty(),
            completes: !completions.is_empty(),
        }
    }

    fn settle(&self, _: bool) -> (u64, Waiters) {
        let mut table = self.table.lock();
        table.changes.end_commit();
        if table.pending.end_commit() {
            // If this fails the flusher tries again, and the journal keeps them meanwhile.
            best_effort(self.store_in(&mut table));
            self.state.mark_dirty();
        }
        (self.gathered.load(Ordering::Relaxed), Waiters::default())
    }

    fn sync_files(&self, kind: SyncKind) -> Result<(u64, Waiters)> {
        let mut table = self.table.lock();
        if kind == SyncKind::Close && table.writes() == 0 {
            return Ok(Default::default());
        }
        self.store_in(&mut table)?;
        // An error may have kept it from rising at the time.
        best_effort(table.raise_floor());
        let (maps, has_new_files) = table.files.begin_sync();
        table.changes.begin_sync();
        let mut checkpoint = table.checkpoint();
        let writes = if table.pending.are_undecided() { 0 } else { table.writes() };
        // A floor beyond what is durable would claim the messages that replace lost ones.
        checkpoint.floor = checkpoint.floor.min(self.log.durable_end());
        drop(table);
        maps.into_iter().try_for_each(|map| map.sync(usize::MAX))?;
        if has_new_files {
            self.log.disk().sync_dir(&self.recorder.dir)?;
        }
        let mut table = self.table.lock();
        table.files.end_sync();
        table.changes.end_sync();
        drop(table);
        if kind != SyncKind::Request {
            best_effort(self.recorder.record(checkpoint, &self.log, &self.table));
        }
        Ok((writes, Waiters::default()))
    }

    fn refuse_writes(&self, reason: &Error) {
        self.table.lock().refuse(reason);
    }

    fn release_files(&self, _: &Error) {
        self.recorder.close();
        self.table.lock().files.unmap_before(Offset(u64::MAX));
    }
}
