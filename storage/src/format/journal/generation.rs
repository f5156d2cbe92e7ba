//! One turn of a journal's file, and the heads that bind its commits to it.

use crate::format::slots::SlotValue;

/// The journal's files, which take turns.
pub const JOURNAL_FILES: [&str; 2] = ["ferrylog-journal-0", "ferrylog-journal-1"];
/// Commits start on a block of their own, so cutting them off takes no room on any file system.
pub const FIRST_COMMIT: usize = 4096;
/// A commit starts with its generation's salt, its own length and a checksum.
pub(crate) const COMMIT_HEAD_BYTES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Generation {
    pub number: u64,
    /// It is random and never zero, so neither a stale commit nor a message's body passes for one.
    pub salt: u64,
    /// The generation before this one ends here, which vouches for its last commit.
    pub previous_end: usize,
}

impl Generation {
    /// Returns the header of a file that holds nothing to replay. It says which generation the file
    /// had last and where that ended, or 0, so that a reader beside the owner knows what it missed.
    pub fn ended(number: u64, end: usize) -> SlotValue {
        [number, 0, end as u64]
    }

    pub fn encode(self) -> SlotValue {
        [self.number, self.salt, self.previous_end as u64]
    }

    pub fn decode([number, salt, previous_end]: SlotValue) -> Option<Self> {
        let previous_end = previous_end.try_into().unwrap_or(usize::MAX);
        (salt != 0).then_some(Self { number, salt, previous_end })
    }

    /// Fills in the head of a commit, which makes it valid at `position` and nowhere else.
    pub fn seal(self, commit: &mut [u8], position: usize) {
        let (len, (head, frames)) = (commit.len() as u32, commit.split_at_mut(COMMIT_HEAD_BYTES));
        head[..8].copy_from_slice(&self.salt.to_le_bytes());
        head[8..12].copy_from_slice(&len.to_le_bytes());
        head[12..].copy_from_slice(&self.checksum(frames, position));
    }

    fn checksum(self, frames: &[u8], position: usize) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.salt as u32 ^ position as u32);
        hasher.update(frames);
        hasher.finalize().to_le_bytes()
    }

    /// Returns the length that `bytes` claim, if they start with the head of one of its commits.
    pub fn claimed_len(self, bytes: &[u8]) -> Option<usize> {
        let (salt, rest) = bytes.split_first_chunk()?;
        let len = u32::from_le_bytes(*rest.first_chunk()?) as usize;
        (*salt == self.salt.to_le_bytes() && len >= COMMIT_HEAD_BYTES).then_some(len)
    }

    /// Returns the length of the commit that `bytes` start with, if it is intact at `position`.
    pub fn intact_len(self, bytes: &[u8], position: usize) -> Option<usize> {
        let commit = bytes.get(..self.claimed_len(bytes)?)?;
        let (head, frames) = commit.split_at(COMMIT_HEAD_BYTES);
        (head[12..] == self.checksum(frames, position)).then_some(commit.len())
    }
}
