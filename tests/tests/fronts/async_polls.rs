//! An async poll waits for no disk, whether by its own calls or behind another thread's.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Waker};
use std::thread::{self, ThreadId};

use ferrylog::{Delivery, Dispatcher, Message, Store, Topic};
use ferrylog_simulation::SimulatedDisk;
use ferrylog_tests::{
    Hold, Inbox, PATIENCE, PER_SEGMENT, SMALL_SEGMENT, TOPIC, append_numbered, unsynced,
};
use futures_util::future::join;

use crate::{HOUR, on_tokio, subscription};

fn on(disk: &SimulatedDisk) -> (Store, Topic) {
    static STORES: AtomicU64 = AtomicU64::new(0);
    let store = disk.options().open(format!("/polled-{}", STORES.fetch_add(1, SeqCst))).unwrap();
    let topic = store.ensure_topic(TOPIC, unsynced().segment_bytes(SMALL_SEGMENT)).unwrap();
    (store, topic)
}

/// Notes the thread of each system call from now on.
fn note_callers(disk: &SimulatedDisk, callers: &Inbox<ThreadId>) {
    let (same_disk, callers) = (disk.clone(), callers.clone());
    disk.interrupt_at(disk.operations(), move || {
        callers.put(thread::current().id());
        note_callers(&same_disk, &callers);
    });
}

#[test]
fn on_a_full_disk_async_handlers_leave_every_system_call_to_other_threads() {
    let (disk, callers) = (SimulatedDisk::new(0), Inbox::default());
    let (store, topic) = on(&disk);
    append_numbered(&topic.queues()[0], 0..4 * PER_SEGMENT);
    store.flush().unwrap();
    let (dispatcher, handled) = (Dispatcher::new(&store), Inbox::default());
    let handler = |delivery: Delivery| {
        handled.put(delivery.offset());
        async { Ok(()) }
    };
    let (_, calls) = dispatcher.subscribe_async(subscription(), handler).unwrap();
    disk.set_capacity(disk.used());
    note_callers(&disk, &callers);
    on_tokio(async {
        let drain = async {
            dispatcher.wait_drained_async().await.unwrap();
            dispatcher.shutdown_async(PATIENCE).await.unwrap();
        };
        join(calls, drain).await.0.unwrap();
    });
    assert_eq!(handled.drain().len() as u64, 4 * PER_SEGMENT);
    let callers = callers.drain();
    assert!(!callers.is_empty() && !callers.contains(&thread::current().id()));
}

#[test]
fn polls_return_while_an_appender_is_held_up_by_the_disk() {
    let disk = SimulatedDisk::new(0);
    let (store, topic) = on(&disk);
    append_numbered(&topic.queues()[0], 0..1);
    let dispatcher = Dispatcher::new(&store);
    let receiver = dispatcher.subscribe_pull(subscription()).unwrap();
    let first = receiver.receive(PATIENCE).unwrap().unwrap();
    let (reading, may_read) = (Inbox::default(), Inbox::default());
    let (noted, allowed) = (reading.clone(), may_read.clone());
    let late = ferrylog::Subscription::new(TOPIC, "late").filter(move |_| {
        noted.put(());
        allowed.take()
    });
    let (handle, calls) = dispatcher.subscribe_async(late, |_| async { Ok(()) }).unwrap();
    reading.take();

    // The append begins a segment, under the lock that a reader at the end needs.
    let hold = Hold::at(&disk, 0);
    let large = Message::new(vec![0; SMALL_SEGMENT]);
    let appender = thread::spawn(move || topic.queues()[0].append(large).unwrap());
    hold.await_call();
    (0..2).for_each(|_| may_read.put(true));

    let polled = Inbox::default();
    let (report, same_receiver) = (polled.clone(), receiver.clone());
    let executor = thread::spawn(move || {
        let context = &mut Context::from_waker(Waker::noop());
        let mut calls = pin!(calls);
        assert!(calls.as_mut().poll(context).is_pending());
        assert!(pin!(same_receiver.receive_async()).poll(context).is_pending());
        assert!(pin!(handle.wait_idle_async()).poll(context).is_pending());
        assert!(pin!(dispatcher.wait_drained_async()).poll(context).is_pending());
        assert!(pin!(dispatcher.shutdown_async(HOUR)).poll(context).is_pending());
        report.put(());
    });
    polled.take();
    drop((hold, first));
    appender.join().unwrap();
    executor.join().unwrap();
}
