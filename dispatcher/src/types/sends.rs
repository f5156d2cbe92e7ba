//! The messages that a handler has attached to one delivery.

use std::sync::Arc;

use ferrylog_storage::{Error, Message, QueueId, Result, StoreTransaction};

/// A message that is stored only with the completion of a delivery.
pub(crate) struct Outgoing {
    pub topic: Arc<str>,
    pub queue: QueueId,
    /// How many queues the topic had when `queue` was picked.
    pub queues: u32,
    pub message: Message<'static>,
}

#[derive(Default)]
pub(crate) struct Sends {
    list: Vec<Outgoing>,
    stored_bytes: usize,
}

impl Sends {
    /// Adds a message, unless they would no longer fit in one transaction.
    pub fn push(&mut self, outgoing: Outgoing) -> Result<()> {
        let bytes = self.stored_bytes + outgoing.message.stored_bytes();
        let limit = StoreTransaction::MAX_BYTES;
        if bytes > limit {
            return Err(Error::TooLarge { what: "transaction", bytes, limit });
        }
        // Most deliveries have one send, and would otherwise get room for four.
        self.list.reserve_exact(usize::from(self.list.is_empty()));
        self.list.push(outgoing);
        self.stored_bytes = bytes;
        Ok(())
    }

    pub fn list(&self) -> &[Outgoing] {
        &self.list
    }

    /// About how much memory they take.
    pub fn memory(&self) -> usize {
        self.stored_bytes + self.list.len() * size_of::<Outgoing>()
    }
}
