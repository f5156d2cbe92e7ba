//! Reading records for the scheduler.

use std::time::SystemTime;

use ferrylog_storage::Progress;

use crate::scheduler::Envelope;
use crate::{Error, Offset, OnDamage, Reader, Record, Result};

/// The next record that is not damaged.
#[inline]
pub(super) fn read(
    reader: &mut Reader,
    progress: &Progress,
    on_damage: OnDamage,
) -> Result<Option<Record>> {
    reader.read().or_else(|error| read_past(error, reader, progress, on_damage))
}

#[cold]
fn read_past(
    mut error: Error,
    reader: &mut Reader,
    progress: &Progress,
    on_damage: OnDamage,
) -> Result<Option<Record>> {
    while let Error::DamagedRecords { offsets, .. } = &error
        && (on_damage == OnDamage::Skip || !progress.needs_any(offsets.clone())?)
    {
        progress.record_damage(offsets.clone())?;
        reader.seek(offsets.end);
        match reader.read() {
            Err(next) => error = next,
            record => return record,
        }
    }
    Err(error)
}

impl Envelope for Record {
    #[inline]
    fn key(&self) -> Option<&str> {
        self.key()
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
