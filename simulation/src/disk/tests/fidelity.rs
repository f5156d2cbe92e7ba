//! The simulated disk answers as the real one does, and the same way every time.

use std::time::{Instant, SystemTime};

use ferrylog_storage::seams::{os_disk, step_background};
use ferrylog_storage::{Clock, Durability, Error, Message, Offset, Result, TopicOptions};

use super::*;

fn answers(disk: &dyn Disk, root: &Path) -> Vec<String> {
    let at = |name: &str| root.join(name);
    let show = |result: Result<()>| match result {
        Err(Error::Io { action, cause, .. }) => format!("{action}: {}", cause.kind()),
        other => format!("{other:?}"),
    };
    ["d", "e"].into_iter().for_each(|dir| disk.create_dir(&at(dir)).unwrap());
    let file = disk.create(&at("d/f")).unwrap();
    let results = [
        disk.create_dir(&at("d")),
        disk.create_dir(&at("d/f")),
        disk.create_dir(&at("none/d")),
        disk.list(&at("d/f")).map(drop),
        disk.list(&at("none")).map(drop),
        disk.size(&at("d/f/g")).map(drop),
        disk.available(&at("none")).map(drop),
        disk.create(&at("d")).map(drop),
        disk.open(&at("none"), Access::Read).map(drop),
        disk.lock(&at("none/lock")).map(drop),
        disk.canonical(&at("none")).map(drop),
        disk.sync_dir(&at("none")),
        disk.remove(&at("none")),
        disk.remove(&at("none/f")),
        disk.rename_dir(&at("none"), &at("other")),
        disk.rename_dir(&at("d"), &at("d/inner")),
        disk.rename_dir(&at("e"), &at("d/f")),
        file.rename(&at("e")),
        disk.rename_dir(&at("d"), &at("e")),
    ];
    results.map(show).into()
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "other systems report other errors")]
fn errors_are_those_of_the_real_disk() {
    let dir = tempfile::tempdir().unwrap();
    let simulated = answers(&SimulatedDisk::new(0).process(), path("/"));
    assert_eq!(simulated, answers(&os_disk(), dir.path()));
}

/// Returns every file's bytes after some rounds of work, each ended by a power cut.
fn history(disk: &SimulatedDisk) -> Vec<Vec<u8>> {
    for _ in 0..3 {
        let store = disk.options().clock(Arc::new(Stopped)).open("/store").unwrap();
        let topic = store
            .ensure_topic(
                "t",
                TopicOptions::new().durability(Durability::Interval).segment_bytes(64 << 10),
            )
            .unwrap();
        for index in 0..60 {
            topic.queues()[0].append(Message::new(&[index; 2000])).unwrap();
            if index == 30 {
                step_background(&store);
            }
        }
        topic.queues()[0].reader(Offset(0)).read().unwrap().unwrap();
        disk.cut_power();
    }
    assert_eq!(disk.signals(), 0);
    disk.files().iter().map(|(file, _)| disk.read(file).unwrap()).collect()
}

#[derive(Debug)]
struct Stopped;

impl Clock for Stopped {
    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
    }

    fn monotonic(&self) -> Instant {
        Instant::now()
    }
}

#[test]
fn the_same_seed_gives_the_same_bytes() {
    for new in [SimulatedDisk::new, SimulatedDisk::copy_on_write] {
        for seed in 0..10 {
            assert!(history(&new(seed)) == history(&new(seed)));
            assert!(history(&new(seed)) != history(&new(seed + 1)));
        }
    }
}

#[test]
fn a_snapshot_has_the_same_future_and_its_own_state() {
    assert_outcomes(&["aa", "ab", "ba", "bb"], |disk| {
        file_of(disk, "aa").write(0, &sectors("bb")).unwrap();
        let copy = disk.snapshot();
        copy.cut_power();
        assert_eq!(letters(disk, "/f"), "bb");
        disk.cut_power();
        assert_eq!(letters(disk, "/f"), letters(&copy, "/f"));
        letters(&copy, "/f")
    });
}

#[test]
fn a_listing_comes_in_any_order() {
    assert_outcomes(&["ab", "ba"], |disk| {
        ["/a", "/b"].into_iter().for_each(|file| disk.write(file, b""));
        disk.process().list(path("/")).unwrap().concat()
    });
}
