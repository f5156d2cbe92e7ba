//! Each request, and what does it.

use std::time::Duration;

use ferrylog::{Group, MessageId, Position, QueueId, TopicOptions, check_group_name};

use super::{Receiving, Service, Thread, letters, reading, space, try_transaction};
use crate::access::sealed::Sealed;
use crate::api::{
    Answered, Changed, Compacted, Fail, Forward, GroupSettings, GroupStats, Growth, LeaseToken,
    LetterFilter, LetterPage, LetterQuery, Live, Page, QueueStats, ReadQuery, Receipt, Receive,
    Received, SendBatch, SendTransaction, Stored, TopicInfo, TopicSettings, TopicStats, Truncate,
    Truncated,
};
use crate::{Access, Result, runtime};

impl Service {
    fn group(&self, topic: &str, group: &str) -> ferrylog::Result<Group> {
        check_group_name(group)?;
        self.0.store.topic(topic)?.group(group)
    }
}

impl Sealed for Service {}

impl Access for Service {
    fn health(&self) -> Result<()> {
        self.0.check_takes_work()
    }

    fn topics(&self) -> Result<Vec<TopicInfo>> {
        Ok(self.0.store.topics()?.iter().map(TopicInfo::from).collect())
    }

    fn topic(&self, topic: &str) -> Result<TopicInfo> {
        Ok(TopicInfo::from(&self.0.store.topic(topic)?))
    }

    fn topic_or_create(&self, topic: &str, settings: &TopicSettings) -> Result<TopicInfo> {
        let options = settings.apply_to(TopicOptions::new())?;
        Ok(TopicInfo::from(&self.0.store.topic_or_create(topic, options)?))
    }

    fn change_topic(&self, topic: &str, settings: &TopicSettings) -> Result<TopicInfo> {
        let topic = self.0.store.topic(topic)?;
        topic.change_options(|current| settings.apply_to(current))?;
        Ok(TopicInfo::from(&topic))
    }

    fn delete_topic(&self, topic: &str) -> Result<()> {
        self.0.groups.delete(topic, None, || self.0.store.delete_topic(topic))
    }

    fn truncate(&self, topic: &str, queue: QueueId, request: &Truncate) -> Result<Truncated> {
        space::truncate(self.0.store.topic(topic)?.queue(queue)?, request)
    }

    fn compact(&self, topic: &str) -> Result<Compacted> {
        // The store could not close before it has ended.
        self.0.check_takes_work()?;
        space::compact(&self.0.store.topic(topic)?)
    }

    fn stats(&self) -> Result<Vec<TopicStats>> {
        let stats = self.0.store.topics()?.into_iter().filter_map(|topic| match topic.stats() {
            Err(_) if topic.is_deleted() => None,
            stats => Some(stats.map(TopicStats::from)),
        });
        Ok(stats.collect::<ferrylog::Result<_>>()?)
    }

    fn topic_stats(&self, topic: &str) -> Result<TopicStats> {
        Ok(self.0.store.topic(topic)?.stats()?.into())
    }

    fn send(&self, topic: &str, batch: &SendBatch) -> Result<Vec<Receipt>> {
        let (mut stored, mut wait) = (Vec::new(), self.0.room_wait(topic, 0));
        loop {
            match self.0.try_send(topic, batch, &mut stored, &mut wait)? {
                Some(receipts) => return Ok(receipts),
                None => runtime::block_on(wait.until_next_try())?,
            }
        }
    }

    fn send_transaction(&self, transaction: &SendTransaction) -> Result<Vec<Receipt>> {
        let mut wait = self.0.room_wait("", 0);
        loop {
            match try_transaction(&self.0, transaction.clone(), &mut wait)? {
                Some(receipts) => return Ok(receipts),
                None => runtime::block_on(wait.until_next_try())?,
            }
        }
    }

    fn sync(&self, topic: &str) -> Result<()> {
        let topic = self.0.store.topic(topic)?;
        Ok(topic.sync_queues(topic.queues().iter().map(ferrylog::Queue::id))?)
    }

    fn queues(&self, topic: &str, growth: &Growth) -> Result<Vec<QueueStats>> {
        match growth.wait_ms {
            Some(_) => runtime::block_on(reading::queues_once_grown(&self.0, topic, growth))?,
            None => Ok(reading::extents(&self.0.store.topic(topic)?)),
        }
    }

    fn read(&self, topic: &str, queue: QueueId, query: &ReadQuery) -> Result<Page> {
        reading::page(self.0.store.topic(topic)?.queue(queue)?, query)
    }

    fn message(&self, topic: &str, id: MessageId) -> Result<Stored> {
        reading::message(&self.0.store.topic(topic)?, id)
    }

    fn receive(&self, topic: &str, group: &str, request: &Receive) -> Result<Received> {
        let receiving = Receiving::new(self.0.clone(), request.clone());
        runtime::block_on(receiving.run(Thread::This, topic, group, ()))?
    }

    fn ack_and_send(
        &self,
        topic: &str,
        group: &str,
        leases: &[LeaseToken],
        sends: &[Forward],
    ) -> Result<Answered> {
        self.0.groups.leases(topic, group)?.ack(leases, sends)
    }

    fn fail(&self, topic: &str, group: &str, fail: &Fail) -> Result<Answered> {
        self.0.groups.leases(topic, group)?.fail(&fail.leases, fail.to_failure())
    }

    fn extend(
        &self,
        topic: &str,
        group: &str,
        leases: &[LeaseToken],
        time: Duration,
    ) -> Result<Answered> {
        Ok(self.0.groups.leases(topic, group)?.extend(leases, time))
    }

    fn group_stats(&self, topic: &str, group: &str) -> Result<GroupStats> {
        Ok(self.group(topic, group)?.stats()?.into())
    }

    fn live(&self, topic: &str, group: &str) -> Result<Live> {
        self.0.groups.live(topic, group)
    }

    fn override_settings(&self, topic: &str, group: &str, settings: &GroupSettings) -> Result<()> {
        self.0.groups.override_settings(topic, group, settings)
    }

    fn seek(&self, topic: &str, group: &str, to: Position) -> Result<GroupStats> {
        let found = self.group(topic, group)?;
        self.0.groups.while_unsubscribed(topic, group, || found.seek(to))?;
        Ok(found.stats()?.into())
    }

    fn delete_group(&self, topic: &str, group: &str) -> Result<()> {
        self.group(topic, group)?;
        self.0.groups.delete(topic, Some(group), || self.0.store.topic(topic)?.delete_group(group))
    }

    fn dead_letters(&self, topic: &str, group: &str, query: &LetterQuery) -> Result<LetterPage> {
        let queues = self.0.store.topic(topic)?.options().get_queues();
        letters::page(&self.group(topic, group)?, queues, query)
    }

    fn redrive(&self, topic: &str, group: &str, filter: &LetterFilter) -> Result<Changed> {
        letters::change(&self.group(topic, group)?, filter, Group::redrive_selected)
    }

    fn purge(&self, topic: &str, group: &str, filter: &LetterFilter) -> Result<Changed> {
        letters::change(&self.group(topic, group)?, filter, Group::purge_selected)
    }
}
