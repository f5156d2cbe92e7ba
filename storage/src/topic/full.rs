//! What an append does when it meets the topic's cap.

use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rangemap::RangeSet;

use super::TopicState;
use super::retention::clear_away;
use super::stats::Oldest;
use crate::flusher::Flush;
use crate::log::{Log, WHOLE_LOG};
use crate::status::StatusIndex;
use crate::wait::Waiters;
use crate::{Error, Loss, LossCause, Offset, Pinned, Result, Status, WhenFull};

impl TopicState {
    /// Frees what room it can at no cost to any message or dedup id.
    pub fn make_room(&self) {
        let _pressure = self.quota.press();
        // The append is about to be tried again, and will report whatever is wrong.
        let _ = self.all_logs().iter().try_for_each(|log| log.flush_retired());
        // It offers no room to others, or senders who cannot take it would keep waking each other.
        let _ = self.remove_expendable(false);
    }

    /// Writes a dead letter, at the cost of as many dedup ids as it takes to stay under the cap.
    pub fn at_cost_of_ids<T>(self: &Arc<Self>, bury: impl Fn() -> Result<T>) -> Result<T> {
        let is_crowded_out = |error: &Error| is_full(error) && self.quota.may_crowd_out_letters();
        self.giving_way.run(slice::from_ref(self), is_crowded_out, bury)
    }

    /// Tries `append` until there is room for it, as far as the topic's settings allow.
    /// `could_fit` says whether any removal of messages can help.
    pub fn append_when_full<T>(
        self: &Arc<Self>,
        append: impl Fn() -> Result<T>,
        could_fit: impl Fn() -> bool,
        max_wait: Duration,
    ) -> Result<T> {
        let (started, _pressure) = (Instant::now(), self.quota.press());
        loop {
            self.make_room();
            let seen = self.quota.changes();
            let lacks_room = |error: &Error| is_full(error) && could_fit();
            let appended = self.giving_way.run(slice::from_ref(self), lacks_room, &append);
            let (topic, max_bytes) = match appended {
                Err(Error::TopicFull { topic, max_bytes, .. }) => (topic, max_bytes),
                other => return other,
            };
            match self.options().when_full {
                WhenFull::Block(timeout)
                    if could_fit() && started.elapsed() < timeout.min(max_wait) =>
                {
                    let left = timeout.min(max_wait).saturating_sub(started.elapsed());
                    self.quota.wait_for_change(seen, left);
                }
                WhenFull::DropOldest if could_fit() && self.drop_oldest(seen)? => {}
                _ => {
                    return Err(Error::TopicFull {
                        topic,
                        max_bytes,
                        pinned: self.pinned().map(Box::new),
                    });
                }
            }
        }
    }

    /// The message that must be finished before there is room, if that would make any.
    fn pinned(&self) -> Option<Pinned> {
        if !self.removes_finished() {
            return None;
        }
        let ledgers = self.ledgers();
        let floors = ledgers.iter().map(|ledger| {
            let (index, offset) = (&ledger.status, ledger.status.floor());
            let is_dead = index.may_have_condemned()
                && matches!(index.get(offset), Ok(Status::Condemned { .. }));
            Oldest { group: &index.group, log: &index.log, offset, is_dead }
        });
        Pinned::among(floors)
    }

    /// Returns whether there may be more room than at the change `seen`.
    fn drop_oldest(&self, seen: u64) -> Result<bool> {
        self.removing(|woken| {
            if self.quota.changes() != seen {
                return Ok(true);
            }
            self.open_all_groups()?;
            let oldest = (self.logs.iter())
                .filter_map(|log| {
                    log.spans().next().map(|span| (log.age_rank(&span), log, span.offsets.end))
                })
                .min_by_key(|(rank, ..)| *rank);
            match oldest {
                Some((_, log, end)) if log.seal_before(end)? => {
                    self.drop_before(log, end, woken).map(|()| true)
                }
                // What is left is not readable yet, or the segment has grown.
                _ => {
                    let unsynced: Vec<&Arc<Log>> =
                        self.logs.iter().filter(|log| log.is_dirty()).collect();
                    unsynced.iter().try_for_each(|log| log.sync())?;
                    Ok(oldest.is_some() || !unsynced.is_empty())
                }
            }
        })
    }

    /// No group can finish a message between being counted and the loss being durable.
    fn drop_before(&self, log: &Log, end: Offset, woken: &mut Vec<Waiters>) -> Result<()> {
        let (ledgers, offsets) = (self.ledgers_for(log.home.queue), log.first()..end);
        let loss_of =
            |lost: &RangeSet<Offset>| Loss::of(log.home.queue, lost, end, LossCause::Dropped);
        let mut lost_to_any: RangeSet<Offset> = RangeSet::new();
        if ledgers.is_empty() {
            lost_to_any.extend(log.losses().gaps(WHOLE_LOG).gaps(&offsets));
        }
        let (mut frozen, mut losses) = (Vec::new(), Vec::<(&str, Loss)>::new());
        for ledger in ledgers.iter().filter(|ledger| ledger.status.floor() < end) {
            let (no_burials, index) = ledger.freeze();
            let lost = index.unfinished(offsets.clone())?;
            losses.extend(loss_of(&lost).map(|loss| (&*ledger.status.group, loss)));
            let links = index.links_out_of(offsets.clone())?;
            frozen.push((no_burials, index, loss_of(&lost), links));
            lost_to_any.extend(lost);
        }
        losses.extend(loss_of(&lost_to_any).map(|loss| (WHOLE_LOG, loss)));
        log.advance(end, losses)?;
        frozen
            .into_iter()
            .for_each(|(_no_burials, index, loss, links)| index.skip_to(end, loss, links));

        let indexes: Vec<Arc<StatusIndex>> =
            ledgers.iter().map(|ledger| ledger.status.clone()).collect();
        woken.extend(indexes.iter().map(|index| index.take_removal_watchers()));
        clear_away(log, &indexes)
    }
}

fn is_full(error: &Error) -> bool {
    matches!(error, Error::TopicFull { .. })
}
