//! The reply to a send.

use ferrylog::{Appended, MessageId, Offset, QueueId};
use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};
use utoipa::ToSchema;

use super::number::Number;

/// Where a message was stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Receipt {
    /// The message's id.
    #[serde(with = "As::<DisplayFromStr>")]
    #[schema(value_type = String)]
    pub id: MessageId,
    /// Its queue.
    #[serde(with = "As::<Number>")]
    #[schema(value_type = u32)]
    pub queue: QueueId,
    /// Its place in that queue.
    #[serde(with = "As::<Number>")]
    #[schema(value_type = u64)]
    pub offset: Offset,
    /// Whether it repeated a dedup id, so that nothing was stored. The rest of the receipt is then
    /// the first message's.
    pub duplicate: bool,
}

impl From<Appended> for Receipt {
    fn from(Appended { id, queue, offset, duplicate, .. }: Appended) -> Self {
        Self { id, queue, offset, duplicate }
    }
}

impl From<ferrylog::Receipt> for Receipt {
    fn from(receipt: ferrylog::Receipt) -> Self {
        Appended::new(receipt.id, receipt.queue, receipt.duplicate).into()
    }
}
