//! One user of a group at a time.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::progress::Progress;
use super::store::Store;
use crate::types::{Error, Position, Result, check_group_name, check_topic_name};

/// Claims are kept for the whole process, since a handler that hangs can outlive its store being
/// closed and opened again.
static CLAIMED: Mutex<BTreeSet<Claimed>> = Mutex::new(BTreeSet::new());

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Claimed {
    store: PathBuf,
    topic: String,
    group: String,
}

#[derive(Debug)]
struct Held(Claimed);

impl Drop for Held {
    fn drop(&mut self) {
        CLAIMED.lock().remove(&self.0);
    }
}

/// The sole right, in this process, to record one group's progress. It lasts until this, its
/// clones and every [`Progress`] from it are dropped.
#[derive(Debug, Clone)]
pub struct GroupClaim {
    store: Store,
    held: Arc<Held>,
}

impl GroupClaim {
    pub(super) fn new(store: &Store, topic: &str, group: &str) -> Result<Self> {
        check_topic_name(topic)?;
        check_group_name(group)?;
        let claimed =
            Claimed { store: store.path().to_owned(), topic: topic.into(), group: group.into() };
        if !CLAIMED.lock().insert(claimed.clone()) {
            return Err(Error::GroupInUse { topic: claimed.topic, group: claimed.group });
        }
        Ok(Self { store: store.clone(), held: Arc::new(Held(claimed)) })
    }

    /// Refuses a topic that has a claimed group.
    pub(super) fn check_none(store: &Store, topic: &str) -> Result<()> {
        match CLAIMED.lock().iter().find(|it| it.store == store.path() && it.topic == topic) {
            Some(it) => Err(Error::GroupInUse { topic: topic.into(), group: it.group.clone() }),
            None => Ok(()),
        }
    }

    /// The group's progress through each queue, recovered if need be. A new group starts at the
    /// oldest message kept.
    pub fn open(&self) -> Result<Vec<Progress>> {
        self.open_at(Position::Earliest)
    }

    /// As [`Self::open`], with a new group starting at `start`.
    pub fn open_at(&self, start: Position) -> Result<Vec<Progress>> {
        let Claimed { topic, group, .. } = &self.held.0;
        let topic = self.store.topic(topic)?;
        let ledgers = topic.maintain(|maintenance| maintenance.ensure_group(group, start))?;
        let queues = topic.queues().iter().cloned().zip(ledgers.iter().cloned());
        Ok(queues.map(|(queue, ledger)| Progress { queue, ledger, claim: self.clone() }).collect())
    }
}
