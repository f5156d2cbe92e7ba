//! Each request, and its path.

use std::time::{Duration, Instant};

use ferrylog::{Durability, MessageId, Position, QueueId, check_group_name};
use hyper::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Client, TRANSACTIONS, check_messages, check_transaction, encode, topic_path};
use crate::access::sealed::Sealed;
use crate::api::envelopes::{Ack, Extend, Health, Queues, Receipts, Seek, Stats, Topics};
use crate::api::text::millis;
use crate::api::{
    Answered, Changed, Compacted, Fail, Forward, GroupSettings, GroupStats, Growth, LeaseToken,
    LetterFilter, LetterPage, LetterQuery, Live, MAX_WAIT, Page, QueueStats, ReadQuery, Receipt,
    Receive, Received, SendBatch, SendTransaction, Stored, TopicInfo, TopicSettings, TopicStats,
    Truncate, Truncated,
};
use crate::{Access, Code, Error, Result};

const LEAST_TIME_TO_EXTEND: Duration = Duration::from_secs(1);
const LONGEST_REWRITE: Duration = Duration::from_secs(86_400);
const NO_BODY: Option<&()> = None;

impl Client {
    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, NO_BODY, Duration::ZERO)
    }

    fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.call(Method::POST, path, Some(body), Duration::ZERO)
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.call(Method::DELETE, path, NO_BODY, Duration::ZERO)
    }

    fn send_at_once(&self, topic: &str, batch: &SendBatch) -> Result<Vec<Receipt>> {
        if batch.messages.len() > SendBatch::MAX_MESSAGES {
            return Err(Error::new(Code::TooLarge, "a request has at most 100,000 messages"));
        }
        check_messages(&batch.messages)?;
        let asks_for_sync =
            batch.messages.iter().any(|one| one.get_durability() == Durability::Sync);
        let raised =
            (asks_for_sync && !batch.sync).then(|| SendBatch { sync: true, ..batch.clone() });
        let (path, batch) = (topic_path(topic, "/batch")?, raised.as_ref().unwrap_or(batch));
        let Receipts { receipts } = self.call(Method::POST, &path, Some(batch), MAX_WAIT)?;
        self.expect_receipts(receipts, batch.messages.len())
    }

    fn expect_receipts(&self, receipts: Vec<Receipt>, messages: usize) -> Result<Vec<Receipt>> {
        if receipts.len() != messages {
            let cause = format!("{} gave the wrong number of receipts", self.name());
            return Err(Error::new(Code::OutcomeUnknown, cause));
        }
        Ok(receipts)
    }
}

fn group_path(topic: &str, group: &str, rest: &str) -> ferrylog::Result<String> {
    check_group_name(group)?;
    topic_path(topic, &format!("/groups/{group}{rest}"))
}

fn with_query(path: &str, query: &impl Serialize) -> Result<String> {
    let query = serde_urlencoded::to_string(query);
    Ok(format!("{path}?{}", query.map_err(|cause| Error::new(Code::Invalid, cause))?))
}

fn held_for(wait_ms: u64) -> Duration {
    Duration::from_millis(wait_ms).min(MAX_WAIT)
}

impl Sealed for Client {}

impl Access for Client {
    fn health(&self) -> Result<()> {
        self.get::<Health>("/health").map(drop)
    }

    fn topics(&self) -> Result<Vec<TopicInfo>> {
        Ok(self.get::<Topics>("/v1/topics")?.topics)
    }

    fn topic(&self, topic: &str) -> Result<TopicInfo> {
        self.get(&topic_path(topic, "")?)
    }

    fn topic_or_create(&self, topic: &str, settings: &TopicSettings) -> Result<TopicInfo> {
        match self.call(Method::PUT, &topic_path(topic, "")?, Some(settings), Duration::ZERO) {
            Err(error) if error.code() == Code::Conflict => self.topic(topic),
            created => created,
        }
    }

    fn change_topic(&self, topic: &str, settings: &TopicSettings) -> Result<TopicInfo> {
        self.call(Method::PATCH, &topic_path(topic, "")?, Some(settings), Duration::ZERO)
    }

    fn delete_topic(&self, topic: &str) -> Result<()> {
        self.delete(&topic_path(topic, "")?)
    }

    fn truncate(&self, topic: &str, queue: QueueId, request: &Truncate) -> Result<Truncated> {
        // It waits for any compaction of the topic that is under way.
        let path = topic_path(topic, &format!("/queues/{queue}/truncate"))?;
        self.call(Method::POST, &path, Some(request), LONGEST_REWRITE)
    }

    fn compact(&self, topic: &str) -> Result<Compacted> {
        self.call(Method::POST, &topic_path(topic, "/compact")?, NO_BODY, LONGEST_REWRITE)
    }

    fn stats(&self) -> Result<Vec<TopicStats>> {
        Ok(self.get::<Stats>("/v1/stats")?.topics)
    }

    fn topic_stats(&self, topic: &str) -> Result<TopicStats> {
        self.get(&topic_path(topic, "/stats")?)
    }

    /// A batch that cannot go as a whole goes in parts, unless it is atomic.
    fn send(&self, topic: &str, batch: &SendBatch) -> Result<Vec<Receipt>> {
        match self.send_at_once(topic, batch) {
            Err(error)
                if matches!(error.code(), Code::TooLarge | Code::ContainsNul)
                    && error.receipts().is_empty()
                    && batch.messages.len() > 1
                    && !batch.atomic =>
            {
                let (first, second) = batch.messages.split_at(batch.messages.len() / 2);
                let send = |half: &[_], skipped| {
                    let marks = batch.marks.as_ref().map(|marks| marks.after(skipped));
                    self.send(topic, &SendBatch { messages: half.into(), marks, ..*batch })
                };
                let is_resent = batch.marks.as_ref().is_some_and(|one| one.resent_since.is_some());
                let receipts =
                    send(first, 0).map_err(|error| match is_resent && !error.is_outage() {
                        // Nobody has looked for the second half, which an earlier attempt may have stored.
                        true => {
                            Error::new(Code::OutcomeUnknown, &error).after(error.receipts().into())
                        }
                        false => error,
                    })?;
                match send(second, first.len()) {
                    Ok(more) => Ok([receipts, more].concat()),
                    Err(error) => Err(error.after(receipts)),
                }
            }
            sent => sent,
        }
    }

    fn send_transaction(&self, transaction: &SendTransaction) -> Result<Vec<Receipt>> {
        check_transaction(transaction)?;
        let Receipts { receipts } =
            self.call(Method::POST, TRANSACTIONS, Some(transaction), MAX_WAIT)?;
        self.expect_receipts(receipts, transaction.message_count())
    }

    fn sync(&self, topic: &str) -> Result<()> {
        self.call(Method::POST, &topic_path(topic, "/sync")?, NO_BODY, Duration::ZERO)
    }

    fn queues(&self, topic: &str, growth: &Growth) -> Result<Vec<QueueStats>> {
        let path = with_query(&topic_path(topic, "/queues")?, growth)?;
        let wait = held_for(growth.wait_ms.unwrap_or(0));
        Ok(self.call::<Queues>(Method::GET, &path, NO_BODY, wait)?.queues)
    }

    fn read(&self, topic: &str, queue: QueueId, query: &ReadQuery) -> Result<Page> {
        self.get(&with_query(&topic_path(topic, &format!("/queues/{queue}/messages"))?, query)?)
    }

    fn message(&self, topic: &str, id: MessageId) -> Result<Stored> {
        self.get(&topic_path(topic, &format!("/messages/{id}"))?)
    }

    fn receive(&self, topic: &str, group: &str, request: &Receive) -> Result<Received> {
        let path = group_path(topic, group, "/receive")?;
        self.call(Method::POST, &path, Some(request), held_for(request.wait_ms))
    }

    fn ack_and_send(
        &self,
        topic: &str,
        group: &str,
        leases: &[LeaseToken],
        sends: &[Forward],
    ) -> Result<Answered> {
        sends.iter().try_for_each(|forward| check_messages(&forward.messages))?;
        let ack = Ack { leases: leases.into(), sends: sends.into() };
        self.post(&group_path(topic, group, "/ack")?, &ack)
    }

    fn fail(&self, topic: &str, group: &str, fail: &Fail) -> Result<Answered> {
        self.post(&group_path(topic, group, "/fail")?, fail)
    }

    fn extend(
        &self,
        topic: &str,
        group: &str,
        leases: &[LeaseToken],
        time: Duration,
    ) -> Result<Answered> {
        let body = encode(Some(&Extend { leases: leases.into(), lease_ms: millis(time) }))?;
        // The caller must have time to ask again before the leases end.
        let timeout = (time / 2).max(LEAST_TIME_TO_EXTEND).min(self.0.options.timeout);
        let path = group_path(topic, group, "/extend")?;
        self.call_by(Method::POST, &path, body, Instant::now() + timeout)
    }

    fn group_stats(&self, topic: &str, group: &str) -> Result<GroupStats> {
        self.get(&group_path(topic, group, "")?)
    }

    fn live(&self, topic: &str, group: &str) -> Result<Live> {
        self.get(&group_path(topic, group, "/live")?)
    }

    fn override_settings(&self, topic: &str, group: &str, settings: &GroupSettings) -> Result<()> {
        self.call(
            Method::PUT,
            &group_path(topic, group, "/settings")?,
            Some(settings),
            Duration::ZERO,
        )
    }

    fn seek(&self, topic: &str, group: &str, to: Position) -> Result<GroupStats> {
        self.post(&group_path(topic, group, "/seek")?, &Seek { to })
    }

    fn delete_group(&self, topic: &str, group: &str) -> Result<()> {
        self.delete(&group_path(topic, group, "")?)
    }

    fn dead_letters(&self, topic: &str, group: &str, query: &LetterQuery) -> Result<LetterPage> {
        self.get(&with_query(&group_path(topic, group, "/dead")?, query)?)
    }

    fn redrive(&self, topic: &str, group: &str, filter: &LetterFilter) -> Result<Changed> {
        self.post(&group_path(topic, group, "/dead/redrive")?, filter)
    }

    fn purge(&self, topic: &str, group: &str, filter: &LetterFilter) -> Result<Changed> {
        self.post(&group_path(topic, group, "/dead/purge")?, filter)
    }
}
