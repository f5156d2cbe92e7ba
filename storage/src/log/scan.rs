//! Walks the records of one segment. Reading, seeking and recovery all go through it.

use std::sync::Arc;

use bytes::Bytes;

use super::layout::Cursor;
use super::segment::Content;
use crate::record::{Checksum, HEAD_BYTES, Head, MAX_BATCH_BYTES};
use crate::{Offset, Result};

/// Bytes are loaded in aligned chunks of this size, so a system call serves many records.
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub(super) struct Scan {
    pub content: Arc<Content>,
    pub cursor: Cursor,
    window: Bytes,
    window_start: usize,
    loaded_chunks: Vec<bool>,
}

impl Scan {
    pub fn new(content: Arc<Content>, cursor: Cursor) -> Self {
        Self { content, cursor, window: Bytes::new(), window_start: 0, loaded_chunks: Vec::new() }
    }

    /// Moves past the record at the cursor and returns it, if an intact one is there.
    #[inline]
    pub fn next(&mut self) -> Result<Option<(Head, Bytes)>> {
        let Some(head) = self.head()? else { return Ok(None) };
        let len = head.len as usize;
        let Some(start) = self.cover(len)? else { return Ok(None) };
        let record = start..start + len;
        let checksum = Checksum::at(self.content.header.id, self.cursor.position);
        if !checksum.matches(&self.window[record.clone()]) {
            return Ok(None);
        }
        self.cursor = self.cursor.after(len);
        Ok(Some((head, self.window.slice(record))))
    }

    /// Moves on to `target` by heads alone. A damaged head stops it short.
    pub fn skip_to(&mut self, target: Offset) -> Result<()> {
        while self.cursor.offset < target
            && let Some(head) = self.head()?
        {
            self.cursor = self.cursor.after(head.len as usize);
        }
        Ok(())
    }

    /// The head at the cursor, if it is plausible. A length below a head's rules out zeroed space.
    #[inline]
    fn head(&mut self) -> Result<Option<Head>> {
        let Some(start) = self.cover(HEAD_BYTES)? else { return Ok(None) };
        Ok(self.window[start..].first_chunk().map(Head::decode).filter(|head| {
            (HEAD_BYTES..=MAX_BATCH_BYTES).contains(&(head.len as usize))
                && self.content.header.base + u64::from(head.offset_delta) == self.cursor.offset
        }))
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
        let position = self.cursor.position;
        let chunks = position / CHUNK_BYTES..(position + len).div_ceil(CHUNK_BYTES);
        let bytes = chunks.start * CHUNK_BYTES..chunks.end * CHUNK_BYTES;
        self.loaded_chunks.resize(self.loaded_chunks.len().max(chunks.end), false);
        // What is appended to a chunk after it was loaded is fresh, and so in memory too.
        let is_cold = self.loaded_chunks[chunks.clone()].contains(&false);
        self.window = self.content.bytes(position..bytes.end, is_cold.then_some(bytes))?;
        self.loaded_chunks[chunks].fill(true);
        self.window_start = position;
        Ok(())
    }
}
