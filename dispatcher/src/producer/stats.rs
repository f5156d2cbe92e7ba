//! A producer's figures.

use std::time::Duration;

use ferrylog_storage::Error;

use crate::broker::BrokerName;

/// What a [`Producer`](crate::Producer) is holding, and what it thinks of its brokers.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ProducerStats {
    /// The sends that are waiting for a route, a broker, a sync or room in the buffer.
    pub waiting: usize,
    /// How much of the [buffer](crate::ProducerOptions::buffer_bytes) is in use.
    pub buffered_bytes: usize,
    /// Every broker that has been in a route, by name. A producer with one store times nothing, and
    /// has none here.
    pub brokers: Vec<BrokerStats>,
}

/// How a broker has been doing.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BrokerStats {
    /// Its name.
    pub name: BrokerName,
    /// How much longer it is benched, if it is.
    pub benched_for: Option<Duration>,
    /// How long its last attempt took; `None` if that failed, or if there has been none.
    pub latency: Option<Duration>,
    /// How many attempts have failed on it.
    pub failures: u64,
    /// Why the last of those did.
    pub last_error: Option<Error>,
}
