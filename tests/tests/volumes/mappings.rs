//! Files that the kernel will not map.

use std::fs;

use ferrylog::{Durability, Message, Offset, Store, TopicOptions};
use ferrylog_storage::Status;
use ferrylog_tests::child::has_passed_alone;
use ferrylog_tests::{TOPIC, texts};

use crate::mount::Mount;

#[test]
#[ignore = "needs root and bindfs"]
fn a_file_system_that_refuses_mappings_is_used_by_system_calls() {
    let backing = tempfile::tempdir().unwrap();
    let mount = Mount::fuse(backing.path(), "direct_io");
    for sent in 0..2 {
        let store = Store::open(mount.path()).unwrap();
        let queue = store.ensure_topic(TOPIC, TopicOptions::new()).unwrap().queues()[0].clone();
        assert_eq!(texts(&queue).len() as u64, sent);
        queue.append(Message::new("m")).unwrap();
        let progress = store.claim_group(TOPIC, "g").unwrap().open().unwrap().remove(0);
        progress.set_status(Offset(sent), Status::Done).unwrap();
        assert_eq!(progress.floor(), queue.end());
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        assert!(!maps.contains(mount.path().to_str().unwrap()));
        store.close().unwrap();
    }
}

#[test]
#[ignore = "needs root, for a file system in memory"]
fn stores_with_4096_queues_and_15_groups_leave_the_process_half_of_its_mappings() {
    // The stores of other tests would find no mappings left.
    if has_passed_alone(&[]) {
        return;
    }
    let memory = Mount::tmpfs(2 << 30);
    let stores = ["a", "b"].map(|name| Store::open(memory.path().join(name)).unwrap());
    let mut in_use = Vec::new();
    for store in &stores {
        let options = TopicOptions::new().queues(2048).durability(Durability::Interval);
        for queue in store.ensure_topic(TOPIC, options).unwrap().queues() {
            queue.append_batch(&[Message::new("one"), Message::new("two")]).unwrap();
        }
        for group in 0..15 {
            for progress in store.claim_group(TOPIC, &group.to_string()).unwrap().open().unwrap() {
                progress.set_status(Offset(0), Status::Done).unwrap();
                in_use.push(progress);
            }
        }
    }

    let limit = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let taken = maps.matches(memory.path().to_str().unwrap()).count();
    assert!(taken <= limit.trim().parse::<usize>().unwrap() / 2, "{taken} mappings");
    for store in stores {
        store.close().unwrap();
        let stats = crate::backlog::read_only(store.path()).topic(TOPIC).unwrap().stats().unwrap();
        assert_eq!(Vec::from_iter(stats.groups.iter().map(|group| group.pending)), [2048; 15]);
    }
}
