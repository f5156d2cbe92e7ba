//! The dead messages that there was no room to copy to the dead letters.
//!
//! Such a message stays in its queue as [`Status::Condemned`] until it is copied, purged, or handled
//! after all.

use std::sync::Arc;

use parking_lot::Mutex;

use super::dead_lettering::DeadLettering;
use crate::format::DeadLetter;
use crate::log::ReadHead;
use crate::space::{Footprint, Quota};
use crate::status::StatusIndex;
use crate::types::{LogKind, Offset, Result, Status, SyncMode};

pub(crate) struct Uncopied {
    messages: Arc<StatusIndex>,
    dead_lettering: Arc<DeadLettering>,
    quota: Arc<Quota>,
    /// It is held to copy or to finish one of them, so that only one change wins.
    changing: Mutex<()>,
}

impl Uncopied {
    pub(super) fn new(
        messages: Arc<StatusIndex>,
        dead_lettering: Arc<DeadLettering>,
        quota: Arc<Quota>,
    ) -> Self {
        Self { messages, dead_lettering, quota, changing: Mutex::default() }
    }

    /// Visits those before `end`, oldest first. One that is damaged is recorded as lost instead.
    pub fn each(
        &self,
        end: Offset,
        mut visit: impl FnMut(&DeadLetter) -> Result<()>,
    ) -> Result<()> {
        let (log, mut head) = (&self.messages.log, ReadHead::new(Offset(0)));
        self.messages.each_uncopied(end, |offset, verdict| match head.get(log, offset)? {
            Some(record) => visit(&DeadLetter::uncopied(record, log.queue, verdict)),
            None => self.messages.record_damage(offset..offset + 1),
        })
    }

    /// Visits all of them, for a caller that cannot fail.
    pub fn for_each(&self, mut visit: impl FnMut(&DeadLetter)) -> Result<()> {
        self.each(Offset::ALL.end, |letter| {
            visit(letter);
            Ok(())
        })
    }

    /// Copies those before `end` to the dead letters.
    pub fn copy(&self, end: Offset, mode: SyncMode) -> Result<()> {
        let _changing = self.changing.lock();
        let begun = self.each(end, |letter| self.dead_lettering.begin(letter, mode));
        self.dead_lettering.complete_all().and(begun)
    }

    /// The room that the letters of those before `end` would take.
    pub fn measure(&self, end: Offset) -> Result<Footprint> {
        let (mut bytes, mut letters) = (0, 0);
        self.each(end, |letter| {
            bytes += letter.with_draft(|draft| draft.encoded_len() as u64);
            letters += 1;
            Ok(())
        })?;
        let segment_limit = self.quota.options().segment_limit_of(LogKind::DeadLetters);
        Ok(Footprint::of_letters(bytes, letters, segment_limit))
    }

    /// Finishes a message with no letter. Returns false if it has got one meanwhile, or its status
    /// fails `test`.
    pub(super) fn finish(
        &self,
        offset: Offset,
        status: Status,
        test: fn(Status) -> bool,
    ) -> Result<bool> {
        let changing = self.changing.lock();
        self.dead_lettering.complete_all()?;
        let is_finished = self.messages.set_if(offset, status, test)?;
        drop(changing);
        if is_finished {
            // Its letter needs no room any more.
            self.quota.announce_change();
        }
        Ok(is_finished)
    }
}
