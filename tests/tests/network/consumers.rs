//! A handler that is fed from a broker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use ferrylog::{Failure, Message, Offset};
use ferrylog_net::api::Fail;
use ferrylog_net::{
    Access, Attempt, Client, ClientOptions, Code, Consumer, Ending, Event, Pipe, Service,
    ServiceOptions,
};
use ferrylog_tests::loopback::{Peer, Port};
use ferrylog_tests::{Fixture, GROUP, Inbox, TOPIC, unsynced, until};

use crate::{HOUR, SECOND, Served, receive};

fn label(attempt: &Attempt<'_>) -> String {
    format!("{}#{}", str::from_utf8(attempt.body()).unwrap(), attempt.attempt())
}

fn draining() -> Consumer {
    Consumer::new(TOPIC, GROUP)
        .group_settings(receive().settings)
        .drain(true)
        .timeout(Duration::MAX)
}

#[track_caller]
fn assert_drained(ending: ferrylog_net::Result<Ending>) {
    assert!(matches!(ending, Ok(Ending::Drained { held: 0, .. })), "{ending:?}");
}

#[test]
fn consumers_here_and_elsewhere_share_a_group_in_key_order() {
    let (served, handled) = (Served::new(), Mutex::new(BTreeMap::<String, Vec<u32>>::new()));
    served.fixture.send((0..700).map(|number| format!("{}:{}", number % 7, number / 7)));
    let run = |broker: &dyn Access| {
        draining().run(broker, |attempt| {
            let number: u32 = str::from_utf8(attempt.body())?.parse()?;
            if number.is_multiple_of(10) && attempt.attempt() == 1 {
                return Err("once".into());
            }
            handled.lock().unwrap().entry(attempt.key().unwrap().into()).or_default().push(number);
            Ok(())
        })
    };
    thread::scope(|scope| {
        let brokers: [&dyn Access; 3] = [&served.client, &served.client, &served.service];
        for consumer in brokers.map(|broker| scope.spawn(move || run(broker))) {
            assert_drained(consumer.join().unwrap());
        }
    });
    let handled = Vec::from_iter(handled.into_inner().unwrap().into_values());
    assert_eq!(handled, vec![Vec::from_iter(0..100); 7]);
}

#[test]
fn a_limit_is_exact_and_counts_dead_letters() {
    let (served, calls) = (Served::holding(["bad", "a", "b", "c", "d"]), Inbox::default());
    let ending = draining().workers(8).limit(3).run(&served.client, |attempt| {
        calls.put(());
        if attempt.body() == b"bad" { Err(Failure::reject("no")) } else { Ok(()) }
    });
    let stats = served.fixture.stats(GROUP);
    assert_eq!((ending.unwrap(), calls.drain().len()), (Ending::LimitReached, 3));
    assert_eq!((stats.pending, stats.in_flight, stats.dead), (2, 0, 1));
}

#[test]
fn a_batch_has_one_message_of_each_key_and_a_result_for_each() {
    let served = Served::holding(["x:bad", "y:once", "z:ok", "w:unanswered", "y:next", "x:last"]);
    let calls = Inbox::default();
    let ending = draining().workers(1).run_batches(&served.client, 4, |attempts| {
        calls.put(Vec::from_iter(attempts.iter().map(|attempt| label(attempt))));
        let outcome = |attempt: &Attempt<'_>| match &*label(attempt) {
            "bad#1" => Some(Err(Failure::reject("no"))),
            "once#1" => Some(Err("not now".into())),
            "unanswered#1" => None,
            _ => Some(Ok(())),
        };
        attempts.iter().map_while(outcome).collect()
    });
    assert_drained(ending);
    let mut calls = calls.drain();
    calls[1].sort();
    assert_eq!(
        Vec::from_iter(calls.iter().map(|call| call.join(" "))),
        ["bad#1 once#1 ok#1 unanswered#1", "last#1 once#2 unanswered#2", "next#1"]
    );
    assert_eq!(served.fixture.stats(GROUP).dead, 1);
}

#[test]
fn batches_begin_no_more_than_the_limit_even_if_some_fail() {
    let (served, begun) = (Served::new(), Inbox::default());
    served.fixture.send((0..100).map(|number| number.to_string()));
    let ending = draining().workers(1).limit(25).run_batches(&served.client, 10, |attempts| {
        let outcome = |attempt: &Attempt<'_>| {
            begun.put(attempt.offset());
            let is_ready = attempt.attempt() > 1 || attempt.offset().0.is_multiple_of(2);
            if is_ready { Ok(()) } else { Err("once".into()) }
        };
        attempts.iter().map(outcome).collect()
    });
    assert_eq!(ending.unwrap(), Ending::LimitReached);
    let stats = served.fixture.stats(GROUP);
    assert_eq!(
        (BTreeSet::from_iter(begun.drain()).len(), stats.pending, stats.retrying),
        (25, 75, 0)
    );
}

#[test]
fn a_panic_is_a_failed_attempt_and_is_told() {
    let (served, events) = (Served::holding(["m"]), Inbox::default());
    let noted = events.clone();
    let consumer = draining().on_event(move |event| {
        if let Event::Failed { message, reason, .. } = event {
            noted.put(format!("{}: {reason}", crate::label(message)));
        }
    });
    let ending = consumer.run(&served.client, |attempt| {
        assert_eq!(attempt.attempt(), 2, "as the test intends");
        Ok(())
    });
    assert_drained(ending);
    assert_eq!(events.drain(), ["m#1: the handler panicked"]);
}

#[test]
fn a_long_call_keeps_its_lease() {
    let (served, mut request) = (Served::holding(["m"]), receive());
    request.settings.timeout_ms = Some(30);
    let extensions = || {
        let metrics = served.ask(crate::request("GET /metrics", ""));
        let line = metrics.0.text().lines().find(|line| line.contains("/extend"));
        line.map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
    };
    let calls = Inbox::default();
    let ending = draining().group_settings(request.settings).run(&served.client, |attempt| {
        calls.put(label(attempt));
        for _ in 0..5 {
            served.clock.advance(Duration::from_millis(20));
            // The first may have been under way already.
            let before: u32 = extensions();
            until(|| extensions() >= before + 2);
        }
        Ok(())
    });
    assert_drained(ending);
    assert_eq!(calls.drain(), ["m#1"]);
}

#[test]
fn a_stop_lets_the_running_call_finish_and_starts_no_other() {
    let (served, consumer) = (Served::holding(["a", "b"]), draining().workers(1));
    let ending = consumer.run(&served.client, |_| {
        consumer.stop();
        Ok(())
    });
    let stats = served.fixture.stats(GROUP);
    assert_eq!((ending.unwrap(), stats.pending, stats.in_flight), (Ending::Stopped, 1, 0));
}

#[test]
fn a_refusal_ends_the_run_before_any_call() {
    let refusal = Consumer::new("missing", GROUP).run(&Served::new().client, |_| unreachable!());
    assert_eq!(refusal.unwrap_err().code(), Code::TopicNotFound);
}

#[test]
fn under_a_limit_a_message_that_fails_is_retried_and_no_other_is_begun() {
    let (served, calls) = (Served::holding(["1:a", "2:b", "3:c", "d"]), Inbox::default());
    let ending = draining().limit(2).run(&served.client, |attempt| {
        calls.put(label(attempt));
        if attempt.attempt() < 3 { Err("not yet".into()) } else { Ok(()) }
    });
    let mut calls = calls.drain();
    calls.sort_unstable();
    assert_eq!(ending.unwrap(), Ending::LimitReached);
    assert_eq!(calls, ["a#1", "a#2", "a#3", "b#1", "b#2", "b#3"]);
}

#[test]
fn a_call_hears_that_its_lease_is_lost_and_does_not_count_towards_the_limit() {
    let (served, mut request) = (Served::holding(["m"]), receive());
    request.settings.timeout_ms = Some(30);
    let consumer = draining().group_settings(request.settings).workers(1).limit(1);
    let ending = consumer.run(&served.client, |attempt| {
        if attempt.attempt() == 1 {
            // An extension can still save a lease whose end has not been noticed.
            until(|| {
                served.clock.advance(HOUR);
                served.fixture.stats(GROUP).retrying == 1 && attempt.is_cancelled()
            });
        }
        Ok(())
    });
    assert_eq!((ending.unwrap(), served.fixture.stats(GROUP).pending), (Ending::LimitReached, 0));
}

#[test]
fn an_extension_that_gets_no_answer_does_not_take_the_clients_whole_timeout() {
    let silent = Peer::start(&Port::reserve(), |_, _| {});
    let client = Client::with_options(&silent.url, ClientOptions::new().timeout(HOUR)).unwrap();
    let (lease, results) = ("0".repeat(32).parse().unwrap(), Inbox::default());
    let noted = results.clone();
    thread::spawn(move || noted.put(client.extend(TOPIC, GROUP, &[lease], SECOND)));
    assert!(results.take().unwrap_err().is_unanswered());
}

#[test]
fn a_limit_does_not_wait_for_retries_that_others_have_begun() {
    let served = Served::holding(["failed", "fresh"]);
    let fail = Fail::new(vec![served.expect("failed#1")], &Failure::new("no").retry_after(HOUR));
    served.client.fail(TOPIC, GROUP, &fail).unwrap();
    let (consumer, calls) = (draining().limit(1), Inbox::default());
    let (client, noted) = (served.client.clone(), calls.clone());
    thread::spawn(move || {
        consumer.run(&client, |attempt| {
            noted.put(label(attempt));
            Ok(())
        })
    });
    assert_eq!(calls.take(), "fresh#1");
}

/// Its reader takes each message at once, and runs this.
struct Reading<F>(F);

impl<F: FnMut(&Attempt<'_>)> Pipe for Reading<F> {
    fn write(&mut self, attempt: &Attempt<'_>) -> bool {
        self.0(attempt);
        true
    }

    fn wait_until_taken(&mut self, _: Duration) -> bool {
        true
    }

    fn retract(&mut self) {}

    fn is_open(&mut self) -> bool {
        true
    }
}

#[test]
fn a_drain_into_a_pipe_ends_only_once_its_losses_are_reported() {
    let (fixture, losses) = (Fixture::new(unsynced()), Inbox::default());
    fixture.queue().append(Message::new("later").delay(HOUR)).unwrap();
    fixture.send(["now"]);
    let noted = losses.clone();
    let slow_reports = ServiceOptions::new().prepare_groups(move |_, _, subscription| {
        let noted = noted.clone();
        subscription.on_loss(move |loss| {
            thread::sleep(SECOND / 5);
            noted.put(loss.messages);
        })
    });
    let service = Service::with_options(&fixture.store, slow_reports);
    let truncate = |_: &Attempt<'_>| fixture.queue().truncate_before(Offset(1)).unwrap();
    assert_drained(draining().run_into(&service, &mut Reading(truncate)));
    assert_eq!((losses.drain(), fixture.stats(GROUP).pending), (vec![1], 0));
}

#[test]
fn the_last_message_of_a_drain_is_not_piped_again_if_its_lease_has_ended() {
    let (served, mut piped) = (Served::holding(["last"]), Vec::new());
    let outlast_its_lease = |attempt: &Attempt<'_>| {
        piped.push(label(attempt));
        if piped.len() == 1 {
            served.clock.advance(HOUR);
        }
    };
    // The retry is not due until the acknowledgement has been refused.
    let (mut settings, clock) = (receive().settings, served.clock.clone());
    settings.backoff_ms = Some(1000);
    let consumer = draining().group_settings(settings).on_event(move |event| {
        if let Event::TooLate { .. } = event {
            clock.advance(HOUR);
        }
    });
    assert_drained(consumer.run_into(&served.client, &mut Reading(outlast_its_lease)));
    assert_eq!((piped, served.fixture.stats(GROUP).pending), (vec!["last#1".into()], 0));
}
