//! A record holds its due time either as a time of day or as a delay from its timestamp.

use std::time::{Duration, SystemTime};

use crate::types::Timestamp;

/// This bit is set if the nanoseconds count from the record's timestamp, which a message does not
/// know yet.
const IS_RELATIVE: u64 = 1 << 63;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Delay(pub [u8; 8]);

impl Delay {
    pub fn of(delay: Duration) -> Self {
        let nanos = delay.as_nanos().min((IS_RELATIVE - 1).into()) as u64;
        Self((IS_RELATIVE | nanos).to_le_bytes())
    }

    pub fn until(time: SystemTime) -> Self {
        Self(Timestamp::from(time).0.min(IS_RELATIVE - 1).to_le_bytes())
    }

    pub fn duration(self) -> Option<Duration> {
        u64::from_le_bytes(self.0).checked_sub(IS_RELATIVE).map(Duration::from_nanos)
    }

    pub fn time_of_day(self) -> Option<Timestamp> {
        Some(Timestamp(u64::from_le_bytes(self.0))).filter(|time| time.0 < IS_RELATIVE)
    }

    /// Returns the due time of a record with this timestamp.
    pub fn due(self, appended: Timestamp) -> Timestamp {
        match u64::from_le_bytes(self.0) {
            time if time < IS_RELATIVE => Timestamp(time),
            delay => Timestamp(appended.0.saturating_add(delay - IS_RELATIVE)),
        }
    }
}
