//! Passes over all topics of a store, on request and on a thread of their own.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, select};

use super::pass::reclaim_topic;
use crate::space::Reserve;
use crate::topic::Catalog;
use crate::types::{Error, Result, best_effort};

/// Nothing tells the store when another program frees room, or a fault clears.
const RETRY: Duration = Duration::from_secs(5);
/// The time of day can jump while the thread sleeps.
const MAX_SLEEP: Duration = Duration::from_secs(3600);

pub(crate) struct Reclaimer {
    catalog: Arc<Catalog>,
    reserve: Arc<Reserve>,
}

impl Reclaimer {
    pub fn new(catalog: Arc<Catalog>, reserve: Arc<Reserve>) -> Self {
        Self { catalog, reserve }
    }

    /// Removes what need not be kept. Returns how soon time alone may give it more to remove.
    pub fn reclaim(&self) -> Result<Option<Duration>> {
        let (topics, disk_is_full) = (self.catalog.all_owned()?, self.reserve.is_disk_full());
        let (mut due, mut outcome) = (None, Ok(()));
        for topic in topics {
            match reclaim_topic(&topic, disk_is_full) {
                Ok(time) => due = time.into_iter().chain(due).min(),
                Err(Error::TopicNotFound { .. }) => {}
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome.map(|()| due)
    }

    /// Makes a pass at each request and whenever one is due, until the sender of `stop` is dropped.
    pub fn run(&self, requests: &Receiver<()>, stop: &Receiver<()>) {
        let mut has_failed = false;
        loop {
            let pass = self.reclaim();
            match &pass {
                Ok(_) | Err(Error::Closed { .. }) => {}
                Err(_) if has_failed => {}
                Err(error) => tracing::warn!(%error, "cannot free room for now"),
            }
            has_failed = pass.is_err();
            let due = pass.unwrap_or(Some(RETRY)).map(|due| due.min(MAX_SLEEP));
            let timer = due.map_or_else(crossbeam_channel::never, crossbeam_channel::after);
            select! { recv(requests) -> _ => {}, recv(timer) -> _ => {}, recv(stop) -> _ => return }
        }
    }

    /// Removes what every topic keeps for replay, since the disk has refused a write.
    pub(super) fn reclaim_for_full_disk(&self) {
        self.reserve.set_disk_is_full(true);
        best_effort(self.reclaim().map(drop));
    }
}
