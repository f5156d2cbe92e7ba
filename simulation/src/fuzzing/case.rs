//! A case is one copy of the sample store, with what has been done to it.

use std::rc::Rc;

use ferrylog_storage::{Error, Result, StoreOptions};

use super::input::Input;
use super::original::Original;
use super::sample::{self, Sample};
use crate::disk::SimulatedDisk;

/// This is far more than the sample needs, so only a file sized by a wild number fills it.
const CAPACITY_BYTES: u64 = 16 << 20;

pub(super) struct Case {
    pub sample: Rc<Sample>,
    pub disk: SimulatedDisk,
    /// This is true if edits get valid checksums.
    pub reseals: bool,
    pub repairs_first: bool,
    /// Only some cases make a backup, since that takes a third of the time.
    pub backs_up: bool,
    /// This is true if the files say something false that no checksum gives away.
    pub is_forged: bool,
    /// A forged commit may speak of any place in the largest segment, which this disk cannot hold.
    pub has_forged_commit: bool,
}

impl Case {
    pub fn new(input: &mut Input) -> Self {
        let [is_closed, reseals, repairs_first, backs_up] = [2, 2, 2, 4].map(|n| input.one_in(n));
        let sample = if is_closed { Sample::closed() } else { Sample::killed() };
        let disk = sample.disk.snapshot();
        disk.set_capacity(CAPACITY_BYTES);
        Self {
            sample,
            disk,
            reseals,
            repairs_first,
            backs_up,
            is_forged: false,
            has_forged_commit: false,
        }
    }

    pub fn options(&self) -> StoreOptions {
        sample::options(&self.disk, sample::SESSIONS)
    }

    /// Returns what the store held, unless a forgery frees the store from matching it.
    pub fn original(&self) -> Option<&Original> {
        (!self.is_forged).then_some(&self.sample.original)
    }

    /// Checks a call's result. Only a forgery excuses an error.
    #[track_caller]
    pub fn check<T>(&self, result: Result<T>) -> Option<T> {
        assert_eq!(self.disk.signals(), 0, "a real process would have died");
        if let Err(error) = &result {
            let (text, is_full) = (error.to_string(), matches!(error, Error::DiskFull { .. }));
            assert!(self.is_forged && (!is_full || self.has_forged_commit), "{text}");
        }
        result.ok()
    }
}
