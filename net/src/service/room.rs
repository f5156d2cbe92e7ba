//! Waiting for room in a topic that is full and blocks.
//!
//! A send awaits the topic's word that there may be room, rather than wait inside an append. So it
//! holds no thread and none of the producer's buffer, and ends when its caller hangs up or the
//! broker drains.

use std::time::{Duration, Instant};

use ferrylog::{Store, WhenFull};
use ferrylog_storage::internals::RoomDemand;
use tokio_util::sync::CancellationToken;

use crate::api::MAX_WAIT;
use crate::{Code, Error, Result};

pub(crate) struct RoomWait {
    store: Store,
    closing: CancellationToken,
    pub(super) topic: String,
    started: Instant,
    /// The topic's limit is for each message.
    stalled_since: Instant,
    /// How long the next wait may take. It is set by the first refusal.
    left: Option<Duration>,
    /// It is made before a try, so that no change after the try is missed.
    demand: Option<RoomDemand>,
    /// The size of the request, which is kept meanwhile.
    pub(super) held_bytes: usize,
}

impl RoomWait {
    pub(super) fn new(
        store: &Store,
        closing: &CancellationToken,
        topic: &str,
        held_bytes: usize,
    ) -> Self {
        let (store, closing, topic) = (store.clone(), closing.clone(), topic.to_owned());
        let (started, left, demand) = (Instant::now(), None, None);
        Self { store, closing, topic, started, stalled_since: started, left, demand, held_bytes }
    }

    /// Has a transaction wait for the topic that has refused it.
    pub(super) fn turn_to(&mut self, topic: &str) {
        if self.topic != topic {
            (self.topic, self.demand) = (topic.to_owned(), None);
        }
    }

    pub(super) fn has_waited(&self) -> bool {
        self.left.is_some()
    }

    pub(super) fn note_progress(&mut self) {
        self.stalled_since = Instant::now();
    }

    /// Passes if the send may wait for room, for up to `asked` in all. Otherwise it ends with `refusal`.
    pub(super) fn admit(&mut self, refusal: Error, asked: Option<Duration>) -> Result<()> {
        let when_full = self.store.topic(&self.topic).map(|topic| topic.options().get_when_full());
        let (Code::TopicFull, Ok(WhenFull::Block(limit))) = (refusal.code(), when_full) else {
            return Err(refusal);
        };
        let asked = asked.unwrap_or(MAX_WAIT).saturating_sub(self.started.elapsed());
        let left = asked.min(limit.saturating_sub(self.stalled_since.elapsed()));
        if left.is_zero() || self.closing.is_cancelled() {
            return Err(refusal);
        }
        self.left = Some(left);
        Ok(())
    }

    /// Returns when the send is to be tried again, which after its first refusal is at once.
    pub async fn until_next_try(&mut self) {
        if let Some((demand, left)) = self.demand.as_ref().zip(self.left) {
            let _ = tokio::time::timeout(left, self.closing.run_until_cancelled(demand.changed()))
                .await;
        }
        // The topic is looked up again, since another may have taken its name.
        self.demand = self.store.topic(&self.topic).and_then(|topic| topic.demand_room()).ok();
    }
}
