//! What stands for a key in memory.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::num::NonZeroU64;

use ferrylog_storage::QueueId;
use siphasher::sip128::SipHasher13;

use crate::types::Order;

/// A hash that stands for the messages that are ordered among themselves. It is 128 bits under a
/// secret seed, so two keys share one neither by chance nor by design.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key(u64, NonZeroU64);

pub(super) type KeyMap<V> = HashMap<Key, V, BuildHasherDefault<AlreadyHashed>>;

/// This hasher keeps the last word of a [`Key`], which is a hash already.
#[derive(Default)]
pub(crate) struct AlreadyHashed(u64);

impl Hasher for AlreadyHashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.first_chunk().map_or(0, |word| u64::from_ne_bytes(*word));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct KeyMaker {
    pub order: Order,
    pub seed: [u64; 2],
}

impl KeyMaker {
    #[inline]
    pub fn of(&self, queue: QueueId, key: Option<&[u8]>) -> Option<Key> {
        let text = match self.order {
            Order::Key => key?,
            Order::Queue => &[],
            Order::None => return None,
        };
        let hasher = SipHasher13::new_with_keys(self.seed[0], self.seed[1] ^ u64::from(queue.0));
        let (low, high) = hasher.hash(text).as_u64();
        Some(Key(low, NonZeroU64::new(high).unwrap_or(NonZeroU64::MIN)))
    }
}
