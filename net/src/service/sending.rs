//! Storing what callers send.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ferrylog::{Durability, Message, QueueId, Target};

use super::Core;
use crate::api::{Batch, Receipt};
use crate::{Error, Result};

/// On a topic that blocks, each message of a batch may wait. The caller must hear how far they have
/// got before it gives up.
const MAX_TIME: Duration = Duration::from_secs(20);

fn target(topic: &str, queue: Option<u32>) -> Target<'_> {
    queue.map_or_else(|| topic.into(), |queue| Target::queue(topic, QueueId(queue)))
}

impl Core {
    pub(super) fn send(&self, topic: &str, batch: &Batch) -> Result<Vec<Receipt>> {
        self.check_takes_work()?;
        ferrylog::check_topic_name(topic)?;
        let mut receipts: Vec<Receipt> = Vec::with_capacity(batch.messages.len());
        let sent = if batch.atomic {
            let sent = self.producer.send_batch(target(topic, batch.queue), &batch.messages);
            sent.map(|sent| receipts.extend(sent.into_iter().map(Receipt::from)))
        } else {
            // Deferred, so that they share their syncs.
            let started = Instant::now();
            batch.messages.iter().try_for_each(|message| {
                if started.elapsed() > MAX_TIME {
                    return Err(ferrylog::Error::TimedOut { what: "room", after: MAX_TIME });
                }
                let sent = self.producer.send_deferred(target(topic, batch.queue), message);
                sent.map(|receipt| receipts.push(receipt.into()))
            })
        };
        self.sync_if_owed(topic, batch, &receipts)
            .map_err(|cause| ferrylog::Error::OutcomeUnknown { cause: Box::new(cause) })?;
        match sent {
            Ok(()) => Ok(receipts),
            Err(refusal) => Err(Error::from(refusal).after(receipts)),
        }
    }

    fn sync_if_owed(&self, topic: &str, batch: &Batch, stored: &[Receipt]) -> ferrylog::Result<()> {
        if stored.is_empty() {
            return Ok(());
        }
        let topic = self.store.topic(topic)?;
        let mut asked = batch.messages.iter().map(Message::get_durability);
        if !(batch.sync
            || topic.options().get_durability() == Durability::Sync
            || asked.any(|durability| durability == Durability::Sync))
        {
            return Ok(());
        }
        let queues = BTreeSet::from_iter(stored.iter().map(|receipt| QueueId(receipt.queue)));
        topic.sync_each(&Vec::from_iter(queues)).into_iter().collect()
    }

    /// One message, with no thread held while it waits for a sync or for room.
    pub async fn send_one(
        &self,
        topic: &str,
        queue: Option<u32>,
        message: Message<'_>,
    ) -> Result<Receipt> {
        self.check_takes_work()?;
        Ok(self.producer.send_async(target(topic, queue), message).await?.into())
    }
}
