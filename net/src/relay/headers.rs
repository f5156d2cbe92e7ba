//! A message's id, key, tag and headers, as headers of NATS.
//!
//! Ordinary text goes as it is. What a server or a client would act on, or change, is
//! percent-encoded.

use async_nats::header::{HeaderMap, HeaderName, NATS_MESSAGE_ID};
use ferrylog::Record;
use percent_encoding::percent_encode_byte;

const KEY: HeaderName = HeaderName::from_static("Ferrylog-Key");
const TAG: HeaderName = HeaderName::from_static("Ferrylog-Tag");
/// A NUL, which no name of a user's has.
const EMPTY_NAME: &str = "%00";

/// A stream drops whatever has an id that it has seen, on any subject and from any publisher. So the
/// id names all that makes this publish differ from another of the same message.
pub(super) fn of(record: &Record, group: &str, subject: &str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(NATS_MESSAGE_ID, format!("{}/{}/{}", record.id(), value(group), value(subject)));
    for (name, text) in [(KEY, record.key()), (TAG, record.tag())] {
        text.into_iter().for_each(|text| headers.insert(name.clone(), value(text)));
    }
    record.headers().for_each(|(label, text)| headers.append(name(label), value(text)));
    headers
}

/// As they are sent: a line for the version, one for each header, and an empty one.
pub(super) fn bytes_of(headers: &HeaderMap) -> usize {
    let lines = headers.iter().flat_map(|(name, values)| {
        let name: &str = name.as_ref();
        values.iter().map(move |value| name.len() + ": \r\n".len() + value.as_str().len())
    });
    "NATS/1.0\r\n\r\n".len() + lines.sum::<usize>()
}

/// Clients refuse a name that is no token of HTTP.
fn name(text: &str) -> String {
    if text.is_empty() {
        return EMPTY_NAME.into();
    }
    escaped(text, |before, character| {
        !(character.is_ascii_alphanumeric() || "!#$&'*+-.^_`|~".contains(character))
            || (character == '-' && before.eq_ignore_ascii_case("ferrylog"))
    })
}

/// Clients trim a value.
fn value(text: &str) -> String {
    escaped(text, |before, character| {
        let is_at_an_end = before.is_empty() || before.len() + character.len_utf8() == text.len();
        character.is_control() || character == '%' || (is_at_an_end && character.is_whitespace())
    })
}

/// A header such as `Nats-Rollup` is a command. And older servers look for theirs only at the first
/// place where the name occurs, so a key that spelt one would hide it.
fn escaped(text: &str, is_unfit: impl Fn(&str, char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        let before = &text[..at];
        let ends_nats = |word: &[u8; 4]| word.eq_ignore_ascii_case(b"nats");
        if is_unfit(before, character)
            || (character == '-' && before.as_bytes().last_chunk().is_some_and(ends_nats))
        {
            escaped.extend(character.encode_utf8(&mut [0; 4]).bytes().map(percent_encode_byte));
        } else {
            escaped.push(character);
        }
    }
    escaped
}
