//! What is remembered of the endpoints that are in trouble, and what follows for their messages.
//!
//! It is a state machine with no clock or lock of its own. It never makes a call wait: a message
//! whose endpoint is not to be called goes back to its group, so it keeps no worker from others.
//!
//! An overloaded endpoint's refusal costs an attempt only if the message was refused before and
//! another has succeeded since, and then only while nothing shows that the endpoint is at fault.
//! Without that last condition, a backlog would use up its attempts against a rate limit.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ferrylog::MessageId;
use hashlink::LruCache;

/// The most endpoints, and the most refused messages, that are remembered.
const MAX_REMEMBERED: usize = 100_000;
const FREE_OVERLOAD: Duration = Duration::from_secs(24 * 3600);
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// The hash of an endpoint's URL and of the group that posts to it.
pub(super) type EndpointId = u64;

/// How a post has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Done,
    Rejected,
    Gone,
    Overloaded,
    TimedOut,
    Failed,
}

/// One attempt at one message.
#[derive(Clone, Copy)]
pub(super) struct Post {
    pub endpoint: EndpointId,
    pub message: MessageId,
}

/// Why an endpoint is not to be called.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Hold {
    /// It has answered 410 to this message. Its letter is worth another look after the wait.
    Gone {
        letter: MessageId,
        wait: Duration,
    },
    Paused {
        wait: Duration,
    },
    /// Its last call timed out, and another is under way.
    Probing,
}

/// What an outcome costs its message.
pub(super) enum Cost {
    Nothing,
    Attempt,
    /// The endpoint stays stopped for as long as this guard lives.
    Letter(Arc<()>),
}

pub(super) struct Health {
    /// Otherwise the whole group pauses for its one endpoint, by its own backoff.
    is_by_key: bool,
    endpoints: LruCache<EndpointId, Trouble>,
    /// The messages that an overloaded endpoint has refused.
    refused: LruCache<(EndpointId, MessageId), ()>,
}

#[derive(Default)]
struct Trouble {
    stop: Option<Stop>,
    pause: Option<Pause>,
    /// When the unbroken run of refusals began.
    overloaded_since: Option<Instant>,
    blame: Blame,
    /// The last call timed out, and the one call after it ends by this time.
    probe_ends: Option<Instant>,
}

struct Stop {
    letter: MessageId,
    guard: Weak<()>,
    since: Instant,
}

struct Pause {
    until: Instant,
    cause: MessageId,
    has_held_others: bool,
}

/// Whose fault a refusal is. A message's first is always the endpoint's.
#[derive(Clone, Copy, Default, PartialEq)]
enum Blame {
    /// The last message succeeded at once, so those that are refused again are at fault.
    #[default]
    Repeats,
    /// The last success followed a refusal, so the endpoint does refuse good messages. One that is
    /// refused again is at fault only for as long as it is the only one.
    FirstRepeat,
    Message(MessageId),
    Endpoint,
}

impl Health {
    pub fn new(is_by_key: bool) -> Self {
        let (endpoints, refused) = (LruCache::new(MAX_REMEMBERED), LruCache::new(MAX_REMEMBERED));
        Self { is_by_key, endpoints, refused }
    }

    /// The message that has stopped the endpoint, if the guard of its letter has been dropped.
    pub fn unguarded_letter(&self, endpoint: EndpointId) -> Option<MessageId> {
        let stop = self.endpoints.peek(&endpoint)?.stop.as_ref()?;
        (stop.guard.strong_count() == 0).then_some(stop.letter)
    }

    /// Ends the stop for this letter, but not one that another call has made meanwhile.
    pub fn resume(&mut self, endpoint: EndpointId, letter: MessageId) {
        if let Some(trouble) = self.endpoints.get_mut(&endpoint) {
            trouble.stop.take_if(|stop| stop.letter == letter && stop.guard.strong_count() == 0);
        }
    }

    /// Decides on a call that would begin now, and take at most `timeout`.
    pub fn admit(&mut self, post: Post, now: Instant, timeout: Duration) -> Result<(), Hold> {
        let Some(trouble) = self.endpoints.get_mut(&post.endpoint) else { return Ok(()) };
        if let Some(Stop { letter, since, .. }) = trouble.stop {
            return Err(Hold::Gone { letter, wait: pause_after((now - since) / 4) });
        }
        if let Some(wait) = trouble.pause.as_mut().and_then(|pause| pause.hold(post.message, now)) {
            return Err(Hold::Paused { wait });
        }
        match &mut trouble.probe_ends {
            Some(end) if now < *end => return Err(Hold::Probing),
            Some(end) => *end = now + timeout,
            None => {}
        }
        Ok(())
    }

    /// Takes note of how a call has ended.
    pub fn note(
        &mut self,
        Post { endpoint, message }: Post,
        outcome: Outcome,
        retry_after: Option<Duration>,
        now: Instant,
    ) -> Cost {
        let mut trouble = self.endpoints.remove(&endpoint).unwrap_or_default();
        let overloaded_since = trouble.overloaded_since.take().unwrap_or(now);
        trouble.probe_ends = (self.is_by_key && outcome == Outcome::TimedOut).then_some(now);
        let cost = match outcome {
            Outcome::Done => {
                let was_refused = self.refused.remove(&(endpoint, message)).is_some();
                trouble.blame = if was_refused { Blame::FirstRepeat } else { Blame::Repeats };
                Cost::Nothing
            }
            Outcome::Gone if trouble.stop.is_some() => Cost::Nothing,
            Outcome::Gone => {
                let guard = Arc::new(());
                let stop = Stop { letter: message, guard: Arc::downgrade(&guard), since: now };
                trouble.stop = Some(stop);
                Cost::Letter(guard)
            }
            Outcome::Overloaded => {
                let is_repeat = self.refused.insert((endpoint, message), ()).is_some();
                trouble.blame = match trouble.blame {
                    _ if !is_repeat => Blame::Endpoint,
                    Blame::Repeats => Blame::Repeats,
                    Blame::FirstRepeat => Blame::Message(message),
                    Blame::Message(only) if only == message => Blame::Message(only),
                    Blame::Message(_) | Blame::Endpoint => Blame::Endpoint,
                };
                let is_to_blame = trouble.blame != Blame::Endpoint;
                trouble.overloaded_since = Some(overloaded_since);
                let lasted = now - overloaded_since;
                let is_overdue = lasted >= FREE_OVERLOAD;
                // A repeat has its own backoff, and must not keep the other keys from being tried.
                let must_slow_others = is_overdue || (self.is_by_key && !is_repeat);
                if let Some(wait) = retry_after.max(must_slow_others.then(|| pause_after(lasted))) {
                    trouble.pause_until(now + wait, message);
                }
                if is_to_blame || is_overdue { Cost::Attempt } else { Cost::Nothing }
            }
            Outcome::Rejected | Outcome::TimedOut | Outcome::Failed => Cost::Attempt,
        };
        if !trouble.is_over(now) {
            self.endpoints.insert(endpoint, trouble);
        }
        cost
    }
}

impl Trouble {
    fn pause_until(&mut self, until: Instant, cause: MessageId) {
        if self.pause.as_ref().is_none_or(|pause| pause.until < until) {
            self.pause = Some(Pause { until, cause, has_held_others: false });
        }
    }

    fn is_over(&self, now: Instant) -> bool {
        self.stop.is_none()
            && self.pause.as_ref().is_none_or(|pause| pause.until <= now)
            && self.blame == Blame::Repeats
            && self.overloaded_since.is_none()
            && self.probe_ends.is_none()
    }
}

impl Pause {
    /// How long the message has yet to wait. The one that caused the pause lets the others go first,
    /// or it could begin each next pause before any of them is tried.
    fn hold(&mut self, message: MessageId, now: Instant) -> Option<Duration> {
        let yields = message == self.cause && self.has_held_others;
        let until = if yields { self.until + MIN_PAUSE } else { self.until };
        self.has_held_others |= message != self.cause && now < until;
        (now < until).then(|| until - now)
    }
}

/// A pause grows with the trouble's age.
fn pause_after(age: Duration) -> Duration {
    age.clamp(MIN_PAUSE, MAX_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(endpoint: usize, message: usize) -> Post {
        Post { endpoint: endpoint as u64, message: format!("{message:032x}").parse().unwrap() }
    }

    /// Each step is a message's digit, then `+` for a success or `-` for a refusal. Returns the
    /// steps that cost an attempt, by their places.
    fn charged(steps: &str) -> Vec<usize> {
        let (mut health, now) = (Health::new(true), Instant::now());
        let is_charged = |(_, step): &(usize, &str)| {
            let outcome = if step.ends_with('+') { Outcome::Done } else { Outcome::Overloaded };
            let post = post(0, step[..1].parse().unwrap());
            matches!(health.note(post, outcome, None, now), Cost::Attempt)
        };
        steps.split(' ').enumerate().filter(is_charged).map(|(place, _)| place).collect()
    }

    #[test]
    fn a_refusal_costs_an_attempt_only_if_the_endpoint_last_took_another_message() {
        assert_eq!(charged("2+ 1- 1- 1-"), [0; 0]);
        assert_eq!(charged("1- 2+ 1- 1-"), [2, 3]);
        assert_eq!(charged("1- 2+ 3- 1- 3- 1-"), [0; 0]);
        assert_eq!(charged("1- 2- 3+ 1- 2- 1-"), [3, 4, 5]);
        assert_eq!(charged("1- 2- 3- 3+ 1- 1- 2- 1-"), [4, 5]);
    }

    #[test]
    fn only_endpoints_in_trouble_are_remembered_and_only_so_many() {
        let (mut health, now) = (Health::new(true), Instant::now());
        let mut note_all = |outcome, now| {
            for number in 0..MAX_REMEMBERED + 10 {
                health.note(post(number, number), outcome, None, now);
            }
            [health.endpoints.len(), health.refused.len()]
        };
        assert_eq!(note_all(Outcome::Overloaded, now), [MAX_REMEMBERED; 2]);
        note_all(Outcome::Done, now + MAX_PAUSE);
        assert_eq!(note_all(Outcome::Done, now + MAX_PAUSE), [0; 2]);
    }

    #[test]
    fn an_answer_ends_the_probing_of_an_endpoint_that_hung() {
        let (mut health, now) = (Health::new(true), Instant::now());
        health.note(post(0, 1), Outcome::TimedOut, None, now);
        let admit_two =
            |health: &mut Health| [2, 3].map(|id| health.admit(post(0, id), now, MAX_PAUSE));
        assert_eq!(admit_two(&mut health), [Ok(()), Err(Hold::Probing)]);
        health.note(post(0, 2), Outcome::Failed, None, now);
        assert_eq!(admit_two(&mut health), [Ok(()), Ok(())]);
    }
}
