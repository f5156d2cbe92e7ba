//! Reading past the records that are damaged or removed.

use ferrylog_storage::{Error, Offset, Progress, Reader, Result};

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

/// What `read` returns once all the damage that it reports has been given up.
pub(super) fn despite_damage<T>(
    progress: &Progress,
    on_damage: OnDamage,
    read: impl Fn() -> Result<T>,
) -> Result<T> {
    loop {
        match read() {
            Ok(read) => return Ok(read),
            Err(error) => drop(end_of_gap(error, progress, on_damage)?),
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
