//! The one way to make room for a write that a topic's cap or a full disk has refused.
//!
//! The write is tried again after each thing that is given up, the cheapest first:
//!
//! 1. the finished messages of its own topic, if the cap refused it or it is an append;
//! 2. those of any topic, if the disk refused it;
//! 3. for an append, the oldest dedup ids of its topic, in the few cases where they give way;
//! 4. for an append at the cap, its time or the oldest messages, as [`WhenFull`] says.
//!
//! Status and dead letters have drawn on the reserve before they come here. That needs no lock
//! of a topic, and so is done where they are written.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::dropping::drop_oldest;
use super::pass::reclaim_topic;
use super::readers::Readers;
use super::reclaimer::Reclaimer;
use crate::dedup::give_up_ids;
use crate::log::Log;
use crate::runtime::block_on;
use crate::space::{Footprint, RoomDemand};
use crate::status::StatusIndex;
use crate::topic::OwnedTopic;
use crate::types::{Error, Offset, Pinned, Result, Status, WhenFull};

/// What is being written, which decides what may be given up for it. No cap refuses metadata, which
/// is status or a new topic.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    Metadata,
    DeadLetters(&'a Arc<OwnedTopic>),
    Append { topic: &'a Arc<OwnedTopic>, footprint: Footprint, max_wait: Duration },
}

impl Reclaimer {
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
        let (started, steps) = (Instant::now(), Steps::default());
        let mut search = Search { reclaimer: self, started, demand: None, steps };
        while search.give_up_something(purpose, &refusal)? {
            if let Some(demand) = &mut search.demand {
                demand.look();
            }
            match write() {
                Err(error) => refusal = error,
                written => return written,
            }
        }
        if let Error::TopicFull { pinned, .. } = &mut refusal
            && let Purpose::Append { topic, .. } = purpose
        {
            *pinned = pinned_in(topic).map(Box::new);
        }
        Err(refusal)
    }
}

struct Search<'a> {
    reclaimer: &'a Reclaimer,
    started: Instant,
    demand: Option<RoomDemand>,
    steps: Steps,
}

/// How far down the list a search has got.
#[derive(Default)]
struct Steps {
    has_freed_topic: bool,
    has_freed_store: bool,
}

impl Search<'_> {
    /// Returns false once there is nothing more to give up.
    fn give_up_something(&mut self, purpose: Purpose<'_>, refusal: &Error) -> Result<bool> {
        Ok(match (refusal, purpose) {
            (Error::DiskFull { .. }, Purpose::Append { topic, .. }) => {
                self.free_topic(topic) || self.free_store() || give_up_ids(&topic.dedup, None)
            }
            (Error::DiskFull { .. }, _) => self.free_store(),
            (Error::TopicFull { .. }, Purpose::DeadLetters(topic)) => self.free_topic(topic),
            (Error::TopicFull { .. }, Purpose::Append { topic, footprint, max_wait }) => {
                self.free_topic(topic)
                    || (topic.quota.could_hold(footprint)
                        && (give_up_ids(&topic.dedup, Some(footprint))
                            || self.wait_or_drop(topic, max_wait)?))
            }
            _ => false,
        })
    }

    fn free_topic(&mut self, topic: &OwnedTopic) -> bool {
        if mem::replace(&mut self.steps.has_freed_topic, true) {
            return false;
        }
        self.demand.get_or_insert_with(|| topic.quota.demand_room());
        // The write is about to be tried again, and will report whatever is wrong. This offers no
        // room to others, or senders who cannot take it would keep waking each other.
        let _ = topic.all_logs().iter().try_for_each(|log| log.flush_retired());
        let may_free_more = reclaim_topic(topic, false, 0).is_ok_and(|it| it.may_free_more);
        self.steps.has_freed_topic = !may_free_more;
        true
    }

    fn free_store(&mut self) -> bool {
        if mem::replace(&mut self.steps.has_freed_store, true) {
            return false;
        }
        self.steps.has_freed_store = !self.reclaimer.reclaim_for_full_disk();
        true
    }

    /// After this, the list starts again.
    fn wait_or_drop(&mut self, topic: &OwnedTopic, max_wait: Duration) -> Result<bool> {
        self.steps = Steps::default();
        let demand = self.demand.get_or_insert_with(|| topic.quota.demand_room());
        match topic.quota.options().when_full {
            WhenFull::Reject => Ok(false),
            WhenFull::DropOldest => drop_oldest(topic, demand),
            WhenFull::Block(timeout) => {
                let left = timeout.min(max_wait).saturating_sub(self.started.elapsed());
                Ok((!left.is_zero()).then(|| block_on(demand.changed(), left)).is_some())
            }
        }
    }
}

/// The message that must be finished before there is room, unless that would make none, or less than
/// a truncation of what no group is to finish.
fn pinned_in(topic: &OwnedTopic) -> Option<Pinned> {
    let ledgers = topic.removes_finished().then(|| topic.groups.ledgers())?;
    let history =
        |log: &Arc<Log>| Readers::of_messages(topic, log).history_in(&(log.first()..log.end()));
    let history: u64 = topic.logs.iter().map(history).map(|it| it.end - it.start).sum();
    let behind = ledgers.iter().map(|ledger| ledger.status.log.end() - ledger.status.floor());
    if history > behind.sum() {
        return None;
    }
    topic.view.oldest_of(ledgers.iter().map(|ledger| {
        let (index, offset) = (&ledger.status, start_of_backlog(&ledger.status));
        let is_dead =
            index.may_have_uncopied() && matches!(index.get(offset), Ok(Status::Condemned { .. }));
        Pinned {
            group: index.name.group.to_string(),
            queue: index.log.queue,
            offset,
            id: None,
            is_dead,
        }
    }))
}

/// A group's oldest unfinished message, unless that is a straggler and most of its backlog is later.
fn start_of_backlog(index: &StatusIndex) -> Offset {
    let (log, floor, frontier) = (&index.log, index.floor(), index.frontier());
    let is_straggler = log.span(floor).is_some_and(|span| span.segment.is_thinned());
    let passed = || log.spans_in(floor..frontier).map(|span| span.records()).sum::<u64>();
    if is_straggler && log.end() - frontier > passed() { frontier } else { floor }
}
