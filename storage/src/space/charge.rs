//! What one segment takes of its topic's cap and of the disk.

use std::sync::Arc;

use super::quota::{Account, Footprint, Quota, Tenant};
use crate::{Error, Result};

/// One segment's part of a [`Quota`], given back when this is dropped.
pub(crate) struct Charge {
    quota: Arc<Quota>,
    tenant: Tenant,
    footprint: Footprint,
}

impl Charge {
    pub fn new(quota: &Arc<Quota>, tenant: Tenant) -> Self {
        Self { quota: quota.clone(), tenant, footprint: Footprint::default() }
    }

    pub fn bytes(&self) -> u64 {
        self.footprint.bytes
    }

    /// Records a size that is a fact already.
    pub fn set(&mut self, footprint: Footprint) {
        let quota = self.quota.clone();
        self.book(&mut quota.account.lock(), footprint);
    }

    /// Asks for the segment to take this size, from `capacity`. If the file then fails to grow, or
    /// this fails, the caller sets the old size again.
    pub fn request(
        &mut self,
        capacity: usize,
        footprint: Footprint,
        overdraws: bool,
    ) -> Result<()> {
        let (quota, before) = (self.quota.clone(), self.footprint);
        let mut account = quota.account.lock();
        self.book(&mut account, footprint);
        if !overdraws && !account.is_within_cap(self.tenant) {
            self.book(&mut account, before);
            let max_bytes = account.options.max_bytes.unwrap_or(u64::MAX);
            return Err(Error::TopicFull { topic: quota.topic.clone(), max_bytes, pinned: None });
        }
        drop(account);
        match self.tenant {
            Tenant::Messages => {
                quota.context.reserve.admit_growth(footprint.bytes.saturating_sub(capacity as u64))
            }
            Tenant::DeadLetters => Ok(()),
        }
    }

    /// Says that the file did grow, so there is room again.
    pub fn confirm(&self) {
        if self.tenant == Tenant::Messages {
            self.quota.context.reserve.relax();
        }
    }

    fn book(&mut self, account: &mut Account, footprint: Footprint) {
        account.footprint(self.tenant).replace(self.footprint, footprint);
        self.quota.context.reserve.count_log_bytes(self.footprint.bytes, footprint.bytes);
        self.footprint = footprint;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(Footprint::default());
    }
}
