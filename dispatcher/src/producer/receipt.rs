//! What a send returns.

use ferrylog_storage::{Appended, MessageId, Offset, QueueId, Result};

use crate::broker::{BrokerName, unavailable};

/// Where a message was stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The message's id.
    pub id: MessageId,
    /// Its broker, which is `local` for a producer with one store.
    pub broker: BrokerName,
    /// Its queue on that broker.
    pub queue: QueueId,
    /// Its place in that queue.
    pub offset: Offset,
    /// Whether it repeated a [dedup id](crate::Message::dedup_id), so that nothing was stored. The
    /// rest of the receipt is then the first message's.
    pub duplicate: bool,
}

impl Receipt {
    #[inline]
    fn new(broker: BrokerName, Appended { id, queue, offset, duplicate, .. }: Appended) -> Self {
        Self { id, broker, queue, offset, duplicate }
    }
}

/// What a send of one message returns, or of a batch.
pub(crate) trait Receipts: Sized + Send + 'static {
    fn of(broker: BrokerName, places: impl Iterator<Item = Appended>) -> Result<Self>;
}

impl Receipts for Receipt {
    #[inline(always)]
    fn of(broker: BrokerName, mut places: impl Iterator<Item = Appended>) -> Result<Self> {
        let missing = || unavailable("the broker", "it gave no receipt").into_unknown();
        Ok(Self::new(broker, places.next().ok_or_else(missing)?))
    }
}

impl Receipts for Vec<Receipt> {
    fn of(broker: BrokerName, places: impl Iterator<Item = Appended>) -> Result<Self> {
        Ok(places.map(|place| Receipt::new(broker, place)).collect())
    }
}
