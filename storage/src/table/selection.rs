//! Naming some messages by key or by id, which unlike a closure lets a table find them.

use std::collections::HashSet;

use crate::format::Record;
use crate::types::MessageId;

/// Some dead letters, chosen by key or by id. They are found without reading the others.
///
/// ```
/// # use ferrylog_storage::{Position, Selection, Store, TopicOptions};
/// # let dir = tempfile::tempdir()?;
/// # let topic = Store::open(dir.path())?.ensure_topic("orders", TopicOptions::new())?;
/// let billing = topic.ensure_group("billing", Position::Earliest)?;
/// billing.redrive_selected(&Selection::keys(["order-17"]))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct Selection {
    pub(super) keys: Option<HashSet<String>>,
    pub(super) ids: Option<HashSet<MessageId>>,
}

impl Selection {
    /// Every one.
    pub const ALL: Self = Self { keys: None, ids: None };

    /// Those with one of these keys. `""` stands for no key, and finding those reads them all.
    pub fn keys(keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { keys: Some(keys.into_iter().map(Into::into).collect()), ids: None }
    }

    /// Those with one of these ids.
    pub fn ids(ids: impl IntoIterator<Item = MessageId>) -> Self {
        Self::ALL.and_ids(ids)
    }

    /// Those that also have one of these ids.
    #[must_use]
    pub fn and_ids(self, ids: impl IntoIterator<Item = MessageId>) -> Self {
        let is_kept = |id: &MessageId| self.ids.as_ref().is_none_or(|ids| ids.contains(id));
        Self { ids: Some(ids.into_iter().filter(is_kept).collect()), keys: self.keys }
    }

    /// Whether this message is among them.
    #[inline]
    pub fn matches(&self, record: &Record) -> bool {
        self.keys.as_ref().is_none_or(|keys| keys.contains(record.key().unwrap_or("")))
            && self.ids.as_ref().is_none_or(|ids| ids.contains(&record.id()))
    }
}
