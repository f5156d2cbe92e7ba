//! Another writer fills the volume while messages are sent and consumed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use ferrylog::{Durability, Store, TopicOptions};
use ferrylog_tests::{Inbox, TOPIC};

use crate::backlog::Backlog;
use crate::consumer::{Consumer, close_with_all_finished};
use crate::file_system::{FileSystem, MIB};
use crate::volume::Volume;

/// The size of each sender's bodies.
const SENDERS: [usize; 3] = [10, 1000, 20_000];
/// How long the senders go on at a full disk.
const REFUSALS: usize = 100;

on_each_file_system!(
    an_interval_topic_delivers_exactly_what_it_confirmed,
    a_sync_topic_delivers_exactly_what_it_confirmed,
);

fn an_interval_topic_delivers_exactly_what_it_confirmed(kind: FileSystem) {
    fill_during_a_stream(kind, Durability::Interval);
}

fn a_sync_topic_delivers_exactly_what_it_confirmed(kind: FileSystem) {
    fill_during_a_stream(kind, Durability::Sync);
}

fn fill_during_a_stream(kind: FileSystem, durability: Durability) {
    let volume = Volume::with_room(kind, 32 * MIB);
    let store = Store::open(volume.path()).unwrap();
    store.ensure_topic(TOPIC, TopicOptions::new().queues(2).durability(durability)).unwrap();
    let (consumer, mut confirmed) = (Consumer::start(&store), Backlog::default());

    let (started, refusals, must_stop) =
        (Inbox::default(), Inbox::default(), AtomicBool::new(false));
    let send = |len: usize| {
        let mut sent = Backlog::default();
        sent.send_all(&store, 50, len);
        started.put(());
        while !must_stop.load(Relaxed) {
            if !sent.send(&store, len) {
                refusals.put(());
            }
        }
        sent
    };
    thread::scope(|scope| {
        let senders = SENDERS.map(|len| scope.spawn(move || send(len)));
        let stop = StopOnDrop(&must_stop);
        SENDERS.iter().for_each(|_| started.take());
        volume.take_free_blocks();
        // Or the consumer might free room as fast as it is taken, and no send be refused.
        store.claim_group(TOPIC, "lagging").unwrap().open().unwrap();
        (0..REFUSALS).for_each(|_| refusals.take());
        drop(stop);
        senders.into_iter().for_each(|sender| confirmed.extend(sender.join().unwrap()));
    });

    volume.unfill();
    SENDERS.into_iter().for_each(|len| confirmed.send_all(&store, 20, len));
    consumer.finish(&confirmed);
    close_with_all_finished(store);
}

/// Lets the senders end even if the test fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
