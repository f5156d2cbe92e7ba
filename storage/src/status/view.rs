//! Reads a status index from its files, which works beside a running group or another process.

use std::io::ErrorKind;
use std::mem;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rangemap::RangeSet;

use super::checkpoint::CheckpointFile;
use crate::format::{Pack, SlotValue, StatusFile, StatusName};
use crate::fs::Access;
use crate::log::LogView;
use crate::segment::Span;
use crate::types::{Error, Offset, Result, Status, beside_owner, if_found, if_intact, push_run};

/// Some messages, by status.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    /// All that are not finished, the next four included.
    pub unfinished: u64,
    pub in_flight: u64,
    pub retrying: u64,
    pub redriven: u64,
    /// These are dead, and there has been no room to copy them to the dead letters.
    pub uncopied: u64,
    /// The uncopied all lie in this range.
    pub uncopied_within: Option<Range<Offset>>,
    /// The first that is not finished.
    pub oldest: Option<Offset>,
    /// None from here on is finished.
    pub frontier: Offset,
}

impl Counts {
    /// Of dead letters, those that are to be delivered again, or are being.
    pub fn redriven_letters(&self) -> u64 {
        self.redriven + self.in_flight + self.retrying
    }
}

/// Why messages have no words. A dead one that loses its word reads as done, and then this changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Basis {
    floor: Offset,
    hole: Option<Pack>,
    sparse: Option<StatusName>,
}

pub(crate) struct StatusView {
    log: Arc<LogView>,
    dir: PathBuf,
    /// The latest status file of each segment that has one.
    names: Vec<StatusName>,
    /// These count as finished, whatever their words say. So does all before the floor.
    lost: RangeSet<Offset>,
    floor: Offset,
    /// What the floor comes from. Checking it can take opening the log again, so that is done once.
    checkpoint: Option<SlotValue>,
    /// The file of the segment that [`Self::get`] was last asked about, if that has one.
    last: Option<StatusFile>,
}

impl StatusView {
    pub(super) fn new(
        log: &Arc<LogView>,
        dir: &Path,
        names: Vec<StatusName>,
        lost: RangeSet<Offset>,
        floor: Offset,
    ) -> Self {
        let (log, dir) = (log.clone(), dir.to_owned());
        Self { log, dir, names, lost, floor, checkpoint: None, last: None }
    }

    /// Opens the index of `log` that `group` has in `dir`.
    pub fn open(log: &Arc<LogView>, dir: &Path, group: &str) -> Result<Self> {
        let mut view = Self::new(log, dir, Vec::new(), RangeSet::new(), log.first());
        view.list_files()?;
        Ok(Self { lost: log.gaps(group), ..view })
    }

    /// A segment loses its last file only after a checkpoint has passed it, or it has become a hole.
    /// So those are read last, and then a segment with no file has only new messages.
    fn list_files(&mut self) -> Result<()> {
        self.names = StatusName::latest_in(&**self.log.disk(), &self.dir)?;
        self.read_floor()?;
        self.log.follow_owner()?;
        self.floor = self.floor.max(self.log.first());
        Ok(())
    }

    /// Opens the index for `read`, and again if the owner removes what that was reading.
    pub fn read<T>(
        log: &Arc<LogView>,
        dir: &Path,
        group: &str,
        read: impl Fn(&Self) -> Result<T>,
    ) -> Result<T> {
        beside_owner(|| {
            let view = Self::open(log, dir, group)?;
            let seen = read(&view)?;
            // The words of a segment that went meanwhile may have been passed over.
            let gone = || Error::io("count the status in", dir, ErrorKind::NotFound.into());
            (view.floor >= log.first()).then_some(seen).ok_or_else(gone)
        })
    }

    /// Every message before this is finished. It follows the checkpoint as files are opened.
    pub fn floor(&self) -> Offset {
        self.floor
    }

    fn read_floor(&mut self) -> Result<()> {
        let file = CheckpointFile::open(&self.log, &self.dir, Access::Read)?;
        if file.value() != self.checkpoint {
            let first = self.log.first();
            self.floor = file.floor_beside_owner()?.max(first);
            self.checkpoint = file.value();
        }
        Ok(())
    }

    /// A message that is lost, or below the floor, reads as [`Status::Done`].
    pub fn get(&mut self, offset: Offset) -> Result<Status> {
        let Some(span) = self.span_with_word(offset) else { return Ok(Status::Done) };
        if self.last.as_ref().is_none_or(|last| last.layout.name.segment != span.name()) {
            self.move_to(&span)?;
            if self.span_with_word(offset).is_none() {
                return Ok(Status::Done);
            }
        }
        let Some(file) = &self.last else { return Ok(Status::NEW) };
        let mut status = file.layout.position(offset).map_or(Status::Done, |_| Status::NEW);
        file.each_word(offset..offset + 1, |address, word| {
            status = word.decode(address);
            Ok(())
        })?;
        Ok(status)
    }

    /// The message's segment, unless the message is known to be finished without a word.
    fn span_with_word(&self, offset: Offset) -> Option<Span> {
        let has_word = offset >= self.floor && !self.lost.contains(&offset);
        self.log.span(offset).filter(|span| has_word && !span.segment.is_hole())
    }

    fn move_to(&mut self, span: &Span) -> Result<()> {
        let known = if_found(self.open_file(&self.names, span))?;
        let has_vanished = known.is_none();
        let (disk, dir) = (&**self.log.disk(), &self.dir);
        let open = || self.open_file(&StatusName::latest_in(disk, dir)?, span);
        // The owner may have created or replaced the file since they were listed.
        self.last = known.flatten().map_or_else(|| beside_owner(open), |file| Ok(Some(file)))?;
        if has_vanished && self.last.is_none() { self.list_files() } else { self.read_floor() }
    }

    /// What [`Self::get`] has just gone by for this message.
    pub fn basis(&self, offset: Offset) -> Basis {
        let pack = self.log.span(offset).and_then(|span| span.segment.pack);
        let file = self.last.as_ref().map(|last| last.layout.name);
        Basis {
            floor: self.floor.max(self.log.first()),
            hole: pack.filter(|pack| pack.is_hole()),
            sparse: file.filter(|name| name.listed.is_some()),
        }
    }

    pub fn count(&self, offsets: Range<Offset>) -> Result<Counts> {
        let (mut counts, mut next) = (Counts::default(), Offset(0));
        self.each_unfinished(offsets.clone(), |run, status| {
            counts.unfinished += run.end - run.start;
            counts.oldest.get_or_insert(run.start);
            if mem::replace(&mut next, run.end) < run.start {
                counts.frontier = run.start;
            }
            match status {
                Status::InFlight(_) => counts.in_flight += 1,
                Status::Retry(..) => counts.retrying += 1,
                Status::Redriven(_) => counts.redriven += 1,
                Status::Condemned { .. } => {
                    counts.uncopied += 1;
                    counts.uncopied_within.get_or_insert(run.clone()).end = run.end;
                }
                Status::Waiting { .. } | Status::Done | Status::Dead => {}
            }
        })?;
        Ok(if next < offsets.end { Counts { frontier: offsets.end, ..counts } } else { counts })
    }

    pub fn count_all(&self) -> Result<Counts> {
        self.count(self.floor..self.log.end())
    }

    /// Those of these messages that are not finished, in runs.
    pub fn unfinished(&self, offsets: Range<Offset>) -> Result<Vec<Range<Offset>>> {
        let mut runs = Vec::new();
        self.each_unfinished(offsets, |run, _| push_run(&mut runs, run)).map(|()| runs)
    }

    /// Visits in order the messages that are not finished, in runs. Only new ones share a run.
    pub fn each_unfinished(
        &self,
        offsets: Range<Offset>,
        mut visit: impl FnMut(Range<Offset>, Status),
    ) -> Result<()> {
        let offsets = offsets.start.max(self.floor)..offsets.end;
        for span in self.log.spans_in(offsets.clone()).filter(|span| !span.segment.is_hole()) {
            let within = |run: &Range<Offset>| {
                let shared = run.start.max(offsets.start)..run.end.min(offsets.end);
                (!shared.is_empty())
                    .then(|| Vec::from_iter(self.lost.gaps(&shared)))
                    .into_iter()
                    .flatten()
            };
            match self.open_file(&self.names, &span)? {
                Some(file) => {
                    within(&span.offsets).try_for_each(|it| file.each_unfinished(it, &mut visit))?
                }
                None => {
                    span.kept()?.iter().flat_map(within).for_each(|run| visit(run, Status::NEW))
                }
            }
        }
        Ok(())
    }

    /// Opens the segment's file, if it has one among `names` that says anything.
    fn open_file(&self, names: &[StatusName], span: &Span) -> Result<Option<StatusFile>> {
        let open = |name| StatusFile::open(&**self.log.disk(), &self.dir, name, Access::Read);
        StatusName::find(names, span.name()).map_or(Ok(None), |name| if_intact(open(name)))
    }
}
