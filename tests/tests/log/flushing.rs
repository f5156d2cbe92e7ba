//! Flushing without blocking.

use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use ferrylog::{Durability, Error, Message, Offset, Store, TopicOptions};
use ferrylog_simulation::{Call, SimulatedDisk};
use ferrylog_tests::{Fixture, Inbox, TOPIC, unsynced};

struct Woken(Inbox<()>);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.put(());
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (woken, mut future) = (Arc::new(Woken(Inbox::default())), pin!(future));
    let waker = Waker::from(woken.clone());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => woken.0.take(),
        }
    }
}

#[test]
fn each_flush_covers_what_was_sent_before_its_call() {
    // Here a message is readable only once it is durable.
    let fixture = Fixture::still(TopicOptions::new().durability(Durability::Sync));
    let send_and_flush = |_| {
        let sent = fixture.queue().append_deferred(Message::new("")).unwrap();
        drop(fixture.store.flush_async());
        (sent.offset, fixture.store.flush_async())
    };
    for (offset, flush) in Vec::from_iter((0..50).map(send_and_flush)) {
        block_on(flush).unwrap();
        assert!(offset < fixture.queue().end());
    }
    assert_eq!(fixture.queue().end(), Offset(50));
}

#[test]
fn a_flush_that_has_answered_keeps_the_store_open_no_longer() {
    let dir = tempfile::tempdir().unwrap();
    for _ in 0..10 {
        block_on(Store::open(&dir).unwrap().flush_async()).unwrap();
    }
}

#[test]
fn a_flush_gives_the_error_of_a_bad_disk_or_a_closed_store() {
    let disk = SimulatedDisk::new(0);
    let store = disk.options().open("/store").unwrap();
    let topic = store.ensure_topic(TOPIC, unsynced()).unwrap();
    topic.queues()[0].append(Message::new("")).unwrap();
    disk.fail_once(Call::Sync, 0, ErrorKind::Other);
    assert!(matches!(block_on(store.flush_async()), Err(Error::SyncFailed { .. })));
    drop(store.close());
    assert!(matches!(block_on(store.flush_async()), Err(Error::Closed { .. })));
}
