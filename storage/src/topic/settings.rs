//! The settings of an owned topic: storing them, and keeping their copies in memory in step.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::space::Quota;
use crate::types::{Result, TopicOptions};

pub(crate) struct Settings {
    /// It holds the current settings, since each of its decisions needs them.
    quota: Arc<Quota>,
    /// Appends read this copy without a lock.
    max_body_bytes: AtomicUsize,
    /// It is false if they are a guess, or if saving others failed and may have taken effect.
    are_stored: AtomicBool,
}

impl Settings {
    pub(super) fn new(quota: Arc<Quota>, are_stored: bool) -> Self {
        let max_body_bytes = quota.options().max_body_bytes.into();
        Self { quota, max_body_bytes, are_stored: are_stored.into() }
    }

    pub fn get(&self) -> TopicOptions {
        self.quota.options()
    }

    #[inline]
    pub fn max_body_bytes(&self) -> usize {
        self.max_body_bytes.load(Ordering::Relaxed)
    }

    /// Takes up `wanted` once `save` has stored it. Returns false if there was nothing to do.
    pub(super) fn set(
        &self,
        wanted: TopicOptions,
        groups: usize,
        save: impl FnOnce() -> Result<()>,
    ) -> Result<bool> {
        wanted.check()?;
        if wanted == self.get() && self.are_stored.load(Ordering::Relaxed) {
            return Ok(false);
        }
        self.quota.check_room_for(wanted, groups)?;
        let saved = save();
        self.are_stored.store(saved.is_ok(), Ordering::Relaxed);
        saved?;
        self.quota.configure(wanted);
        self.max_body_bytes.store(wanted.max_body_bytes, Ordering::Relaxed);
        Ok(true)
    }
}
