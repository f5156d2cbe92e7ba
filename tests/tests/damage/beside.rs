//! Looking at a store while its owner removes things, at every step of the look.

use std::sync::mpsc;
use std::time::Duration;

use ferrylog::{Message, Offset, Store, WhenFull};
use ferrylog_simulation::SimulatedDisk;
use ferrylog_tests::{SMALL_SEGMENT, TOPIC, finish, unsynced};

fn send(store: &Store, messages: usize) {
    for _ in 0..messages {
        store.topic(TOPIC).unwrap().queues()[0].append(Message::new(vec![0; 25_000])).unwrap();
    }
}

/// One synced segment and two that are not, of two messages each. The last is unfinished.
fn owner(disk: &SimulatedDisk, path: &str) -> Store {
    let store = disk.options().reserve_bytes(0).open(path).unwrap();
    let options = unsynced().segment_bytes(SMALL_SEGMENT).keep_for(Duration::ZERO);
    store
        .ensure_topic(TOPIC, options.max_bytes(512 << 10).when_full(WhenFull::DropOldest))
        .unwrap();
    let progress = store.claim_group(TOPIC, "g").unwrap().open().unwrap().remove(0);
    send(&store, 2);
    store.flush().unwrap();
    send(&store, 4);
    finish(&progress, 0..4);
    store
}

/// Returns what `look` gave, once for each of its steps that `act` can come before.
fn at_every_step<T>(
    path: &str,
    act: fn(&Store),
    look: impl Fn(&SimulatedDisk, &Store) -> T,
) -> Vec<T> {
    let interrupted_at = |step| {
        let disk = SimulatedDisk::new(0);
        let (store, (acted, has_acted)) = (owner(&disk, path), mpsc::channel());
        let same = store.clone();
        disk.interrupt_at(disk.operations() + step, move || {
            act(&same);
            acted.send(()).unwrap();
        });
        let seen = look(&disk, &store);
        disk.interrupt_at(u64::MAX, || {});
        has_acted.try_recv().ok().map(|()| seen)
    };
    (0..).map_while(interrupted_at).collect()
}

/// The topic's end and its group's pending messages, in a backup that is whole.
fn backed_up(disk: &SimulatedDisk, store: &Store) -> Option<(Offset, Option<u64>)> {
    store.backup("/copy").unwrap();
    disk.interrupt_at(u64::MAX, || {});
    assert_eq!(disk.options().verify("/copy").unwrap().damage, []);
    let stats = disk
        .options()
        .read_only(true)
        .open("/copy")
        .unwrap()
        .topics()
        .unwrap()
        .pop()?
        .stats()
        .unwrap();
    Some((stats.queues[0].end, stats.groups.first().map(|group| group.pending)))
}

fn reclaim(store: &Store) {
    store.reclaim().unwrap();
}

fn delete_topic(store: &Store) {
    store.delete_topic(TOPIC).unwrap();
}

#[test]
fn retention_hides_no_unfinished_message_from_a_backup_or_a_reader() {
    let copies = at_every_step("/reclaimed", reclaim, backed_up);
    assert!(
        copies.len() > 50 && copies.iter().all(|copy| *copy == Some((Offset(6), Some(2)))),
        "{copies:?}"
    );
    let ends = at_every_step("/reclaimed", reclaim, |disk, store| {
        disk.options().read_only(true).open(store.path()).unwrap().topic(TOPIC).unwrap().queues()[0]
            .end()
    });
    assert!(ends.iter().all(|end| *end == Offset(6)), "{ends:?}");
}

#[test]
fn retention_makes_no_finished_message_count_as_pending() {
    let pending = at_every_step("/counted", reclaim, |_, store| {
        store.topic(TOPIC).unwrap().stats().unwrap().groups[0].pending
    });
    assert!(pending.iter().all(|&pending| pending == 2), "{pending:?}");
}

#[test]
fn a_backup_has_all_of_what_is_being_deleted_or_none() {
    let whole = Some((Offset(6), Some(2)));
    let copies = at_every_step("/deleted", delete_topic, backed_up);
    assert!(copies.iter().all(|copy| [None, whole].contains(copy)), "{copies:?}");
    let copies = at_every_step(
        "/deleted",
        |store| store.topic(TOPIC).unwrap().delete_group("g").unwrap(),
        backed_up,
    );
    assert!(
        copies.iter().all(|copy| [Some((Offset(6), None)), whole].contains(copy)),
        "{copies:?}"
    );
}

#[test]
fn verify_takes_no_removal_for_damage() {
    for act in [reclaim, delete_topic, |store: &Store| send(store, 20)] {
        let found = at_every_step("/verified", act, |disk, store| {
            disk.options().verify(store.path()).unwrap().damage
        });
        assert_eq!(found.concat(), []);
    }
}
