//! What is remembered of the endpoints that are in trouble, and what follows for their messages.
//!
//! It is a state machine with no clock or lock of its own. It never makes a call wait: a message
//! whose endpoint is not to be called goes back to its group, so it keeps no worker from others.
//!
//! A refusal doubles the gap between an endpoint's calls, and a success closes it. A refusal is the
//! message's fault only if a call has succeeded that began after the last refusal of a new message.
//!
//! An endpoint that takes a message which it had refused counts as rate-limited. Then a success only
//! narrows the gap, and refusals are excused, since a good message can be unlucky again and again.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ferrylog::MessageId;
use hashlink::LruCache;

/// The most endpoints, and the most refused messages, that are remembered.
const MAX_REMEMBERED: usize = 100_000;
const FREE_OVERLOAD: Duration = Duration::from_secs(24 * 3600);
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// Only a long run of refusals makes a gap wider than this.
const USUAL_MAX_GAP: Duration = Duration::from_secs(1);
/// A group cannot pause for less, so a narrower gap is closed.
const MIN_GAP: Duration = Duration::from_millis(50);
const LIMITED_FOR: Duration = Duration::from_secs(600);
/// For each message, so that one which is always refused still ends.
const MAX_EXCUSES: u8 = 32;

/// The hash of an endpoint's URL and of the group that posts to it.
pub(super) type EndpointId = u64;

/// What an endpoint has answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Done,
    Rejected,
    Gone,
    Overloaded,
    Failed,
}

/// A call that has been admitted.
pub(super) struct Post {
    endpoint: EndpointId,
    message: MessageId,
    /// Posts are numbered as they begin, since two can begin at one instant.
    number: u64,
}

/// The endpoint is not to be called for now.
#[derive(Debug, Clone, Copy)]
pub(super) struct Hold {
    pub wait: Duration,
    /// The message that it has answered 410 to, if that is why.
    pub letter: Option<MessageId>,
}

/// What an outcome costs its message. A success takes an attempt too.
pub(super) enum Cost {
    Nothing,
    Wait(Duration),
    Attempt,
    /// The letter counts as standing for as long as this guard lives.
    Letter(Arc<()>),
}

pub(super) struct Health {
    posts: u64,
    endpoints: LruCache<EndpointId, Trouble>,
    /// The messages that an overloaded endpoint has refused, and how often each has been excused.
    refused: LruCache<(EndpointId, MessageId), u8>,
}

#[derive(Default)]
struct Trouble {
    stop: Option<Stop>,
    pause: Option<Pause>,
    gap: Duration,
    /// The last post to begin before the gap was widened. Up to it, all met the same overload.
    widened_at: u64,
    /// The last post to begin before a new message was refused, until a later one succeeds.
    doubted_at: Option<u64>,
    /// When the unbroken run of refusals began.
    overloaded_since: Option<Instant>,
    limited_until: Option<Instant>,
}

struct Stop {
    letter: MessageId,
    guard: Weak<()>,
    since: Instant,
    next_check: Instant,
}

struct Pause {
    until: Instant,
    cause: MessageId,
    has_held_others: bool,
}

impl Default for Health {
    fn default() -> Self {
        let (endpoints, refused) = (LruCache::new(MAX_REMEMBERED), LruCache::new(MAX_REMEMBERED));
        Self { posts: 0, endpoints, refused }
    }
}

impl Health {
    /// The letter that has stopped the endpoint, if it is this caller's turn to look for it.
    pub fn letter_to_check(&mut self, endpoint: EndpointId, now: Instant) -> Option<MessageId> {
        let stop = self.endpoints.get_mut(&endpoint)?.stop.as_mut();
        let stop = stop.filter(|stop| stop.next_check <= now)?;
        stop.next_check = now + ((now - stop.since) / 4).clamp(MIN_PAUSE, MAX_PAUSE);
        (stop.guard.strong_count() == 0).then_some(stop.letter)
    }

    /// Ends the stop for this letter, but not one that another call has made meanwhile.
    pub fn resume(&mut self, endpoint: EndpointId, letter: MessageId) {
        if let Some(trouble) = self.endpoints.get_mut(&endpoint) {
            trouble.stop.take_if(|stop| stop.letter == letter && stop.guard.strong_count() == 0);
        }
    }

    /// Decides on a call that would begin now.
    pub fn admit(
        &mut self,
        endpoint: EndpointId,
        message: MessageId,
        now: Instant,
    ) -> Result<Post, Hold> {
        if let Some(trouble) = self.endpoints.get_mut(&endpoint) {
            if let Some(stop) = &trouble.stop {
                return Err(Hold { wait: stop.next_check - now, letter: Some(stop.letter) });
            }
            if let Some(wait) = trouble.pause.as_mut().and_then(|pause| pause.hold(message, now)) {
                return Err(Hold { wait, letter: None });
            }
            let gap = trouble.gap_after(self.refused.contains_key(&(endpoint, message)), now);
            trouble.pause_for(gap.min(USUAL_MAX_GAP), message, now);
        }
        self.posts += 1;
        Ok(Post { endpoint, message, number: self.posts })
    }

    /// Takes note of an answer, and of the wait that it has asked for.
    pub fn note(
        &mut self,
        Post { endpoint, message, number }: Post,
        outcome: Outcome,
        asked: Option<Duration>,
        now: Instant,
    ) -> Cost {
        if matches!(outcome, Outcome::Gone | Outcome::Overloaded) {
            let trouble = self.endpoints.remove(&endpoint).unwrap_or_default();
            self.endpoints.insert(endpoint, trouble);
        }
        let Some(trouble) = self.endpoints.get_mut(&endpoint) else { return Cost::Attempt };
        let since = trouble.overloaded_since.take().unwrap_or(now);
        let excused = self.refused.remove(&(endpoint, message));
        match outcome {
            Outcome::Done => {
                trouble.doubted_at.take_if(|last| number > *last);
                trouble.limited_until =
                    excused.map(|_| now + LIMITED_FOR).or(trouble.limited_until);
                let gap = trouble.gap.min(USUAL_MAX_GAP) * 4 / 5;
                let stays = gap >= MIN_GAP && trouble.is_limited(now);
                trouble.gap = if stays { gap } else { Duration::ZERO };
                Cost::Attempt
            }
            Outcome::Gone if trouble.stop.is_some() => Cost::Nothing,
            Outcome::Gone => {
                let guard = Arc::new(());
                let (letter, weak) = (message, Arc::downgrade(&guard));
                trouble.stop = Some(Stop { letter, guard: weak, since: now, next_check: now });
                Cost::Letter(guard)
            }
            Outcome::Overloaded => {
                let (is_repeat, excused) = (excused.is_some(), excused.unwrap_or(0));
                trouble.doubted_at = if is_repeat { trouble.doubted_at } else { Some(self.posts) };
                let is_suspect = trouble.doubted_at.is_none();
                let is_excused = is_suspect && excused < MAX_EXCUSES && trouble.is_limited(now);
                self.refused.insert((endpoint, message), excused + u8::from(is_excused));
                trouble.overloaded_since = Some(since);

                let (is_at_fault, lasted) = (is_suspect && !is_excused, now - since);
                if !is_at_fault && number > trouble.widened_at {
                    let widest = (lasted / 8).clamp(USUAL_MAX_GAP, MAX_PAUSE);
                    trouble.gap = (trouble.gap * 2).clamp(MIN_PAUSE, widest);
                    trouble.widened_at = self.posts;
                }
                let asked = asked.unwrap_or_default();
                trouble.pause_for(asked.max(trouble.gap_after(is_repeat, now)), message, now);
                let is_free = !is_at_fault && lasted < FREE_OVERLOAD;
                if is_free { Cost::Wait(asked.max(trouble.gap)) } else { Cost::Attempt }
            }
            Outcome::Rejected | Outcome::Failed => Cost::Attempt,
        }
    }
}

impl Trouble {
    fn is_limited(&self, now: Instant) -> bool {
        self.limited_until > Some(now)
    }

    /// Short of a rate limit, messages that are refused again must not keep others from being tried.
    fn gap_after(&self, is_repeat: bool, now: Instant) -> Duration {
        if is_repeat && !self.is_limited(now) { Duration::ZERO } else { self.gap }
    }

    fn pause_for(&mut self, wait: Duration, cause: MessageId, now: Instant) {
        if now + wait > self.pause.as_ref().map_or(now, |pause| pause.until.max(now)) {
            self.pause = Some(Pause { until: now + wait, cause, has_held_others: false });
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn id(message: usize) -> MessageId {
        format!("{message:032x}").parse().unwrap()
    }

    /// Each step is a message's digit, then `+` for a success or `-` for a refusal. Returns the
    /// steps that cost an attempt, by their places.
    fn charged(steps: &str) -> Vec<usize> {
        let (mut health, mut now) = (Health::default(), Instant::now());
        let is_charged = |(_, step): &(usize, &str)| {
            now += 5 * USUAL_MAX_GAP;
            let outcome = if step.ends_with('+') { Outcome::Done } else { Outcome::Overloaded };
            let post = health.admit(0, id(step[..1].parse().unwrap()), now).unwrap();
            matches!(health.note(post, outcome, None, now), Cost::Attempt) && step.ends_with('-')
        };
        steps.split(' ').enumerate().filter(is_charged).map(|(place, _)| place).collect()
    }

    #[test]
    fn a_refusal_costs_an_attempt_only_if_the_endpoint_last_took_another_message() {
        assert_eq!(charged("2+ 1- 1- 1-"), [0; 0]);
        assert_eq!(charged("1- 2+ 1- 1-"), [2, 3]);
        assert_eq!(charged("1- 2+ 3- 1- 3- 1-"), [0; 0]);
        assert_eq!(charged("1- 2- 3+ 1- 2- 1-"), [3, 4, 5]);
        assert_eq!(charged(&format!("1- 2- 2+{}", " 1- 3+".repeat(34))), [67, 69]);
    }

    #[test]
    fn only_endpoints_that_had_trouble_are_remembered_and_only_so_many() {
        let (mut health, now) = (Health::default(), Instant::now());
        let mut note_all = |outcome| {
            for number in 0..MAX_REMEMBERED + 10 {
                let post = health.admit(number as u64, id(number), now).unwrap();
                health.note(post, outcome, None, now);
            }
            [health.endpoints.len(), health.refused.len()]
        };
        assert_eq!(note_all(Outcome::Done), [0; 2]);
        assert_eq!(note_all(Outcome::Overloaded), [MAX_REMEMBERED; 2]);
    }

    #[test]
    fn a_letter_is_looked_for_once_it_is_filed_and_once_in_a_pause() {
        let (mut health, now) = (Health::default(), Instant::now());
        let post = health.admit(0, id(1), now).unwrap();
        let guard = health.note(post, Outcome::Gone, None, now);
        assert_eq!(health.letter_to_check(0, now), None);
        drop(guard);
        let checks = [1, 1, 2].map(|pauses| health.letter_to_check(0, now + pauses * MAX_PAUSE));
        assert_eq!(checks, [Some(id(1)), None, Some(id(1))]);
    }
}
