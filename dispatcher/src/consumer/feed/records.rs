//! Reading records for the scheduler.

use std::time::SystemTime;

use ferrylog_storage::Progress;

use crate::scheduler::Envelope;
use crate::{Error, Offset, OnDamage, Reader, Record, Result};

/// What `read` returns at the next record that is not damaged.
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
            Err(error) => reader.seek(end_of_damage(error, progress, on_damage)?),
        }
    }
}

/// Where to go on, if the error is about damage that may be passed.
#[cold]
fn end_of_damage(error: Error, progress: &Progress, on_damage: OnDamage) -> Result<Offset> {
    match &error {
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
