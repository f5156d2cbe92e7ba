//! A topic: a name for a fixed number of queues.

mod backup;
mod condemned;
mod directory;
mod full;
mod giving_way;
mod groups;
mod lookup;
mod position;
mod retention;
mod settings;
mod stamps;
mod state;
mod stats;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::stated::Stated;
use crate::{Error, Group, Queue, QueueId, Result, Store, TopicOptions, check_group_name};
pub(crate) use backup::TopicCopy;
pub(crate) use directory::{STAGING_DIR, TopicDir};
pub(crate) use giving_way::GivingWay;
pub use lookup::{Found, Stage};
pub use position::Position;
pub use stamps::Stamps;
pub(crate) use state::TopicState;
pub use stats::{GroupStats, QueueStats, TopicStats};

/// A topic of a [`Store`].
#[derive(Clone)]
pub struct Topic {
    pub(crate) state: Arc<TopicState>,
    queues: Arc<[Queue]>,
    pub(crate) store: Store,
}

impl Topic {
    pub(crate) fn new(store: &Store, state: &Arc<TopicState>) -> Self {
        let ids = (0..state.logs.len() as u32).map(QueueId);
        Self {
            state: state.clone(),
            store: store.clone(),
            queues: ids.map(|id| Queue::new(store, state, id)).collect(),
        }
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.state.name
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
        TopicOptions { stated: Stated::ALL, ..self.state.options() }
    }

    /// Gives it the settings that `change` makes of the current ones, with no other change between.
    /// `change` runs under the topic's lock, and so must not use the store.
    #[doc(hidden)]
    pub fn change_options(
        &self,
        change: impl FnOnce(TopicOptions) -> Result<TopicOptions>,
    ) -> Result<()> {
        self.store.while_open(|| self.state.configure(change))
    }

    /// Whether it has been deleted. A new topic of the same name needs a new handle.
    pub fn is_deleted(&self) -> bool {
        self.state.is_deleted.load(Ordering::Relaxed)
    }

    /// As [`Queue::sync`] for each of these queues, many at once. The results are in the same
    /// order.
    #[doc(hidden)]
    pub fn sync_each(&self, queues: &[QueueId]) -> Vec<Result<()>> {
        let sync = |id: &QueueId| self.queue(*id).and_then(Queue::sync);
        self.state.context.parallel.map(queues, sync)
    }

    /// The consumer group of this name, durably created at `start` if there is none. From then on
    /// the topic keeps what the group has not finished, so call this for each group before any of
    /// them subscribes.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`], or [`Error::InvalidSetting`] if the topic's cap is too small for
    /// another group.
    pub fn ensure_group(&self, name: &str, start: Position) -> Result<Group> {
        check_group_name(name)?;
        self.store.while_open(|| self.state.open_group(name, start))?;
        Ok(Group::new(self.clone(), name.to_owned()))
    }

    /// A consumer group that exists. Subscribing creates one, as does [`Self::ensure_group`].
    ///
    /// # Errors
    ///
    /// [`Error::GroupNotFound`] if there is none.
    pub fn group(&self, name: &str) -> Result<Group> {
        check_group_name(name)?;
        self.state.check_group_is_stored(name)?;
        Ok(Group::new(self.clone(), name.to_owned()))
    }

    /// The stored messages that have this key, each with its [`Stage`] in every group. Keys have no
    /// index, so this reads the whole topic. After
    /// [`Error::DamagedRecords`] it goes on with the next message.
    pub fn find(&self, key: &str) -> impl Iterator<Item = Result<Found>> + use<> {
        self.clone().search(key.to_owned())
    }

    /// Deletes a group: its progress, its dead letters and its record of losses. Segments that
    /// only it had not finished become subject to retention, if another group is left.
    ///
    /// # Errors
    ///
    /// [`Error::GroupInUse`] while it is subscribed or claimed.
    pub fn delete_group(&self, group: &str) -> Result<()> {
        let _claim = self.store.claim_group(self.name(), group)?;
        self.state.delete_group(group)
    }

    /// Counts its messages, and each group's progress. This reads the status of every message
    /// from each group's oldest unfinished one on.
    pub fn stats(&self) -> Result<TopicStats> {
        self.state.check_open()?;
        self.state.stats()
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topic")
            .field("name", &self.name())
            .field("options", &self.options())
            .finish()
    }
}
