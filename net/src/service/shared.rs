//! The state that all requests to one service share.

use std::time::Duration;

use ferrylog::{Producer, ProducerOptions, Store};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::groups::{Groups, Prepare, shutting_down};
use super::memory::Memory;
use super::metrics::Metrics;
use super::repeats::Repeats;
use super::resending::Resends;
use crate::Result;
use crate::api::MAX_WAIT;

pub(crate) struct Core {
    pub store: Store,
    pub name: Option<String>,
    pub(super) producer: Producer,
    pub(super) creating_producer: Producer,
    pub metrics: Metrics,
    pub memory: Memory,
    pub groups: Groups,
    pub(super) repeats: Repeats,
    pub(super) resends: Resends,
    /// From then on nothing new is leased, and nothing waits.
    pub closing: CancellationToken,
    /// From then on no request is read.
    pub closed: CancellationToken,
    pub connections: TaskTracker,
}

impl Core {
    pub(super) fn new(store: &Store, name: Option<String>, prepare: Option<Prepare>) -> Self {
        let (closing, memory) = (CancellationToken::new(), Memory::default());
        let options = ProducerOptions::new().timeout(MAX_WAIT).max_wait_for_room(Duration::ZERO);
        Self {
            store: store.clone(),
            name,
            producer: Producer::with_options(store, options.clone().create_topics(None)),
            creating_producer: Producer::with_options(store, options),
            metrics: Metrics::default(),
            groups: Groups::new(store, prepare, closing.clone(), &memory),
            memory,
            repeats: Repeats::default(),
            resends: Resends::default(),
            closing,
            closed: CancellationToken::new(),
            connections: TaskTracker::new(),
        }
    }

    /// Passes until a drain begins.
    pub fn check_takes_work(&self) -> Result<()> {
        self.check_before(&self.closing)
    }

    /// Passes until it ends.
    pub(super) fn check_takes_sends(&self) -> Result<()> {
        self.check_before(&self.closed)
    }

    fn check_before(&self, stage: &CancellationToken) -> Result<()> {
        if stage.is_cancelled() { Err(shutting_down()) } else { Ok(self.store.check_open()?) }
    }
}
