//! Burying the dead messages whose letters had no room at the time.
//!
//! Such a message keeps its segment and all later ones, which may be all the room there is. So when
//! nothing else keeps the oldest segment, its letters may overdraw the room that it will free.

use std::sync::Arc;

use super::TopicState;
use crate::group::Ledger;
use crate::log::Log;
use crate::log::Manner;
use crate::space::Footprint;
use crate::wait::Waiters;
use crate::{Error, Offset, Result};

impl TopicState {
    /// Call this under the upkeep lock. A topic that is too full for them is no error.
    pub(super) fn bury_condemned(
        &self,
        log: &Log,
        woken: &mut Vec<Waiters>,
        mut remove_finished: impl FnMut(&mut Vec<Waiters>) -> Result<()>,
    ) -> Result<()> {
        let bury = |end: Offset, manner: Manner| {
            self.ledgers_for(log.home.queue)
                .iter()
                .try_for_each(|ledger| ledger.bury_condemned(end, manner))
        };
        loop {
            let refusal = match bury(Offset(u64::MAX), Manner::Deferred) {
                Err(error) if error.is_lack_of_room() => error,
                buried => return buried.and_then(|()| remove_finished(woken)),
            };
            let (_pressure, first) = (self.quota.press(), log.first());
            let is_at_cap = matches!(refusal, Error::TopicFull { .. });
            let needs_room_of_ids =
                || log.first() == first && (!is_at_cap || self.quota.may_crowd_out_letters());
            remove_finished(woken)?;
            if needs_room_of_ids() && self.give_way(woken)? {
                continue;
            }
            if log.first() == first
                && let Some(end) = self.tradable_end(log)?
            {
                bury(end, Manner::Overdrawing)?;
                remove_finished(woken)?;
                // The room is spent, so the segment goes whatever ids it has.
                while needs_room_of_ids() && self.give_way(woken)? {}
            }
            if log.first() == first {
                return if is_at_cap { Ok(()) } else { Err(refusal) };
            }
        }
    }

    /// The end of the oldest segment, if only dead messages keep it, and their letters would fit
    /// once it is gone.
    fn tradable_end(&self, log: &Log) -> Result<Option<Offset>> {
        let (queue, changes) = (log.home.queue, self.quota.changes());
        let was_refused = self.refused_trades.lock().get(&queue) == Some(&changes);
        let may_trade = !was_refused && self.removes_finished();
        let Some(span) = log.spans().next().filter(|_| may_trade) else { return Ok(None) };
        let (ledgers, end): (Vec<Arc<Ledger>>, Offset) =
            (self.ledgers_for(queue), span.offsets.end);
        let mut letters = Footprint::default();
        for ledger in &ledgers {
            if !ledger.status.has_settled(span.offsets.clone())? {
                return Ok(None);
            }
        }
        for ledger in &ledgers {
            letters = letters.plus(ledger.measure_condemned(end)?);
        }
        let segment = Footprint::of_segment(span.file_bytes as usize, end - span.offsets.start);
        if self.quota.could_trade(segment, letters) {
            return Ok(Some(end));
        }
        // Measuring reads the segment, and every refused send would ask again.
        self.refused_trades.lock().insert(queue, changes);
        Ok(None)
    }
}
