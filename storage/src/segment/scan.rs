//! Walks the records of one segment. Reading, seeking and recovery all go through it.
//!
//! The offsets between two intact records that adjoin in a thinned segment were removed. Any others
//! that are missing are damage.

use std::sync::Arc;

use bytes::Bytes;

use super::open::OpenSegment;
use crate::format::{
    Checksum, Cursor, FIRST_POSITION, HEAD_BYTES, Head, MAX_BATCH_BYTES, Outline, Record,
    Unreadable,
};
use crate::fs::prefetch_after;
use crate::types::{Error, Offset, Result};

/// After a seek only this much is read ahead, since one record may be all that is wanted.
const BYTES_AFTER_SEEK: usize = 16 << 10;

/// Why the offsets before a record have none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Missing {
    Removed,
    Damaged,
}

#[derive(Clone)]
pub(crate) struct Scan {
    pub segment: Arc<OpenSegment>,
    pub cursor: Cursor,
    window: Arc<Bytes>,
    window_start: usize,
    loaded_chunks: Vec<bool>,
    /// The record that was last lent, which points into `window`.
    lent: Option<Record>,
}

impl Scan {
    pub fn new(segment: Arc<OpenSegment>, cursor: Cursor) -> Self {
        let (window, loaded_chunks) = Default::default();
        Self { segment, cursor, window, window_start: 0, loaded_chunks, lent: None }
    }

    /// Moves past the record at the cursor and returns its head, if an intact one is there.
    pub fn next(&mut self) -> Result<Option<Head>> {
        self.cover_record()?;
        Ok(self.intact_head().inspect(|head| self.pass(head.len as usize)))
    }

    /// Makes the window hold the record at the cursor, if there is one.
    pub fn cover_record(&mut self) -> Result<()> {
        self.head()?.map_or(Ok(()), |head| self.cover(head.len as usize).map(drop))
    }

    /// The record at the cursor, if it is in the window and intact.
    /// Checking several ahead would be faster, but the file may go bad while a reader rests.
    #[inline(always)]
    pub fn intact_outline(&self) -> Option<Result<Outline, Unreadable>> {
        Some(self.outline(self.cursor, self.intact_head()?))
    }

    #[inline(always)]
    pub fn pass(&mut self, len: usize) {
        self.cursor = self.cursor.after(len);
    }

    /// The record that it has just moved past.
    #[inline(always)]
    pub fn give(&self, outline: Outline) -> Record {
        Record::new(&self.window, outline)
    }

    /// Puts the record that it has just moved past in place of another.
    #[inline(always)]
    pub fn give_into(&self, outline: Outline, record: &mut Record) {
        record.replace(&self.window, outline);
    }

    /// Lends the record that it has just moved past, with no reference to count.
    #[inline(always)]
    pub fn lend(&mut self, outline: Outline) -> &Record {
        let record = self.lent.get_or_insert_with(|| Record::new(&self.window, outline));
        record.outline = outline;
        record
    }

    #[inline(always)]
    fn intact_head(&self) -> Option<Head> {
        let position = self.cursor.position;
        let bytes = self.window.get(position.checked_sub(self.window_start)?..)?;
        let head =
            Some(Head::decode(bytes.first_chunk()?)).filter(|head| self.is_plausible(head))?;
        let record = bytes.get(..head.len as usize)?;
        prefetch_after(record.as_ptr(), record.len());
        Checksum::at(self.segment.name.id, position).matches(record).then_some(head)
    }

    #[inline(always)]
    fn outline(&self, at: Cursor, head: Head) -> Result<Outline, Unreadable> {
        let start = at.position - self.window_start;
        Outline::decode(&self.window, start, head, self.segment.name.id, at.offset)
    }

    /// Moves the cursor past any removed offsets that it is at, and returns its offset.
    #[inline]
    pub fn pass_removed(&mut self) -> Result<Offset> {
        let Some(pack) = self.segment.thinned() else { return Ok(self.cursor.offset) };
        let expected = self.cursor.offset;
        if self.cursor.position == pack.end_position() {
            self.cursor.offset = pack.end;
        } else if let Some(head) = self.any_head()?
            && let offset = pack.name.base + u64::from(head.offset_delta)
            && (expected + 1..pack.end).contains(&offset)
        {
            self.cursor.offset = offset;
            let is_covered = self.cover_record();
            if self.intact_head().is_none() {
                self.cursor.offset = expected;
            }
            is_covered?;
        }
        Ok(self.cursor.offset)
    }

    /// Moves to `target` by the index and then by heads alone. A damaged head stops it short, and
    /// if `target` was removed it moves to the record after that.
    pub fn skip_to(&mut self, target: Offset, end: Offset) -> Result<()> {
        if self.cursor.offset != target {
            let near = self.segment.index(end)?.near_offset(target);
            if !(near.offset..target).contains(&self.cursor.offset) {
                self.cursor = near;
            }
        }
        if self.segment.thinned().is_some() {
            // A damaged length could make the records that it leads past look removed.
            while self.pass_removed()? < target && self.next()?.is_some() {}
            return Ok(());
        }
        while self.cursor.offset < target
            && let Some(head) = self.head()?
        {
            self.pass(head.len as usize);
        }
        Ok(())
    }

    /// Checks its way to the first intact record from `target` on. Returns its offset, or `end`, and
    /// why there is none sooner.
    #[cold]
    pub fn walk_to(&mut self, target: Offset, end: Offset) -> Result<(Offset, Missing)> {
        self.cursor = self.segment.index(end)?.near_offset(target);
        while self.pass_removed()? <= target {
            match self.next_intact(end)? {
                None => return Ok((end, Missing::Damaged)),
                Some((at, _)) if at.offset >= target => {
                    self.cursor = at;
                    return Ok((at.offset, Missing::Damaged));
                }
                Some(_) => {}
            }
        }
        Ok((self.cursor.offset.min(end), Missing::Removed))
    }

    /// Moves past the next intact record before `end`, wherever it is, and says where it was.
    pub fn next_intact(&mut self, end: Offset) -> Result<Option<(Cursor, Head)>> {
        if self.pass_removed()? >= end {
            return Ok(None);
        }
        let (expected, is_thinned) = (self.cursor, self.segment.thinned().is_some());
        if let Some(found) = self.try_at(expected, end)? {
            return Ok(Some(found));
        }
        // Most damage spares the length. Trusting it first keeps a body from posing as a record.
        if let Some(head) = self.head()?
            && let Some(found) = self.try_at(expected.after(head.len as usize), end)?
        {
            return Ok(Some(found));
        }
        for position in expected.position + HEAD_BYTES.. {
            self.cursor.position = position;
            let Some(head) = self.any_head()? else { break };
            let offset = self.segment.name.base + u64::from(head.offset_delta);
            let room = ((position - expected.position) / HEAD_BYTES) as u64;
            let most_skipped = if is_thinned { u64::MAX } else { room };
            if (1..=most_skipped).contains(&(offset - expected.offset))
                && let Some(found) = self.try_at(Cursor { offset, position }, end)?
            {
                return Ok(Some(found));
            }
        }
        self.cursor = expected;
        Ok(None)
    }

    /// As [`Self::next_intact`], and passes over records whose fields make no sense.
    pub fn next_readable(&mut self, end: Offset) -> Result<Option<Cursor>> {
        while let Some((at, head)) = self.next_intact(end)? {
            match self.outline(at, head) {
                Ok(_) => return Ok(Some(at)),
                Err(unreadable) => self.refuse_if_newer(unreadable, at.offset)?,
            }
        }
        Ok(None)
    }

    /// An intact record that cannot be read for any other reason counts as damaged.
    #[cold]
    pub fn refuse_if_newer(&self, unreadable: Unreadable, offset: Offset) -> Result<()> {
        let Unreadable::UnknownFlag { bit } = unreadable else { return Ok(()) };
        let feature = format!("record flag {bit}, at offset {offset}");
        Err(Error::NewerFormat { path: self.segment.path(), feature })
    }

    fn try_at(&mut self, at: Cursor, end: Offset) -> Result<Option<(Cursor, Head)>> {
        self.cursor = at;
        Ok(if at.offset < end { self.next()?.map(|head| (at, head)) } else { None })
    }

    pub fn is_at_written_bytes(&mut self) -> Result<bool> {
        Ok(self.any_head()?.is_some_and(|head| head.len != 0))
    }

    fn head(&mut self) -> Result<Option<Head>> {
        Ok(self.any_head()?.filter(|head| self.is_plausible(head)))
    }

    /// A length below a head's rules out zeroed space.
    #[inline(always)]
    fn is_plausible(&self, head: &Head) -> bool {
        (HEAD_BYTES..=MAX_BATCH_BYTES).contains(&(head.len as usize))
            && self.segment.name.base + u64::from(head.offset_delta) == self.cursor.offset
    }

    #[inline]
    fn any_head(&mut self) -> Result<Option<Head>> {
        let Some(start) = self.cover(HEAD_BYTES)? else { return Ok(None) };
        Ok(self.window[start..].first_chunk().map(Head::decode))
    }

    /// Makes the window hold `len` bytes at the cursor, and says where in it they start.
    #[inline]
    fn cover(&mut self, len: usize) -> Result<Option<usize>> {
        if self.find(len).is_none() {
            self.move_window(len)?;
        }
        Ok(self.find(len))
    }

    #[inline]
    fn find(&self, len: usize) -> Option<usize> {
        let start = self.cursor.position.checked_sub(self.window_start)?;
        (start + len <= self.window.len()).then_some(start)
    }

    #[cold]
    fn move_window(&mut self, len: usize) -> Result<()> {
        let (position, chunk) = (self.cursor.position, self.segment.chunk_bytes());
        let chunks = position / chunk..(position + len).div_ceil(chunk);
        let bytes = chunks.start * chunk..chunks.end * chunk;
        self.loaded_chunks.resize(self.loaded_chunks.len().max(chunks.end), false);
        // What is appended to a chunk after it was loaded is fresh, and so in memory too.
        let is_cold = self.loaded_chunks[chunks.clone()].contains(&false);
        let has_jumped = position > FIRST_POSITION && self.find(0).is_none();
        let end =
            if has_jumped { bytes.end.min(position + len + BYTES_AFTER_SEEK) } else { bytes.end };
        self.window = Arc::new(self.segment.bytes(position..end, is_cold.then_some(bytes))?);
        self.loaded_chunks[chunks].fill(true);
        (self.window_start, self.lent) = (position, None);
        Ok(())
    }
}
