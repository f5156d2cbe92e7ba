//! Threads are bounded by the work, not by how many groups there are.
//!
//! A test that counts threads runs in a process of its own.

use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use ferrylog::{Dispatcher, StoreOptions, Subscription};
use ferrylog_simulation::SimulatedDisk;
use ferrylog_storage::internals::block_on;
use ferrylog_tests::child::has_passed_alone;
use ferrylog_tests::{Fixture, Hold, Inbox, PATIENCE, TOPIC, unsynced};

use crate::subscription;

const GROUPS: usize = 1000;
/// This is more than the threads that may do bookkeeping at once.
const STUCK_GROUPS: usize = 24;

fn groups(count: usize) -> impl Iterator<Item = Subscription> {
    (0..count).map(|number| Subscription::new(TOPIC, format!("group-{number}")))
}

fn fixture() -> Fixture {
    Fixture::with(StoreOptions::new().skip_syncs(true), unsynced())
}

fn is_pending(future: Pin<&mut impl Future>) -> bool {
    future.poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

/// A pool keeps an idle thread for 30 s, so the count includes all that a burst has started.
#[track_caller]
fn assert_few_threads() {
    let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = threads.filter_map(|thread| std::fs::read(thread.path().join("comm")).ok());
    let count = names.filter(|name| name.starts_with(b"ferrylog-w")).count();
    assert!(count <= 16, "{count} threads");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it counts threads in /proc")]
fn a_send_to_many_idle_pulled_groups_starts_few_threads() {
    if has_passed_alone(&[]) {
        return;
    }
    let fixture = fixture();
    let dispatcher = Dispatcher::new(&fixture.store);
    let receivers = Vec::from_iter(groups(GROUPS).map(|it| dispatcher.subscribe_pull(it).unwrap()));
    dispatcher.wait_idle(PATIENCE).unwrap();
    fixture.send(["m"]);
    for receiver in &receivers {
        receiver.receive(PATIENCE).unwrap().unwrap().ack().unwrap();
    }
    assert_few_threads();
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it counts threads in /proc")]
fn a_send_that_the_tags_of_many_pushed_groups_leave_out_starts_few_threads() {
    if has_passed_alone(&[]) {
        return;
    }
    let fixture = fixture();
    let dispatcher = Dispatcher::new(&fixture.store);
    for settings in groups(GROUPS) {
        dispatcher.subscribe(settings.tags("other"), |_| Ok(())).unwrap();
    }
    dispatcher.wait_idle(PATIENCE).unwrap();
    fixture.send(["m"; 600]);
    dispatcher.wait_idle(PATIENCE).unwrap();
    assert_few_threads();
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it counts threads in /proc")]
fn many_async_waits_that_are_held_up_by_the_disk_start_few_threads() {
    if has_passed_alone(&[]) {
        return;
    }
    let disk = SimulatedDisk::new(0);
    let store = disk.options().open("/waits").unwrap();
    let dispatcher = Dispatcher::new(&store);
    // A subscription that is being started keeps the waits from listing the others.
    let (hold, subscriber) = (Hold::at(&disk, 0), dispatcher.clone());
    let subscribing = std::thread::spawn(move || subscriber.subscribe(subscription(), |_| Ok(())));
    hold.await_call();
    let mut waits = Vec::from_iter((0..200).map(|_| Box::pin(dispatcher.wait_idle_async())));
    assert!(waits.iter_mut().all(|wait| is_pending(wait.as_mut())));
    assert_few_threads();
    drop(hold);
    subscribing.join().unwrap().unwrap();
    for wait in waits {
        block_on(wait, PATIENCE).unwrap().unwrap();
    }
}

/// Returns code that reports to the first inbox, and then blocks until the second one lets it go.
fn stuck(entered: &Inbox<()>, released: &Inbox<()>) -> impl Fn() + use<> {
    let (entered, released) = (entered.clone(), released.clone());
    move || {
        entered.put(());
        released.take()
    }
}

#[track_caller]
fn assert_another_group_is_served(dispatcher: &Dispatcher) {
    let handle = dispatcher.subscribe(subscription(), |_| Ok(())).unwrap();
    block_on(handle.wait_idle_async(), PATIENCE).unwrap().unwrap();
}

#[test]
fn groups_that_are_stuck_in_their_hooks_keep_no_other_waiting() {
    let (fixture, entered, released) = (fixture(), Inbox::default(), Inbox::default());
    let dispatcher = Dispatcher::new(&fixture.store);
    fixture.send(["m"]);
    let receivers = Vec::from_iter(groups(STUCK_GROUPS).map(|settings| {
        let stick = stuck(&entered, &released);
        dispatcher.subscribe_pull(settings.on_failure(move |_| stick())).unwrap()
    }));
    for receiver in &receivers {
        // A worker that has run no handler records the failure of a dropped lease.
        drop(receiver.receive(PATIENCE).unwrap().unwrap());
        entered.take();
    }
    assert_another_group_is_served(&dispatcher);
    receivers.iter().for_each(|_| released.put(()));
}

#[test]
fn groups_that_are_stuck_in_their_filters_keep_no_other_waiting() {
    let (fixture, entered, released) = (fixture(), Inbox::default(), Inbox::default());
    let dispatcher = Dispatcher::new(&fixture.store);
    fixture.send(["m"]);
    let receivers = Vec::from_iter(groups(STUCK_GROUPS).map(|settings| {
        let stick = stuck(&entered, &released);
        let filter = move |_: &_| {
            stick();
            true
        };
        dispatcher.subscribe_pull(settings.filter(filter)).unwrap()
    }));
    receivers.iter().for_each(|_| entered.take());
    for receiver in &receivers {
        // Each of these polls sends another thread to the lock that the filter holds.
        assert!(is_pending(pin!(receiver.receive_async())));
        assert!(is_pending(pin!(receiver.handle().wait_idle_async())));
    }
    assert_another_group_is_served(&dispatcher);
    receivers.iter().for_each(|_| released.put(()));
}
