//! The files of a status index: one for each segment of the log, one word for each record.

use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::word::{Place, Word};
use crate::disk::{Access, Disk, File, GrowingFile, Map};
use crate::error::if_found;
use crate::log::{FileKind, Log, SegmentName};
use crate::space::Need;
use crate::{Error, Offset, Result};

pub(super) const WORD_BYTES: usize = size_of::<u64>();
const MIN_FILE_BYTES: usize = 4 << 10;
/// With this many files mapped, the synced ones are unmapped to make room.
const MAX_MAPPED_FILES: usize = 8;

/// Where a message's word is in the file of the segment `name`.
#[inline]
pub(super) fn position(name: SegmentName, offset: Offset) -> usize {
    usize::try_from(offset - name.base).unwrap_or(usize::MAX).saturating_mul(WORD_BYTES)
}

/// The offset after the last that the file of the segment `name` has a word for.
pub(super) fn words_end(disk: &dyn Disk, dir: &Path, name: SegmentName) -> Result<Offset> {
    let bytes = disk.tree_bytes(&name.path(dir, FileKind::Status))?;
    Ok(name.base + bytes.div_ceil(WORD_BYTES as u64))
}

pub(super) struct MappedFile {
    name: SegmentName,
    /// The segment is known to reach this far.
    end: Offset,
    words: GrowingFile,
    dirty: bool,
    /// A sync has taken up its changes, and has not succeeded yet.
    awaits_sync: bool,
}

impl MappedFile {
    #[inline]
    pub fn place(&self, offset: Offset) -> Place {
        Place { segment: self.name.id, offset }
    }

    #[inline]
    pub fn read(&self, offset: Offset) -> Result<Word> {
        self.words.word(position(self.name, offset)).map(Word)
    }

    #[inline]
    pub fn write(&mut self, offset: Offset, word: Word, log: &Log) -> Result<()> {
        let position = position(self.name, offset);
        self.dirty = true;
        if position < self.words.capacity() && self.words.takes_stores() {
            return self.words.write_word(position, word.0);
        }
        self.write_taking_room(position, word, log)
    }

    #[inline(never)]
    fn write_taking_room(&mut self, position: usize, word: Word, log: &Log) -> Result<()> {
        log.context.reserve.draw(Need::Progress, || {
            if position >= self.words.capacity() {
                self.grow(position, log)?;
            }
            self.words.write_word(position, word.0)
        })
    }

    #[cold]
    fn grow(&mut self, beyond: usize, log: &Log) -> Result<()> {
        let needed = (beyond + 1).next_multiple_of(MIN_FILE_BYTES);
        // The topic's cap allows for an eighth more than the messages so far need.
        let whole = position(self.name, self.end);
        let ample = needed.next_power_of_two().min(whole.saturating_add(whole / 8));
        self.words.grow(needed, ample - ample % MIN_FILE_BYTES, &log.context.mappings, |_| Ok(()))
    }
}

/// What has changed since the last sync.
pub(super) struct Changes {
    pub maps: Vec<Arc<dyn Map>>,
    pub directory: bool,
}

pub(super) struct Files {
    dir: PathBuf,
    /// In order.
    pub on_disk: Vec<SegmentName>,
    mapped: Vec<MappedFile>,
    directory_changed: bool,
    directory_awaits_sync: bool,
}

impl Files {
    pub fn new(dir: &Path, on_disk: Vec<SegmentName>) -> Self {
        Self {
            dir: dir.to_owned(),
            on_disk,
            mapped: Vec::new(),
            directory_changed: false,
            directory_awaits_sync: false,
        }
    }

    /// The file with the word for `offset`, created if need be.
    #[inline]
    pub fn at(&mut self, log: &Log, offset: Offset) -> Result<&mut MappedFile> {
        let known =
            self.mapped.iter().rposition(|file| file.name.base <= offset && offset < file.end);
        let index = known.map_or_else(|| self.locate(log, offset), Ok)?;
        Ok(&mut self.mapped[index])
    }

    /// Whether the word for `offset` can be written with no system call.
    pub fn is_mapped(&self, offset: Offset) -> bool {
        let mut files = self.mapped.iter();
        let file = files.rfind(|file| file.name.base <= offset && offset < file.end);
        file.is_some_and(|MappedFile { name, words, .. }| {
            position(*name, offset) < words.capacity() && words.is_known_to_take_stores()
        })
    }

    #[inline(never)]
    fn locate(&mut self, log: &Log, offset: Offset) -> Result<usize> {
        let span = log.span(offset).ok_or(Error::OffsetNotFound { offset })?;
        let name = span.name;
        if let Some(index) = self.mapped.iter().position(|file| file.name == name) {
            self.mapped[index].end = span.offsets.end;
            return Ok(index);
        }
        if self.mapped.len() >= MAX_MAPPED_FILES {
            self.mapped.retain(|file| file.dirty || file.awaits_sync);
        }
        let words = log.context.reserve.draw(Need::Progress, || {
            let file = self.open_or_create(log, name)?;
            let capacity = file.size()?.max(MIN_FILE_BYTES).next_multiple_of(WORD_BYTES);
            GrowingFile::new(file, capacity, &log.context.mappings)
        })?;
        let end = span.offsets.end;
        self.mapped.push(MappedFile { name, end, words, dirty: false, awaits_sync: false });
        Ok(self.mapped.len() - 1)
    }

    fn open_or_create(&mut self, log: &Log, name: SegmentName) -> Result<Arc<dyn File>> {
        let (disk, path) = (&log.context.disk, name.path(&self.dir, FileKind::Status));
        if let Some(file) = if_found(disk.open(&path, Access::Write))? {
            return Ok(file);
        }
        let file = disk.create(&path)?;
        self.on_disk.insert(self.on_disk.partition_point(|known| *known < name), name);
        self.directory_changed = true;
        Ok(file)
    }

    /// What a sync must cover. It is given again until [`Self::note_synced`].
    pub fn changes(&mut self) -> Changes {
        self.directory_awaits_sync |= mem::take(&mut self.directory_changed);
        let maps = self.mapped.iter_mut().filter_map(|file| {
            file.awaits_sync |= mem::take(&mut file.dirty);
            file.awaits_sync.then(|| file.words.map())
        });
        Changes { maps: maps.collect(), directory: self.directory_awaits_sync }
    }

    pub fn note_synced(&mut self) {
        self.directory_awaits_sync = false;
        self.mapped.iter_mut().for_each(|file| file.awaits_sync = false);
    }

    /// Unmaps the files of the segments that start before `base`, and returns their names.
    pub fn release_before(&mut self, base: Offset) -> Vec<SegmentName> {
        self.mapped.retain(|file| file.name.base >= base);
        self.on_disk.iter().copied().take_while(|name| name.base < base).collect()
    }

    pub fn unmap_all(&mut self) {
        self.mapped.clear();
    }
}
