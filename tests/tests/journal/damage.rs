//! Each commit vouches for all before it, so damage never passes for a torn tail.

use std::path::Path;

use ferrylog_storage::seams::checkpoint;
use ferrylog_storage::{Error, Message, Offset, TopicOptions};
use ferrylog_tests::read_past_damage;

use crate::rig::Rig;

fn with_300_synced(seed: u64) -> Rig {
    let rig = Rig::new(seed, TopicOptions::new());
    (0..300).for_each(|number| rig.send("a", &format!("message {number:03}")));
    rig
}

/// Flips a bit of the last `text` in the one file of that name that has it.
fn flip(rig: &Rig, name: &str, text: &str) {
    let place = |(path, _)| {
        let bytes = rig.disk.read(&path)?;
        let at = bytes.windows(text.len()).rposition(|window| window == text.as_bytes())?;
        Some((path, bytes, at))
    };
    let (path, mut bytes, at) = rig.files_named(name).into_iter().find_map(place).unwrap();
    bytes[at] ^= 1;
    rig.disk.write(path, &bytes);
}

fn blames_the_journal(rig: &Rig) -> bool {
    let is_journal = |path: &Path| rig.journal_files().iter().any(|(file, _)| file == path);
    matches!(&rig.store.recovery().damage[..], [Error::Damaged { path, .. }] if is_journal(path))
}

#[test]
fn a_flipped_bit_in_the_fifth_last_of_300_records_is_mended_from_the_journal() {
    let rig = with_300_synced(0);
    rig.disk.kill();
    flip(&rig, "/queues/", "message 295");
    let rig = rig.reopened();
    assert!(rig.store.recovery().damage.is_empty());
    assert_eq!((rig.texts("a").len(), &*rig.texts("a")[295]), (300, "message 295"));
}

#[test]
fn after_a_checkpoint_it_costs_that_record_alone_and_is_reported() {
    for seed in 0..8 {
        let rig = with_300_synced(seed);
        checkpoint(&rig.store).unwrap();
        rig.disk.cut_power();
        flip(&rig, "/queues/", "message 295");
        let (read, lost) = read_past_damage(&rig.reopened().queue("a"));
        assert_eq!((read.len(), lost.len(), lost[0].clone()), (299, 1, 295..296));
    }
}

#[test]
fn a_flipped_bit_in_the_journal_is_reported_and_costs_at_most_that_commit() {
    for seed in 0..16 {
        let rig = with_300_synced(seed);
        rig.disk.cut_power();
        flip(&rig, "journal", "message 295");
        assert_eq!(rig.disk.options().verify(rig.store.path()).unwrap().damage[0].offsets, None);
        let rig = rig.reopened();
        assert!(blames_the_journal(&rig), "{:?}", rig.store.recovery());
        let (read, lost) = read_past_damage(&rig.queue("a"));
        assert!(read.len() == 300 || (read.len(), lost.len()) == (299, 1), "{lost:?}");
    }
}

#[test]
fn a_large_send_is_vouched_for_by_the_next_commit() {
    for seed in 0..8 {
        let rig = Rig::new(seed, TopicOptions::new());
        rig.send("a", "first");
        rig.send("a", &format!("{}large", "m".repeat(100_000)));
        rig.send("b", "next");
        rig.disk.cut_power();
        flip(&rig, "/queues/", "large");
        let (read, lost) = read_past_damage(&rig.reopened().queue("a"));
        assert_eq!((read, lost.len()), (vec![0], 1));
    }
}

#[test]
fn damage_to_the_commit_of_a_transaction_loses_neither_half_after_a_kill() {
    for is_last in [true, false] {
        let rig = Rig::new(0, TopicOptions::new());
        rig.send("a", "first");
        rig.forward(0, "forwarded").unwrap();
        if !is_last {
            rig.send("a", "second");
        }
        rig.disk.kill();
        flip(&rig, "journal", "forwarded");
        let rig = rig.reopened();
        assert!(blames_the_journal(&rig), "{:?}", rig.store.recovery());
        assert_eq!(
            (rig.progress()[0].floor(), rig.after_power_cut().texts("b").len()),
            (Offset(1), 1)
        );
    }
}

#[test]
fn damage_to_a_watermark_loses_no_transaction() {
    for (sector, fill) in [(1, 0), (2, 0), (1, 0xff), (2, 0xff)] {
        let rig = Rig::new(0, TopicOptions::new());
        for body in ["one", "two"] {
            rig.store.transaction().append(&rig.queue("b"), Message::new(body)).commit().unwrap();
            checkpoint(&rig.store).unwrap();
        }
        rig.disk.kill();
        let (path, _) = rig.files_named(".log").remove(0);
        let mut bytes = rig.disk.read(&path).unwrap();
        bytes[sector * 512..][..512].fill(fill);
        rig.disk.write(path, &bytes);
        assert_eq!(rig.reopened().texts("b"), ["one", "two"]);
    }
}

#[test]
fn a_repair_sets_the_damaged_commit_aside_and_replays_the_rest() {
    let rig = with_300_synced(0);
    rig.disk.kill();
    flip(&rig, "journal", "message 100");
    let repair = rig.disk.options().repair(rig.store.path()).unwrap();
    assert_eq!((repair.damage.len(), rig.files_named("set-aside").len()), (1, 1));
    assert_eq!(rig.disk.options().verify(rig.store.path()).unwrap().damage, []);
    assert_eq!(rig.reopened().texts("a").len(), 300);
}

#[test]
fn a_missing_journal_is_reported() {
    let rig = with_300_synced(0);
    rig.disk.kill();
    let (path, _) = rig.journal_files().into_iter().max_by_key(|(_, bytes)| *bytes).unwrap();
    rig.disk.remove(path);
    let rig = rig.reopened();
    assert!(blames_the_journal(&rig), "{:?}", rig.store.recovery());
    assert_eq!(rig.texts("a").len(), 300);
}
