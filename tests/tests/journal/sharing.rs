//! What the journal saves, and what it costs.

use ferrylog_simulation::step_background;
use ferrylog_storage::seams::checkpoint;
use ferrylog_storage::{Message, Offset, Progress, Status, TopicOptions, Tries, Verdict};
use ferrylog_tests::unsynced;

use crate::rig::Rig;

fn bury(progress: &Progress, offset: u64) {
    let record = progress.queue().reader(Offset(offset)).read().unwrap().unwrap();
    progress.bury(&record, &Verdict::new(1, "no")).unwrap();
}

#[test]
fn one_sync_confirms_sends_and_status_over_any_number_of_queues() {
    for by_flusher in [false, true] {
        let rig = Rig::new(0, unsynced().queues(100));
        let (progress, other) = (rig.progress(), rig.store.topic("b").unwrap());
        rig.syncs();
        for (progress, other) in progress.iter().zip(other.queues()) {
            progress.queue().append(Message::new("m")).unwrap();
            other.append(Message::new("m")).unwrap();
            progress.set_status(Offset(0), Status::Done).unwrap();
        }
        if by_flusher {
            step_background(&rig.store)
        } else {
            rig.store.flush().unwrap()
        }
        assert_eq!(rig.syncs(), 1);

        drop(progress);
        let stats = ["a", "b"].map({
            let rig = rig.after_power_cut();
            move |topic| rig.store.topic(topic).unwrap().stats().unwrap()
        });
        assert_eq!(
            (stats[0].messages, stats[1].messages, stats[0].groups[0].pending),
            (100, 100, 0)
        );
    }
}

#[test]
fn a_dead_letter_takes_one_sync_and_many_that_wait_take_one_together() {
    let rig = Rig::new(0, TopicOptions::new());
    rig.queue("a").append_batch(&vec![Message::new("m"); 401]).unwrap();
    let progress = rig.progress().remove(0);
    bury(&progress, 0);
    rig.syncs();
    (1..=200).for_each(|offset| bury(&progress, offset));
    assert_eq!(rig.syncs(), 200);

    let tries = Tries { failed: 1, interrupted: 0 };
    for offset in 201..=400 {
        progress.set_status(Offset(offset), Status::Condemned { tries, holds: false }).unwrap();
    }
    rig.store.reclaim().unwrap();
    assert_eq!((rig.syncs(), progress.dead_letters().count()), (1, 401));
}

#[test]
fn a_redrive_over_many_queues_takes_one_sync() {
    let rig = Rig::new(0, TopicOptions::new().queues(50));
    for progress in rig.progress() {
        progress.queue().append(Message::new("m")).unwrap();
        bury(&progress, 0);
    }
    let group = rig.store.topic("a").unwrap().group("g").unwrap();
    rig.syncs();
    assert_eq!((group.redrive(|_| true).unwrap(), rig.syncs()), (50, 1));
    let stats =
        rig.after_power_cut().store.topic("a").unwrap().group("g").unwrap().stats().unwrap();
    assert_eq!((stats.pending, stats.dead), (50, 0));
}

#[test]
fn a_stream_is_not_written_twice() {
    let rig = Rig::new(0, unsynced());
    for _ in 0..20 {
        rig.queue("a").append_batch(&vec![Message::new(&[7; 100]); 1000]).unwrap();
        step_background(&rig.store);
    }
    assert!(rig.journal_bytes() < 100_000, "{:?}", rig.journal_files());
    assert_eq!(rig.after_power_cut().queue("a").end(), Offset(20_000));
}

#[test]
fn the_journal_stays_bounded_even_if_no_checkpoint_comes() {
    let rig = Rig::new(0, TopicOptions::new());
    let (queue, body) = (rig.queue("a"), vec![7; 60_000]);
    for _ in 0..1300 {
        queue.append(Message::new(&body)).unwrap();
    }
    assert!((64 << 20..66 << 20).contains(&rig.journal_bytes()), "{:?}", rig.journal_files());

    // A transaction cannot do without the journal, and so makes the checkpoint itself.
    rig.forward(0, "m").unwrap();
    let rig = rig.after_power_cut();
    assert_eq!((rig.queue("a").end(), rig.texts("b").len()), (Offset(1300), 1));
}

#[test]
fn one_idle_queue_keeps_no_journal_space() {
    let rig = Rig::new(0, TopicOptions::new());
    rig.send("a", "once");
    for _ in 0..3 {
        (0..100).for_each(|_| rig.send("b", &"m".repeat(5000)));
        checkpoint(&rig.store).unwrap();
        assert!(rig.journal_bytes() <= 2048, "only the headers are left");
    }
    assert_eq!(rig.after_power_cut().texts("a"), ["once"]);
}
