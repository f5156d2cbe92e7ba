//! What the pipeline gives a topic with each event.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use super::actions::Actions;
use super::completions::Completions;
use crate::broker::{BrokerName, Origin};
use crate::producer::options::ProducerOptions;
use crate::routing::{BrokerStats, Health};

/// A send takes about this much memory besides its messages.
pub(super) const SEND_BYTES: usize = 1 << 10;

#[derive(Default)]
pub(crate) struct Context {
    pub(super) options: ProducerOptions,
    /// With one local store for good, there is no route to refresh and no broker to avoid.
    pub(super) is_single_store: bool,
    pub(super) now: Duration,
    pub(super) actions: Actions,
    pub(super) completions: Completions,
    /// The size of all the sends that are in the buffer.
    pub(super) held_bytes: usize,
    healths: BTreeMap<BrokerName, Arc<Health>>,
    next_origin: Origin,
}

impl Context {
    pub(super) fn new(options: ProducerOptions, is_single_store: bool) -> Self {
        // The system seeds the id, since producers on different machines must differ.
        let next_origin = Origin { producer: RandomState::new().hash_one(()), ..Origin::default() };
        Self { options, is_single_store, next_origin, ..Self::default() }
    }

    /// A callback keeps a part of its send's room, or slow callbacks could pile up without limit.
    pub(super) fn buffered_bytes(&self) -> usize {
        self.held_bytes + self.completions.waiting_callbacks() * SEND_BYTES
    }

    pub(super) fn has_room_for(&self, bytes: usize) -> bool {
        let used = self.buffered_bytes();
        used == 0 || used.saturating_add(bytes) <= self.options.buffer_bytes
    }

    pub(super) fn next_origin(&mut self, settled_below: u64) -> Origin {
        let origin = Origin { settled_below, ..self.next_origin };
        self.next_origin.call += 1;
        origin
    }

    pub(super) fn health(&mut self, broker: BrokerName) -> Arc<Health> {
        let new = || Arc::new(Health::new(self.options.fault_avoidance.clone()));
        self.healths.entry(broker).or_insert_with(new).clone()
    }

    pub(super) fn broker_stats(&self) -> Vec<BrokerStats> {
        let healths = self.healths.iter().filter(|_| !self.is_single_store);
        healths.map(|(&name, health)| health.stats(name, self.now)).collect()
    }
}
