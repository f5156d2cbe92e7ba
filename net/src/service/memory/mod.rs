//! The broker's budget for what its callers make it hold.
//!
//! | Part | MiB | When it is used up |
//! |---|---|---|
//! | 4,096 connections, at 40 KiB | 160 | a connection is refused |
//! | requests, and the replies to those that change something | 128 | a request is refused |
//! | what parsing and doing them takes | 64 | it waits for a permit |
//! | the same two for the requests of consumers | 16 + 16 | |
//! | replies with messages or figures | 96 | it is refused, or has fewer messages |
//! | the receipts that producers may ask for again | 32 | some are forgotten |
//! | the groups that consumers receive from, and their leases | 128 | idle ones are unsubscribed |
//! | what the store keeps open for each queue of those groups | 128 | a new group is refused |
//!
//! They are apart so that sends which wait for room cannot keep out the consumers that make it. Only
//! a permit is waited for, and its holder waits for no caller, so no two requests wait for each other.

mod buffer;
mod share;

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Result;
pub(crate) use buffer::Buffer;
pub(crate) use share::{Charge, Share};

const MIB: usize = 1 << 20;
/// The most that the limit on a body can be raised to.
pub(crate) const MAX_BYTES: usize = 256 * MIB;
/// Work that takes no more needs no permit. The number of threads bounds it.
const FREE_WORK_BYTES: usize = 32 << 10;
/// A page is charged for only as it is encoded.
const MAX_PAGES_AT_ONCE: usize = 16;

pub(crate) struct Memory {
    pub requests: Pool,
    pub consumers: Pool,
    pub replies: Share,
    pub groups: Share,
    pub open_groups: Share,
    pages: Arc<Semaphore>,
}

/// The right to do some work, until it is dropped.
pub(crate) type Permit = Option<OwnedSemaphorePermit>;

impl Default for Memory {
    fn default() -> Self {
        Self {
            requests: Pool::new("requests", 128 * MIB, 64 * MIB),
            consumers: Pool::new("the requests of consumers", 16 * MIB, 16 * MIB),
            replies: Share::new("unread replies", 96 * MIB),
            groups: Share::new("groups and their leases", 128 * MIB),
            open_groups: Share::new("the queues of groups", 128 * MIB),
            pages: Semaphore::new(MAX_PAGES_AT_ONCE).into(),
        }
    }
}

impl Memory {
    pub async fn permit_for_page(&self) -> Permit {
        self.pages.clone().acquire_owned().await.ok()
    }
}

/// The memory for one kind of request.
#[derive(Clone)]
pub(crate) struct Pool {
    pub held: Share,
    work: Arc<Semaphore>,
    max_work_bytes: usize,
}

impl Pool {
    fn new(what: &'static str, max_held_bytes: usize, max_work_bytes: usize) -> Self {
        let (held, work) = (Share::new(what, max_held_bytes), Semaphore::new(max_work_bytes));
        Self { held, work: work.into(), max_work_bytes }
    }

    /// For a request that holds `own_bytes`. Work that takes more than there is runs alone.
    pub async fn permit(&self, work_bytes: usize, own_bytes: usize) -> Result<Permit> {
        if work_bytes <= FREE_WORK_BYTES {
            return Ok(None);
        }
        let permits = work_bytes.min(self.max_work_bytes) as u32;
        let permit = self.work.clone().acquire_many_owned(permits).await.ok();
        // Its reply cannot be refused once the work is done, so unread ones must stop it here.
        self.held.check_not_overdrawn(own_bytes).map(|()| permit)
    }
}
