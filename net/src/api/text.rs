//! Durations, times and positions as text.

use std::time::{Duration, SystemTime};

use ferrylog::Position;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serializer};
use serde_with::{DeserializeAs, SerializeAs};

/// Reads `250ms`, `1.5s` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    const EXPECTED: &str = "expected a duration with its unit, such as 250ms, 5s or 72h";
    // Term by term, since `humantime` can panic when its own sum overflows.
    let is_one_term =
        |this: &u8, next: &u8| !this.is_ascii_alphabetic() || next.is_ascii_alphabetic();
    let mut total: Option<Duration> = None;
    for term in text.trim().as_bytes().chunk_by(is_one_term) {
        let term = str::from_utf8(term).ok().and_then(|term| humantime::parse_duration(term).ok());
        let sum = total.unwrap_or_default().checked_add(term.ok_or(EXPECTED)?);
        total = Some(sum.ok_or("the duration is too long")?);
    }
    total.ok_or(EXPECTED)
}

/// Reads RFC 3339. The zone is required, since a guess could be hours out.
pub fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    (text.parse::<jiff::Timestamp>().and_then(SystemTime::try_from))
        .map_err(|_| "expected a time with its zone, such as 2026-03-01T12:00:00Z")
}

/// Reads `earliest`, `latest` or a time.
pub fn parse_position(text: &str) -> Result<Position, &'static str> {
    match text {
        "earliest" => Ok(Position::Earliest),
        "latest" => Ok(Position::Latest),
        _ => parse_time(text).map(Position::Time).map_err(
            |_| "expected earliest, latest, or a time with its zone such as 2026-03-01T12:00:00Z",
        ),
    }
}

/// Rounded up, so that no short wait becomes none.
pub fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

/// A time that RFC 3339 cannot hold is as good as the nearest that it can.
pub(super) fn time_text(time: SystemTime) -> jiff::Timestamp {
    let time = time.max(SystemTime::UNIX_EPOCH);
    jiff::Timestamp::try_from(time).unwrap_or(jiff::Timestamp::MAX)
}

/// Has serde use those forms.
pub(crate) struct Text;

macro_rules! as_text {
    ($type:ty, $parse:ident, $print:expr) => {
        impl SerializeAs<$type> for Text {
            fn serialize_as<S: Serializer>(value: &$type, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(&$print(*value))
            }
        }

        impl<'de> DeserializeAs<'de, $type> for Text {
            fn deserialize_as<D: Deserializer<'de>>(from: D) -> Result<$type, D::Error> {
                $parse(&String::deserialize(from)?).map_err(D::Error::custom)
            }
        }
    };
}

as_text!(Duration, parse_duration, |duration: Duration| format!("{}ns", duration.as_nanos()));
as_text!(SystemTime, parse_time, time_text);
as_text!(Position, parse_position, |position| match position {
    Position::Time(time) => time_text(time).to_string(),
    Position::Latest => "latest".into(),
    _ => "earliest".into(),
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_its_own_zone_and_refused_without_one() {
        let time = Position::Time(SystemTime::UNIX_EPOCH + Duration::from_secs(3600));
        for text in ["1970-01-01T01:00:00Z", "1970-01-01T03:00:00+02:00", "1970-01-01 01:00:00z"] {
            assert_eq!(parse_position(text), Ok(time), "{text}");
        }
        for text in ["", "0", "1970-01-01", "1970-01-01T01:00:00", "1970-02-30T01:00:00Z"] {
            assert!(parse_position(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_is_read_in_any_unit() {
        for (text, millis) in [
            ("0", 0),
            ("250ms", 250),
            ("1.5s", 1_500),
            ("1h 30m", 5_400_000),
            ("90min", 5_400_000),
            ("7d", 604_800_000),
            ("1.5d", 129_600_000),
            ("30m 1h", 5_400_000),
            ("1M", 2_630_016_000),
            ("1y", 31_557_600_000),
            ("604800000000000ns", 604_800_000),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert!(parse_duration(&format!("{}ns", i64::MAX)).is_ok(), "it is the longest delay");
    }

    #[test]
    fn what_is_no_duration_is_refused() {
        for text in
            ["", " ", "5", "s", "-5s", "5s5", "5sé", "1,000h", "18446744073709551615s 1000000000ns"]
        {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
