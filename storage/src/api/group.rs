//! What an operator does to a group: look at it, move it, and deal with its dead letters.

use std::fmt;

use super::topic::Topic;
use crate::admin::group_stats;
use crate::format::DeadLetter;
use crate::group::{or_error, purge, redrive};
use crate::table::Selection;
use crate::topic::{Ledgers, Maintenance};
use crate::types::{GroupStats, Offset, Position, QueueId, Result, SyncMode};

/// A consumer group of a [`Topic`]. All but [`Self::seek`] work while it is subscribed.
///
/// ```
/// # use ferrylog_storage::{Position, Selection, Store, TopicOptions};
/// # let dir = tempfile::tempdir()?;
/// # let topic = Store::open(dir.path())?.ensure_topic("orders", TopicOptions::new())?;
/// let billing = topic.ensure_group("billing", Position::Earliest)?;
/// for letter in billing.dead_letters() {
///     println!("{}", letter?.verdict.reason);
/// }
/// billing.redrive_selected(&Selection::keys(["order-17"]))?;
/// billing.purge(|letter| letter.verdict.reason.contains("expired"))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Group {
    pub(super) topic: Topic,
    pub(super) name: String,
}

impl Group {
    /// The group's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Counts its messages, as [`Topic::stats`] does for every group.
    pub fn stats(&self) -> Result<GroupStats> {
        group_stats(self.topic.open.view(), &self.name)
    }

    /// Its dead letters, queue by queue: any that there is no room to copy, and then the others,
    /// oldest first. This changes nothing, and works on a store that is open read-only. After
    /// [`Error::DamagedRecords`](crate::Error::DamagedRecords) it goes on with the next letter.
    pub fn dead_letters(&self) -> impl Iterator<Item = Result<DeadLetter>> + use<> {
        self.selected_dead_letters(&Selection::ALL)
    }

    /// As [`Self::dead_letters`], for some keys or ids. It does not read the other letters.
    pub fn selected_dead_letters(
        &self,
        selection: &Selection,
    ) -> impl Iterator<Item = Result<DeadLetter>> + use<> {
        let (group, selection) = (self.clone(), selection.clone());
        let queues = (0..self.topic.queues().len() as u32).map(QueueId);
        let letters = queues.flat_map(move |queue| group.letters_in(queue, None, &selection));
        or_error(self.topic.open.view().check_group_is_stored(&self.name).map(|()| letters))
    }

    pub(super) fn letters_in(
        &self,
        queue: QueueId,
        from: Option<Offset>,
        selection: &Selection,
    ) -> impl Iterator<Item = Result<DeadLetter>> + use<> {
        let topic = self.topic.open.view();
        let found = topic.check_group_is_stored(self.name()).and_then(|()| self.topic.queue(queue));
        or_error(found.map(|_| topic.ledger(self.name(), queue).dead_letters(from, selection)))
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
    pub fn redrive(&self, pick: impl FnMut(&DeadLetter) -> bool) -> Result<u64> {
        self.redrive_among(&Selection::ALL, pick)
    }

    /// As [`Self::redrive`], for some keys or ids. It does not read the other letters.
    pub fn redrive_selected(&self, selection: &Selection) -> Result<u64> {
        self.redrive_among(selection, |_| true)
    }

    fn redrive_among(
        &self,
        selection: &Selection,
        mut pick: impl FnMut(&DeadLetter) -> bool,
    ) -> Result<u64> {
        let (ledgers, mut copied_all) = (self.ledgers()?, Ok(()));
        for (ledger, queue) in ledgers.iter().zip(self.topic.queues()) {
            let copy = || ledger.copy_uncopied(Offset::ALL.end, SyncMode::Deferred);
            if let Err(error) = queue.with_room(copy) {
                let mut is_picked = false;
                ledger.inspect_uncopied(Offset::ALL.end, |letter| {
                    is_picked |= selection.matches(&letter.record) && pick(letter);
                })?;
                copied_all = copied_all.and(if is_picked { Err(error) } else { Ok(()) });
            }
        }
        let redriven = redrive(&ledgers, selection, pick)?;
        copied_all.map(|()| redriven)
    }

    /// Removes the dead letters that `pick` chooses, and lets the messages that they held back go
    /// on. Returns how many, once that is durable.
    pub fn purge(&self, pick: impl FnMut(&DeadLetter) -> bool) -> Result<u64> {
        purge(&self.ledgers()?, &Selection::ALL, pick)
    }

    /// As [`Self::purge`], for some keys or ids. It does not read the other letters.
    pub fn purge_selected(&self, selection: &Selection) -> Result<u64> {
        purge(&self.ledgers()?, selection, |_| true)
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
    /// if it would pass a dead letter that there is no room to copy: make room, or purge it first.
    pub fn seek(&self, position: Position) -> Result<()> {
        let _claim = self.topic.store.claim_group(self.topic.name(), &self.name)?;
        let topic = self.topic.open.owned()?;
        let seek = || Maintenance::begin(topic)?.seek_group(&self.name, position);
        // Any queue makes room in the whole topic.
        self.topic.queues()[0].with_room(seek)
    }

    fn ledgers(&self) -> Result<Ledgers> {
        self.topic.maintain(|maintenance| maintenance.open_group(&self.name))
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topic = self.topic.name();
        f.debug_struct("Group").field("topic", &topic).field("name", &self.name).finish()
    }
}
