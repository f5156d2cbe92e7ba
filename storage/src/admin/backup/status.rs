//! Copies a status index that may be in use. The copy is one that a power cut could have left.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::round::{Completion, Round};
use crate::format::{
    CHECKPOINT_FILE, PartName, SegmentName, Slots, StatusFile, StatusName, WORD_BYTES, Word,
    WordAddress, floor_of, read_checkpoint,
};
use crate::fs::{Access, COPY_BYTES, Disk, File};
use crate::log::LogView;
use crate::types::{Offset, Result, Status, if_found, if_intact};

pub(super) struct StatusCopy {
    pub name: PartName,
    pub source: PathBuf,
    pub dir: PathBuf,
    /// Every message before this is finished in the copy.
    pub floor: Offset,
    /// The copy's checkpoint vouches for the plain completions up to this number.
    vouched: u64,
    /// The index was open in this generation, before the copy was whole. A seek or a deletion closes
    /// it and then makes a checkpoint, so none has come for as long as that generation is live.
    open_in: Option<u64>,
    /// These files were there when the copy began, in order.
    files: Vec<StatusName>,
    /// The newest file and its identity. It is held open, so that no new file can get that.
    newest: Option<(Arc<dyn File>, u64)>,
}

impl StatusCopy {
    pub fn new(name: PartName, from_topics: &Path, to_topics: &Path) -> Self {
        let (source, dir) = (name.dir(from_topics), name.dir(to_topics));
        let (floor, vouched, open_in, files, newest) = Default::default();
        Self { name, source, dir, floor, vouched, open_in, files, newest }
    }

    /// Copies the index in place of any earlier copy, which the caller is yet to sync. Returns false
    /// if the owner removed a file meanwhile.
    pub fn update(&mut self, disk: &dyn Disk, round: &mut Round) -> Result<bool> {
        let (source, dir) = (&self.source, &self.dir);
        for name in StatusName::all_in(disk, dir)? {
            disk.remove(&name.path(dir))?;
        }
        disk.remove(&dir.join(CHECKPOINT_FILE))?;

        // The files are listed on both sides of the checkpoint, so that no file that it relies on is
        // missed.
        let before = StatusName::latest_in(disk, source)?;
        let checkpoint = read_checkpoint(disk, source)?;
        self.files = StatusName::latest_in(disk, source)?;
        // A new sparse file lacks completions that only a later checkpoint covers.
        let is_known = |name: &StatusName| StatusName::find(&before, name.segment) == Some(*name);
        if !before.iter().all(|name| self.files.binary_search(name).is_ok())
            || !self.files.iter().all(|name| name.listed.is_none() || is_known(name))
        {
            return Ok(false);
        }
        if checkpoint.is_some() || !self.files.is_empty() {
            disk.create_dir(dir)?;
        }
        let newest = self.files.last().map(|&name| self.open_with_identity(disk, name));
        let Some(newest) = if_found(newest.transpose())? else { return Ok(false) };
        (self.floor, self.newest) = (floor_of(checkpoint), newest);
        for &name in &self.files {
            let Some(file) = if_found(self.open(disk, name))? else { return Ok(false) };
            // A file whose list is damaged says nothing, and so is left out.
            file.map_or(Ok(()), |it| {
                copy_words(&it, &*disk.create(&name.path(dir))?, self.floor, round)
            })?;
        }
        self.vouched = checkpoint.map_or(0, |[.., completions]| completions);
        self.open_in = round.journal.last_completion_in(&self.name);
        if let Some(value) = checkpoint {
            let target = disk.create(&dir.join(CHECKPOINT_FILE))?;
            target.write(0, &Slots::first_write(value))?;
            target.sync_or_defer()?;
        }
        Ok(true)
    }

    /// Whether a seek may have come since. One removes the newest file first, and if there is none
    /// it can change nothing but the floor.
    pub fn may_be_undone(&self, disk: &dyn Disk) -> Result<bool> {
        let floor = floor_of(read_checkpoint(disk, &self.source)?);
        let Some((&name, (_, old))) = self.files.last().zip(self.newest.as_ref()) else {
            return Ok(floor != self.floor);
        };
        let new = if_found(self.open_with_identity(disk, name))?;
        Ok(floor < self.floor || new.is_none_or(|(_, new)| new != *old))
    }

    /// Adds the completions of the round's transactions, and the plain ones that are numbered up to
    /// `count`. Returns false if a seek or a deletion is in the way, or a plain one is gone.
    pub fn catch_up(&self, disk: &dyn Disk, round: &mut Round, count: u64) -> Result<bool> {
        let mut completions = round.take_completions(&self.name);
        completions.retain(|_, of_segment| {
            of_segment.retain(|it| it.offset >= self.floor);
            of_segment.sort_by_key(|it| it.offset);
            !of_segment.is_empty()
        });
        let mut names = BTreeSet::from_iter(completions.keys().copied());
        let in_source = StatusName::latest_in(disk, &self.source)?;
        names.extend(self.files.iter().chain(&in_source).map(|name| name.segment));
        let start = names.iter().map(|name| name.base).rfind(|&base| base <= self.floor);
        let (mut has_all_files, mut numbered) = (true, 0);
        for name in names.into_iter().filter(|name| Some(name.base) >= start) {
            disk.create_dir(&self.dir)?;
            let target = self.open_copy(disk, name)?;
            // A sparse file that has taken its place since may lack any completion.
            let is_same = StatusName::find(&in_source, name) == Some(target.layout.name);
            let file = if is_same {
                if_found(self.open(disk, target.layout.name))?.flatten()
            } else {
                None
            };
            has_all_files &= file.is_some();
            let mut completions = completions.remove(&name).unwrap_or_default();
            // The journal has only some of the plain completions, and stands in for a file that is gone.
            completions.retain(|it| {
                match it.word.completion(WordAddress { segment: name.id, offset: it.offset }) {
                    None | Some(0) => true,
                    Some(number) => {
                        file.is_none() && number <= count && round.reading.is_live(it.generation)
                    }
                }
            });
            completions.retain(|it| target.layout.position(it.offset).is_some());
            let file = file.as_ref().unwrap_or(&target);
            if !merge_words(file, &*target.file, self.floor, (&completions, count), round)? {
                return Ok(false);
            }
            numbered += self.count_numbered(&target, count)?;
        }
        if has_all_files && !self.may_be_undone(disk)? {
            return Ok(true);
        }
        // The owner also removes the files that its floor has passed.
        let is_unmoved = self.open_in.map_or(Ok(false), |it| round.reading.is_still_live(it))?;
        Ok(is_unmoved && numbered == count.saturating_sub(self.vouched))
    }

    /// Counts the plain completions in a file of the copy, from its checkpoint to number `last`.
    fn count_numbered(&self, file: &StatusFile, last: u64) -> Result<u64> {
        let (is_wanted, mut count) = (|number| self.vouched < number && number <= last, 0);
        file.each_word(self.floor..Offset(u64::MAX), |address, word| {
            count += u64::from(word.completion(address).is_some_and(is_wanted));
            Ok(())
        })?;
        Ok(count)
    }

    /// Changes one word of the copy, which is of an index of `log`. The status must not be a
    /// completion, since those are numbered.
    pub fn amend(&self, log: &LogView, offset: Offset, status: Status) -> Result<()> {
        let Some(name) = log.span(offset).map(|span| span.name()) else { return Ok(()) };
        let StatusFile { layout, file } = self.open_copy(&**log.disk(), name)?;
        let word = Word::encode(status, 0, layout.address(offset));
        layout.position(offset).map_or(Ok(()), |at| file.write(at, &word.0.to_le_bytes()))?;
        file.sync_or_defer()
    }

    fn open(&self, disk: &dyn Disk, name: StatusName) -> Result<Option<StatusFile>> {
        if_intact(StatusFile::open(disk, &self.source, name, Access::Read))
    }

    /// Opens the copy's file for a segment, or creates one.
    fn open_copy(&self, disk: &dyn Disk, segment: SegmentName) -> Result<StatusFile> {
        let name = StatusName::find(&self.files, segment).unwrap_or(StatusName::dense(segment));
        let found = if_found(StatusFile::open(disk, &self.dir, name, Access::Write))?;
        found.map_or_else(|| StatusFile::create(disk, &self.dir, segment), Ok)
    }

    fn open_with_identity(
        &self,
        disk: &dyn Disk,
        name: StatusName,
    ) -> Result<(Arc<dyn File>, u64)> {
        let file = disk.open(&name.path(&self.source), Access::Read)?;
        file.identity().map(|identity| (file, identity))
    }
}

fn copy_words(
    file: &StatusFile,
    target: &dyn File,
    floor: Offset,
    round: &mut Round,
) -> Result<()> {
    let (mut start, mut words) = (0, file.layout.head());
    file.each_word(floor..Offset(u64::MAX), |address, word| {
        let at = file.layout.position_from(address.offset);
        if at - start >= COPY_BYTES {
            target.write(start, &words)?;
            (start, words) = (at, Vec::new());
            round.follow()?;
        }
        // A word that was read while it changed is left at zero.
        if word.is_intact(address) {
            words.resize(at - start, 0);
            words.extend(word.0.to_le_bytes());
        }
        Ok(())
    })?;
    target.write(start, &words)?;
    target.sync_or_defer()?;
    round.follow()
}

/// Gives `target` the `completions`, which are in order, and those of `file` up to number `count`.
/// Returns false if one of the former has been undone.
fn merge_words(
    StatusFile { layout, file }: &StatusFile,
    target: &dyn File,
    floor: Offset,
    (completions, count): (&[Completion], u64),
    round: &Round,
) -> Result<bool> {
    let last = completions.last().map_or(0, |it| layout.position_from(it.offset) + WORD_BYTES);
    let (end, mut completions) = (file.size()?.max(last), completions.iter().peekable());
    for start in (layout.position_from(floor)..end).step_by(COPY_BYTES) {
        let mut newer = file.read(start, COPY_BYTES)?;
        newer.resize(COPY_BYTES.min(end - start), 0);
        let mut merged = target.read(start, newer.len())?;
        merged.resize(newer.len(), 0);
        let words = newer.as_chunks().0.iter().zip(merged.as_chunks_mut().0);
        for ((&newer, merged), position) in words.zip((start..).step_by(WORD_BYTES)) {
            let Some(address) = layout.offset_at(position).map(|it| layout.address(it)) else {
                break;
            };
            let word = Word(u64::from_le_bytes(newer));
            if word.completion(address).is_some_and(|number| (1..=count).contains(&number)) {
                *merged = newer;
            }
            while let Some(completion) = completions.next_if(|it| it.offset == address.offset) {
                // A checkpoint stores every completion, and one comes before whatever undoes any.
                let is_checkpointed = !round.reading.is_live(completion.generation);
                if is_checkpointed && !word.decode(address).is_finished() {
                    return Ok(false);
                }
                *merged = completion.word.0.to_le_bytes();
            }
        }
        target.write(start, &merged)?;
    }
    target.sync_or_defer().map(|()| completions.next().is_none())
}
