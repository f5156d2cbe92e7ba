//! What a batch handler is given.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::{fmt, slice};

use parking_lot::Mutex;

use super::single::Delivery;
use crate::types::Failure;

/// The messages of one call. It dereferences to a slice of [`Delivery`], in which the messages of a
/// key are in order.
///
/// Each message has the handler's result, unless [`Self::fail`] gave it one of its own.
pub struct Batch {
    deliveries: Vec<Delivery>,
    failures: Mutex<BTreeMap<usize, Failure>>,
}

impl Batch {
    pub(crate) fn new(deliveries: Vec<Delivery>) -> Self {
        Self { deliveries, failures: Mutex::default() }
    }

    /// Fails the message at this index. Those of its key that follow it in the batch come again
    /// after it, at no cost in attempts.
    ///
    /// # Panics
    ///
    /// If there is no such index. As any panic of a handler does, that fails the whole batch.
    #[track_caller]
    pub fn fail(&self, index: usize, failure: impl Into<Failure>) {
        assert!(index < self.len(), "a batch of {} has no index {index}", self.len());
        self.failures.lock().insert(index, failure.into());
    }

    /// What [`Self::fail`] was told, by index.
    pub fn into_failures(self) -> BTreeMap<usize, Failure> {
        self.failures.into_inner()
    }
}

impl Deref for Batch {
    type Target = [Delivery];

    fn deref(&self) -> &[Delivery] {
        &self.deliveries
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = &'a Delivery;
    type IntoIter = slice::Iter<'a, Delivery>;

    fn into_iter(self) -> Self::IntoIter {
        self.deliveries.iter()
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}
