//! The status files that a group has mapped for writing.

use std::mem;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rangemap::RangeSet;

use super::view::StatusView;
use crate::format::{
    SegmentName, StatusFile, StatusLayout, StatusName, WORD_BYTES, Word, WordAddress, write_sparse,
};
use crate::fs::{Access, GrowingFile, Map};
use crate::log::{LogView, StoreContext};
use crate::space::Priority;
use crate::types::{Error, Offset, Result, Status, if_found};

const MIN_FILE_BYTES: usize = 4 << 10;
/// With this many files mapped, the synced ones are unmapped to make room.
const MAX_MAPPED_FILES: usize = 8;

pub(super) struct MappedFile {
    layout: StatusLayout,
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
        self.layout.name.segment
    }

    pub fn has_room_for(&self, offset: Offset) -> bool {
        self.layout.position_from(offset) < self.words.capacity()
    }

    #[inline]
    pub fn end(&self) -> Offset {
        self.end
    }

    #[inline]
    fn covers(&self, offset: Offset) -> bool {
        self.name().base <= offset && offset < self.end
    }

    #[inline]
    pub fn read(&self, offset: Offset) -> Result<(WordAddress, Word)> {
        let address = self.layout.address(offset);
        Ok(match self.layout.position(offset) {
            Some(position) => (address, Word(self.words.word(position)?)),
            None => (address, Word::encode(Status::Done, 0, address)),
        })
    }

    /// The first message from `offset` on that has a word, or else the end.
    #[inline]
    pub fn first_with_word(&self, offset: Offset) -> Offset {
        self.layout.offset_at(self.layout.position_from(offset)).unwrap_or(self.end)
    }

    #[inline]
    pub fn write(&mut self, offset: Offset, word: Word) -> Result<()> {
        let Some(position) = self.layout.position(offset) else {
            return Err(Error::AlreadyFinished { offset });
        };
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
                let whole = self.layout.position_from(self.end);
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
    /// The latest file of each segment that has one, in order.
    on_disk: Vec<StatusName>,
    /// These files have been superseded, and are yet to be deleted.
    superseded: Vec<StatusName>,
    mapped: Vec<MappedFile>,
    directory_changed: bool,
    directory_awaits_sync: bool,
}

impl StatusFiles {
    pub fn new(
        log: &Arc<LogView>,
        dir: &Path,
        context: &Arc<StoreContext>,
        on_disk: Vec<StatusName>,
    ) -> Self {
        let (log, dir, context) = (log.clone(), dir.to_owned(), context.clone());
        let (superseded, mapped, directory_changed, directory_awaits_sync) = Default::default();
        Self {
            log,
            dir,
            context,
            on_disk,
            superseded,
            mapped,
            directory_changed,
            directory_awaits_sync,
        }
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
        file.is_some_and(|MappedFile { layout, words, .. }| {
            layout.position_from(offset) < words.capacity() && words.is_known_to_take_stores()
        })
    }

    #[inline(never)]
    fn locate(&mut self, offset: Offset) -> Result<usize> {
        let span = self.log.span(offset).ok_or(Error::OffsetNotFound { offset })?;
        let (name, end) = (span.name(), span.offsets.end);
        if let Some(index) = self.mapped.iter().position(|file| file.name() == name) {
            self.mapped[index].end = end;
            return Ok(index);
        }
        if self.mapped.len() >= MAX_MAPPED_FILES {
            self.mapped.retain(|file| file.is_dirty || file.awaits_sync);
        }
        let context = self.context.clone();
        let (layout, words) = context.reserve.draw(Priority::Progress, || {
            let StatusFile { layout, file } = self.open_or_create(name)?;
            let is_sparse = layout.name.listed.is_some();
            let least = if is_sparse { layout.position_from(end) } else { MIN_FILE_BYTES };
            let capacity = file.size()?.max(least).next_multiple_of(WORD_BYTES);
            Ok((layout, GrowingFile::new(file, capacity, &context.mappings)?))
        })?;
        let file = MappedFile { layout, end, words, is_dirty: false, awaits_sync: false, context };
        self.mapped.push(file);
        Ok(self.mapped.len() - 1)
    }

    fn open_or_create(&mut self, segment: SegmentName) -> Result<StatusFile> {
        let (disk, dir) = (&**self.log.disk(), &self.dir);
        let name = StatusName::find(&self.on_disk, segment).unwrap_or(StatusName::dense(segment));
        match if_found(StatusFile::open(disk, dir, name, Access::Write))? {
            Some(file) if self.on_disk.binary_search(&name).is_ok() => Ok(file),
            found => {
                let file = found.map_or_else(|| StatusFile::create(disk, dir, segment), Ok)?;
                self.note_file(file.layout.name);
                Ok(file)
            }
        }
    }

    fn note_file(&mut self, name: StatusName) {
        match self.on_disk.binary_search_by_key(&name.segment, |known| known.segment) {
            Ok(at) => self.on_disk[at] = name,
            Err(at) => self.on_disk.insert(at, name),
        }
        self.directory_changed = true;
    }

    /// Gives a segment a file with this layout, unless its own has no more words than that.
    pub fn shrink(&mut self, layout: &StatusLayout) -> Result<()> {
        let (disk, dir, new) = (&**self.log.disk(), &self.dir, layout.name);
        let old = StatusName::find(&self.on_disk, new.segment);
        if old.is_some_and(|old| old.listed.is_some_and(|listed| Some(listed) <= new.listed)) {
            return Ok(());
        }
        let file = old.map(|old| StatusFile::open(disk, dir, old, Access::Read)).transpose()?;
        let write = || write_sparse((disk, dir), layout, file.as_ref());
        self.context.reserve.draw(Priority::Freeing, write)?;
        self.note_file(new);
        self.supersede(old);
        Ok(())
    }

    /// Lets go of the files of the segments in a hole.
    pub fn drop_in(&mut self, hole: &Range<Offset>) {
        let is_in = |name: &mut StatusName| hole.contains(&name.segment.base);
        let dropped = Vec::from_iter(self.on_disk.extract_if(.., is_in));
        self.supersede(dropped);
    }

    fn supersede(&mut self, names: impl IntoIterator<Item = StatusName>) {
        for name in names {
            self.mapped.retain(|file| file.name() != name.segment);
            self.superseded.push(name);
        }
    }

    /// The files that no segment needs any more, once the names of the later ones are durable.
    pub fn superseded(&self) -> Vec<StatusName> {
        self.superseded.clone()
    }

    /// Notes a round of the flusher. Returns whether a sync would let files be unmapped or removed.
    pub fn begin_round(&self, floor: Offset) -> bool {
        self.mapped.iter().for_each(|file| file.words.expect_clone());
        self.mapped.len() > MAX_MAPPED_FILES
            || self.on_disk.get(1).is_some_and(|it| it.segment.base <= floor)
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
    pub fn unmap_before(&mut self, base: Offset) -> Vec<StatusName> {
        self.mapped.retain(|file| file.name().base >= base);
        self.on_disk.iter().copied().take_while(|name| name.segment.base < base).collect()
    }

    pub fn note_removed(&mut self, name: StatusName) {
        self.on_disk.retain(|known| *known != name);
        self.superseded.retain(|known| *known != name);
    }
}
