//! All the runs of a subscription, ordered by what their first messages wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use ferrylog_storage::internals::{DelayKind, Delayed};
use ferrylog_storage::{Offset, QueueId};

use super::clocks::Anchor;
use super::run::{Head, Run, RunId};

#[derive(Default)]
pub(super) struct Runs {
    all: BTreeMap<RunId, Run>,
    /// Each run is in just one of these two.
    waiting: BTreeSet<(Instant, RunId)>,
    due: BTreeMap<(QueueId, Delayed), RunId>,
    in_memory: usize,
}

impl Runs {
    #[inline]
    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// How many messages the runs keep in memory.
    pub fn in_memory(&self) -> usize {
        self.in_memory
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (RunId, &Run)> {
        self.all.iter().map(|(&id, run)| (id, run))
    }

    #[inline]
    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    #[inline]
    pub fn first_waiting(&self) -> Option<(Instant, RunId)> {
        self.waiting.first().copied()
    }

    /// The runs of a queue whose first message is due, the earliest first.
    pub fn due(&self, queue: QueueId) -> impl Iterator<Item = (Delayed, RunId, &Run)> {
        let from_queue = self.due.range((queue, Delayed::FIRST)..);
        let of_queue = from_queue.take_while(move |(_, id)| id.queue == queue);
        of_queue.filter_map(|(&(_, first), id)| Some((first, *id, self.all.get(id)?)))
    }

    /// Adds to the last run of this queue and kind, or else to a new one that has this id.
    pub fn extend(&mut self, id: RunId, block: Offset, anchor: Anchor, add: impl FnOnce(&mut Run)) {
        let earlier = RunId { start: Offset(0), ..id }..id;
        let id = match self.all.range_mut(earlier).next_back() {
            Some((&last, run)) if (run.open_in, run.anchor) == (Some(block), anchor) => last,
            last => {
                last.into_iter().for_each(|(_, run)| run.open_in = None);
                self.all.insert(id, Run::new(id, block, anchor));
                id
            }
        };
        self.change(id, add);
    }

    /// Changes a run, and removes it if that leaves it empty.
    pub fn change<T>(&mut self, id: RunId, change: impl FnOnce(&mut Run) -> T) -> Option<T> {
        let run = self.all.get_mut(&id)?;
        let (old, held) = (run.head(), run.in_memory());
        let result = change(run);
        let new = run.head();
        self.in_memory = self.in_memory + run.in_memory() - held;
        if old != new {
            self.unlist(id, old);
            match new {
                Some(Head::Waiting(ends)) => drop(self.waiting.insert((ends, id))),
                Some(Head::Due(first)) => drop(self.due.insert((id.queue, first), id)),
                None => drop(self.all.remove(&id)),
            }
        }
        Some(result)
    }

    /// Changes every run, or only those of one kind.
    pub fn change_all(&mut self, kind: Option<DelayKind>, change: impl Fn(&mut Run)) {
        let ids = self.all.keys().filter(|id| kind.is_none_or(|kind| kind == id.kind));
        for id in Vec::from_iter(ids.copied()) {
            self.change(id, &change);
        }
    }

    fn unlist(&mut self, id: RunId, head: Option<Head>) {
        match head {
            Some(Head::Waiting(ends)) => drop(self.waiting.remove(&(ends, id))),
            Some(Head::Due(first)) => drop(self.due.remove(&(id.queue, first))),
            None => {}
        }
    }
}
