//! Work that makes a store create every kind of file that it has.

use std::path::Path;

use ferrylog::{Durability, Message, Offset, Store, StoreOptions, TopicOptions};
use ferrylog_storage::Verdict;

use crate::{SMALL_SEGMENT, files, read_all};

/// Creates the topic `name` in the store at `dir`, with segments, indexes, a group and a dead
/// letter. Then damages it and repairs it, which sets bytes aside.
pub fn create_every_kind_of_file(dir: &Path, name: &str) {
    let store = Store::open(dir).unwrap();
    let options = TopicOptions::new().durability(Durability::Interval).segment_bytes(SMALL_SEGMENT);
    let queue = store.ensure_topic(name, options).unwrap().queues()[0].clone();
    for _ in 0..20 {
        queue.append(Message::new(&[7; 10_000])).unwrap();
    }
    let progress = store.claim_group(name, "g").unwrap().open().unwrap().remove(0);
    progress.bury(&read_all(&queue)[1], &Verdict::new(1, "failed")).unwrap();
    assert_eq!(progress.floor(), Offset(0));
    store.close().unwrap();

    let segments = files::segments(&dir.join("topics").join(name).join("queues"));
    files::edit(&segments[1], |bytes| bytes[5000] ^= 1);
    assert!(StoreOptions::new().repair(dir).unwrap().set_aside.is_some());
}
