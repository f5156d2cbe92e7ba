//! The stream's `max_bytes`. Nothing is published while it is unknown.
//!
//! A stream with `discard: old` acknowledges a larger message, and discards it along with all that
//! it held. One with `discard: new` refuses it in the words that it has for being full.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::reply::Reply;

/// Given a subject, it answers with the stream that takes it.
pub(super) const LOOKUP: &str = "$JS.API.STREAM.LIST";
/// A steady flow never waits, since the next answer comes before the last is too old.
const REFRESH_EVERY: Duration = Duration::from_millis(250);
const GOOD_FOR: Duration = Duration::from_millis(500);
/// A cluster takes 4 s to say that a stream has no leader.
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct SizeLimit {
    /// The error says why it is unknown.
    max_bytes: Result<u64, String>,
    is_stated: bool,
    /// When the last lookup that had an answer was sent, and when the answer came.
    answered: Option<(Instant, Instant)>,
    /// The number of the lookup that is under way, and when it was sent.
    under_way: Option<(u64, Instant)>,
    /// Since when an answer has been wanted. A flow of messages waits out a silence only once.
    wanted_since: Option<Instant>,
}

impl SizeLimit {
    pub fn new(stated: Option<u64>) -> Self {
        let max_bytes = stated.ok_or_else(|| "JetStream does not answer".into());
        let is_stated = stated.is_some();
        Self { max_bytes, is_stated, answered: None, under_way: None, wanted_since: None }
    }

    /// Returns until when a message that was made `since` then has to wait, if it has to. One that
    /// would be refused waits for an answer that is newer than itself.
    pub fn check(
        &mut self,
        bytes: usize,
        since: Instant,
        patience: Duration,
        now: Instant,
    ) -> Result<Option<Instant>, Reply> {
        if self.under_way.is_some_and(|(_, sent)| now > sent + 2 * TIMEOUT) {
            self.doubt();
        }
        let fits = self.max_bytes.as_ref().is_ok_and(|&limit| (bytes as u64) < limit);
        let is_fresh = |age| {
            let holds = |(sent, came)| if fits { now < came + age } else { sent >= since };
            self.is_stated || self.answered.is_some_and(holds)
        };
        if !is_fresh(REFRESH_EVERY) {
            let until = *self.wanted_since.get_or_insert(now) + TIMEOUT.min(patience / 3);
            if !is_fresh(GOOD_FOR) && now < until {
                return Ok(Some(until));
            }
        }
        match &self.max_bytes {
            Ok(_) if fits => Ok(None),
            Ok(limit) => Err(Reply::TooLarge(format!(
                "it takes {bytes} bytes, and the stream has a max_bytes of {limit}"
            ))),
            Err(cause) => Err(Reply::Outage(unknown(cause))),
        }
    }

    /// Whether to send a lookup now, under this number.
    pub fn starts_lookup(&mut self, number: u64, now: Instant) -> bool {
        let is_free = self.under_way.is_none_or(|(_, sent)| now >= sent + TIMEOUT);
        let is_due = is_free && self.wanted_since.is_some();
        self.under_way = is_due.then_some((number, now)).or(self.under_way);
        is_due
    }

    /// Ignores a reply to anything but the lookup. It is empty if JetStream is not running.
    pub fn hear(&mut self, number: u64, payload: &[u8], subject: &str, now: Instant) {
        let Some((_, sent)) = self.under_way.take_if(|(own, _)| *own == number) else { return };
        (self.answered, self.wanted_since) = (Some((sent, now)), None);
        let list: Value = serde_json::from_slice(payload).unwrap_or_default();
        let limit = list["streams"][0]["config"]["max_bytes"].as_i64();
        self.max_bytes = match (limit, list["error"]["description"].as_str()) {
            (Some(limit @ 1..), _) => Ok(limit.unsigned_abs()),
            (Some(_), _) => Ok(u64::MAX),
            (_, None) if list["total"] == 0 => Err(format!("no stream takes subject {subject:?}")),
            _ if self.max_bytes.is_ok() => return,
            (_, Some(error)) => Err(format!("JetStream says {error:?}")),
            _ => Err("JetStream is not running, or the stream has no leader".into()),
        };
    }

    /// The next message waits for a new lookup.
    pub fn doubt(&mut self) {
        (self.answered, self.under_way, self.wanted_since) = (None, None, None);
    }
}

pub(super) fn unknown(cause: &str) -> String {
    format!(
        "cannot read the stream's max_bytes: {cause}; if the login may not publish to {LOOKUP}, or \
         the stream is in another domain or account, state the limit (FERRYLOG_NATS_MAX_BYTES, for \
         the command)"
    )
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::{GOOD_FOR, REFRESH_EVERY, Reply, SizeLimit, TIMEOUT};

    const FOUND: &str = r#"{"total":1,"streams":[{"config":{"max_bytes":100}}]}"#;

    fn look_up(
        limit: &mut SizeLimit,
        answer: &str,
        now: Instant,
    ) -> Result<Option<Instant>, Reply> {
        assert!(
            limit.check(1, now, TIMEOUT, now).unwrap().is_some() && limit.starts_lookup(0, now)
        );
        limit.hear(0, answer.as_bytes(), "a", now);
        limit.check(1, now, TIMEOUT, now)
    }

    #[test]
    fn a_failed_lookup_is_an_outage_only_if_no_limit_is_known() {
        let error = r#"{"error":{"description":"unavailable"},"total":0,"streams":null}"#;
        for failure in ["", error, r#"{"total":1,"streams":[],"missing":["S"]}"#] {
            let (mut limit, now) = (SizeLimit::new(None), Instant::now());
            assert!(matches!(look_up(&mut limit, failure, now), Err(Reply::Outage(_))));
            assert_eq!(look_up(&mut limit, FOUND, now + GOOD_FOR), Ok(None));
            assert_eq!(look_up(&mut limit, failure, now + 2 * GOOD_FOR), Ok(None));
            assert!(look_up(&mut limit, r#"{"total":0}"#, now + 3 * GOOD_FOR).is_err());
        }
    }

    #[test]
    fn a_flow_waits_out_a_silence_once_and_goes_on_only_by_a_known_limit() {
        let (mut limit, start) = (SizeLimit::new(None), Instant::now());
        let check = |limit: &mut SizeLimit, now| limit.check(1, now, TIMEOUT, now);
        let until = check(&mut limit, start).unwrap().unwrap();
        assert!(matches!(check(&mut limit, until), Err(Reply::Outage(_))));
        limit.doubt();
        look_up(&mut limit, FOUND, start).unwrap();
        assert_eq!(check(&mut limit, start + REFRESH_EVERY), Ok(None));
        assert!(limit.starts_lookup(1, start + REFRESH_EVERY));
        let until = check(&mut limit, start + GOOD_FOR).unwrap().unwrap();
        assert_eq!(
            [until, until + TIMEOUT].map(|now| check(&mut limit, now)),
            [Ok(None), Ok(None)]
        );
    }
}
