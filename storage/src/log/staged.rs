//! One log's share of a transaction that is being written.

use parking_lot::MutexGuard;

use super::tails::Reservation;
use super::writer::{Writer, Written};
use crate::commit::PartState;
use crate::format::{Draft, batch_len};
use crate::types::{AppendOptions, Result};

/// It keeps the log locked. Dropping it before it is accepted leaves the log as it was.
pub(crate) struct StagedAppend<'l> {
    writer: MutexGuard<'l, Writer>,
    state: &'l PartState,
    room: Option<Reservation>,
}

impl<'l> StagedAppend<'l> {
    /// Prepares the room for these records.
    #[inline]
    pub(super) fn new(
        mut writer: MutexGuard<'l, Writer>,
        state: &'l PartState,
        drafts: &[Draft<'_>],
        options: &AppendOptions<'_>,
    ) -> Result<Self> {
        let room = writer.reserve(batch_len(drafts.iter().copied())?, drafts.len(), options)?;
        Ok(Self { writer, state, room: Some(room) })
    }

    /// Writes the records that the room was prepared for.
    #[inline]
    pub fn write(&mut self, drafts: &[Draft<'_>]) -> Result<()> {
        let drafts = drafts.iter().map(|draft| draft.in_transaction());
        self.room.as_mut().map_or(Ok(()), |room| self.writer.write(room, drafts))
    }

    #[inline]
    pub fn accept(mut self) -> Option<Written> {
        self.state.mark_dirty();
        self.room.take().map(|room| self.writer.accept(room))
    }
}

impl Drop for StagedAppend<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(room) = self.room.take() {
            self.writer.tails.abandon(room);
        }
    }
}
