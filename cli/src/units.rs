//! Sizes, durations and counts as text.

use std::fmt::Display;
use std::time::Duration;

const BINARY_UNITS: [(&str, u128); 4] =
    [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
const DECIMAL_UNITS: [(&str, u128); 4] =
    [("TB", 1_000_000_000_000), ("GB", 1_000_000_000), ("MB", 1_000_000), ("KB", 1_000)];
const MILLISECOND_UNITS: [(&str, u128); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];

/// Reads `65536`, `64KiB`, `1.5GiB` or `10MB`. A bare `K`, `M`, `G` or `T` is binary, as in `dd`.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected a size such as 64KiB, 1.5GiB, 10MB or a number of bytes";
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let unit = bytes_in(&text[number.len()..]).ok_or(EXPECTED)?;
    let number = number.trim_end();
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = format!("{whole}{fraction}");
    let is_number = !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit());
    if !is_number || (unit == 1 && !fraction.is_empty()) {
        return Err(EXPECTED);
    }
    let bytes = || {
        let scale = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
        u64::try_from(digits.parse::<u128>().ok()?.checked_mul(unit)? / scale).ok()
    };
    bytes().ok_or("the size has too many digits")
}

pub fn parse_memory_size(text: &str) -> Result<usize, &'static str> {
    parse_size(text).map(|bytes| bytes.try_into().unwrap_or(usize::MAX))
}

fn bytes_in(unit: &str) -> Option<u128> {
    let initials = BINARY_UNITS.map(|(name, bytes)| (&name[..1], bytes));
    let mut units = [&BINARY_UNITS[..], &DECIMAL_UNITS, &initials, &[("B", 1), ("", 1)]].concat();
    units.retain(|(name, _)| name.eq_ignore_ascii_case(unit));
    units.first().map(|&(_, bytes)| bytes)
}

/// Exact, so that it can be given back to a flag.
pub fn size_text(bytes: u64) -> String {
    in_whole_units(bytes.into(), &[BINARY_UNITS, DECIMAL_UNITS].concat())
        .unwrap_or_else(|| bytes.to_string())
}

/// For reading at a glance.
pub fn rounded_size_text(bytes: u64) -> String {
    match BINARY_UNITS.iter().find(|(_, unit)| u128::from(bytes) >= *unit) {
        Some(&(name, unit)) => format!("{:.1} {name}", bytes as f64 / unit as f64),
        None => format!("{bytes} B"),
    }
}

/// Exact. Unlike `humantime`, it has no months of 30.44 days.
pub fn duration_text(duration: Duration) -> String {
    in_whole_units(duration.as_millis(), &MILLISECOND_UNITS)
        .filter(|_| duration.subsec_nanos().is_multiple_of(1_000_000))
        .unwrap_or_else(|| humantime::format_duration(duration).to_string())
}

/// Rounded down to its two largest units, and with no space, so that it is one column.
pub fn age_text(age: Duration) -> String {
    let seconds = age.as_secs();
    let (minutes, hours, days) = (seconds / 60, seconds / 3_600, seconds / 86_400);
    match (days, hours, minutes) {
        (1.., _, _) => format!("{days}d{}h", hours % 24),
        (_, 1.., _) => format!("{hours}h{}m", minutes % 60),
        (_, _, 1..) => format!("{minutes}m{}s", seconds % 60),
        _ => format!("{seconds}s"),
    }
}

/// In the largest unit that leaves no remainder.
fn in_whole_units(amount: u128, units: &[(&str, u128)]) -> Option<String> {
    let whole = units.iter().filter(|&&(_, unit)| amount > 0 && amount.is_multiple_of(unit));
    whole.max_by_key(|(_, unit)| unit).map(|(name, unit)| format!("{}{name}", amount / unit))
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
        for text in ["0s", "250ms", "90s", "36h", "90d", "1ms 500us"] {
            assert_eq!(duration_text(parse_duration(text).unwrap()), text);
        }
    }

    #[test]
    fn an_age_keeps_its_two_largest_units() {
        let ages = [0, 59, 60, 3_599, 7_380, 90_061].map(Duration::from_secs).map(age_text);
        assert_eq!(ages, ["0s", "59s", "1m0s", "59m59s", "2h3m", "1d1h"]);
    }

    #[test]
    fn a_size_is_rounded_to_one_decimal() {
        let sizes = [0, 1023, 1024, 1536, (1 << 20) - 1, 5 << 30].map(rounded_size_text);
        assert_eq!(sizes, ["0 B", "1023 B", "1.0 KiB", "1.5 KiB", "1024.0 KiB", "5.0 GiB"]);
    }
}
