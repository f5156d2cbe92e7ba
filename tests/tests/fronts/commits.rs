//! What waits for the sync of a handler's sends, and what does not.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, RwLock};
use std::thread;
use std::time::Duration;

use ferrylog::{Delivery, Dispatcher, Error, Lease, Message, Producer, Store};
use ferrylog_simulation::{Call, SimulatedDisk};
use ferrylog_tests::{GROUP, Inbox, PATIENCE, TOPIC, unsynced, until};

use crate::forwarding::{NEXT, forward, forwarded};
use crate::{available, expect, subscription};

/// A store on a simulated disk, whose flusher never runs.
struct Rig {
    disk: SimulatedDisk,
    store: Store,
    dispatcher: Dispatcher,
    path: String,
}

impl Rig {
    /// Has a message for each key. The files that a commit writes to exist already.
    fn new(keys: impl IntoIterator<Item = u32>) -> Self {
        static STORES: AtomicU64 = AtomicU64::new(0);
        let (disk, path) =
            (SimulatedDisk::new(0), format!("/commits-{}", STORES.fetch_add(1, SeqCst)));
        let store = disk.options().flush_interval(Duration::MAX).open(&path).unwrap();
        let producer = Producer::new(&store);
        for topic in [TOPIC, NEXT] {
            store.ensure_topic(topic, unsynced()).unwrap();
        }
        producer.send(NEXT, Message::new("first")).unwrap();
        for (number, key) in keys.into_iter().enumerate() {
            producer.send(TOPIC, Message::new(number.to_string()).key(key.to_string())).unwrap();
        }
        store.flush().unwrap();
        Self { dispatcher: Dispatcher::new(&store), disk, store, path }
    }

    /// Syncs wait while the lock that this returns is held for writing.
    fn gate(&self) -> Arc<RwLock<()>> {
        let gate = Arc::new(RwLock::new(()));
        let passed = gate.clone();
        self.disk.on_call(move |call| {
            drop((call == Call::Sync).then(|| passed.read()));
            Ok(())
        });
        gate
    }

    /// How many messages have been forwarded, and how many are pending, after a power cut.
    fn after_power_cut(self) -> (usize, u64) {
        self.disk.cut_power();
        drop((self.dispatcher, self.store));
        let store = self.disk.options().open(&self.path).unwrap();
        let stats = store.topic(TOPIC).unwrap().group(GROUP).unwrap().stats().unwrap();
        (forwarded(&store).len() - 1, stats.pending)
    }
}

#[test]
fn one_worker_goes_on_through_other_keys_while_nothing_is_synced_or_visible() {
    let (rig, go) = (Rig::new((0..200).chain([0])), Inbox::default());
    let (gate, begin) = (rig.gate(), go.clone());
    let handle = rig.dispatcher.subscribe(subscription().workers(1), move |delivery: &Delivery| {
        if delivery.offset().0 == 0 {
            begin.take()
        }
        Ok(forward(delivery)?)
    });
    let handle = handle.unwrap();
    until(|| handle.stats().unwrap().group.in_flight == 1);
    let closed = gate.write().unwrap();
    go.put(());
    until(|| handle.stats().unwrap().committing == 200);
    assert_eq!(forwarded(&rig.store), ["first"]);
    assert!(matches!(handle.wait_idle(Duration::ZERO), Err(Error::TimedOut { .. })));
    drop(closed);
    handle.wait_idle(PATIENCE).unwrap();
    assert_eq!(rig.after_power_cut(), (201, 0));
}

#[test]
fn leases_that_are_acknowledged_together_share_one_sync_and_survive_the_power() {
    let rig = Rig::new(0..101);
    let receiver = rig.dispatcher.subscribe_pull(subscription().workers(200)).unwrap();
    let mut leases = available(&receiver);
    leases.iter().for_each(|lease| forward(lease).unwrap());
    leases.remove(0).ack().unwrap();
    rig.disk.record_calls();
    assert!(Lease::ack_all(leases).iter().all(Result::is_ok));
    assert_eq!(rig.disk.take_calls().iter().filter(|&&call| call == Call::Sync).count(), 1);
    drop(receiver);
    assert_eq!(rig.after_power_cut(), (101, 0));
}

#[test]
fn a_shutdown_with_no_time_still_commits_the_calls_that_have_returned() {
    let rig = Rig::new(0..2);
    let receiver = rig.dispatcher.subscribe_pull(subscription()).unwrap();
    let (leases, gate, handle) = (available(&receiver), rig.gate(), receiver.handle());
    thread::scope(|scope| {
        let closed = gate.write().unwrap();
        for (lease, committing) in leases.into_iter().zip(1..) {
            scope.spawn(|| forward(&lease).and_then(|()| lease.ack()).unwrap());
            until(|| handle.stats().unwrap().committing == committing);
        }
        let shutdown = scope.spawn(|| rig.dispatcher.shutdown(Duration::ZERO).unwrap());
        until(|| handle.has_stopped());
        drop(closed);
        assert_eq!(shutdown.join().unwrap().still_running, []);
    });
    drop(receiver);
    assert_eq!(rig.after_power_cut(), (2, 0));
}

#[test]
fn a_commit_whose_sync_fails_stops_the_subscription_and_is_whole_or_absent() {
    let rig = Rig::new([0, 0]);
    let receiver = rig.dispatcher.subscribe_pull(subscription()).unwrap();
    let lease = expect(&receiver, "0#1");
    forward(&lease).unwrap();
    rig.disk.fail_once(Call::Sync, 0, io::ErrorKind::Other);
    assert!(matches!(lease.ack(), Err(Error::OutcomeUnknown { .. })));
    assert!(matches!(receiver.receive(Duration::ZERO), Err(Error::OutcomeUnknown { .. })));
    assert!(
        receiver
            .handle()
            .wait_stopped(PATIENCE)
            .is_err_and(|it| !matches!(it, Error::TimedOut { .. }))
    );
    drop(receiver);
    assert!(matches!(rig.after_power_cut(), (0, 2) | (1, 1)));
}
