//! A subscription's hold on its group, which may begin before the topic exists.

use std::task::Waker;

use ferrylog_storage::{GroupClaim, Result, Store};

use super::queues::Feed;
use crate::types::Subscription;

pub(crate) struct ClaimedGroup {
    claim: GroupClaim,
    store: Store,
    waker: Waker,
    on_close: Waker,
}

impl ClaimedGroup {
    /// `waker` is woken when there may be more to read, and `on_close` before the store closes.
    pub fn new(store: &Store, of: &Subscription, waker: Waker, on_close: Waker) -> Result<Self> {
        let claim = store.claim_group(&of.topic, &of.group)?;
        store.await_topic(&of.topic, &of.group)?;
        store.watch_close(&on_close)?;
        Ok(Self { claim, store: store.clone(), waker, on_close })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn check_open(&self) -> Result<()> {
        self.store.check_open()
    }

    /// Opens the group, if its topic exists by now. The seed is for the scheduler's random choices.
    pub fn open(&self, subscription: &Subscription) -> Result<Option<(Feed, u64)>> {
        if self.store.watch_topic(&subscription.topic, &self.waker) {
            return Ok(None);
        }
        let feed = Feed::new(self.claim.open_at(subscription.start)?, subscription, &self.waker)?;
        Ok(Some((feed, self.store.random())))
    }
}

impl Drop for ClaimedGroup {
    fn drop(&mut self) {
        self.store.unwatch(&self.waker);
        self.store.unwatch(&self.on_close);
    }
}
