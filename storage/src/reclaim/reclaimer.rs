//! Passes over all topics of a store, on request and on a thread of their own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select};

use super::pass::{Outcome, PASS_BYTES, reclaim_topic};
use crate::space::Reserve;
use crate::table::{Urgency, tend_tables};
use crate::topic::Catalog;
use crate::types::{Error, Result, Timestamp, best_effort};

/// Nothing tells the store when another program frees room, or a fault clears.
const RETRY: Duration = Duration::from_secs(5);
/// The time of day can jump while the thread sleeps.
const MAX_SLEEP: Duration = Duration::from_secs(3600);
/// The last pass before a close starts no more rewrites once they have copied this much.
const LAST_PASS_BYTES: u64 = 256 << 20;

/// A close starts no step of building tables after this long, and leaves the rest to the next run.
const MAX_BUILDING_AT_CLOSE: Duration = Duration::from_secs(1);

pub(crate) struct Reclaimer {
    catalog: Arc<Catalog>,
    reserve: Arc<Reserve>,
}

impl Reclaimer {
    pub fn new(catalog: Arc<Catalog>, reserve: Arc<Reserve>) -> Self {
        Self { catalog, reserve }
    }

    /// Removes what need not be kept, and rewrites segments until that has cost `budget` bytes.
    /// `all` gets the outcome of the topics that have had no error.
    fn pass(&self, budget: u64, all: &mut Outcome) -> Result<()> {
        let (topics, disk_is_full) = (self.catalog.all_owned()?, self.reserve.is_disk_full());
        let mut result = Ok(());
        for topic in topics {
            match reclaim_topic(&topic, disk_is_full, budget.saturating_sub(all.cost)) {
                Ok(Outcome { due, cost, has_more, may_free_more }) => {
                    all.may_free_more |= may_free_more;
                    all.due = due.into_iter().chain(all.due).min();
                    (all.cost, all.has_more) = (all.cost + cost, all.has_more || has_more);
                }
                Err(Error::TopicNotFound { .. }) => {}
                Err(error) => result = result.and(Err(error)),
            }
        }
        result
    }

    /// Makes one pass for a store that has no thread for it, or is about to close. So a program
    /// that never runs for long has its segments rewritten too.
    pub fn reclaim(&self) -> Result<()> {
        self.pass(LAST_PASS_BYTES, &mut Outcome::default())
    }

    /// Takes a step of building tables in each log that needs one, for as long as `goes_on`.
    /// Returns how soon to call again.
    pub fn build_tables(&self, urgency: Urgency, goes_on: impl Fn() -> bool) -> Option<Duration> {
        let topics = self.catalog.all_owned().ok()?;
        let due = topics.iter().flat_map(|topic| {
            let now = || Timestamp(topic.context.clock.wall_nanos());
            let logs = topic.all_logs().into_iter().take_while(|_| goes_on());
            logs.filter_map(move |log| tend_tables(&log, now(), urgency))
        });
        due.min()
    }

    /// Brings the tables up to date, so that a closed store is quick to search.
    pub fn finish_tables(&self) {
        let start = Instant::now();
        let has_time = || start.elapsed() < MAX_BUILDING_AT_CLOSE;
        while self.build_tables(Urgency::Closing, has_time) == Some(Duration::ZERO) {}
    }

    /// Makes a pass at each request and whenever one is due, until the sender of `stop` is dropped.
    /// After one that rewrites, none does for as long as that took.
    pub fn run(&self, requests: &Receiver<()>, stop: &Receiver<()>) {
        let (mut has_failed, mut rested) = (false, Instant::now());
        loop {
            let started = Instant::now();
            let (is_resting, mut outcome) = (started < rested, Outcome::default());
            let pass = self.pass(if is_resting { 0 } else { PASS_BYTES }, &mut outcome);
            if outcome.cost > 0 {
                rested = Instant::now() + started.elapsed();
            }
            match &pass {
                Ok(()) | Err(Error::Closed { .. }) => {}
                Err(_) if has_failed => {}
                Err(error) => tracing::warn!(%error, "cannot free room for now"),
            }
            has_failed = pass.is_err();
            let tables = self.build_tables(Urgency::Background, || true);
            let rest = rested.saturating_duration_since(Instant::now());
            let due = [outcome.due, outcome.has_more.then_some(rest), has_failed.then_some(RETRY)];
            let due = due.into_iter().flatten().chain(tables).min();
            let due = due.map(|due| due.min(MAX_SLEEP));
            let timer = due.map_or_else(crossbeam_channel::never, crossbeam_channel::after);
            select! { recv(requests) -> _ => {}, recv(timer) -> _ => {}, recv(stop) -> _ => return }
        }
    }

    /// Removes what every topic keeps for replay, since the disk has refused a write. Returns
    /// whether another call may thin more segments.
    pub(super) fn reclaim_for_full_disk(&self) -> bool {
        self.reserve.set_disk_is_full(true);
        let mut outcome = Outcome::default();
        best_effort(self.pass(0, &mut outcome));
        outcome.may_free_more
    }
}
