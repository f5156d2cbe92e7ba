//! Counting the bytes that are held, and refusing more.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

use crate::{Code, Error, Result};

/// So much of each charge counts as its connection's, and so a small request is never refused.
pub(super) const FREE_BYTES: usize = 8 << 10;

/// A part of the budget that refuses what it has no room for.
#[derive(Clone)]
pub(crate) struct Share(Arc<Account>);

struct Account {
    what: &'static str,
    max_bytes: usize,
    used: AtomicUsize,
}

impl Share {
    pub(super) fn new(what: &'static str, max_bytes: usize) -> Self {
        Self(Arc::new(Account { what, max_bytes, used: AtomicUsize::new(0) }))
    }

    /// One that is for nothing yet.
    pub fn charge(&self) -> Charge {
        Charge { share: self.clone(), counted: 0 }
    }

    /// Counts bytes that it is too late to refuse, for as long as they are kept.
    pub fn count(&self, bytes: Bytes) -> Bytes {
        let counted = bytes.len().saturating_sub(FREE_BYTES);
        self.0.used.fetch_add(counted, Relaxed);
        Charge { share: self.clone(), counted }.attach_to(bytes)
    }

    /// About the most that a new charge can be for now.
    pub fn room(&self) -> usize {
        FREE_BYTES + self.free() / 2
    }

    pub fn free(&self) -> usize {
        self.0.max_bytes.saturating_sub(self.used())
    }

    /// Whether a request may go on holding these bytes while it only waits. Those that do may have
    /// half of the share.
    pub fn may_wait_with(&self, bytes: usize) -> bool {
        bytes <= FREE_BYTES || self.used() <= bytes.max(self.0.max_bytes / 2)
    }

    /// Passes unless the others together hold more than the share.
    pub(super) fn check_not_overdrawn(&self, own_bytes: usize) -> Result<()> {
        if self.used().saturating_sub(own_bytes) > self.0.max_bytes {
            Err(self.busy())
        } else {
            Ok(())
        }
    }

    pub fn busy(&self) -> Error {
        Error::new(Code::Busy, format_args!("the broker's memory for {} is used up", self.0.what))
    }

    fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }
}

/// Room in a share, until it is dropped.
pub(crate) struct Charge {
    share: Share,
    counted: usize,
}

impl Charge {
    /// A charge must leave as much free as it takes, so large ones cannot keep out smaller ones. One
    /// of over a quarter of the share needs only half of it free, so any size can get its turn.
    pub fn set(&mut self, bytes: usize) -> Result<()> {
        let account = &self.share.0;
        // One that stalls must not keep out all others.
        let counted = bytes.saturating_sub(FREE_BYTES).min(account.max_bytes / 4 * 3);
        if counted == self.counted {
            return Ok(());
        }
        let needed = (2 * counted).min(account.max_bytes / 2);
        let change = |used: usize| {
            let others = used - self.counted;
            (counted < self.counted || others + needed <= account.max_bytes)
                .then_some(others + counted)
        };
        account.used.fetch_update(Relaxed, Relaxed, change).map_err(|_| self.share.busy())?;
        self.counted = counted;
        Ok(())
    }

    /// Adds bytes that it is too late to refuse.
    pub fn add(&mut self, bytes: usize) {
        self.share.0.used.fetch_add(bytes, Relaxed);
        self.counted += bytes;
    }

    /// It then lasts as long as the bytes do, which may be longer than their request.
    pub(super) fn attach_to(self, bytes: Bytes) -> Bytes {
        if self.counted == 0 { bytes } else { Bytes::from_owner(Charged { bytes, _charge: self }) }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.share.0.used.fetch_sub(self.counted, Relaxed);
    }
}

struct Charged {
    bytes: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
