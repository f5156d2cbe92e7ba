//! The limits on the memory that all requests and replies take together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{Code, Error, Result};

/// For the bodies of requests, and again for replies.
pub(crate) const MAX_BYTES: usize = 256 << 20;
/// So much of each request is not counted, or large sends that wait for room could keep out the
/// acknowledgements that make it.
const FREE_BYTES: usize = 64 << 10;
/// A reply is counted only once it is made.
const MAX_PAGES_AT_ONCE: usize = 16;

pub(crate) struct Memory {
    requests: Semaphore,
    replies: Arc<AtomicUsize>,
    pages: Semaphore,
}

impl Default for Memory {
    fn default() -> Self {
        let [requests, pages] = [MAX_BYTES, MAX_PAGES_AT_ONCE].map(Semaphore::new);
        Self { requests, replies: Arc::default(), pages }
    }
}

impl Memory {
    /// For `more` bytes of a request that has `had` so many.
    pub(crate) fn take_for_request(&self, had: usize, more: usize) -> Result<SemaphorePermit<'_>> {
        let counted = (had + more).saturating_sub(FREE_BYTES).min(more);
        (self.requests.try_acquire_many(counted as u32))
            .map_err(|_| Error::new(Code::Busy, "the broker holds 256 MiB of requests"))
    }

    /// Comes before a reply with messages is made, since it would be too late to refuse leases.
    pub(crate) fn check_room_for_reply(&self) -> Result<()> {
        if self.replies.load(Relaxed) >= MAX_BYTES {
            return Err(Error::new(Code::Busy, "the broker holds 256 MiB of unread replies"));
        }
        Ok(())
    }

    /// The same, and a turn to make it in.
    pub(crate) async fn turn_for_page(&self) -> Result<impl Sized> {
        let turn = self.pages.acquire().await;
        self.check_room_for_reply().map(|()| turn)
    }

    /// It is counted until it has been written.
    pub(crate) fn count_reply(&self, bytes: Bytes) -> Bytes {
        self.replies.fetch_add(bytes.len(), Relaxed);
        Bytes::from_owner(Counted(bytes, self.replies.clone()))
    }
}

struct Counted(Bytes, Arc<AtomicUsize>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len(), Relaxed);
    }
}
