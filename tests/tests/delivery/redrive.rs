//! Sending dead letters back by hand.

use std::time::Duration;

use ferrylog::{Backoff, Failure, Message, Offset, Subscription};
use ferrylog_tests::{Fixture, Inbox, PATIENCE, PER_SEGMENT, TOPIC, numbered, unsynced};

use crate::steps::{NONE, calls, fail_the_bad, group, letters, on_manual_clock, restart};
use crate::{GROUP, HOUR, Watched, stuck_until, subscription};

/// Two attempts, with no wait between them.
fn twice() -> Subscription {
    subscription().max_attempts(2).backoff(Backoff::fixed(Duration::ZERO))
}

#[test]
fn a_redriven_message_is_the_original_with_its_attempts_afresh() {
    let ((fixture, clock), seen) = (on_manual_clock(), Inbox::default());
    fixture.send(["k:earlier"]);
    fixture.queue().append(Message::new("bad").key("k").tag("paid").header("a", "b")).unwrap();
    let noted = seen.clone();
    let watched = Watched::new(&fixture, twice(), move |delivery| {
        let fields = format!("{:?}", (delivery.key(), delivery.tag(), delivery.header("a")));
        noted.put((delivery.id(), delivery.offset(), delivery.timestamp(), fields));
        fail_the_bad(delivery)
    });
    assert_eq!(calls(&watched), ["earlier#1", "bad#1", "bad#2"]);
    let original = seen.drain().pop().unwrap();

    clock.advance(HOUR);
    assert_eq!(group(&fixture).redrive(|_| true).unwrap(), 1);
    assert_eq!(calls(&watched), ["bad#1", "bad#2"]);
    assert_eq!(seen.drain(), [original.clone(), original]);
}

#[test]
fn only_the_letters_picked_are_redriven_and_only_to_their_group() {
    let fixture = Fixture::default();
    fixture.send(["a:bad-a", "b:bad-b"]);
    let [billing, mail] = [GROUP, "mail"].map(|group| {
        let settings = Subscription::new(TOPIC, group).timeout(HOUR).max_attempts(1);
        Watched::new(&fixture, settings, fail_the_bad)
    });
    assert_eq!((calls(&billing).len(), calls(&mail).len()), (2, 2));

    assert_eq!(group(&fixture).redrive(|letter| letter.record.key() == Some("b")).unwrap(), 1);
    assert_eq!(calls(&billing), ["bad-b#1"]);
    assert_eq!(calls(&mail), NONE);
    assert_eq!((fixture.stats("mail").dead, fixture.queue().end()), (2, Offset(2)));
}

#[test]
fn a_redriven_letter_goes_before_the_messages_that_it_held_and_holds_them_until_it_is_done() {
    let (fixture, outcome) = (Fixture::default(), Inbox::default());
    fixture.send(["k:stuck", "k:second", "k:third"]);
    outcome.put(Err("no".into()));
    let watched = Watched::new(&fixture, subscription().max_attempts(1), stuck_until(&outcome));
    assert_eq!(calls(&watched), ["stuck#1"]);

    group(&fixture).redrive(|_| true).unwrap();
    assert_eq!(watched.calls.take(), "stuck#1");
    fixture.send(["k:fourth", "other:free"]);
    assert_eq!(watched.calls.take(), "free#1");
    outcome.put(Ok(()));
    assert_eq!(calls(&watched), ["second#1", "third#1", "fourth#1"]);
    assert_eq!((fixture.stats(GROUP).pending, fixture.stats(GROUP).dead), (0, 0));
}

#[test]
fn a_redrive_while_unsubscribed_outlasts_a_restart_and_happens_once() {
    let fixture = Fixture::default();
    fixture.send(["k:bad", "k:held"]);
    let watched = Watched::new(&fixture, twice(), fail_the_bad);
    assert_eq!(calls(&watched), ["bad#1", "bad#2"]);
    let mut fixture = restart(fixture, watched);
    assert_eq!([(); 2].map(|()| group(&fixture).redrive(|_| true).unwrap()), [1, 0]);
    assert_eq!((fixture.stats(GROUP).pending, fixture.stats(GROUP).dead), (2, 0));

    fixture = fixture.reopen();
    for expected in [&["bad#1", "held#1"][..], &[]] {
        let watched = Watched::new(&fixture, twice(), |_| Ok(()));
        assert_eq!(calls(&watched), expected);
        fixture = restart(fixture, watched);
    }
}

#[test]
fn the_dead_letter_hook_can_redrive_its_own_letter() {
    let (fixture, outcomes, counts) = (Fixture::default(), Inbox::default(), Inbox::default());
    [Err("no".into()), Err("no".into()), Ok(())].into_iter().for_each(|next| outcomes.put(next));
    fixture.send(["k:stuck", "k:held"]);
    let (topic, redriven) = (fixture.topic.clone(), counts.clone());
    let settings = subscription().max_attempts(1).on_dead_letter(move |dead| {
        let group = topic.group(GROUP).unwrap();
        redriven.put(group.redrive(|letter| letter.record.id() == dead.record.id()).unwrap());
    });
    let watched = Watched::new(&fixture, settings, stuck_until(&outcomes));
    assert_eq!(calls(&watched), ["stuck#1", "stuck#1", "stuck#1", "held#1"]);
    assert_eq!((counts.drain(), letters(&fixture).len()), (vec![1, 1], 0));
}

#[test]
fn dying_again_replaces_the_letter_counts_a_round_and_still_holds_the_key() {
    let mut fixture = Fixture::default();
    fixture.send(["k:bad", "k:held"]);
    for round in 0..3 {
        let watched = Watched::new(&fixture, twice(), move |_| Err(Failure::new(round)));
        assert_eq!(group(&fixture).redrive(|_| round > 0).unwrap(), u64::from(round > 0));
        assert_eq!(calls(&watched), ["bad#1", "bad#2"]);
        let [letter] = &letters(&fixture)[..] else { panic!("{:?}", letters(&fixture)) };
        assert_eq!(
            (letter.rounds, letter.verdict.attempts, &letter.verdict.reason),
            (round, 2, &round.to_string())
        );
        fixture = restart(fixture, watched);
    }
}

#[test]
fn a_letter_is_redriven_after_the_segment_of_its_original_is_removed() {
    let fixture = Fixture::new(unsynced().keep_bytes(0));
    let sent = fixture.queue().append(Message::new("bad").key("k")).unwrap();
    fixture.send(numbered(1..3 * PER_SEGMENT));
    let watched = Watched::new(&fixture, twice(), fail_the_bad);
    watched.dispatcher.wait_drained(PATIENCE).unwrap();
    let fixture = restart(fixture, watched);
    fixture.store.reclaim().unwrap();
    assert!(fixture.queue().first() > sent.offset);

    fixture.send(["k:held"]);
    let watched = Watched::new(&fixture, twice(), move |delivery| {
        let is_original = (delivery.id(), delivery.offset()) == (sent.id, sent.offset);
        if is_original == (delivery.body() == b"bad") { Ok(()) } else { Err("another".into()) }
    });
    assert_eq!(calls(&watched), NONE);
    group(&fixture).redrive(|_| true).unwrap();
    assert_eq!(calls(&watched), ["bad#1", "held#1"]);
}

#[test]
fn letters_that_were_redriven_while_the_group_was_away_come_in_the_order_of_their_sends() {
    let fixture = Fixture::default();
    fixture.send(["k:0", "k:1", "k:2"]);
    let watched = Watched::new(&fixture, subscription(), |_| Err(Failure::reject("no")));
    assert_eq!(calls(&watched), ["0#1", "1#1", "2#1"]);
    group(&fixture).redrive(|letter| letter.record.body() == b"0").unwrap();
    assert_eq!(calls(&watched), ["0#1"]);

    let fixture = restart(fixture, watched);
    fixture.send(["k:3", "k:4"]);
    group(&fixture).redrive(|_| true).unwrap();
    let watched = Watched::new(&fixture, subscription(), |_| Ok(()));
    assert_eq!(calls(&watched), ["0#1", "1#1", "2#1", "3#1", "4#1"]);
}
