//! The groups of an owned topic, and the ledgers of those that have been opened.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::group::Ledger;
use crate::space::Quota;
use crate::types::QueueId;

/// A group's ledgers, by queue.
pub(crate) type Ledgers = Arc<[Arc<Ledger>]>;

pub(crate) struct Groups {
    by_name: Mutex<BTreeMap<String, Option<Ledgers>>>,
    /// It counts the groups, since each takes room for its status.
    quota: Arc<Quota>,
}

impl Groups {
    pub(super) fn new(names: Vec<String>, quota: Arc<Quota>) -> Self {
        quota.set_groups(names.len());
        Self { by_name: Mutex::new(names.into_iter().map(|name| (name, None)).collect()), quota }
    }

    pub fn count(&self) -> usize {
        self.by_name.lock().len()
    }

    /// Returns `None` if there is no such group, and otherwise its ledgers if it is open.
    pub(super) fn get(&self, name: &str) -> Option<Option<Ledgers>> {
        self.by_name.lock().get(name).cloned()
    }

    pub fn are_all_open(&self) -> bool {
        self.by_name.lock().values().all(Option::is_some)
    }

    pub(super) fn unopened(&self) -> Vec<String> {
        let groups = self.by_name.lock();
        groups.iter().filter(|(_, open)| open.is_none()).map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn insert(&self, name: &str, ledgers: Option<Ledgers>) {
        let mut groups = self.by_name.lock();
        groups.insert(name.to_owned(), ledgers);
        self.quota.set_groups(groups.len());
    }

    pub(super) fn remove(&self, name: &str) {
        let mut groups = self.by_name.lock();
        groups.remove(name);
        self.quota.set_groups(groups.len());
    }

    /// The ledgers of the groups that are open.
    pub fn ledgers(&self) -> Vec<Arc<Ledger>> {
        self.by_name.lock().values().flatten().flat_map(|ledgers| ledgers.iter().cloned()).collect()
    }

    pub fn ledgers_for(&self, queue: QueueId) -> Vec<Arc<Ledger>> {
        let groups = self.by_name.lock();
        groups.values().flatten().map(|ledgers| ledgers[queue.index()].clone()).collect()
    }
}
