//! Listing a group's letters, its figures, and finding a key's messages.

use std::time::{Duration, SystemTime};

use ferrylog::{Error, Message, Offset, Position, Stage};
use ferrylog_storage::{Due, Status};
use ferrylog_tests::files::FIRST_POSITION;
use ferrylog_tests::{GROUP, TOPIC, finish};

use crate::rig::{CONDEMNED, KEY, Rig, TRIES, of};

#[test]
fn find_gives_each_message_of_a_key_with_its_stage_in_every_group() {
    let rig = Rig::new();
    rig.send(8, 10);
    rig.queue().append(Message::new("").key("another")).unwrap();
    rig.store.claim_group(TOPIC, "mail").unwrap().open_at(Position::Latest).unwrap();
    rig.bury(0..3);
    rig.group().purge(of(0)).unwrap();
    rig.group().redrive(of(1)).unwrap();
    let retry = Status::Retry(TRIES, Due::after(SystemTime::UNIX_EPOCH, Duration::ZERO));
    for (offset, status) in (3..).zip([CONDEMNED, Status::Done, Status::InFlight(TRIES), retry]) {
        rig.progress().set_status(Offset(offset), status).unwrap();
    }
    use Stage::*;
    let stages = [Done, Waiting, Dead, Dead, Done, InFlight, Retrying { attempts: 3 }, Waiting];
    let expected = stages.map(|stage| vec![(GROUP.to_owned(), stage), ("mail".to_owned(), Done)]);
    for topic in [rig.read_only().topic, rig.topic] {
        assert_eq!(Vec::from_iter(topic.find(KEY).map(|found| found.unwrap().groups)), expected);
        assert_eq!((topic.find("none").count(), topic.find("").count()), (0, 0));
    }
}

#[test]
fn the_figures_give_the_time_of_the_oldest_unfinished_message() {
    let rig = Rig::new();
    rig.send(3, 10);
    finish(&rig.progress(), [0, 2]);
    assert_eq!(rig.group().stats().unwrap().oldest, Some(rig.clock.set(1)));
    rig.bury([1]);
    assert_eq!(rig.group().stats().unwrap().oldest, None);
}

#[test]
fn a_reader_beside_the_owner_sees_the_letters_and_can_change_nothing() {
    let rig = Rig::new();
    rig.send(2, 10);
    rig.bury([0]);
    rig.progress().set_status(Offset(1), CONDEMNED).unwrap();
    let (reader, files) = (rig.read_only(), rig.disk.files());
    let group = reader.group();
    assert_eq!((group.dead_letters().flatten().count(), group.stats().unwrap().dead), (2, 2));
    let changes = [group.redrive(|_| true), group.purge(|_| true)].map(|result| result.map(drop));
    for result in changes.into_iter().chain([group.seek(Position::Earliest)]) {
        assert!(matches!(result, Err(Error::ReadOnly)), "{result:?}");
    }
    assert_eq!(rig.disk.files(), files);
}

#[test]
fn a_listing_and_a_search_keep_their_store_open() {
    let rig = Rig::new();
    rig.send(1, 10);
    rig.bury([0]);
    let letters = rig.read_only().group().dead_letters();
    let found = rig.read_only().topic.find(KEY);
    assert_eq!((letters.flatten().count(), found.flatten().count()), (1, 1));
}

#[test]
fn a_deleted_group_is_not_found_and_does_not_come_back() {
    let rig = Rig::new();
    rig.send(1, 10);
    let group = rig.group();
    rig.topic.delete_group(GROUP).unwrap();
    for result in [
        group.stats().map(drop),
        group.dead_letters().try_for_each(|letter| letter.map(drop)),
        group.redrive(|_| true).map(drop),
        group.purge(|_| true).map(drop),
        group.seek(Position::Latest),
        rig.topic.group(GROUP).map(drop),
    ] {
        assert!(matches!(result, Err(Error::GroupNotFound { .. })), "{result:?}");
    }
}

#[test]
fn a_listing_names_what_is_damaged_and_goes_on() {
    let rig = Rig::new();
    rig.send(4, 10);
    rig.bury(0..4);
    rig.group().purge(of(2)).unwrap();
    rig.store.close().unwrap();
    let letters = rig.files(".log").into_iter().find(|path| path.iter().any(|part| part == "dead"));
    let letters = letters.unwrap();
    let letter_bytes = (rig.disk.read(&letters).unwrap().len() - FIRST_POSITION) / 4;
    // The purged one is no loss.
    [0, 2].iter().for_each(|at| rig.flip(&letters, FIRST_POSITION + at * letter_bytes + 30));
    let listed: Vec<_> = rig.read_only().group().dead_letters().collect();
    assert!(matches!(listed[..], [Err(Error::DamagedRecords { .. }), Ok(_), Ok(_)]), "{listed:?}");
}

#[test]
fn a_listing_names_a_damaged_message_that_has_no_letter() {
    let rig = Rig::too_full_for_letters();
    rig.store.close().unwrap();
    rig.flip(&rig.files(".log")[0], FIRST_POSITION + 100);
    let listed: Vec<_> = rig.read_only().group().dead_letters().collect();
    assert!(matches!(listed[..], [Err(Error::DamagedRecords { .. }), Ok(_)]), "{listed:?}");
}

#[test]
fn a_listing_takes_no_step_for_each_offset_that_is_missing() {
    let rig = Rig::new();
    rig.send(2, 10);
    rig.bury([0]);
    rig.store.close().unwrap();
    for extent in rig.files(".extent") {
        rig.disk.remove(&extent);
        rig.disk.write(extent.with_file_name(format!("{:020}-{:020}.extent", 0, 1u64 << 50)), &[]);
    }
    let rig = rig.after_kill();
    let last = rig.queue().append(Message::new("").key(KEY)).unwrap().offset;
    [Offset(1), last].iter().for_each(|&at| rig.progress().set_status(at, CONDEMNED).unwrap());
    let mut listed = rig.listed();
    listed.sort_unstable();
    assert_eq!(listed, [0, 1, last.0]);
    assert_eq!(rig.topic.find(KEY).flatten().count(), 3);
}
