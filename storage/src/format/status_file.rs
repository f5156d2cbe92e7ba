//! A group has a status file for each segment, with a [`Word`] for each message.
//!
//! A *sparse* file lists the offsets that it has words for, and the others are finished. It takes
//! the place of a fuller one when its segment is thinned. Its name has the length of its list, so no
//! name ever stands for two layouts, and the shortest list is the latest.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::block::Magic;
use super::segment_name::SegmentName;
use super::slots::{SlotValue, Slots};
use super::status::{WORD_BYTES, Word, WordAddress};
use crate::fs::{Access, Disk, File};
use crate::types::{Error, Offset, Result, Status, if_found};

/// This file says how far the status files beside it are durable.
pub(crate) const CHECKPOINT_FILE: &str = "checkpoint";
const MAGIC: Magic = Magic::first(b"ferryspa");
const READ_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StatusName {
    pub segment: SegmentName,
    /// A sparse file lists this many offsets.
    pub listed: Option<u32>,
}

impl StatusName {
    pub fn dense(segment: SegmentName) -> Self {
        Self { segment, listed: None }
    }

    fn file_name(self) -> String {
        let listed = self.listed.map(|listed| format!(".{listed}")).unwrap_or_default();
        format!("{}{listed}.status", self.segment.stem())
    }

    pub fn path(self, dir: &Path) -> PathBuf {
        dir.join(self.file_name())
    }

    pub fn parse(entry: &str) -> Option<Self> {
        let mut parts = entry.strip_suffix(".status")?.split('.');
        let segment = SegmentName::of_stem(parts.next()?)?;
        let name = Self { segment, listed: parts.next().map(str::parse).transpose().ok()? };
        (name.file_name() == entry).then_some(name)
    }

    /// Returns all the status files in `dir`, by segment, and for each segment the latest first.
    pub fn all_in(disk: &dyn Disk, dir: &Path) -> Result<Vec<Self>> {
        Ok(Self::among(&if_found(disk.list(dir))?.unwrap_or_default()))
    }

    fn among(entries: &[String]) -> Vec<Self> {
        let mut names = Vec::from_iter(entries.iter().filter_map(|entry| Self::parse(entry)));
        names.sort_unstable_by_key(|name| (name.segment, name.listed.unwrap_or(u32::MAX)));
        names
    }

    /// Returns the latest status file of each segment that has one in `dir`, in order.
    pub fn latest_in(disk: &dyn Disk, dir: &Path) -> Result<Vec<Self>> {
        let mut names = Self::among(&disk.list_beside_owner(dir)?);
        names.dedup_by_key(|name| name.segment);
        Ok(names)
    }

    /// Returns the file of `segment` among `names`, which are in order.
    pub fn find(names: &[Self], segment: SegmentName) -> Option<Self> {
        names.binary_search_by_key(&segment, |name| name.segment).ok().map(|at| names[at])
    }

    /// Returns where the file's words start.
    pub fn first_position(self) -> usize {
        let list_bytes = |listed: u32| Magic::bytes_for(1 + listed.div_ceil(2) as usize);
        self.listed.map_or(0, |listed| list_bytes(listed).next_multiple_of(WORD_BYTES))
    }
}

/// Which message each word of a status file is for.
pub(crate) struct StatusLayout {
    pub name: StatusName,
    /// These are offsets less the segment's first, in order.
    listed: Option<Vec<u32>>,
}

impl StatusLayout {
    pub fn dense(segment: SegmentName) -> Self {
        Self { name: StatusName::dense(segment), listed: None }
    }

    /// Makes the layout that has words for just these offsets, which are in order.
    pub fn sparse(segment: SegmentName, offsets: &[Range<Offset>]) -> Self {
        let deltas = |run: &Range<Offset>| run.start - segment.base..run.end - segment.base;
        let listed = Vec::from_iter(offsets.iter().flat_map(deltas).map(|delta| delta as u32));
        let name = StatusName { segment, listed: Some(listed.len() as u32) };
        Self { name, listed: Some(listed) }
    }

    fn read(name: StatusName, file: &dyn File) -> Result<Self> {
        let Some(count) = name.listed else { return Ok(Self::dense(name.segment)) };
        let path = file.path();
        let words = MAGIC.decode(&file.read(0, name.first_position().min(file.size()?))?, &path)?;
        let pairs = words.strip_prefix(&[name.segment.id.0]).unwrap_or_default();
        let halves = pairs.iter().flat_map(|&pair| [pair as u32, (pair >> 32) as u32]);
        let listed = Vec::from_iter(halves.take(count as usize));
        if listed.len() != count as usize || !listed.is_sorted_by(|one, next| one < next) {
            return Err(Error::damaged(&path, "it is not a list of offsets"));
        }
        Ok(Self { name, listed: Some(listed) })
    }

    /// Returns all that comes before the words.
    pub fn head(&self) -> Vec<u8> {
        let Some(listed) = &self.listed else { return Vec::new() };
        let pair = |pair: &[u32]| pair.iter().rfold(0, |word, &half| word << 32 | u64::from(half));
        let words = [self.name.segment.id.0].into_iter().chain(listed.chunks(2).map(pair));
        let mut head = MAGIC.encode(&Vec::from_iter(words));
        head.resize(self.name.first_position(), 0);
        head
    }

    /// Returns where the word of the first message from `offset` on is, or would be.
    #[inline]
    pub fn position_from(&self, offset: Offset) -> usize {
        let delta = offset - self.name.segment.base;
        match &self.listed {
            None => usize::try_from(delta).unwrap_or(usize::MAX).saturating_mul(WORD_BYTES),
            Some(listed) => self.listed_position(listed, delta),
        }
    }

    #[inline(never)]
    fn listed_position(&self, listed: &[u32], delta: u64) -> usize {
        let earlier = listed.partition_point(|&listed| u64::from(listed) < delta);
        self.name.first_position() + earlier * WORD_BYTES
    }

    /// Returns where a message's word is, unless it has none and so is finished.
    #[inline]
    pub fn position(&self, offset: Offset) -> Option<usize> {
        let position = self.position_from(offset);
        (self.listed.is_none() || self.offset_at(position) == Some(offset)).then_some(position)
    }

    /// Returns whose word is at `position`, unless that is past the last.
    #[inline]
    pub fn offset_at(&self, position: usize) -> Option<Offset> {
        let index = (position - self.name.first_position()) / WORD_BYTES;
        let delta = match &self.listed {
            None => index as u64,
            Some(listed) => (*listed.get(index)?).into(),
        };
        Some(self.name.segment.base + delta)
    }

    #[inline]
    pub fn address(&self, offset: Offset) -> WordAddress {
        WordAddress { segment: self.name.segment.id, offset }
    }

    /// Visits those of `offsets` that have a word, in runs.
    fn each_run(&self, offsets: Range<Offset>, mut visit: impl FnMut(Range<Offset>)) {
        if self.listed.is_some() {
            let positions = self.position_from(offsets.start)..self.position_from(offsets.end);
            let listed = positions.step_by(WORD_BYTES).filter_map(|at| self.offset_at(at));
            listed.for_each(|offset| visit(offset..offset + 1));
        } else if !offsets.is_empty() {
            visit(offsets);
        }
    }
}

pub(crate) struct StatusFile {
    pub layout: StatusLayout,
    pub file: Arc<dyn File>,
}

impl StatusFile {
    /// Fails with [`Error::Damaged`] if the file's list is. It then says nothing of any message.
    pub fn open(disk: &dyn Disk, dir: &Path, name: StatusName, access: Access) -> Result<Self> {
        let file = disk.open(&name.path(dir), access)?;
        Ok(Self { layout: StatusLayout::read(name, &*file)?, file })
    }

    /// Creates a dense file, which says nothing yet.
    pub fn create(disk: &dyn Disk, dir: &Path, segment: SegmentName) -> Result<Self> {
        let layout = StatusLayout::dense(segment);
        Ok(Self { file: disk.create(&layout.name.path(dir))?, layout })
    }

    /// Visits the words that it has for `offsets`, except for zeros.
    pub fn each_word(
        &self,
        offsets: Range<Offset>,
        mut visit: impl FnMut(WordAddress, Word) -> Result<()>,
    ) -> Result<()> {
        let Self { layout, file } = self;
        let end = file.size()?.min(layout.position_from(offsets.end));
        for start in (layout.position_from(offsets.start)..end).step_by(READ_BYTES) {
            let mut bytes = file.read(start, READ_BYTES.min(end - start))?;
            // A word that the file cuts short is completed with zeros once the file is mapped.
            bytes.resize(bytes.len().next_multiple_of(WORD_BYTES), 0);
            for (word, position) in bytes.as_chunks().0.iter().zip((start..).step_by(WORD_BYTES)) {
                let word = u64::from_le_bytes(*word);
                if word != 0
                    && let Some(offset) = layout.offset_at(position)
                {
                    visit(layout.address(offset), Word(word))?;
                }
            }
        }
        Ok(())
    }

    /// Visits in order those of `offsets` that are not finished, in runs that have one status.
    pub fn each_unfinished(
        &self,
        offsets: Range<Offset>,
        mut visit: impl FnMut(Range<Offset>, Status),
    ) -> Result<()> {
        let mut next = offsets.start;
        self.each_word(offsets.clone(), |address @ WordAddress { offset, .. }, word| {
            if next < offset {
                self.layout.each_run(next..offset, |run| visit(run, Status::NEW));
            }
            next = offset + 1;
            let status = word.decode(address);
            if !status.is_finished() {
                visit(offset..next, status);
            }
            Ok(())
        })?;
        self.layout.each_run(next..offsets.end, |run| visit(run, Status::NEW));
        Ok(())
    }
}

/// Writes and syncs a sparse file, with the words that `old` has for its offsets. Its name is
/// durable once `dir` is synced.
pub(crate) fn write_sparse(
    (disk, dir): (&dyn Disk, &Path),
    layout: &StatusLayout,
    old: Option<&StatusFile>,
) -> Result<()> {
    let mut bytes = layout.head();
    bytes.resize(layout.position_from(Offset::ALL.end), 0);
    let copy = |address: WordAddress, word: Word| {
        if let Some(position) = layout.position(address.offset) {
            bytes[position..][..WORD_BYTES].copy_from_slice(&word.0.to_le_bytes());
        }
        Ok(())
    };
    old.map_or(Ok(()), |old| old.each_word(Offset::ALL, copy))?;
    disk.swap_in(&layout.name.path(dir), &bytes)
}

/// Returns the checkpoint in `dir` as it is stored, whatever its log has.
pub(crate) fn read_checkpoint(disk: &dyn Disk, dir: &Path) -> Result<Option<SlotValue>> {
    let file = if_found(disk.open(&dir.join(CHECKPOINT_FILE), Access::Read))?;
    file.map_or(Ok(None), |file| Ok(Slots::read(&*file, 0)?.value()))
}

pub(crate) fn floor_of(checkpoint: Option<SlotValue>) -> Offset {
    Offset(checkpoint.map_or(0, |[floor, ..]| floor))
}
