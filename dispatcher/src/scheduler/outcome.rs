//! What becomes of a message: when it is first read, and after each attempt. To add an outcome,
//! follow the table in `mod.rs`.

use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use ferrylog_storage::{Offset, Record};

use crate::types::{Failure, FailureKind, Next, OnDead, Policy, RetryLimit};

/// What a message needs before it can be tried. The fast path takes only a plain message, so a new
/// class needs an arm only in `pending/admit.rs`. A change while a message waits is for
/// `fetch_unsettled` to find.
pub(super) enum Class {
    /// The group does not want the message, so it is finished unseen.
    FilteredOut,
    /// The message waits until this time.
    Delayed(SystemTime),
    /// The message may be tried as soon as it has its key.
    Plain,
}

#[inline(always)]
pub(super) fn classify(message: &Record, is_accepted: bool) -> Class {
    match message.due() {
        _ if !is_accepted => Class::FilteredOut,
        Some(due) => Class::Delayed(due),
        None => Class::Plain,
    }
}

/// Probes cost no attempts, so with no backoff nothing else would bound them.
const MIN_PAUSE: Duration = Duration::from_millis(50);

/// What becomes of a leased message unless its call succeeds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The call has not failed. If it was cancelled, the message is the next to go.
    Undecided,
    /// The message is tried again at this time.
    Retry(Instant),
    /// The message is a dead letter, which is at `letter` once that is written.
    Dead { holds: bool, letter: Option<Offset> },
    /// The call has succeeded, and an effect or a commit finishes the message and removes any letter.
    Completed,
    /// The message was dropped, or found damaged, during the attempt.
    Lost,
    /// The message has gone on to other attempts without this call, which hangs.
    LeftHanging,
    /// The call was left hanging, and the message has died in another attempt, with this letter.
    DiedElsewhere(Option<Offset>),
    /// The message has been finished by other means, and nothing follows from this call.
    Superseded,
    /// The message was leased as a successor, and waits for its key again.
    Recalled,
}

impl Outcome {
    /// Whether the message is no longer with this lease.
    pub fn is_detached(self) -> bool {
        use Outcome::*;
        match self {
            LeftHanging | DiedElsewhere(_) | Superseded | Recalled => true,
            Undecided | Retry(_) | Dead { .. } | Completed | Lost => false,
        }
    }
}

pub(super) struct Attempt {
    pub number: u32,
    /// The result of [`count_probes`] for this failure.
    pub probes: u8,
    pub has_key: bool,
    /// How long ago the message was sent or fell due, unless the clock has been set back.
    pub age: Option<Duration>,
    /// How many pauses the group's outage has had, and how much is left of the last.
    pub outage: (u32, Duration),
}

impl Attempt {
    pub fn next_after(&self, failure: &Failure, policy: &Policy, random: &mut Rng) -> Next {
        let mut backoff = |failures: u32| policy.backoff.delay(failures, random);
        let is_spent = match policy.retry_limit {
            RetryLimit::Attempts(most) => self.number >= most,
            RetryLimit::Age(most) => self.age.is_some_and(|age| age >= most),
            RetryLimit::None => false,
        };
        match failure.kind() {
            FailureKind::Reject => Next::Dead { holds: false },
            FailureKind::GiveUp => dead(policy, self.has_key),
            FailureKind::Error if is_spent => dead(policy, self.has_key),
            FailureKind::Error => Next::Retry(failure.wait(|| backoff(self.number))),
            FailureKind::KeyUnavailable => {
                Next::PauseKey(failure.wait(|| backoff(self.probes.into())).max(MIN_PAUSE))
            }
            FailureKind::Unavailable => {
                let asked = failure.delay().map(|_| failure.wait(|| backoff(self.probes.into())));
                Next::Pause(match self.outage {
                    (pauses, Duration::ZERO) => {
                        asked.unwrap_or_else(|| backoff(pauses.saturating_add(1))).max(MIN_PAUSE)
                    }
                    // Calls that were running together report one and the same outage.
                    (_, left) => left.max(asked.unwrap_or_default()),
                })
            }
        }
    }
}

pub(super) fn dead(policy: &Policy, has_key: bool) -> Next {
    Next::Dead { holds: has_key && policy.on_dead == OnDead::Hold }
}

/// Counts the failures in a row that cost a message no attempt, but lengthen its own backoff.
pub(super) fn count_probes(failure: &Failure, before: u8) -> u8 {
    let is_probe = failure.kind() == FailureKind::KeyUnavailable
        || (failure.kind() == FailureKind::Unavailable && failure.is_delay_a_minimum());
    if is_probe { before.saturating_add(1) } else { 0 }
}
