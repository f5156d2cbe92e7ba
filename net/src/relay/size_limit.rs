//! The stream's `max_bytes`, which a message must be checked against before it is published.
//!
//! A stream with `discard: old` acknowledges a larger message, and discards it along with all that
//! it held. One with `discard: new` refuses it in the words that it has for being full.
//!
//! The limit is looked up beside the publishes, so a steady flow never waits for it. A message waits
//! if the last lookup is old, if it is much larger than those before it, or if it seems too large.
//! Only a limit that has just been lowered can be missed, and the stream would then have discarded
//! the message had it come a moment sooner.

use std::mem;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use super::reply::Stream;

const REFRESH_EVERY: Duration = Duration::from_millis(250);
const GOOD_FOR: Duration = Duration::from_millis(500);
/// The server logs each request that it denies.
const RETRY_EVERY: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(5);
const STREAM_NOT_FOUND: u32 = 10059;

#[derive(Default)]
pub(super) struct SizeLimit {
    stream: Option<Stream>,
    /// `None` while it cannot be read, and `u64::MAX` if the stream has none.
    max_bytes: Option<u64>,
    last: Option<Outcome>,
    under_way: Option<Lookup>,
    /// The largest message since the last lookup began.
    largest: u64,
    is_due: bool,
    has_warned: bool,
}

pub(super) enum Verdict {
    Publish,
    /// The stream has this limit.
    TooLarge(u64),
    AwaitLookup,
}

struct Lookup {
    began: Instant,
    /// The size up to which a message may go by its outcome.
    covers: u64,
    step: Step,
    /// The number of its request, once that is sent.
    request: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// Of the stream that was last known to take the subject.
    Info,
    Names,
    /// Of the stream that has just been named.
    InfoOfNamed,
}

struct Outcome {
    began: Instant,
    ended: Instant,
    covers: u64,
    was_answered: bool,
}

#[derive(Default, Deserialize)]
struct Answer {
    streams: Option<Vec<String>>,
    config: Option<Config>,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Config {
    max_bytes: i64,
}

#[derive(Deserialize)]
struct Refusal {
    err_code: u32,
}

impl SizeLimit {
    /// For a message that takes so many bytes of a stream, and has been waiting `since` then.
    pub fn judge(&mut self, bytes: u64, since: Instant, now: Instant) -> Verdict {
        self.largest = self.largest.max(bytes);
        let exceeded = self.max_bytes.filter(|&max_bytes| bytes >= max_bytes);
        match (&self.last, exceeded) {
            (Some(last), Some(limit)) if last.began >= since => Verdict::TooLarge(limit),
            (Some(last), None) if last.began >= since || last.holds_for(bytes, now) => {
                let period = if self.max_bytes.is_some() { REFRESH_EVERY } else { RETRY_EVERY };
                self.is_due |= now >= last.ended + period;
                Verdict::Publish
            }
            _ => {
                self.is_due = true;
                Verdict::AwaitLookup
            }
        }
    }

    /// The subject and the body of a request that is to be sent now, under this number.
    pub fn request(&mut self, subject: &str, number: u64) -> Option<(String, String)> {
        if mem::take(&mut self.is_due) && self.under_way.is_none() {
            let step = if self.stream.is_some() { Step::Info } else { Step::Names };
            let covers = 2 * mem::take(&mut self.largest);
            self.under_way = Some(Lookup { began: Instant::now(), covers, step, request: None });
        }
        let lookup = self.under_way.as_mut().filter(|lookup| lookup.request.is_none())?;
        lookup.request = Some(number);
        Some(match self.stream.as_ref().filter(|_| lookup.step != Step::Names) {
            Some(stream) => (info_subject(stream), String::new()),
            None => ("$JS.API.STREAM.NAMES".into(), json!({"subject": subject}).to_string()),
        })
    }

    pub fn awaits(&self, number: u64) -> bool {
        self.under_way.as_ref().is_some_and(|lookup| lookup.request == Some(number))
    }

    /// When to [give up](Self::give_up) on the lookup that is under way.
    pub fn deadline(&self) -> Option<Instant> {
        self.under_way.as_ref().map(|lookup| lookup.began + TIMEOUT)
    }

    /// Takes the reply that it [awaits](Self::awaits).
    pub fn take_reply(&mut self, payload: &[u8]) {
        let Some(lookup) = &mut self.under_way else { return };
        let Answer { streams, config, error } = serde_json::from_slice(payload).unwrap_or_default();
        let is_gone = error.is_some_and(|error| error.err_code == STREAM_NOT_FOUND);
        match (lookup.step, streams.into_iter().flatten().next(), config) {
            (Step::Names, Some(name), _) => {
                self.stream = Some(Stream { name, domain: String::new() });
                (lookup.step, lookup.request) = (Step::InfoOfNamed, None);
            }
            (_, _, Some(Config { max_bytes })) => {
                let limit = u64::try_from(max_bytes).ok().filter(|&limit| limit > 0);
                self.max_bytes = Some(limit.unwrap_or(u64::MAX));
                self.finish(true);
            }
            (Step::Info, ..) if is_gone => {
                (self.max_bytes, lookup.step, lookup.request) = (None, Step::Names, None);
            }
            _ => self.give_up(),
        }
    }

    /// The messages go by the last limit that was read, and none waits until there is a new one.
    pub fn give_up(&mut self) {
        self.finish(false);
    }

    /// The login may not make the request.
    pub fn take_denial(&mut self) {
        self.max_bytes = None;
        self.give_up();
    }

    /// A login may be able to read a stream that it cannot list, as in another domain.
    pub fn take_acknowledgement(&mut self, stream: Stream) {
        if self.stream.as_ref() != Some(&stream) {
            // A list of names does not give the domain.
            if self.max_bytes.is_none() || self.stream.iter().any(|old| old.name != stream.name) {
                (self.max_bytes, self.last, self.under_way) = (None, None, None);
                self.stream = Some(stream);
            }
        } else if self.max_bytes.is_none() && self.last.is_some() && !self.has_warned {
            self.has_warned = true;
            tracing::warn!(
                "cannot read the max_bytes of stream {:?}, and it would not keep a larger message; \
                 let the login publish to {:?}, or give the stream a lower max_msg_size",
                stream.name,
                info_subject(&stream)
            );
        }
    }

    /// The stream or the connection may have changed, so the next message waits for a lookup.
    pub fn doubt(&mut self) {
        (self.last, self.under_way) = (None, None);
    }

    fn finish(&mut self, was_answered: bool) {
        if let Some(Lookup { began, covers, .. }) = self.under_way.take() {
            self.last = Some(Outcome { began, ended: Instant::now(), covers, was_answered });
        }
    }
}

impl Outcome {
    fn holds_for(&self, bytes: u64, now: Instant) -> bool {
        !self.was_answered || (bytes <= self.covers && now < self.ended + GOOD_FOR)
    }
}

fn info_subject(Stream { name, domain }: &Stream) -> String {
    match &**domain {
        "" => format!("$JS.API.STREAM.INFO.{name}"),
        domain => format!("$JS.{domain}.API.STREAM.INFO.{name}"),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::{GOOD_FOR, REFRESH_EVERY, SizeLimit, Verdict};

    #[test]
    fn a_steady_flow_does_not_wait_and_an_old_or_much_larger_message_does() {
        let mut limit = SizeLimit::default();
        limit.judge(100, Instant::now(), Instant::now());
        for reply in [r#"{"streams":["S"]}"#, r#"{"config":{"max_bytes":-1}}"#] {
            limit.request("a", 0).unwrap();
            limit.take_reply(reply.as_bytes());
        }
        let ended = limit.last.as_ref().unwrap().ended;
        let mut goes_and_asks = |bytes, now| {
            let goes = matches!(limit.judge(bytes, now, now), Verdict::Publish);
            (goes, limit.request("a", 1).is_some())
        };
        assert_eq!(goes_and_asks(200, ended + REFRESH_EVERY / 2), (true, false));
        assert_eq!(goes_and_asks(100, ended + REFRESH_EVERY), (true, true));
        assert_eq!(goes_and_asks(100, ended + REFRESH_EVERY), (true, false));
        assert_eq!(goes_and_asks(201, ended + REFRESH_EVERY), (false, false));
        assert_eq!(goes_and_asks(100, ended + GOOD_FOR), (false, false));
    }
}
