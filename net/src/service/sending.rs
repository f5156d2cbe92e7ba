//! Storing what callers send.

use std::collections::BTreeSet;
use std::mem;

use ferrylog::{Durability, Message, Producer, QueueId, Target};

use super::limits::bounded_wait;
use super::resending::Found;
use super::room::RoomWait;
use super::shared::Core;
use super::space::advise_truncation;
use crate::api::parcels::{Answer, Call};
use crate::api::{Receipt, SendBatch};
use crate::{Code, Error, Result};

pub(super) fn target(topic: &str, queue: Option<QueueId>) -> Target<'_> {
    queue.map_or_else(|| topic.into(), |queue| Target::queue(topic, queue))
}

fn append(
    producer: &Producer,
    topic: &str,
    batch: &SendBatch,
    found: &Found,
    stored: &mut Vec<Receipt>,
) -> Result<()> {
    stored.reserve(batch.messages.len() - stored.len());
    if batch.atomic {
        let receipts = producer.send_batch(target(topic, batch.queue), &batch.messages)?;
        stored.extend(receipts.into_iter().map(Receipt::from));
        return Ok(());
    }
    for (index, message) in batch.messages.iter().enumerate().skip(stored.len()) {
        let marked = (batch.marks.as_ref())
            .map(|marks| message.clone().mark(marks.first.wrapping_add(index as u64)));
        let message = marked.as_ref().unwrap_or(message);
        stored.push(match found.get(&index) {
            Some(&receipt) => receipt,
            // Deferred, so that they share their syncs.
            None => producer.send_deferred(target(topic, batch.queue), message)?.into(),
        });
    }
    Ok(())
}

impl Core {
    /// Stores as much as there is room for, of what `stored` has no receipt for yet. Returns `None`
    /// if the rest is to wait for room.
    pub fn try_send(
        &self,
        topic: &str,
        batch: &SendBatch,
        stored: &mut Vec<Receipt>,
        wait: &mut RoomWait,
    ) -> Result<Option<Vec<Receipt>>> {
        let before = stored.len();
        let producer = self.producer_for(topic, !batch.must_exist && !wait.has_waited());
        let sent = producer.and_then(|producer| {
            let append =
                |found: &Found, stored: &mut _| append(producer, topic, batch, found, stored);
            match &batch.marks {
                None => append(&Found::new(), stored),
                Some(_) if batch.atomic => {
                    Err(Error::new(Code::Invalid, "an atomic batch cannot have marks"))
                }
                Some(marks) => {
                    self.resends.store((&self.store, topic), batch, marks, stored, append)
                }
            }
        });
        self.sync_if_owed(topic, batch, &stored[before..])
            .map_err(ferrylog::Error::into_unknown)?;
        let Err(refusal) = sent else { return Ok(Some(mem::take(stored))) };
        if stored.len() > before {
            wait.note_progress();
        }
        let admitted = self.admit_wait(wait, refusal, batch.wait_ms);
        admitted.map(|()| None).map_err(|error| error.after(mem::take(stored)))
    }

    /// Only the first parcel waits for room, or the answers to those before it would wait too.
    /// Returns `None` if it is to wait.
    pub fn try_parcels(
        &self,
        topic: &str,
        call: Call,
        wait: &mut RoomWait,
    ) -> Result<Option<Vec<Answer>>> {
        self.check_takes_sends()?;
        let waits = Vec::from_iter(call.parcels.iter().map(|parcel| parcel.wait_ms));
        let mut answers = self.repeats.store(&self.store, topic, call)?;
        if let Some((Answer::Error(refusal), &wait_ms)) = answers.iter().zip(&waits).next_back()
            && self.admit_wait(wait, refusal.clone(), Some(wait_ms)).is_ok()
        {
            answers.pop();
            if answers.is_empty() {
                return Ok(None);
            }
        }
        Ok(Some(answers))
    }

    /// Begins a send that keeps `held_bytes` of memory for as long as it waits.
    pub fn room_wait(&self, topic: &str, held_bytes: usize) -> RoomWait {
        RoomWait::new(&self.store, &self.closing, topic, held_bytes)
    }

    /// Passes if a send that was refused may wait for room, and there is memory for that.
    pub(super) fn admit_wait(
        &self,
        wait: &mut RoomWait,
        refusal: Error,
        wait_ms: Option<u64>,
    ) -> Result<()> {
        let admitted = match self.memory.requests.held.may_wait_with(wait.held_bytes) {
            true => wait.admit(refusal, wait_ms.map(bounded_wait)),
            false => Err(refusal),
        };
        admitted.map_err(|refusal| advise_truncation(&self.store, &wait.topic, refusal))
    }

    /// A topic that is deleted under a send must not come back with other settings.
    fn producer_for(&self, topic: &str, may_create: bool) -> Result<&Producer> {
        self.check_takes_sends()?;
        match self.store.topic(topic) {
            Err(ferrylog::Error::TopicNotFound { .. }) if may_create => Ok(&self.creating_producer),
            found => Ok(found.map(|_| &self.producer)?),
        }
    }

    fn sync_if_owed(
        &self,
        topic: &str,
        batch: &SendBatch,
        stored: &[Receipt],
    ) -> ferrylog::Result<()> {
        let topic = match self.store.topic(topic) {
            _ if stored.is_empty() => return Ok(()),
            // They have gone with it.
            Err(ferrylog::Error::TopicNotFound { .. }) => return Ok(()),
            found => found?,
        };
        let mut asked = batch.messages.iter().map(Message::get_durability);
        let is_synced = topic.options().get_durability() == Durability::Sync
            || asked.any(|durability| durability == Durability::Sync);
        // An atomic batch is not deferred, and so has had the sync that it or its topic asks for.
        let is_owed = if is_synced { !batch.atomic } else { batch.sync };
        if !is_owed {
            return Ok(());
        }
        topic.sync_queues(BTreeSet::from_iter(stored.iter().map(|receipt| receipt.queue)))
    }

    /// One message, with no thread held while it waits for a sync or for room.
    pub async fn send_one(
        &self,
        topic: &str,
        queue: Option<QueueId>,
        message: Message<'_>,
    ) -> Result<Receipt> {
        let mut wait = self.room_wait(topic, message.stored_bytes());
        loop {
            let producer = self.producer_for(topic, !wait.has_waited())?;
            match producer.send_async(target(topic, queue), message.clone()).await {
                Ok(receipt) => return Ok(receipt.into()),
                Err(refusal) => self.admit_wait(&mut wait, refusal.into(), None)?,
            }
            wait.until_next_try().await;
        }
    }
}
