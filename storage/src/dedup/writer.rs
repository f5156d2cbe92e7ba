//! All that changes a queue's tables of ids. The window is unlocked while files are written, but
//! for when it is being read back.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::bounds::Bounds;
use super::files::{IdFiles, Room};
use super::merge::{Merge, pick};
use super::read_back::read_back;
use super::tables::{is_damage, report_damage};
use super::window::Window;
use crate::format::{IdHead, IdTable};
use crate::space::Quota;
use crate::types::{Offset, Result, best_effort};

type Locked<'w> = MutexGuard<'w, Window>;

pub(super) struct IdWriter {
    files: IdFiles,
    quota: Arc<Quota>,
    /// Where the log ended when it was opened, until its tables have been found.
    unrecovered: Option<Offset>,
    /// The records before this may be gone, so the recent ids among them need a table at any cost.
    removed_before: Offset,
    /// Each is of later tables than the one before, so a long merge holds up no short one.
    merges: Vec<Merge>,
}

impl IdWriter {
    pub fn new(files: IdFiles, quota: &Arc<Quota>) -> Self {
        let unrecovered = Some(files.log.end()).filter(|&end| end > Offset(0));
        let (quota, merges) = (quota.clone(), Vec::new());
        Self { files, quota, unrecovered, removed_before: Offset(0), merges }
    }

    /// Gives the window the tables of an earlier run, unless it has them.
    pub fn recover(&mut self, window: &mut Window) -> Result<()> {
        let Some(end) = self.unrecovered else { return Ok(()) };
        let mut tables = self.files.recover()?;
        // A backup's tables can be newer than its log, and the offsets beyond that are used again.
        let beyond = tables.split_off(tables.partition_point(|it| it.head.offsets.end <= end));
        for table in beyond {
            let offsets = table.head.offsets.clone();
            match (offsets.start < end).then(|| self.cut(table, end)).transpose() {
                // It cannot stay whole, or the messages that take its offsets would pass for its own.
                Err(error) => report_damage(&error, &offsets),
                Ok(cut) => tables.extend(cut),
            }
            self.files.remove(&offsets)?;
            self.files.log.disk().sync_dir(self.files.log.path())?;
        }
        tables.into_iter().for_each(|table| window.tables.insert(table));
        self.unrecovered = None;
        Ok(())
    }

    fn cut(&self, table: IdTable, end: Offset) -> Result<IdTable> {
        let mut merge = Merge::cutting(&self.files, table, end)?;
        while !merge.step().inspect_err(|_| self.files.discard(&merge.draft))? {}
        merge.commit(&self.files)
    }

    /// Has the window hold all the ids within the bounds.
    #[cold]
    pub fn fill(&mut self, window: &mut Locked<'_>, bounds: Bounds) -> Result<()> {
        self.files.log.check_open()?;
        self.recover(window)?;
        self.write_recent(window, self.removed_before, Room::Reserved)?;
        let end = window.clear_recent();
        self.remove(window.prune(bounds));
        for listed in window.tables.all_mut() {
            match listed.check(listed.table.load_filter(&self.files.log.dir().mappings)) {
                Err(error) if is_damage(&error) => {}
                loaded => loaded?,
            }
        }
        self.remove(window.prune(bounds));
        let recent = read_back(&self.files, &mut window.tables, end, bounds)?;
        window.restore(recent, bounds);
        Ok(())
    }

    /// Moves the recent ids before `end` into a table, if there are any.
    pub fn write_recent(&mut self, window: &mut Locked<'_>, end: Offset, room: Room) -> Result<()> {
        let (offsets, ids) =
            (window.recent.start()..end, Vec::from_iter(window.recent.before(end)));
        if !ids.is_empty() {
            let table = MutexGuard::unlocked(window, || self.files.write(offsets, &ids, room))?;
            window.tables.insert(table);
            window.recent.advance(end);
            window.recent.shrink();
        }
        Ok(())
    }

    /// As [`Self::write_recent`], for records that may go whether or not this succeeds.
    pub fn preserve(&mut self, window: &mut Locked<'_>, end: Offset) -> Result<()> {
        self.removed_before = self.removed_before.max(end);
        self.write_recent(window, end, Room::Reserved)
    }

    /// Does the background's work. Returns whether more of it is waiting.
    pub fn tend(&mut self, window: &mut Locked<'_>, bounds: Bounds) -> Result<bool> {
        self.recover(window)?;
        let useless = window.prune(bounds);
        MutexGuard::unlocked(window, || self.remove(useless));
        self.write_recent(window, self.removed_before, Room::Reserved)?;
        let (log, ids) = (&self.files.log, window.recent.len() as u64);
        // A restart then reads no sealed segment.
        let tail = log.span_before(log.end()).map_or(log.end(), |last| last.offsets.start);
        let end = if window.recent.want_table(bounds) { window.end } else { tail };
        if window.recent.first().is_some_and(|first| first < end)
            && self.files.reserve.can_spare(IdHead::max_file_bytes(ids))
        {
            self.write_recent(window, end, Room::Free)?;
        }
        self.merge(window, bounds)
    }

    /// Takes one step of a merge, if there is any to make, and returns whether there was.
    fn merge(&mut self, window: &mut Locked<'_>, bounds: Bounds) -> Result<bool> {
        let (files, tables) = (&self.files, window.tables.all());
        let is_stale = |merge: &mut Merge| !merge.is_of(tables) || !files.reserve.can_spare(0);
        self.merges.extract_if(.., is_stale).for_each(|merge| files.discard(&merge.draft));
        let taken = self.merges.last().map_or(Offset(0), |merge| merge.offsets.end);
        let free = &tables[tables.partition_point(|it| it.offsets().start < taken)..];
        let fits = |bytes| self.quota.can_merge_ids(bytes) && files.reserve.can_spare(2 * bytes);
        let picked = pick(free, bounds, fits).unwrap_or_default().to_vec();
        let stepped = MutexGuard::unlocked(window, || -> Result<_> {
            self.merges.extend(Merge::of(files, &picked)?);
            Ok(self.merges.pop().map(|mut merge| (merge.step(), merge)))
        })?;
        drop(picked);
        match stepped {
            None => return Ok(false),
            Some((Ok(false), merge)) => self.merges.push(merge),
            Some((Ok(true), merge)) => {
                let merged = MutexGuard::unlocked(window, || merge.commit(files))?;
                let is_replaced = |start| merged.head.offsets.contains(&start);
                let replaced = window.tables.take(|listed| is_replaced(listed.offsets().start));
                window.tables.insert(merged);
                MutexGuard::unlocked(window, || self.remove(replaced));
            }
            Some((Err(error), merge)) => {
                files.discard(&merge.draft);
                let is_source =
                    |table: &_| merge.failed_source().is_some_and(|it| Arc::ptr_eq(it, table));
                return match window.tables.all_mut().iter_mut().find(|it| is_source(&it.table)) {
                    Some(source) => source.check(Err(error)),
                    None => Err(error),
                };
            }
        }
        Ok(true)
    }

    /// A file that stays behind is found again at the next open.
    pub fn remove(&self, tables: Vec<Range<Offset>>) {
        tables.iter().for_each(|offsets| best_effort(self.files.remove(offsets)));
    }

    /// Gives up any merge, whose draft the next open would remove if this could not.
    pub fn close(&mut self) {
        self.merges.drain(..).for_each(|merge| self.files.discard(&merge.draft));
    }
}
