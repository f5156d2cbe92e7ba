//! The files of a status index: one for each segment of the log, one word for each record.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::word::{Place, Word};
use crate::disk::{Access, File, GrowingFile, Map};
use crate::error::if_found;
use crate::id::SegmentId;
use crate::log::Log;
use crate::{Offset, Result};

pub(super) const WORD_BYTES: usize = size_of::<u64>();
const MIN_FILE_BYTES: usize = 4 << 10;
/// With this many files mapped, the synced ones are unmapped to make room.
const MAX_MAPPED_FILES: usize = 8;

/// A file is named for its segment's id, so it cannot claim the messages of another segment that
/// takes over the same offsets after a power cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct FileName {
    pub base: Offset,
    pub segment: SegmentId,
}

impl FileName {
    fn text(self) -> String {
        format!("{:020}-{:016x}.status", self.base.0, self.segment.0)
    }

    pub fn path(self, dir: &Path) -> PathBuf {
        dir.join(self.text())
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (base, segment) = text.strip_suffix(".status")?.split_once('-')?;
        let (base, segment) = (base.parse().ok()?, u64::from_str_radix(segment, 16).ok()?);
        Some(Self { base: Offset(base), segment: SegmentId(segment) })
            .filter(|name| name.text() == text)
    }

    #[inline]
    pub fn position(self, offset: Offset) -> usize {
        (offset - self.base) as usize * WORD_BYTES
    }
}

pub(super) struct MappedFile {
    name: FileName,
    /// The segment is known to reach this far.
    end: Offset,
    words: GrowingFile,
    dirty: bool,
}

impl MappedFile {
    #[inline]
    pub fn place(&self, offset: Offset) -> Place {
        Place { segment: self.name.segment, offset }
    }

    #[inline]
    pub fn read(&self, offset: Offset) -> Result<Word> {
        self.words.word(self.name.position(offset)).map(Word)
    }

    #[inline]
    pub fn write(&mut self, offset: Offset, word: Word, log: &Log) -> Result<()> {
        let position = self.name.position(offset);
        if position >= self.words.capacity() {
            self.words.grow(
                (position + 1).next_multiple_of(MIN_FILE_BYTES),
                usize::MAX,
                &log.context.mappings,
            )?;
        }
        self.dirty = true;
        self.words.write_word(position, word.0)
    }
}

/// What has changed since the last sync.
pub(super) struct Changes {
    pub maps: Vec<Arc<dyn Map>>,
    pub directory: bool,
}

pub(super) struct Files {
    dir: PathBuf,
    pub on_disk: Vec<FileName>,
    mapped: Vec<MappedFile>,
    pub directory_changed: bool,
}

impl Files {
    pub fn new(dir: &Path, on_disk: Vec<FileName>) -> Self {
        Self { dir: dir.to_owned(), on_disk, mapped: Vec::new(), directory_changed: false }
    }

    /// The file with the word for `offset`, created if need be.
    #[inline]
    pub fn at(&mut self, log: &Log, offset: Offset) -> Result<&mut MappedFile> {
        let known =
            self.mapped.iter().rposition(|file| file.name.base <= offset && offset < file.end);
        let index = known.map_or_else(|| self.locate(log, offset), Ok)?;
        Ok(&mut self.mapped[index])
    }

    #[inline(never)]
    fn locate(&mut self, log: &Log, offset: Offset) -> Result<usize> {
        let span = log.span(offset)?;
        let name = FileName { base: span.offsets.start, segment: span.segment };
        if let Some(index) = self.mapped.iter().position(|file| file.name == name) {
            self.mapped[index].end = span.offsets.end;
            return Ok(index);
        }
        if self.mapped.len() >= MAX_MAPPED_FILES {
            self.mapped.retain(|file| file.dirty);
        }
        let file = self.open_or_create(log, name)?;
        let capacity = file.size()?.max(MIN_FILE_BYTES).next_multiple_of(WORD_BYTES);
        let words = GrowingFile::new(file, capacity, &log.context.mappings)?;
        self.mapped.push(MappedFile { name, end: span.offsets.end, words, dirty: false });
        Ok(self.mapped.len() - 1)
    }

    fn open_or_create(&mut self, log: &Log, name: FileName) -> Result<Arc<dyn File>> {
        let (disk, path) = (&log.context.disk, name.path(&self.dir));
        if let Some(file) = if_found(disk.open(&path, Access::Write))? {
            return Ok(file);
        }
        let file = disk.create(&path)?;
        self.on_disk.push(name);
        self.directory_changed = true;
        Ok(file)
    }

    pub fn take_changes(&mut self) -> Changes {
        let dirty = self
            .mapped
            .iter_mut()
            .filter_map(|file| std::mem::take(&mut file.dirty).then(|| file.words.map()));
        Changes { maps: dirty.collect(), directory: std::mem::take(&mut self.directory_changed) }
    }

    /// Forgets the files of the segments that start before `base`, and returns their names.
    pub fn release_before(&mut self, base: Offset) -> Vec<FileName> {
        self.mapped.retain(|file| file.name.base >= base);
        self.on_disk.extract_if(.., |name| name.base < base).collect()
    }

    pub fn unmap_all(&mut self) {
        self.mapped.clear();
    }
}
