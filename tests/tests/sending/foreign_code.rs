//! The user's destructors and wakers cannot stop a producer.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use bytes::Bytes;
use ferrylog::{Error, Message, Producer, Target};
use ferrylog_tests::{Inbox, TOPIC};
use futures_util::FutureExt;

use crate::form::Form;
use crate::remote::Remote;
use crate::{TIMEOUT, assert_fails, await_waiting, ended, in_background, message, one_at_a_time};

/// Uses the producer as it is dropped.
struct Farewell(Producer, Inbox<()>);

impl Drop for Farewell {
    fn drop(&mut self) {
        self.0.stats();
        self.1.put(());
    }
}

#[test]
fn a_callback_that_is_never_called_may_use_the_producer_as_it_is_dropped() {
    let (remote, dropped) = (Remote::with(one_at_a_time()), Inbox::default());
    let _first = remote.freeze_on("first");
    let producer = remote.producer.clone();
    let farewell = Farewell(producer.clone(), dropped.clone());
    let sent = in_background(move || producer.send_then(TOPIC, message("m"), |_| drop(farewell)));
    await_waiting(&remote.producer, 2);
    remote.clock.advance(TIMEOUT);
    assert_fails!(sent.take(), Error::TimedOut { .. });
    dropped.take();
    remote.thaw();
}

#[test]
fn so_may_the_argument_of_a_selector_that_never_runs() {
    let (remote, dropped) = (Remote::new(), Inbox::default());
    remote.broker.set_outage(Error::ReadOnly);
    let farewell = Farewell(remote.producer.clone(), dropped.clone());
    let sending =
        remote.producer.send_async(Target::selected(TOPIC, |_, _, _| 0, farewell), message("m"));
    dropped.take();
    assert_fails!(sending.wait(), Error::ReadOnly);
}

#[test]
fn a_waker_that_panics_stops_no_other_send() {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("the runtime is gone");
        }
    }
    let (remote, waker) = (Remote::new(), Waker::from(Arc::new(Panics)));
    let mut first = remote.freeze_on("first");
    assert!(first.poll_unpin(&mut Context::from_waker(&waker)).is_pending());
    let second = Form::Send.spawn(&remote.producer, message("second"));
    await_waiting(&remote.producer, 2);
    remote.thaw();
    second.take().unwrap();
}

/// A body that calls a function as it is dropped.
fn with_epitaph(epitaph: impl Fn() + Send + 'static) -> Message<'static> {
    struct Owner<F: Fn()>(F);
    impl<F: Fn()> AsRef<[u8]> for Owner<F> {
        fn as_ref(&self) -> &[u8] {
            b"m"
        }
    }
    impl<F: Fn()> Drop for Owner<F> {
        fn drop(&mut self) {
            self.0();
        }
    }
    Message::new(Bytes::from_owner(Owner(epitaph)))
}

#[test]
fn the_owner_of_a_body_may_use_the_producer_as_it_is_dropped() {
    let (remote, dropped) = (Remote::new(), Inbox::default());
    let _first = remote.freeze_on("first");
    let (producer, report) = (remote.producer.clone(), dropped.clone());
    let _sending =
        remote.producer.send_async(TOPIC, with_epitaph(move || report.put(producer.stats())));
    let clock = remote.clock.clone();
    in_background(move || clock.advance(TIMEOUT));
    dropped.take();
    remote.thaw();
}

#[test]
fn an_owner_that_panics_as_it_is_dropped_fails_no_send() {
    let remote = Remote::new();
    ended(remote.producer.send_async(TOPIC, with_epitaph(|| panic!("in drop")))).unwrap();
    assert_eq!(remote.stored(), ["m"]);
}
