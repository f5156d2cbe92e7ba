//! A group's live settings.

use ferrylog::{Delivery, Dispatcher};
use ferrylog_net::api::GroupSettings;
use ferrylog_net::{Access, Code};
use ferrylog_tests::{GROUP, Inbox, PATIENCE, TOPIC, subscription};

use crate::{Served, receive};

fn set(served: &Served, change: impl FnOnce(&mut GroupSettings)) -> ferrylog_net::Result<()> {
    let mut settings = GroupSettings::default();
    change(&mut settings);
    served.client.override_settings(TOPIC, GROUP, &settings)
}

#[test]
fn the_operators_win_over_a_consumers_until_they_are_taken_back() {
    let (served, mut request) = (Served::holding(["a", "b", "c"]), receive());
    (request.limit, request.settings.timeout_ms) = (Some(1), Some(1000));
    let lease_ms = || served.client.receive(TOPIC, GROUP, &request).unwrap().lease_ms;
    assert_eq!(lease_ms(), 1000);

    set(&served, |settings| settings.timeout_ms = Some(2000)).unwrap();
    let refusal = set(&served, |settings| settings.max_attempts = Some(0)).unwrap_err();
    assert_eq!((refusal.code(), lease_ms()), (Code::Invalid, 2000));
    assert_eq!(served.client.live(TOPIC, GROUP).unwrap().settings.timeout_ms, Some(2000));

    set(&served, |_| {}).unwrap();
    assert_eq!(lease_ms(), 1000);
}

#[test]
fn a_pause_and_a_limit_hold_from_before_the_first_consumer() {
    let served = Served::holding(["a", "b", "c"]);
    set(&served, |settings| settings.paused = Some(true)).unwrap();
    assert_eq!(served.available().len(), 0);
    set(&served, |settings| settings.max_in_flight = Some(2)).unwrap();
    assert_eq!((served.available().len(), served.available().len()), (2, 0));
}

#[test]
fn a_subscription_of_the_programs_own_can_be_watched_and_paused() {
    let (served, handled) = (Served::new(), Inbox::default());
    let (dispatcher, noted) = (Dispatcher::new(&served.fixture.store), handled.clone());
    let handler = move |delivery: &Delivery| {
        noted.put(delivery.body().to_vec());
        Ok(())
    };
    let subscribe = |subscription| dispatcher.subscribe(subscription, handler);
    let managed = served.service.manage(TOPIC, GROUP).unwrap();
    let handle = managed.start(subscription(), subscribe).unwrap();

    set(&served, |settings| settings.paused = Some(true)).unwrap();
    let running = served.client.live(TOPIC, GROUP).unwrap().running.unwrap();
    assert!(running.pushed && running.paused && handle.stats().unwrap().is_paused);
    served.fixture.send(["m"]);
    set(&served, |_| {}).unwrap();
    assert_eq!(handled.take(), b"m");

    handle.unsubscribe();
    handle.wait_stopped(PATIENCE).unwrap();
    let refusal = served.client.receive(TOPIC, GROUP, &receive()).unwrap_err();
    assert_eq!(refusal.code(), Code::GroupInUse);
    drop(managed);
    assert!(served.available().is_empty());
}
