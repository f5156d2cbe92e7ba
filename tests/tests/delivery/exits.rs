//! A program that ends in good order while a call is running.

use ferrylog::Store;
use ferrylog_tests::{Fixture, GROUP, Inbox, Watched, subscription};

use crate::stuck_until;

/// What the program leaves is copied while the call still runs, as its exit would leave it.
fn assert_is_no_crash(leave: impl Fn(&Store, ferrylog::Dispatcher)) {
    let (mut fixture, outcome) = (Fixture::without_flusher(), Inbox::default());
    fixture.send(["a:stuck"]);
    for run in 1..=7 {
        let watched = Watched::new(&fixture, subscription(), stuck_until(&outcome));
        ferrylog_tests::until(|| {
            fixture.stats(GROUP).dead > 0 || !watched.calls.drain().is_empty()
        });
        assert_eq!(fixture.stats(GROUP).dead, 0, "in run {run}");
        leave(&fixture.store, watched.dispatcher);
        fixture = fixture.after_crash(|_| {});
    }
    (0..7).for_each(|_| outcome.put(Ok(())));
}

#[test]
fn dropping_the_dispatcher_is_no_crash() {
    assert_is_no_crash(|_, dispatcher| drop(dispatcher));
}

#[test]
fn closing_the_store_is_no_crash() {
    assert_is_no_crash(|store, _| store.close().unwrap());
}
