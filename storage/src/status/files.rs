//! The status files that a group has mapped for writing.

use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rangemap::RangeSet;

use super::view::StatusView;
use crate::format::{FileKind, SegmentName, WORD_BYTES, Word, WordAddress, word_position};
use crate::fs::{Access, File, GrowingFile, Map};
use crate::log::{LogView, StoreContext};
use crate::space::Priority;
use crate::types::{Error, Offset, Result, if_found};

const MIN_FILE_BYTES: usize = 4 << 10;
/// With this many files mapped, the synced ones are unmapped to make room.
const MAX_MAPPED_FILES: usize = 8;

pub(super) struct MappedFile {
    name: SegmentName,
    /// The segment is known to reach this far.
    end: Offset,
    words: GrowingFile,
    is_dirty: bool,
    /// A sync has taken up its changes, and has not succeeded yet.
    awaits_sync: bool,
    context: Arc<StoreContext>,
}

impl MappedFile {
    #[inline]
    pub fn name(&self) -> SegmentName {
        self.name
    }

    pub fn has_room_for(&self, offset: Offset) -> bool {
        word_position(self.name, offset) < self.words.capacity()
    }

    #[inline]
    pub fn end(&self) -> Offset {
        self.end
    }

    #[inline]
    fn covers(&self, offset: Offset) -> bool {
        self.name.base <= offset && offset < self.end
    }

    #[inline]
    pub fn read(&self, offset: Offset) -> Result<(WordAddress, Word)> {
        let word = Word(self.words.word(word_position(self.name, offset))?);
        Ok((WordAddress { segment: self.name.id, offset }, word))
    }

    #[inline]
    pub fn write(&mut self, offset: Offset, word: Word) -> Result<()> {
        let position = word_position(self.name, offset);
        self.is_dirty = true;
        if position < self.words.capacity() && self.words.takes_stores() {
            return self.words.write_word(position, word.0);
        }
        self.write_taking_room(position, word)
    }

    #[inline(never)]
    fn write_taking_room(&mut self, position: usize, word: Word) -> Result<()> {
        self.context.reserve.draw(Priority::Progress, || {
            if position >= self.words.capacity() {
                let needed = (position + 1).next_multiple_of(MIN_FILE_BYTES);
                // The topic's cap allows for an eighth more than the messages so far need.
                let whole = word_position(self.name, self.end);
                let ample = needed.next_power_of_two().min(whole.saturating_add(whole / 8));
                let ample = ample - ample % MIN_FILE_BYTES;
                self.words.grow(needed, ample, &self.context.mappings, |_| Ok(()))?;
            }
            self.words.write_word(position, word.0)
        })
    }
}

pub(super) struct StatusFiles {
    pub log: Arc<LogView>,
    dir: PathBuf,
    context: Arc<StoreContext>,
    /// The segments that have a file, in order.
    on_disk: Vec<SegmentName>,
    mapped: Vec<MappedFile>,
    directory_changed: bool,
    directory_awaits_sync: bool,
}

impl StatusFiles {
    pub fn new(
        log: &Arc<LogView>,
        dir: &Path,
        context: &Arc<StoreContext>,
        on_disk: Vec<SegmentName>,
    ) -> Self {
        let (log, dir, context) = (log.clone(), dir.to_owned(), context.clone());
        let (mapped, directory_changed, directory_awaits_sync) = Default::default();
        Self { log, dir, context, on_disk, mapped, directory_changed, directory_awaits_sync }
    }

    pub fn view(&self, lost: RangeSet<Offset>, floor: Offset) -> StatusView {
        StatusView::new(&self.log, &self.dir, self.on_disk.clone(), lost, floor)
    }

    /// The file with the word for `offset`, created if need be.
    #[inline]
    pub fn at(&mut self, offset: Offset) -> Result<&mut MappedFile> {
        let known = self.mapped.iter().rposition(|file| file.covers(offset));
        let index = known.map_or_else(|| self.locate(offset), Ok)?;
        Ok(&mut self.mapped[index])
    }

    /// Whether the word for `offset` can be written with no system call.
    pub fn is_mapped(&self, offset: Offset) -> bool {
        let file = self.mapped.iter().rfind(|file| file.covers(offset));
        file.is_some_and(|MappedFile { name, words, .. }| {
            word_position(*name, offset) < words.capacity() && words.is_known_to_take_stores()
        })
    }

    #[inline(never)]
    fn locate(&mut self, offset: Offset) -> Result<usize> {
        let span = self.log.span(offset).ok_or(Error::OffsetNotFound { offset })?;
        let (name, end) = (span.name(), span.offsets.end);
        if let Some(index) = self.mapped.iter().position(|file| file.name == name) {
            self.mapped[index].end = end;
            return Ok(index);
        }
        if self.mapped.len() >= MAX_MAPPED_FILES {
            self.mapped.retain(|file| file.is_dirty || file.awaits_sync);
        }
        let context = self.context.clone();
        let words = context.reserve.draw(Priority::Progress, || {
            let file = self.open_or_create(name)?;
            let capacity = file.size()?.max(MIN_FILE_BYTES).next_multiple_of(WORD_BYTES);
            GrowingFile::new(file, capacity, &context.mappings)
        })?;
        let file = MappedFile { name, end, words, is_dirty: false, awaits_sync: false, context };
        self.mapped.push(file);
        Ok(self.mapped.len() - 1)
    }

    fn open_or_create(&mut self, name: SegmentName) -> Result<Arc<dyn File>> {
        let (disk, path) = (self.log.disk(), name.path(&self.dir, FileKind::Status));
        if let Some(file) = if_found(disk.open(&path, Access::Write))? {
            return Ok(file);
        }
        let file = disk.create(&path)?;
        self.on_disk.insert(self.on_disk.partition_point(|known| *known < name), name);
        self.directory_changed = true;
        Ok(file)
    }

    /// Notes a round of the flusher. Returns whether a sync would let files be unmapped or removed.
    pub fn begin_round(&self, floor: Offset) -> bool {
        self.mapped.iter().for_each(|file| file.words.expect_clone());
        self.mapped.len() > MAX_MAPPED_FILES
            || self.on_disk.get(1).is_some_and(|it| it.base <= floor)
    }

    /// What a sync must cover until [`Self::end_sync`]: mappings, and perhaps the directory.
    pub fn begin_sync(&mut self) -> (Vec<Arc<dyn Map>>, bool) {
        self.directory_awaits_sync |= mem::take(&mut self.directory_changed);
        let maps = self.mapped.iter_mut().filter_map(|file| {
            file.awaits_sync |= mem::take(&mut file.is_dirty);
            file.awaits_sync.then(|| file.words.map().clone())
        });
        (maps.collect(), self.directory_awaits_sync)
    }

    pub fn end_sync(&mut self) {
        self.directory_awaits_sync = false;
        self.mapped.iter_mut().for_each(|file| file.awaits_sync = false);
    }

    /// Unmaps the files of the segments that start before `base`, and returns their names.
    pub fn unmap_before(&mut self, base: Offset) -> Vec<SegmentName> {
        self.mapped.retain(|file| file.name.base >= base);
        self.on_disk.iter().copied().take_while(|name| name.base < base).collect()
    }

    pub fn note_removed(&mut self, name: SegmentName) {
        self.on_disk.retain(|known| *known != name);
    }
}
