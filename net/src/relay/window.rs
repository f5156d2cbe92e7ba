//! How many bytes of publishes may be unanswered.
//!
//! What has been handed to the connection cannot be taken back. On a slow link it would miss its
//! deadline, cross all the same, and hold up its own retry.

const LEAST_BYTES: usize = 64 << 10;

pub(super) struct Window {
    limit: usize,
    used: usize,
}

impl Window {
    pub fn new() -> Self {
        Self { limit: LEAST_BYTES, used: 0 }
    }

    /// For one more, of any size.
    pub fn has_room(&self) -> bool {
        self.used < self.limit
    }

    pub fn open(&mut self, bytes: usize) {
        self.used += bytes;
    }

    /// It doubles in a round trip while it is full and answers are prompt, and shrinks as fast.
    pub fn close(&mut self, bytes: usize, was_prompt: bool) {
        self.limit = match was_prompt {
            true if self.used >= self.limit / 2 => self.limit + bytes,
            true => self.limit,
            false => self.limit.saturating_sub(bytes).max(LEAST_BYTES),
        };
        self.used -= bytes;
    }
}
