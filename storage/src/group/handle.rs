//! What an operator does to a group: look at it, move it, and deal with its dead letters.

use std::fmt;
use std::sync::Arc;

use super::view::or_error;
use super::{DeadLetter, Ledger};
use crate::log::Manner;
use crate::{GroupStats, Offset, Position, QueueId, Result, Topic};

/// A consumer group of a [`Topic`]. All but [`Self::seek`] work while it is subscribed.
///
/// ```
/// # use ferrylog_storage::{Position, Store, TopicOptions};
/// # let dir = tempfile::tempdir()?;
/// # let topic = Store::open(dir.path())?.ensure_topic("orders", TopicOptions::new())?;
/// let billing = topic.ensure_group("billing", Position::Earliest)?;
/// for letter in billing.dead_letters() {
///     println!("{}", letter?.verdict.reason);
/// }
/// billing.redrive(|letter| letter.record.key() == Some("order-17"))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Group {
    topic: Topic,
    name: String,
}

impl Group {
    pub(crate) fn new(topic: Topic, name: String) -> Self {
        Self { topic, name }
    }

    /// The group's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Counts its messages, as [`Topic::stats`] does for every group.
    pub fn stats(&self) -> Result<GroupStats> {
        self.topic.state.check_group_is_stored(&self.name)?;
        self.topic.state.stats_of(&self.name)
    }

    /// Its dead letters, queue by queue: any that there is no room to copy, and then the others,
    /// oldest first. This changes nothing, and works on a store that is open read-only. After
    /// [`Error::DamagedRecords`](crate::Error::DamagedRecords) it goes on with the next letter.
    pub fn dead_letters(&self) -> impl Iterator<Item = Result<DeadLetter>> + use<> {
        let (group, queues) = (self.clone(), 0..self.topic.queues().len() as u32);
        let letters = queues.flat_map(move |queue| group.dead_letters_in(QueueId(queue), None));
        or_error(self.topic.state.check_group_is_stored(&self.name).map(|()| letters))
    }

    /// Those of one queue: all, or only the ones whose [copy](DeadLetter::copy) is at `from` or
    /// later. So a long list can be read in parts.
    #[doc(hidden)]
    pub fn dead_letters_in(
        &self,
        queue: QueueId,
        from: Option<Offset>,
    ) -> impl Iterator<Item = Result<DeadLetter>> + use<> {
        let Self { topic, name } = self;
        let queue = topic.state.check_group_is_stored(name).and_then(|()| topic.queue(queue));
        or_error(queue.map(|queue| topic.view(&queue.log, name).dead_letters(from)))
    }

    /// Has the dead letters that `pick` chooses delivered again, to this group alone, under their
    /// original ids and with their attempts afresh. Returns how many, once that is durable.
    ///
    /// A letter that holds its key is delivered first, and holds it until it is finished. Any other
    /// takes its turn among the key's messages.
    ///
    /// # Errors
    ///
    /// [`Error::TopicFull`](crate::Error::TopicFull) or [`Error::DiskFull`](crate::Error::DiskFull)
    /// if there is still no room to copy a letter that is picked. The others have been redriven.
    pub fn redrive(&self, mut pick: impl FnMut(&DeadLetter) -> bool) -> Result<u64> {
        let (mut redriven, mut copied_all) = (0, Ok(()));
        for (ledger, queue) in self.ledgers()?.iter().zip(self.topic.queues()) {
            let copied =
                queue.with_room(|| ledger.bury_condemned(Offset(u64::MAX), Manner::Deferred));
            if copied.is_err() && ledger.picks_uncopied(&mut pick)? {
                copied_all = copied_all.and(copied);
            }
            redriven += ledger.redrive(&mut pick)?;
        }
        copied_all.map(|()| redriven)
    }

    /// Removes the dead letters that `pick` chooses, and lets the messages that they held back go
    /// on. Returns how many, once that is durable.
    pub fn purge(&self, mut pick: impl FnMut(&DeadLetter) -> bool) -> Result<u64> {
        self.ledgers()?.iter().map(|ledger| ledger.purge(&mut pick)).sum()
    }

    /// Moves the group: every message before `position` is finished, and every other is new to it.
    ///
    /// A dead letter whose message is now to be delivered again is removed. The others stand. A
    /// crash can leave the group part of the way there: seek again.
    ///
    /// # Errors
    ///
    /// [`Error::GroupInUse`](crate::Error::GroupInUse) while it is subscribed.
    /// [`Error::TopicFull`](crate::Error::TopicFull) or [`Error::DiskFull`](crate::Error::DiskFull)
    /// if it would pass a dead letter that there is no room to copy: make room, or purge that
    /// first.
    pub fn seek(&self, position: Position) -> Result<()> {
        let Topic { store, state, .. } = &self.topic;
        let _claim = store.claim_group(&state.name, &self.name)?;
        // Any queue makes room in the whole topic.
        self.topic.queues()[0].with_room(|| state.seek_group(&self.name, position))
    }

    fn ledgers(&self) -> Result<Vec<Arc<Ledger>>> {
        self.topic.store.while_open(|| self.topic.state.open_existing_group(&self.name))
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("topic", &self.topic.name())
            .field("name", &self.name)
            .finish()
    }
}
