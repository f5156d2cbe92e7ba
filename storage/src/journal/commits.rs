//! Reads the commits of one generation, and goes on from where it last stopped.

use std::ops::Range;

use bytes::Bytes;

use crate::format::{COMMIT_HEAD_BYTES, FIRST_COMMIT, Frame, Generation, decode_frames};
use crate::fs::{COPY_BYTES, File};
use crate::types::Result;

/// No file of the journal is read beyond this size, which is twice what one can come to have.
const MAX_FILE_BYTES: usize = 160 << 20;
/// A reading starts with this much, since often there is nothing new.
const FIRST_READ_BYTES: usize = 4 << 10;
/// The search for a later commit rules out this many bytes at once.
const BLOCK_BYTES: usize = 1 << 10;

pub(super) struct Commits {
    pub generation: Generation,
    /// The last commit that was read. The next one starts at its end.
    pub last: Range<usize>,
    last_head: Vec<u8>,
}

impl Commits {
    pub fn new(generation: Generation) -> Self {
        Self { generation, last: FIRST_COMMIT..FIRST_COMMIT, last_head: Vec::new() }
    }

    pub fn end(&self) -> usize {
        self.last.end
    }

    pub fn skip_to(&mut self, position: usize) {
        (self.last, self.last_head) = (position..position, Vec::new());
    }

    /// Adds the frames of the commits that follow with no gap. It stops at an empty commit, which
    /// gives way to the next. Returns the commits that are intact and make no sense.
    pub fn read(&mut self, file: &dyn File, frames: &mut Vec<Frame>) -> Result<Vec<Range<usize>>> {
        // A commit whose write was reported as failed gives way to the next too.
        if !self.last.is_empty() {
            let head = file.read(self.last.start, COMMIT_HEAD_BYTES)?;
            if head != self.last_head && self.generation.claimed_len(&head).is_some() {
                self.skip_to(self.last.start);
            }
        }
        let (mut wanted, mut senseless) = (FIRST_READ_BYTES, Vec::new());
        loop {
            let mut bytes = Bytes::from(read_up_to(file, self.end(), wanted)?);
            let is_all = bytes.len() < wanted;
            let has_frames = |len: &usize| *len > COMMIT_HEAD_BYTES;
            while let Some(len) = self.generation.intact_len(&bytes, self.end()).filter(has_frames)
            {
                let mut commit = bytes.split_to(len);
                self.last = self.end()..self.end() + len;
                self.last_head.splice(.., commit.split_to(COMMIT_HEAD_BYTES));
                match decode_frames(commit, self.generation.number) {
                    Some(decoded) => frames.extend(decoded),
                    None => senseless.push(self.last.clone()),
                }
            }
            let needed = self.generation.claimed_len(&bytes).unwrap_or(COMMIT_HEAD_BYTES);
            if is_all || needed <= bytes.len() {
                return Ok(senseless);
            }
            wanted = wanted.saturating_mul(4).min(COPY_BYTES).max(needed);
        }
    }

    /// Returns where the first intact commit after the place of the next one starts.
    pub fn find_later(&self, file: &dyn File) -> Result<Option<usize>> {
        for start in (self.end() + 1..file.size()?.min(MAX_FILE_BYTES)).step_by(COPY_BYTES) {
            let bytes = read_up_to(file, start, COPY_BYTES + COMMIT_HEAD_BYTES - 1)?;
            for (head, position) in self.possible_heads(&bytes, start) {
                if let Some(len) = self.generation.claimed_len(head)
                    && self
                        .generation
                        .intact_len(&read_up_to(file, position, len)?, position)
                        .is_some()
                {
                    return Ok(Some(position));
                }
            }
        }
        Ok(None)
    }

    /// Returns places in `bytes` where a commit may start, with their positions counted from `start`.
    /// A reused file has tens of MiB of stale commits, so this passes over whole blocks that lack
    /// the salt's first two bytes. The compiler turns that test into vector instructions.
    fn possible_heads<'b>(
        &self,
        bytes: &'b [u8],
        start: usize,
    ) -> impl Iterator<Item = (&'b [u8], usize)> {
        let [first, second, ..] = self.generation.salt.to_le_bytes();
        (0..bytes.len()).step_by(BLOCK_BYTES).flat_map(move |at| {
            let block = &bytes[at..bytes.len().min(at + BLOCK_BYTES + COMMIT_HEAD_BYTES - 1)];
            let pairs = block.iter().zip(&block[1..]);
            let has_pair = pairs.fold(false, |any, (&a, &b)| any | ((a == first) & (b == second)));
            if has_pair { block } else { &[] }.windows(COMMIT_HEAD_BYTES).zip(start + at..)
        })
    }
}

/// The length may come from a damaged head, so it is limited before room is taken for it.
fn read_up_to(file: &dyn File, position: usize, len: usize) -> Result<Vec<u8>> {
    file.read(position, len.min(file.size()?.min(MAX_FILE_BYTES).saturating_sub(position)))
}
