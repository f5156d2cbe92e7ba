//! Reading records for the scheduler.

use std::time::SystemTime;

use ferrylog_storage::{Error, Offset, Progress, Reader, Record, Result};

use crate::scheduler::Envelope;
use crate::types::OnDamage;

/// What `read` returns at the next record that is neither damaged nor removed.
#[inline(always)]
pub(super) fn past_damage<T>(
    reader: &mut Reader,
    progress: &Progress,
    on_damage: OnDamage,
    mut read: impl FnMut(&mut Reader) -> Result<T>,
) -> Result<T> {
    loop {
        match read(reader) {
            Ok(read) => return Ok(read),
            Err(error) => reader.seek(end_of_gap(error, progress, on_damage)?),
        }
    }
}

/// Returns where to read on, if the error is about records that may be passed.
#[cold]
fn end_of_gap(error: Error, progress: &Progress, on_damage: OnDamage) -> Result<Offset> {
    match &error {
        // The group had finished these, or is told of their loss by its status index.
        Error::Removed { offsets, .. } => Ok(offsets.end),
        Error::DamagedRecords { offsets, .. }
            if on_damage == OnDamage::Skip || !progress.needs_any(offsets.clone())? =>
        {
            progress.record_damage(offsets.clone()).map(|()| offsets.end)
        }
        _ => Err(error),
    }
}

impl Envelope for Record {
    #[inline]
    fn key(&self) -> Option<&[u8]> {
        self.key_bytes()
    }

    #[inline]
    fn offset(&self) -> Offset {
        self.offset()
    }

    #[inline]
    fn body_len(&self) -> usize {
        self.body().len()
    }

    fn sent(&self) -> SystemTime {
        self.timestamp()
    }

    #[inline]
    fn due(&self) -> Option<SystemTime> {
        self.due()
    }

    fn is_due_by_time_of_day(&self) -> bool {
        self.delay().is_none()
    }
}
