//! Sizes, durations and counts as text.

use std::fmt::Display;
use std::time::Duration;

use byte_unit::{Byte, UnitType};
use jiff::fmt::friendly::{Spacing, SpanPrinter};
use jiff::{RoundMode, Span, SpanRound, Unit};

/// Reads `65536`, `64KiB`, `1.5GiB` or `10MB`. A bare `K`, `M`, `G` or `T` is binary, as in `dd`.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    const PREFIXES: [char; 6] = ['K', 'M', 'G', 'T', 'P', 'E'];
    let text = text.trim().to_uppercase();
    let binary = if text.ends_with(PREFIXES) { "iB" } else { "" };
    // Whoever writes a fraction of a byte has left out the unit.
    let lacks_unit = text.contains('.') && !text.contains(PREFIXES);
    let size = Byte::parse_str(text + binary, true).ok().filter(|_| !lacks_unit);
    size.map(Byte::as_u64)
        .ok_or("expected a size below 16EiB, such as 64KiB, 1.5GiB, 10MB or a number of bytes")
}

pub fn parse_memory_size(text: &str) -> Result<usize, &'static str> {
    parse_size(text).map(|bytes| bytes.try_into().unwrap_or(usize::MAX))
}

/// Exact, so that it can be given back to a flag.
pub fn size_text(bytes: u64) -> String {
    match Byte::from_u64(bytes).get_exact_unit(false) {
        (_, byte_unit::Unit::B) => bytes.to_string(),
        (count, unit) => format!("{count}{unit}"),
    }
}

/// For reading at a glance.
pub fn rounded_size_text(bytes: u64) -> String {
    format!("{:.1}", Byte::from_u64(bytes).get_appropriate_unit(UnitType::Binary))
}

/// Exact, so that it can be given back to a flag.
pub fn duration_text(duration: Duration) -> String {
    truncated_text(duration, Unit::Nanosecond)
}

/// Rounded down to its two largest units.
pub fn age_text(age: Duration) -> String {
    let smallest = match age.as_secs() {
        86_400.. => Unit::Hour,
        3_600.. => Unit::Minute,
        _ => Unit::Second,
    };
    truncated_text(age, smallest)
}

/// In days at most, since months vary, and with no space, so that it is one column.
fn truncated_text(duration: Duration, smallest: Unit) -> String {
    let printer = SpanPrinter::new().spacing(Spacing::None);
    let units = SpanRound::new().largest(Unit::Day).smallest(smallest).days_are_24_hours();
    match Span::try_from(duration).and_then(|span| span.round(units.mode(RoundMode::Trunc))) {
        Ok(span) => printer.span_to_string(&span),
        Err(_) => printer.unsigned_duration_to_string(&duration),
    }
}

/// `1 message`, or `2 messages`.
pub fn counted<N: Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == N::from(1) { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use ferrylog_net::api::text::parse_duration;

    use super::*;

    #[test]
    fn sizes_are_read_in_any_unit() {
        for (text, bytes) in [
            ("0", 0),
            ("512B", 512),
            ("64KiB", 64 << 10),
            ("64 mib", 64 << 20),
            ("1.5GiB", 3 << 29),
            ("2G", 2 << 30),
            ("3k", 3 << 10),
            ("3kb", 3_000),
            ("1P", 1 << 50),
            ("10MB", 10_000_000),
            ("18446744073709551615", u64::MAX),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
            assert_eq!(parse_size(&size_text(bytes)), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn what_is_no_size_is_refused() {
        let long = format!("1.{}K", "0".repeat(50));
        for text in ["", "KiB", ".K", "-1", "+1", "1.5", "1.2.3K", "1e3", "5é", "16777216T", &long]
        {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_are_printed_as_they_are_read() {
        for text in ["0s", "250ms", "1m30s", "1d12h", "400d", "1ms500µs"] {
            assert_eq!(duration_text(parse_duration(text).unwrap()), text);
        }
        for duration in
            [Duration::from_nanos(u64::MAX), Duration::from_secs(1 << 39), Duration::MAX]
        {
            assert_eq!(parse_duration(&duration_text(duration)), Ok(duration));
        }
    }

    #[test]
    fn an_age_keeps_its_two_largest_units() {
        let ages = [0, 59, 60, 3_599, 7_380, 90_061].map(Duration::from_secs).map(age_text);
        assert_eq!(ages, ["0s", "59s", "1m", "59m59s", "2h3m", "1d1h"]);
    }

    #[test]
    fn a_size_is_rounded_to_one_decimal() {
        let sizes = [0, 1023, 1024, 1536, (1 << 20) - 1, 5 << 30].map(rounded_size_text);
        assert_eq!(sizes, ["0 B", "1023 B", "1.0 KiB", "1.5 KiB", "1024.0 KiB", "5.0 GiB"]);
    }
}
