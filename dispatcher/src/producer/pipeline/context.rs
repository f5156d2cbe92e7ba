//! What the pipeline gives a topic with each event.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use super::completions::Completions;
use super::effects::Effects;
use crate::broker::{BrokerName, Origin};
use crate::producer::options::ProducerOptions;
use crate::routing::{BrokerStats, Health};

#[derive(Default)]
pub(crate) struct Context {
    pub(super) options: ProducerOptions,
    /// With one local store for good, there is no route to refresh and no broker to avoid.
    pub(super) is_single_store: bool,
    pub(super) now: Duration,
    pub(super) effects: Effects,
    pub(super) completions: Completions,
    /// The bytes of the buffer that the sends which have just ended no longer need.
    pub(super) freed_bytes: usize,
    healths: BTreeMap<BrokerName, Arc<Health>>,
    next_origin: Origin,
}

impl Context {
    pub(super) fn new(options: ProducerOptions, is_single_store: bool) -> Self {
        // The system seeds the id, since producers on different machines must differ.
        let next_origin = Origin { producer: RandomState::new().hash_one(()), ..Origin::default() };
        Self { options, is_single_store, next_origin, ..Self::default() }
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
