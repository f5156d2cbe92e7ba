//! A topic: a name for a fixed number of queues.

mod options;
mod state;
mod stats;

use std::fmt;
use std::sync::Arc;

use crate::{Queue, QueueId, Result, Store};
pub use options::{Durability, TopicOptions};
pub(crate) use state::TopicState;
pub use stats::{GroupStats, QueueStats, TopicStats};

/// A topic of a [`Store`].
#[derive(Clone)]
pub struct Topic {
    pub(crate) state: Arc<TopicState>,
    queues: Arc<[Queue]>,
}

impl Topic {
    pub(crate) fn new(store: &Store, state: &Arc<TopicState>) -> Self {
        let ids = (0..state.logs.len() as u32).map(QueueId);
        Self { state: state.clone(), queues: ids.map(|id| Queue::new(store, state, id)).collect() }
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.state.name
    }

    /// Its queues, in order. There is at least one.
    pub fn queues(&self) -> &[Queue] {
        &self.queues
    }

    /// Its current settings.
    pub fn options(&self) -> TopicOptions {
        self.state.options()
    }

    /// What its messages survive once they are sent.
    pub fn durability(&self) -> Durability {
        self.options().durability
    }

    /// Its limit on a message's body.
    pub fn max_body_bytes(&self) -> usize {
        self.state.max_body_bytes()
    }

    /// Counts its messages, and each group's progress. This reads the status of every message
    /// from each group's oldest unfinished one on.
    pub fn stats(&self) -> Result<TopicStats> {
        self.state.logs.iter().try_for_each(|log| log.check_open())?;
        self.state.stats()
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topic")
            .field("name", &self.name())
            .field("options", &self.options())
            .finish()
    }
}
