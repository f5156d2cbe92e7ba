//! A store on a file system that says it is on another machine.

use std::fs;

use ferrylog::{Error, Message, Store, StoreOptions, TopicOptions};
use ferrylog_tests::{TOPIC, texts};

use crate::mount::Mount;

#[test]
#[ignore = "needs root and bindfs"]
fn a_network_file_system_is_refused_by_name_unless_it_is_allowed() {
    for name in ["nfs", "cifs", "sshfs"] {
        let backing = tempfile::tempdir().unwrap();
        let mount = Mount::fuse(backing.path(), &format!("subtype={name}"));
        let path = mount.path().join("new/store");
        let refusal = Store::open(&path).unwrap_err();
        assert!(refusal.to_string().contains(name), "{refusal}");
        assert!(matches!(refusal, Error::NetworkFileSystem { .. }));
        assert_eq!(fs::read_dir(backing.path()).unwrap().count(), 0);

        let store = StoreOptions::new().allow_network_fs(true).open(&path).unwrap();
        let topic = store.ensure_topic(TOPIC, TopicOptions::new()).unwrap();
        topic.queues()[0].append(Message::new("sent")).unwrap();
        store.close().unwrap();
        assert!(matches!(StoreOptions::new().repair(&path), Err(Error::NetworkFileSystem { .. })));
    }
}

#[test]
#[ignore = "needs root and bindfs"]
fn a_backup_can_be_written_and_read_on_a_network_file_system() {
    let (local, backing) = (ferrylog_tests::Fixture::default(), tempfile::tempdir().unwrap());
    let mount = Mount::fuse(backing.path(), "subtype=nfs");
    local.send(["sent"]);
    local.store.backup(mount.path()).unwrap();
    assert_eq!(StoreOptions::new().verify(mount.path()).unwrap().damage, []);
    let copy = StoreOptions::new().read_only(true).open(mount.path()).unwrap();
    assert_eq!(texts(&copy.topic(TOPIC).unwrap().queues()[0]), ["sent"]);
}

#[test]
#[ignore = "needs root and bindfs"]
fn a_local_file_system_in_user_space_is_not_refused() {
    let backing = tempfile::tempdir().unwrap();
    let mount = Mount::fuse(backing.path(), "subtype=bindfs");
    Store::open(mount.path()).unwrap().close().unwrap();
}
