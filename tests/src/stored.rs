//! Reads back what the child process left in a store.

use std::collections::BTreeMap;
use std::path::Path;

use ferrylog::{MessageId, Offset, StoreOptions};

use crate::workload::Name;
use crate::{TOPIC, read_all};

/// Each queue's messages by offset, checked to be whole, single, and in the order of their keys.
pub fn by_queue(dir: &Path) -> Vec<Vec<(Name, MessageId)>> {
    // Read-only, so that the recovery is left to the next child, who may be killed during it.
    let topic = StoreOptions::new().read_only(true).open(dir).unwrap().topic(TOPIC).unwrap();
    let (mut queues, mut last_of_key) = (Vec::new(), BTreeMap::new());
    for queue in topic.queues() {
        let mut messages = Vec::new();
        for record in read_all(queue) {
            let name = Name::of(&record);
            assert!(
                last_of_key.insert(name.key(), name) < Some(name),
                "{name} is repeated or late"
            );
            assert_eq!(record.offset(), Offset(messages.len() as u64), "a gap before {name}");
            messages.push((name, record.id()));
        }
        queues.push(messages);
    }
    let stored: BTreeMap<Name, MessageId> = queues.iter().flatten().copied().collect();
    for name in stored.keys() {
        assert!(
            name.batch().iter().all(|other| stored.contains_key(other)),
            "{name}'s batch is torn"
        );
    }
    assert_eq!(topic.stats().unwrap().messages, stored.len() as u64);
    queues
}

/// The same messages by name.
pub fn by_name(dir: &Path) -> BTreeMap<Name, MessageId> {
    by_queue(dir).into_iter().flatten().collect()
}
