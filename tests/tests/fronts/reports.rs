//! What a program is told of failures, through its hooks and through `tracing`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ferrylog::{Backoff, Failure, Message, Next, Subscription};
use ferrylog_tests::{Fixture, GROUP, Inbox, PATIENCE, TOPIC, Watched};
use tracing_subscriber::filter::LevelFilter;

use crate::subscription;

#[test]
fn the_dead_letter_hook_is_called_once_for_each_letter_when_that_is_stored() {
    let (fixture, letters) = (Fixture::default(), Inbox::default());
    fixture.send(["k:recovers", "k:malformed", "k:hopeless"]);
    let (topic, noted) = (fixture.topic.clone(), letters.clone());
    let subscription = subscription().max_attempts(3).on_dead_letter(move |dead| {
        let stored = topic.group(GROUP).unwrap().dead_letters().count();
        noted.put((dead.record.offset().0, dead.attempt, dead.reason.clone(), dead.next, stored));
    });
    let watched = Watched::new(&fixture, subscription, |delivery| match delivery.body() {
        b"recovers" if delivery.attempt() == 3 => Ok(()),
        b"malformed" => Err(Failure::reject("not JSON")),
        _ => Err("refused".into()),
    });
    watched.dispatcher.wait_drained(PATIENCE).unwrap();
    assert_eq!(
        letters.drain(),
        [
            (1, 1, "not JSON".into(), Next::Dead { holds: false }, 1),
            (2, 3, "refused".into(), Next::Dead { holds: true }, 2)
        ]
    );
}

/// Keeps the lines about one group. Every test in the process logs to it.
#[derive(Default)]
struct Log(Inbox<String>);

impl io::Write for &Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        if text.contains(r#"group="traced""#) {
            self.0.put(text.trim().into());
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_failed_attempt_is_a_warning_and_a_dead_letter_an_error() {
    // The events come from workers, which only a global subscriber hears.
    let log = Arc::new(Log::default());
    tracing_subscriber::fmt()
        .with_max_level(LevelFilter::WARN)
        .without_time()
        .with_writer(log.clone())
        .init();
    let fixture = Fixture::default();
    let id = fixture.queue().append(Message::new("secret").key("k")).unwrap().id;
    let subscription = Subscription::new(TOPIC, "traced")
        .max_attempts(2)
        .backoff(Backoff::fixed(Duration::from_millis(1)));
    let watched = Watched::new(&fixture, subscription, |_| Err("refused".into()));
    watched.dispatcher.wait_drained(PATIENCE).unwrap();

    let about = |attempt| {
        format!(r#"topic="orders" group="traced" id={id} attempt={attempt} reason="refused""#)
    };
    assert_eq!(
        log.0.drain(),
        [
            format!("WARN ferrylog::attempt: an attempt failed {} next=Retry(1ms)", about(1)),
            format!(
                "WARN ferrylog::attempt: an attempt failed {} next=Dead {{ holds: true }}",
                about(2)
            ),
            format!(
                "ERROR ferrylog::attempt::dead: a message is a dead letter {} holds=true",
                about(2)
            ),
        ]
    );
}
