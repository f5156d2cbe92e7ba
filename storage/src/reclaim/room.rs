//! The one way to make room for a write that a topic's cap or a full disk has refused.
//!
//! The write is tried again after each thing that is given up, the cheapest first:
//!
//! 1. what its own topic keeps for replay, if the cap refused it or it is an append;
//! 2. what any topic keeps for replay, if the disk refused it;
//! 3. finished segments whose dedup ids still count, one at a time;
//! 4. for an append at the cap, its time or the oldest messages, as [`WhenFull`] says.
//!
//! Status and dead letters have drawn on the [`Reserve`] before they come here. That needs no lock
//! of a topic, and so is done where they are written.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, slice};

use parking_lot::MutexGuard;

use super::drop_oldest::drop_oldest;
use super::evict::{by_oldest_finished, evict_oldest};
use super::pass::reclaim_topic;
use super::reclaimer::Reclaimer;
use super::retention::removes_finished;
use crate::runtime::block_on;
use crate::space::{Footprint, RoomDemand};
use crate::topic::{Maintenance, OwnedTopic};
use crate::types::{Error, Pinned, Result, Status, WhenFull, best_effort};

/// What is being written, which decides what may be given up for it.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// Status, or a new topic. No cap refuses these.
    Metadata,
    DeadLetters(&'a Arc<OwnedTopic>),
    Append {
        topic: &'a Arc<OwnedTopic>,
        footprint: Footprint,
        max_wait: Duration,
    },
}

impl Reclaimer {
    /// Runs `write`, and makes room for it if need be.
    pub fn with_room<T>(&self, purpose: Purpose<'_>, write: impl Fn() -> Result<T>) -> Result<T> {
        write().or_else(|refusal| self.retry(purpose, refusal, &write))
    }

    /// Makes room for a write that has just failed, if that was for lack of it, and tries again.
    #[cold]
    pub fn retry<T>(
        &self,
        purpose: Purpose<'_>,
        mut refusal: Error,
        write: &dyn Fn() -> Result<T>,
    ) -> Result<T> {
        let (demand, has_freed_topic, has_freed_store, evicting) = Default::default();
        let (reclaimer, started) = (self, Instant::now());
        let mut search = Search {
            reclaimer,
            purpose,
            started,
            demand,
            has_freed_topic,
            has_freed_store,
            evicting,
        };
        loop {
            search.give_up_something(refusal)?;
            search.demand.iter_mut().for_each(RoomDemand::look);
            match write() {
                Err(error) => refusal = error,
                written => return written,
            }
        }
    }
}

/// How far down the list one write has got.
struct Search<'a> {
    reclaimer: &'a Reclaimer,
    purpose: Purpose<'a>,
    started: Instant,
    demand: Option<RoomDemand>,
    has_freed_topic: bool,
    has_freed_store: bool,
    evicting: Option<MutexGuard<'a, ()>>,
}

impl Search<'_> {
    /// Returns the write's error once there is nothing more to give up.
    fn give_up_something(&mut self, refusal: Error) -> Result<()> {
        let has_given = match (&refusal, self.purpose) {
            (Error::DiskFull { .. }, purpose) => {
                matches!(purpose, Purpose::Append { topic, .. } if self.free_topic(topic))
                    || self.free_store()
                    || self.evict(&self.reclaimer.catalog.all_owned().unwrap_or_default())
            }
            (Error::TopicFull { .. }, Purpose::DeadLetters(topic)) => {
                self.free_topic(topic)
                    || (topic.quota.may_crowd_out_letters() && self.evict(slice::from_ref(topic)))
            }
            (Error::TopicFull { .. }, Purpose::Append { topic, footprint, max_wait }) => {
                self.free_topic(topic)
                    || (topic.quota.could_hold(footprint)
                        && (self.evict(slice::from_ref(topic))
                            || self.wait_or_drop(topic, max_wait)?))
            }
            _ => false,
        };
        match (refusal, self.purpose) {
            _ if has_given => Ok(()),
            (Error::TopicFull { topic: name, max_bytes, .. }, Purpose::Append { topic, .. }) => {
                Err(Error::TopicFull {
                    topic: name,
                    max_bytes,
                    pinned: pinned(topic).map(Box::new),
                })
            }
            (refusal, _) => Err(refusal),
        }
    }

    fn free_topic(&mut self, topic: &OwnedTopic) -> bool {
        if mem::replace(&mut self.has_freed_topic, true) {
            return false;
        }
        self.demand.get_or_insert_with(|| topic.quota.demand_room());
        // The write is about to be tried again, and will report whatever is wrong. This offers no
        // room to others, or senders who cannot take it would keep waking each other.
        let _ = topic.all_logs().iter().try_for_each(|log| log.flush_retired());
        let _ = reclaim_topic(topic, false);
        true
    }

    fn free_store(&mut self) -> bool {
        if mem::replace(&mut self.has_freed_store, true) {
            return false;
        }
        self.reclaimer.reserve.set_disk_is_full(true);
        best_effort(self.reclaimer.reclaim().map(drop));
        true
    }

    /// A failure is left for the next pass of retention to report.
    fn evict(&mut self, topics: &[Arc<OwnedTopic>]) -> bool {
        let topics = by_oldest_finished(topics);
        if self.evicting.is_none() && !topics.is_empty() {
            // Whoever had the lock before may have made enough room.
            self.evicting = Some(self.reclaimer.evicting.lock());
            return true;
        }
        let evict = |topic| evict_oldest(&mut Maintenance::begin(topic)?);
        topics.into_iter().any(|topic| evict(topic).unwrap_or(false))
    }

    /// After this, the list starts again.
    fn wait_or_drop(&mut self, topic: &OwnedTopic, max_wait: Duration) -> Result<bool> {
        (self.has_freed_topic, self.has_freed_store, self.evicting) = Default::default();
        let demand = self.demand.get_or_insert_with(|| topic.quota.demand_room());
        match topic.settings.get().when_full {
            WhenFull::Reject => Ok(false),
            WhenFull::DropOldest => drop_oldest(topic, demand),
            WhenFull::Block(timeout) => {
                let left = timeout.min(max_wait).saturating_sub(self.started.elapsed());
                Ok((!left.is_zero()).then(|| block_on(demand.changed(), left)).is_some())
            }
        }
    }
}

/// The message that must be finished before there is room, if that would make any.
fn pinned(topic: &OwnedTopic) -> Option<Pinned> {
    let ledgers = removes_finished(topic).then(|| topic.groups.ledgers())?;
    topic.view.oldest_of(ledgers.iter().map(|ledger| {
        let (index, offset) = (&ledger.status, ledger.status.floor());
        let is_dead =
            index.may_have_uncopied() && matches!(index.get(offset), Ok(Status::Condemned { .. }));
        Pinned { group: index.group.clone(), queue: index.log.queue, offset, id: None, is_dead }
    }))
}
