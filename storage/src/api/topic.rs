//! A topic: a name for a fixed number of queues.

use std::fmt;
use std::sync::Arc;

use super::group::Group;
use super::queue::Queue;
use super::store::Store;
use crate::admin::{Found, find_id, find_key, topic_stats};
use crate::log::LogView;
use crate::reclaim::compact;
use crate::topic::{Maintenance, OpenTopic};
use crate::types::{
    Error, MessageId, Position, QueueId, Result, Stated, TopicOptions, TopicStats, check_group_name,
};

/// A topic of a [`Store`].
#[derive(Clone)]
pub struct Topic {
    pub(super) open: OpenTopic,
    queues: Arc<[Queue]>,
    pub(super) store: Store,
}

impl Topic {
    pub(super) fn new(store: &Store, open: OpenTopic) -> Self {
        let queue = |log: Arc<LogView>| Queue {
            id: log.queue,
            log,
            topic: open.clone(),
            store: store.clone(),
        };
        let queues = open.view().logs.iter().cloned().map(queue).collect();
        Self { open, queues, store: store.clone() }
    }

    /// Runs `act` under the topic's maintenance lock, while the store is open.
    pub(super) fn maintain<T>(&self, act: impl FnOnce(&Maintenance<'_>) -> Result<T>) -> Result<T> {
        self.store.0.while_open(|_| act(&Maintenance::begin(self.open.owned()?)?))
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.open.view().name
    }

    /// Its queues, in order. There is at least one.
    pub fn queues(&self) -> &[Queue] {
        &self.queues
    }

    /// The queue with this number.
    #[inline]
    pub fn queue(&self, id: QueueId) -> Result<&Queue> {
        self.queues.get(id.index()).ok_or_else(|| Error::QueueNotFound {
            topic: self.name().to_owned(),
            detail: format!("it has {}, and so no queue {id}", self.queues.len()),
        })
    }

    /// Its current settings, all of them stated.
    pub fn options(&self) -> TopicOptions {
        TopicOptions { stated: Stated::ALL, ..self.open.options() }
    }

    /// Whether it has been deleted. A new topic of the same name needs a new handle.
    pub fn is_deleted(&self) -> bool {
        self.open.view().is_deleted()
    }

    /// The consumer group of this name, durably created at `start` if need be. The topic then keeps
    /// what the group has not finished, so call this for each group before any of them subscribes.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`], or [`Error::InvalidSetting`] if the cap allows no further group.
    pub fn ensure_group(&self, name: &str, start: Position) -> Result<Group> {
        check_group_name(name)?;
        self.maintain(|maintenance| maintenance.ensure_group(name, start))?;
        Ok(Group { topic: self.clone(), name: name.to_owned() })
    }

    /// A consumer group that exists. Subscribing creates one, as does [`Self::ensure_group`].
    ///
    /// # Errors
    ///
    /// [`Error::GroupNotFound`] if there is none.
    pub fn group(&self, name: &str) -> Result<Group> {
        check_group_name(name)?;
        self.open.view().check_group_is_stored(name)?;
        Ok(Group { topic: self.clone(), name: name.to_owned() })
    }

    /// The stored messages with this key, each with its [`Stage`](crate::Stage) in every group.
    /// They come queue by queue and oldest first, through an index. It reports
    /// [`Error::DamagedRecords`] where one of them may be among those, and goes on.
    pub fn find(&self, key: &str) -> impl Iterator<Item = Result<Found>> + use<> {
        // The search is a handle like any other, and keeps the store open.
        let store = self.store.clone();
        find_key(self.open.view().clone(), key).inspect(move |_| _ = &store)
    }

    /// The message with this id, for as long as its queue has it or it is some group's dead letter.
    ///
    /// # Errors
    ///
    /// [`Error::DamagedRecords`] if it is not found, and may be among those.
    pub fn get(&self, id: MessageId) -> Result<Option<Found>> {
        find_id(self.open.view(), id)
    }

    /// Deletes a group: its progress, its dead letters and its record of losses. Segments that
    /// only it had not finished become subject to retention, if another group is left.
    ///
    /// # Errors
    ///
    /// [`Error::GroupInUse`] while it is subscribed or claimed.
    pub fn delete_group(&self, group: &str) -> Result<()> {
        let _claim = self.store.claim_group(self.name(), group)?;
        self.maintain(|maintenance| maintenance.delete_group(group))
    }

    /// Does now what the store would do in the background: removes what retention lets go, thins
    /// segments to their unfinished messages, and [compresses](TopicOptions::compress) them. That goes
    /// for each queue's last segment too. A segment that cannot be thinned is left as it is.
    pub fn compact(&self) -> Result<()> {
        self.store.0.while_open(|_| compact(self.open.owned()?))
    }

    /// Counts its messages, and each group's progress. This reads the status of every message
    /// from each group's oldest unfinished one on.
    pub fn stats(&self) -> Result<TopicStats> {
        topic_stats(&self.open)
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, options) = (self.name(), self.options());
        f.debug_struct("Topic").field("name", &name).field("options", &options).finish()
    }
}
