//! What `consume` says of what happens while it runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrylog::{FailedAttempt, Next, QueueId, Record};
use ferrylog_net::api::Leased;
use ferrylog_net::api::text::millis;
use ferrylog_net::{Event, ServiceOptions};
use parking_lot::Mutex;

use super::losses::LossReport;
use crate::delivery::Delivery;
use crate::exit;
use crate::units::duration_text;

/// The reason of a message that the engine gives up on for the crashes of earlier runs.
const INTERRUPTED: &str = "interrupted";

/// Where the command owns the store, the messages that go to `--exec` can crash it, and it
/// hears of every loss before it ends.
pub fn sharing(delivery: &Delivery, losses: Arc<LossReport>) -> ServiceOptions {
    let (own, can_crash) =
        ((delivery.topic.clone(), delivery.group.clone()), delivery.has_command());
    ServiceOptions::new().prepare_groups(move |topic, group, subscription| {
        if (topic, group) != (&own.0, &own.1) {
            return subscription;
        }
        let losses = losses.clone();
        (subscription.out_of_process(!can_crash))
            .on_loss(move |loss| losses.add(loss.into()))
            .on_dead_letter(|FailedAttempt { record, queue, attempt, reason, next, .. }| {
                if reason == INTERRUPTED {
                    failure(record, *queue, *attempt, reason, Some(*next));
                }
            })
    })
}

pub fn events(
    tells_failures: bool,
    losses: Arc<LossReport>,
) -> impl Fn(Event<'_>) + Send + Sync + 'static {
    let pause = Pause::default();
    move |event| match event {
        Event::Failed { message: Leased { record, queue, attempt, .. }, reason, next, .. }
            if tells_failures && !pause.is_repeated_by(reason, next) =>
        {
            failure(record, *queue, *attempt, reason, next);
        }
        Event::TooLate { message, .. } => exit::report(format_args!(
            "{}: it was handled, but that was not confirmed, so it may come again",
            place(&message.record, message.queue)
        )),
        Event::Lost { loss, .. } => losses.add(loss),
        Event::Outage { error, .. } => exit::report(format_args!("{error}; waiting for it")),
        _ => {}
    }
}

/// The last one that was reported, with its reason and its middle.
#[derive(Default)]
struct Pause(Mutex<Option<(String, Instant)>>);

impl Pause {
    /// One outage meets all that is under way, which may be thousands of messages.
    fn is_repeated_by(&self, reason: &str, next: Option<Next>) -> bool {
        let Some(Next::Pause(wait) | Next::PauseKey(wait)) = next else { return false };
        let (mut last, now) = (self.0.lock(), Instant::now());
        let is_same = last.as_ref().is_some_and(|(why, middle)| why == reason && now < *middle);
        if !is_same {
            *last = now.checked_add(wait / 2).map(|middle| (reason.into(), middle));
        }
        is_same
    }
}

#[deny(clippy::wildcard_enum_match_arm, reason = "a new outcome must get an arm here")]
fn failure(record: &Record, queue: QueueId, attempt: u32, reason: &str, next: Option<Next>) {
    let text = |wait: Duration| duration_text(Duration::from_millis(millis(wait)));
    let describe = |next| match next {
        Next::Retry(wait) => format!("retrying in {}", text(wait)),
        Next::Pause(wait) | Next::PauseKey(wait) => {
            format!("pausing for {} at no cost in attempts", text(wait))
        }
        Next::Dead { holds: true } => "it is a dead letter, and holds back what follows it".into(),
        Next::Dead { .. } => "it is a dead letter".into(),
        _ => format!("{next:?}"),
    };
    let next = next.map_or_else(|| "its lease had ended".into(), describe);
    exit::report(format_args!(
        "{}: attempt {attempt} failed ({reason}); {next}",
        place(record, queue)
    ));
}

fn place(record: &Record, queue: QueueId) -> String {
    let key = record.key().map(|key| format!(", key {key:?}")).unwrap_or_default();
    format!("queue {queue}, offset {}{key}", record.offset())
}
