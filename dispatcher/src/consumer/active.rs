//! What a subscription holds for as long as it runs.

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use ferrylog_storage::GroupClaim;

use super::feed::Feed;
use super::{Handler, Threads};
use crate::alarms::Alarm;
use crate::scheduler::Scheduler;
use crate::{Result, Store, Subscription};

pub(super) struct Active {
    /// `None` while the topic does not exist.
    pub scheduler: Option<Scheduler<Feed>>,
    pub subscription: Subscription,
    pub handler: Handler,
    pub store: Store,
    claim: GroupClaim,
    threads: Arc<Threads>,
    waker: Waker,
    alarm: Option<Alarm>,
    has_warned_of_limit: bool,
}

impl Active {
    pub fn new(
        store: &Store,
        threads: Arc<Threads>,
        subscription: Subscription,
        handler: Handler,
        waker: Waker,
    ) -> Result<Self> {
        let claim = store.claim_group(&subscription.topic, &subscription.group)?;
        store.watch_close(&waker)?;
        Ok(Self {
            scheduler: None,
            claim,
            waker,
            subscription,
            handler,
            store: store.clone(),
            threads,
            alarm: None,
            has_warned_of_limit: false,
        })
    }

    /// Opens the group if its topic exists by now. If not, the subscription is woken when it may.
    pub fn attach(&mut self) -> Result<()> {
        self.store.check_open()?;
        if self.scheduler.is_some() || self.store.watch_topic(&self.subscription.topic, &self.waker)
        {
            return Ok(());
        }
        let queues = self.claim.open()?;
        let feed = Feed::new(&queues, &self.subscription, self.waker.clone());
        let mut scheduler =
            Scheduler::new(feed, self.store.clock(), self.subscription.policy, self.store.random());
        queues.iter().try_for_each(|progress| scheduler.open_queue(progress.queue().id()))?;
        self.scheduler = Some(scheduler);
        Ok(())
    }

    pub fn forget_alarm_if_rung(&mut self, now: Instant) {
        self.alarm.take_if(|alarm| alarm.at <= now);
    }

    /// Makes sure that an alarm rings no later than the scheduler needs. One that rings too early
    /// is harmless, so a stream of quick calls sets one alarm for each timeout, not for each call.
    #[inline]
    pub fn keep_alarm(&mut self) {
        if let Some(at) = self.scheduler.as_ref().and_then(Scheduler::next_alarm)
            && self.alarm.is_none_or(|alarm| at < alarm.at)
        {
            self.cancel_alarm();
            self.alarm = Some(self.threads.alarms.set(at, self.waker.clone()));
        }
    }

    fn cancel_alarm(&mut self) {
        if let Some(alarm) = self.alarm.take() {
            self.threads.alarms.cancel(alarm);
        }
    }

    pub fn warn_once_if_at_limit(&mut self) {
        if !self.has_warned_of_limit
            && self.scheduler.as_ref().is_some_and(|scheduler| !scheduler.can_track_more())
        {
            self.has_warned_of_limit = true;
            let Subscription { topic, group, policy, .. } = &self.subscription;
            tracing::warn!(
                topic,
                group,
                limit = policy.max_tracked,
                "too many busy keys and retries: no longer reading ahead"
            );
        }
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        self.cancel_alarm();
        self.store.unwatch(&self.waker);
    }
}
