//! A replay brings back all that was confirmed, and nothing that was removed.

use std::time::Duration;

use ferrylog_storage::seams::checkpoint;
use ferrylog_storage::{Message, Offset, Position, Status, TopicOptions};
use ferrylog_tests::SMALL_SEGMENT;

use crate::rig::{Rig, cut_at_every_step};

fn small_segments() -> TopicOptions {
    TopicOptions::new().segment_bytes(SMALL_SEGMENT).keep_for(Duration::ZERO)
}

/// Two messages are in `a`, and the first has been forwarded to `b`. No file of theirs is synced.
fn forwarded(seed: u64) -> Rig {
    let rig = Rig::new(seed, small_segments());
    rig.send("a", "first");
    rig.send("a", "second");
    rig.forward(0, "forwarded").unwrap();
    rig
}

fn check_forwarded(rig: &Rig, _: bool) {
    assert_eq!(rig.texts("a"), ["first", "second"]);
    assert_eq!(rig.texts("b"), ["forwarded"]);
    assert_eq!(rig.progress()[0].floor(), Offset(1));
}

#[test]
fn a_checkpoint_passes_no_file_and_no_name_that_is_not_durable() {
    cut_at_every_step(forwarded, |rig| checkpoint(&rig.store), check_forwarded);
}

#[test]
fn a_cut_while_the_store_closes_loses_nothing() {
    cut_at_every_step(forwarded, |rig| rig.store.close(), check_forwarded);
}

#[test]
fn a_cut_during_a_replay_only_leads_to_another() {
    let crashed = |seed| {
        let rig = forwarded(seed);
        if seed >> 32 & 1 == 0 {
            rig.disk.cut_power()
        } else {
            rig.disk.kill()
        }
        rig
    };
    let open = |rig: &Rig| rig.disk.options().open(rig.store.path()).map(drop);
    cut_at_every_step(crashed, open, check_forwarded);
}

#[test]
fn a_file_of_the_journal_that_is_used_again_gives_back_no_stale_commit() {
    for seed in 0..16 {
        let rig = Rig::new(seed, TopicOptions::new());
        rig.store.delete_topic("b").unwrap();
        for _ in 0..4 {
            rig.store.ensure_topic("b", TopicOptions::new()).unwrap();
            (0..3).for_each(|_| rig.send("b", "deleted"));
            rig.store.delete_topic("b").unwrap();
        }
        rig.store.ensure_topic("b", TopicOptions::new()).unwrap();
        rig.send("b", "current");
        assert_eq!(rig.after_power_cut().texts("b"), ["current"]);
    }
}

#[test]
fn a_topic_that_is_remade_gets_nothing_of_the_old_one() {
    let remake = |rig: &Rig| {
        rig.store.delete_topic("b")?;
        rig.store.ensure_topic("b", small_segments())?.queues()[0]
            .append(Message::new("new"))
            .map(drop)
    };
    cut_at_every_step(forwarded, remake, |rig, has_returned| {
        let found = rig.store.topic("b").map(|_| rig.texts("b")).unwrap_or_default();
        let is_right =
            found == ["new"] || !has_returned && (found.is_empty() || found == ["forwarded"]);
        assert!(is_right, "{found:?}");
    });
}

#[test]
fn a_group_that_is_moved_back_or_remade_is_not_finished_again() {
    let seek: fn(&Rig) = |rig| {
        rig.store.topic("a").unwrap().group("g").unwrap().seek(Position::Earliest).unwrap();
    };
    let remake: fn(&Rig) = |rig| {
        rig.store.topic("a").unwrap().delete_group("g").unwrap();
        rig.progress();
    };
    for (start_again, seed) in [seek, remake].into_iter().cycle().zip(0..8) {
        let rig = forwarded(seed);
        start_again(&rig);
        assert_eq!(rig.after_power_cut().progress()[0].status(Offset(0)).unwrap(), Status::NEW);
    }
}

#[test]
fn half_of_a_transaction_that_is_reclaimed_stays_gone_and_the_other_half_stays() {
    let half_finished = |seed| {
        let rig = Rig::new(seed, small_segments());
        let (a, b) = (rig.queue("a"), rig.queue("b"));
        let mut transaction = rig.store.transaction();
        transaction
            .append(&a, Message::new("one"))
            .append(&b, Message::new("two"))
            .commit()
            .unwrap();
        rig.progress()[0].set_status(Offset(0), Status::Done).unwrap();
        rig
    };
    cut_at_every_step(
        half_finished,
        |rig| rig.store.reclaim(),
        |rig, has_returned| {
            assert_eq!((rig.queue("a").end(), rig.texts("b")), (Offset(1), vec!["two".to_owned()]));
            let is_gone = rig.queue("a").first() == Offset(1);
            assert!(if is_gone { rig.texts("a").is_empty() } else { rig.texts("a") == ["one"] });
            assert!(!has_returned || is_gone && rig.files_named("/a/queues/0/").len() == 1);
        },
    );
}

#[test]
fn a_reader_sees_what_a_replay_would_restore_and_changes_nothing() {
    for seed in 0..32 {
        let rig = forwarded(seed);
        rig.disk.cut_power();
        let contents =
            || Vec::from_iter(rig.disk.files().into_iter().map(|(path, _)| rig.disk.read(path)));
        let (before, reader) = (contents(), rig.read_only());
        assert_eq!([reader.texts("a").len(), reader.texts("b").len()], [2, 1]);
        assert_eq!(reader.store.topic("a").unwrap().stats().unwrap().groups[0].pending, 1);
        assert_eq!(rig.disk.options().verify(rig.store.path()).unwrap().damage, []);
        assert!(contents() == before);
    }
}
