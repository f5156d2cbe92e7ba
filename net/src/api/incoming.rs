//! A message as one JSON object, on its way in.

use std::borrow::Cow;
use std::fmt;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrylog::Message;
use serde::de::{Error as _, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::text::{parse_duration, parse_time};
use crate::{Code, Error, Result};

/// What replies add to a message. They are passed over, so that one can be sent again.
const ADDED_FIELDS: [&str; 8] =
    ["id", "queue", "offset", "timestamp", "attempt", "lease", "attempts", "reason"];

/// The fields of a message that is to be sent. One that is absent or `null` is `None`.
#[doc(hidden)]
#[derive(Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the part of a `Message` that has its name")]
pub struct MessageFields {
    pub body: Vec<u8>,
    pub key: Option<String>,
    pub tag: Option<String>,
    pub headers: Vec<(String, String)>,
    pub delay: Option<Duration>,
    pub due: Option<SystemTime>,
    pub dedup_id: Option<String>,
}

impl MessageFields {
    /// Reads one line of JSON.
    pub fn parse(line: &[u8]) -> Result<Self> {
        let line = str::from_utf8(line).map_err(|cause| format!("it is not UTF-8: {cause}"));
        (line.and_then(|line| serde_json::from_str(line).map_err(without_line)))
            .map_err(|cause| Error::new(Code::Invalid, cause))
    }

    /// The longest line for a body limit: any byte may be spelt `\u0000`, and there are other
    /// fields.
    pub fn max_line_bytes(max_body_bytes: usize) -> usize {
        6 * (max_body_bytes + 2 * Message::MAX_HEADER_BYTES)
    }

    fn set(&mut self, name: &str, value: &RawValue) -> Result<(), String> {
        match name {
            "body" => self.body = text(value)?.into_owned().into(),
            "body_base64" => {
                let decoded = BASE64_STANDARD.decode(&*text(value)?);
                self.body = decoded.map_err(|cause| cause.to_string())?;
            }
            "key" => self.key = Some(scalar(value)?),
            "tag" => self.tag = Some(scalar(value)?),
            "headers" => self.headers = headers(value)?,
            "delay" => self.delay = Some(parse_duration(&text(value)?)?),
            "due" => self.due = Some(parse_time(&text(value)?)?),
            "dedup_id" => self.dedup_id = Some(scalar(value)?),
            _ => {}
        }
        Ok(())
    }
}

impl From<MessageFields> for Message<'static> {
    fn from(fields: MessageFields) -> Self {
        let MessageFields { body, key, tag, headers, delay, due, dedup_id } = fields;
        let message = Message::new(body)
            .key(key.unwrap_or_default())
            .tag(tag.unwrap_or_default())
            .dedup_id(dedup_id.unwrap_or_default());
        let message = delay.into_iter().filter(|delay| !delay.is_zero()).fold(message, Self::delay);
        let message = due.into_iter().fold(message, Self::delay_until);
        headers.iter().fold(message, |message, (name, value)| message.header(name, value))
    }
}

/// It works only with `serde_json`, from a string or a slice, since numbers keep their exact text.
impl<'de> Deserialize<'de> for MessageFields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FieldsVisitor)
    }
}

struct FieldsVisitor;

impl<'de> Visitor<'de> for FieldsVisitor {
    type Value = MessageFields;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<MessageFields, A::Error> {
        const OWN_FIELDS: [&str; 8] =
            ["body", "body_base64", "key", "tag", "headers", "delay", "due", "dedup_id"];
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        let (mut fields, mut seen, mut bodies) = (MessageFields::default(), 0_u32, 0);
        while let Some((Name(name), value)) = map.next_entry::<Name<'_>, &RawValue>()? {
            let known = OWN_FIELDS.iter().chain(&ADDED_FIELDS).position(|known| *known == name);
            let bit = known.map(|index| 1 << index).ok_or_else(|| {
                let name = String::from_iter(name.chars().take(100));
                A::Error::custom(format!(
                    "unknown field {name:?}; the message itself goes in \"body\""
                ))
            })?;
            if seen & bit != 0 {
                return Err(A::Error::custom(format!("the field {name:?} appears twice")));
            }
            seen |= bit;
            if name == "body" || value.get() != "null" {
                bodies += u8::from(name.starts_with("body"));
                let in_field = |cause| A::Error::custom(format!("in the field {name:?}: {cause}"));
                fields.set(&name, value).map_err(in_field)?;
            }
        }
        match (bodies, fields.delay.and(fields.due)) {
            (0, _) => Err(A::Error::custom("it has no \"body\" or \"body_base64\"")),
            (1, None) => Ok(fields),
            (1, Some(_)) => Err(A::Error::custom("it has both \"delay\" and \"due\"")),
            _ => Err(A::Error::custom("it has both \"body\" and \"body_base64\"")),
        }
    }
}

/// A string's content, or any other value as it was written.
fn text(value: &RawValue) -> Result<Cow<'_, str>, String> {
    let json = value.get();
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(content) if content.contains('\\') => serde_json::from_str(json).map_err(without_line),
        content => Ok(content.unwrap_or(json).into()),
    }
}

fn scalar(value: &RawValue) -> Result<String, String> {
    if value.get().starts_with(|first: char| first.is_ascii_digit() || "\"-".contains(first)) {
        text(value).map(Cow::into_owned)
    } else {
        Err("expected a string or a number".into())
    }
}

/// In order, repeated names included.
fn headers(object: &RawValue) -> Result<Vec<(String, String)>, String> {
    let mut json = serde_json::Deserializer::from_str(object.get());
    json.deserialize_map(HeadersVisitor).map_err(without_line)
}

struct HeadersVisitor;

impl<'de> Visitor<'de> for HeadersVisitor {
    type Value = Vec<(String, String)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut headers, mut bytes) = (Vec::new(), 0);
        while bytes <= Message::MAX_HEADER_BYTES {
            let Some((name, value)) = map.next_entry::<String, _>()? else { return Ok(headers) };
            let value = scalar(value).map_err(A::Error::custom)?;
            bytes += name.len() + value.len() + 2;
            headers.push((name, value));
        }
        // Those so far are enough to have the message refused, in its place among the others.
        while map.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
        Ok(headers)
    }
}

/// The parser would call every line "line 1".
fn without_line(error: serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    if error.is_data() {
        cause.into()
    } else {
        format!("bad JSON at column {}: {cause}", error.column())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_their_exact_text() {
        let line = br#"{"body": {"a": 1.50}, "key": 12345678901234567890123, "tag": null, "body_base64": null, "headers": {"b": "1", "a": 2, "b": "3"}}"#;
        let parsed = MessageFields::parse(line).unwrap();
        assert_eq!(parsed.body, br#"{"a": 1.50}"#);
        assert_eq!((parsed.key.as_deref(), parsed.tag), (Some("12345678901234567890123"), None));
        assert_eq!(
            parsed.headers,
            [("b", "1"), ("a", "2"), ("b", "3")].map(|(name, value)| (name.into(), value.into()))
        );
    }

    #[test]
    fn a_bad_object_is_refused_with_the_cause() {
        for (line, cause) in [
            (r#"{"body": "a", "kye": "b"}"#, "unknown field \"kye\""),
            (r#"{"key": "a"}"#, "no \"body\""),
            (r#"{"body": "a", "body_base64": "YQ=="}"#, "both"),
            (r#"{"body": "a", "delay": "1s", "due": "2030-01-01T00:00:00Z"}"#, "both"),
            (r#"{"body": "a", "key": "b", "key": "c"}"#, "\"key\" appears twice"),
            (r#"{"body_base64": "!"}"#, "\"body_base64\""),
            (r#"{"body": "a", "key": [1]}"#, "a string or a number"),
            (r#"{"body": "a", "dedup_id": true}"#, "\"dedup_id\": expected a string or a number"),
            (r#"["a"]"#, "expected a JSON object"),
            (r#"{"body": "a"},"#, "bad JSON at column 14"),
        ] {
            let error = MessageFields::parse(line.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("line 1"), "{line}: {error}");
        }
    }
}
