//! Copies of a store that is in use.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, thread};

use ferrylog::{Error, Failure, Message, Offset, Store, StoreOptions};
use ferrylog_tests::{
    Fixture, GROUP, Inbox, TOPIC, Watched, numbered, read_all, read_past_damage, subscription,
    unsynced,
};

use crate::{all_but, flip, three_segments};

#[test]
fn a_copy_made_under_load_is_whole_and_skips_nothing() {
    let fixture = Fixture::new(unsynced().keep_for(Duration::ZERO));
    let (handled, mut done) = (Inbox::default(), BTreeSet::new());
    let noted = handled.clone();
    let _watched = Watched::new(&fixture, subscription(), move |delivery| {
        if delivery.offset().0 % 300 == 0 {
            return Err(Failure::reject("no"));
        }
        noted.put(delivery.offset());
        Ok(())
    });
    let mut check_a_copy = || {
        let (dir, sent) = (tempfile::tempdir().unwrap(), fixture.queue().end());
        fixture.store.backup(&dir).unwrap();
        done.extend(handled.drain());
        assert_eq!(StoreOptions::new().verify(&dir).unwrap().damage, []);

        let copy = Store::open(&dir).unwrap();
        let progress = copy.claim_group(TOPIC, GROUP).unwrap().open().unwrap().remove(0);
        let dead: BTreeSet<Offset> =
            progress.dead_letters().map(|letter| letter.unwrap().record.offset()).collect();
        assert!(!copy.recovery().was_closed && progress.queue().end() >= sent);
        for offset in (0..progress.queue().end().0).map(Offset) {
            let is_finished = progress.status(offset).unwrap().is_finished();
            assert!(
                !is_finished || done.contains(&offset) || dead.contains(&offset),
                "{offset} is skipped"
            );
        }
    };
    thread::scope(|scope| {
        let sender = scope.spawn(|| fixture.send(numbered(0..20_000)));
        while !sender.is_finished() {
            check_a_copy();
        }
    });
    check_a_copy();
}

#[test]
fn a_restored_copy_has_the_old_ids_and_gives_out_new_ones() {
    let (fixture, dir) = (three_segments(), tempfile::tempdir().unwrap());
    fixture.store.backup(dir.path().join("new/copy")).unwrap();
    let topic = Store::open(dir.path().join("new/copy")).unwrap().topic(TOPIC).unwrap();
    let ids = |queue| read_all(queue).iter().map(|record| record.id()).collect::<Vec<_>>();
    assert_eq!(
        (ids(&topic.queues()[0]), topic.options()),
        (ids(fixture.queue()), fixture.topic.options())
    );
    let [here, there] = [fixture.queue(), &topic.queues()[0]]
        .map(|queue| queue.append(Message::new("next")).unwrap());
    assert!(here.offset == there.offset && here.id != there.id);
}

#[test]
fn damage_is_copied_as_damage() {
    let (damaged, dir) =
        (three_segments().reopen_after(|dir| flip(dir, 7, 4)), tempfile::tempdir().unwrap());
    damaged.store.backup(&dir).unwrap();
    let topic = Store::open(&dir).unwrap().topic(TOPIC).unwrap();
    assert_eq!(read_past_damage(&topic.queues()[0]), (all_but(&[7]), vec![7..8]));
}

#[test]
fn a_destination_that_holds_something_or_lies_in_the_store_is_refused() {
    let (fixture, dir) = (Fixture::default(), tempfile::tempdir().unwrap());
    fs::write(dir.path().join("mine"), "mine").unwrap();
    for destination in [
        dir.path().to_owned(),
        dir.path().join("mine"),
        fixture.path(),
        fixture.path().join("topics/new/copy"),
    ] {
        assert!(
            matches!(fixture.store.backup(&destination), Err(Error::InvalidDestination { .. })),
            "{destination:?}"
        );
    }
}

#[test]
fn a_copy_does_not_pass_off_lost_settings_or_a_lost_queue_as_whole() {
    let (fixture, dir) = (Fixture::new(unsynced().queues(2)), tempfile::tempdir().unwrap());
    fs::write(fixture.path().join("topics/orders/settings"), "garbage").unwrap();
    fs::write(fixture.path().join("topics/orders/queues/1/losses"), "garbage").unwrap();
    fs::remove_dir(fixture.path().join("topics/orders/queues/0")).unwrap();
    fixture.store.backup(&dir).unwrap();
    assert_eq!(StoreOptions::new().verify(&dir).unwrap().damage.len(), 3);
}

#[test]
fn verifying_and_copying_tell_their_progress_file_by_file() {
    let (fixture, steps) = (three_segments(), Inbox::default());
    let noted = steps.clone();
    let options = StoreOptions::new().read_only(true).on_progress(move |bytes| noted.put(bytes));
    let verified = options.verify(fixture.path()).unwrap();
    let checked = steps.drain();
    assert_eq!(checked.len(), 3);
    let journal = |name| fs::metadata(fixture.path().join(name)).unwrap().len();
    let journal = journal("ferrylog-journal-0") + journal("ferrylog-journal-1");
    assert!(verified.bytes - journal - checked.iter().sum::<u64>() < 1000, "the rest are settings");

    options.open(fixture.path()).unwrap().backup(tempfile::tempdir().unwrap()).unwrap();
    assert_eq!(steps.drain().len(), 3);
}
