//! Storing what callers send.

use std::collections::BTreeSet;
use std::mem;

use ferrylog::{Durability, Message, QueueId, Target};

use super::{Core, RoomWait, Step};
use crate::api::{Batch, Receipt};
use crate::{Error, Result};

fn target(topic: &str, queue: Option<u32>) -> Target<'_> {
    queue.map_or_else(|| topic.into(), |queue| Target::queue(topic, QueueId(queue)))
}

impl Core {
    /// Stores as much as there is room for, of what `stored` has no receipt for yet.
    pub fn try_send(
        &self,
        topic: &str,
        batch: &Batch,
        stored: &mut Vec<Receipt>,
        wait: &mut RoomWait,
    ) -> Result<Step<Vec<Receipt>>> {
        let before = stored.len();
        let sent = self.append(topic, batch, stored);
        self.sync_if_owed(topic, batch, &stored[before..])
            .map_err(|cause| ferrylog::Error::OutcomeUnknown { cause: Box::new(cause) })?;
        let Err(refusal) = sent else { return Ok(Step::Done(mem::take(stored))) };
        if stored.len() > before {
            wait.note_progress();
        }
        let pause = wait.pause_after(refusal, self, topic, batch.wait_ms);
        pause.map(Step::AgainAfter).map_err(|error| error.after(mem::take(stored)))
    }

    fn append(&self, topic: &str, batch: &Batch, stored: &mut Vec<Receipt>) -> Result<()> {
        self.check_takes_sends()?;
        ferrylog::check_topic_name(topic)?;
        if batch.must_exist {
            self.store.topic(topic)?;
        }
        stored.reserve(batch.messages.len());
        if batch.atomic {
            let receipts = self.producer.send_batch(target(topic, batch.queue), &batch.messages)?;
            stored.extend(receipts.into_iter().map(Receipt::from));
            return Ok(());
        }
        for message in batch.messages.iter().skip(stored.len()) {
            // Deferred, so that they share their syncs.
            stored.push(self.producer.send_deferred(target(topic, batch.queue), message)?.into());
        }
        Ok(())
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
        let wait = RoomWait::new();
        loop {
            self.check_takes_sends()?;
            let pause = match self.producer.send_async(target(topic, queue), message.clone()).await
            {
                Ok(receipt) => return Ok(receipt.into()),
                Err(refusal) => wait.pause_after(Error::from(refusal), self, topic, None)?,
            };
            tokio::time::sleep(pause).await;
        }
    }
}
