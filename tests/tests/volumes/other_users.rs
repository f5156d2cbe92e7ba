//! Root works on the store of a service that runs as another user.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use ferrylog::{Message, Store, StoreOptions, TopicOptions};
use ferrylog_tests::child::{Child, has_passed_alone};
use ferrylog_tests::{SMALL_SEGMENT, TOPIC, create_every_kind_of_file, files};
use rustix::process::{
    DumpableBehavior, Signal, dumpable_behavior, parent_process_death_signal,
    set_parent_process_death_signal,
};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use rustix::thread::{Gid, Uid, set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use tempfile::TempDir;

use crate::system::retry;

pub const SERVICE: u32 = 61_001;
const READERS: u32 = 61_002;

fn as_the_service(work: impl FnOnce() + Send) {
    as_user(SERVICE, work);
}

/// On Linux each thread has a user of its own, which the threads that it starts inherit.
pub fn as_user(id: u32, work: impl FnOnce() + Send) {
    let (user, group) = (Uid::from_raw(id), Gid::from_raw(id));
    thread::scope(|scope| {
        scope.spawn(|| {
            set_thread_groups(&[Gid::from_raw(READERS)]).unwrap();
            set_thread_res_gid(group, group, group).unwrap();
            set_thread_res_uid(user, user, user).unwrap();
            work();
        });
    });
}

pub fn store_of_the_service() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    chown(dir.path(), Some(SERVICE), Some(SERVICE)).unwrap();
    as_the_service(|| {
        let options = TopicOptions::new().queues(4).segment_bytes(SMALL_SEGMENT);
        Store::open(dir.path()).unwrap().ensure_topic(TOPIC, options).unwrap();
    });
    dir
}

#[track_caller]
fn assert_all_belongs_to(dir: &Path, user: u32, group: u32) {
    let mut others = files::tree(dir);
    others.retain(|path| path.metadata().is_ok_and(|it| (it.uid(), it.gid()) != (user, group)));
    assert_eq!(others, [] as [PathBuf; 0]);
}

fn use_every_topic(dir: &Path) {
    let store = Store::open(dir).unwrap();
    for topic in store.topics().unwrap() {
        topic.queues().iter().for_each(|queue| _ = queue.append(Message::new("more")).unwrap());
        store.claim_group(topic.name(), "g").unwrap().open().unwrap();
    }
    store.close().unwrap();
    assert_eq!(StoreOptions::new().verify(dir).unwrap().damage, []);
}

#[test]
#[ignore = "needs root"]
fn the_service_works_after_root_has_sent_redriven_and_repaired() {
    let dir = store_of_the_service();
    fs::remove_file(dir.path().join("ferrylog-lock")).unwrap();
    create_every_kind_of_file(dir.path(), "t");
    let group = Store::open(dir.path()).unwrap().topic("t").unwrap().group("g").unwrap();
    assert_eq!(group.redrive(|_| true).unwrap(), 1);
    drop(group);

    as_the_service(|| use_every_topic(dir.path()));
    assert_all_belongs_to(dir.path(), SERVICE, SERVICE);
}

#[test]
#[ignore = "needs root"]
fn the_service_works_after_root_was_killed_midway() {
    for reports in [1, 3, 10, 30, 300] {
        let dir = store_of_the_service();
        let mut command = Command::new(env!("CARGO_BIN_EXE_crash-child"));
        let child = Child::spawn(command.arg(dir.path()).args(["1", "1000000", "g"]));
        child.wait_for_reports(reports);
        assert!(child.kill().was_killed);

        assert_all_belongs_to(dir.path(), SERVICE, SERVICE);
        as_the_service(|| use_every_topic(dir.path()));
    }
}

#[test]
#[ignore = "needs root"]
fn root_follows_no_link_in_the_store_of_another() {
    let places = [
        ("ferrylog-lock", "secret"),
        ("ferrylog-reserve", "secret"),
        ("ferrylog-spares", ""),
        ("topics/t/settings.tmp", "secret"),
        ("topics/t/queues/0", ""),
        ("topics/t/groups", ""),
    ];
    for (place, target) in places {
        let (dir, roots) = (store_of_the_service(), tempfile::tempdir().unwrap());
        fs::write(roots.path().join("secret"), "root's own").unwrap();
        let (before, link) = (files::contents(roots.path()), dir.path().join(place));
        as_the_service(|| {
            Store::open(dir.path()).unwrap().ensure_topic("t", TopicOptions::new()).unwrap();
            let _ = fs::remove_dir_all(&link).or_else(|_| fs::remove_file(&link));
            symlink(roots.path().join(target), &link).unwrap();
        });

        if let Ok(store) = Store::open(dir.path()) {
            let _ = store.ensure_topic("t", TopicOptions::new().max_body_bytes(99));
            let _ = store.topic("t").and_then(|topic| topic.queues()[0].append(Message::new("m")));
            let _ = store.claim_group("t", "g").unwrap().open();
        }
        assert!(files::contents(roots.path()) == before, "it followed {place}");
        assert_all_belongs_to(roots.path(), 0, 0);
    }
}

#[test]
#[ignore = "needs root"]
fn a_store_in_a_directory_of_roots_is_still_the_services() {
    let dir = tempfile::tempdir().unwrap();
    chown(dir.path(), None, Some(READERS)).unwrap();
    fs::set_permissions(dir.path(), Permissions::from_mode(0o770)).unwrap();
    as_the_service(|| Store::open(dir.path()).unwrap().close().unwrap());
    create_every_kind_of_file(dir.path(), "t");
    as_the_service(|| use_every_topic(dir.path()));
}

#[test]
#[ignore = "needs root"]
fn what_is_new_belongs_to_the_group_that_reads_the_store() {
    let dir = store_of_the_service();
    for path in files::tree(dir.path()) {
        chown(&path, None, Some(READERS)).unwrap();
        let mode = if path.is_dir() { 0o750 } else { 0o640 };
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }
    as_the_service(|| create_every_kind_of_file(dir.path(), "a"));
    create_every_kind_of_file(dir.path(), "b");
    assert_all_belongs_to(dir.path(), SERVICE, READERS);
}

#[test]
#[ignore = "needs root"]
fn root_does_not_lend_the_service_the_group_of_its_directory() {
    let (dir, roots) = (store_of_the_service(), tempfile::tempdir().unwrap());
    // A `chown` that names no group leaves root's on the directory.
    chown(dir.path(), None, Some(0)).unwrap();
    fs::set_permissions(roots.path(), Permissions::from_mode(0o770)).unwrap();
    let link = dir.path().join("topics").join(TOPIC).join("groups");
    fs::remove_dir(&link).unwrap();
    symlink(roots.path(), &link).unwrap();

    let _ = Store::open(dir.path()).and_then(|store| store.claim_group(TOPIC, "g")?.open());
    assert_eq!(fs::read_dir(roots.path()).unwrap().count(), 0);
}

#[test]
#[ignore = "needs root"]
fn root_that_cannot_change_its_user_makes_a_store_of_its_own_but_opens_no_other() {
    let (empty, taken) = (tempfile::tempdir().unwrap(), store_of_the_service());
    chown(empty.path(), Some(SERVICE), Some(SERVICE)).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut sets = capabilities(None).unwrap();
            sets.effective.remove(CapabilitySet::SETUID);
            sets.permitted.remove(CapabilitySet::SETUID);
            set_capabilities(None, sets).unwrap();

            create_every_kind_of_file(empty.path(), "t");
            use_every_topic(empty.path());
            let refusal = Store::open(taken.path()).unwrap_err().to_string();
            assert!(refusal.contains(&format!("run as user {SERVICE}")), "{refusal}");
        });
    });
    assert_all_belongs_to(&empty.path().join("topics"), 0, 0);
    assert_all_belongs_to(taken.path(), SERVICE, SERVICE);
}

#[test]
#[ignore = "needs root"]
fn root_keeps_its_core_dumps_and_the_signal_for_its_parents_death() {
    // The other tests change their users, which turns core dumps off for the whole process.
    if has_passed_alone(&[]) {
        return;
    }
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let dir = tempfile::tempdir().unwrap();
                chown(dir.path(), Some(SERVICE), Some(SERVICE)).unwrap();
                set_parent_process_death_signal(Some(Signal::TERM)).unwrap();
                Store::open(dir.path()).unwrap().close().unwrap();
                assert_eq!(parent_process_death_signal().unwrap(), Some(Signal::TERM));
            });
        }
    });
    // A store's own thread may still be in its last call.
    retry(|| {
        anyhow::ensure!(dumpable_behavior()? == DumpableBehavior::Dumpable, "core dumps are off");
        Ok(())
    });
}
