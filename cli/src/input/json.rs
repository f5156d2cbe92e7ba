//! A message as one JSON object.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ferrylog::Message;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::units::parse_duration;

/// The longest line for a body limit: any byte may be spelt `\u0000`, and there are other fields.
pub fn max_line_bytes(max_body_bytes: usize) -> usize {
    6 * (max_body_bytes + 2 * Message::MAX_HEADER_BYTES)
}

/// Reads one line.
pub fn parse(line: &[u8]) -> Result<Parsed> {
    let mut parsed = Parsed::default();
    let mut body: Option<Vec<u8>> = None;
    let members = members(str::from_utf8(line).context("it is not UTF-8")?)?;
    for (index, (name, value)) in members.iter().enumerate() {
        ensure!(
            members[..index].iter().all(|(earlier, _)| earlier != name),
            "the field {name:?} appears twice"
        );
        let in_field = || format!("in the field {name:?}");
        match name.as_str() {
            "body_base64" | "key" | "tag" | "headers" | "delay" | "dedup_id"
                if value.get() == "null" => {}
            "body" | "body_base64" if body.is_some() => {
                bail!("it has both \"body\" and \"body_base64\"")
            }
            "body" => body = Some(text(value).with_context(in_field)?.into()),
            "body_base64" => {
                body = Some(BASE64_STANDARD.decode(text(value)?).with_context(in_field)?)
            }
            "key" => parsed.key = Some(scalar(value).with_context(in_field)?),
            "tag" => parsed.tag = Some(scalar(value).with_context(in_field)?),
            "headers" => parsed.headers = headers(value).with_context(in_field)?,
            "delay" => parsed.delay = Some(duration(value).with_context(in_field)?),
            "dedup_id" => parsed.dedup_id = Some(scalar(value).with_context(in_field)?),
            // What `read`, `consume` and `dead list` add, so that their output can be sent again.
            "id" | "queue" | "offset" | "timestamp" | "attempt" | "attempts" | "reason" => {}
            _ => bail!("unknown field {name:?}; the message itself goes in \"body\""),
        }
    }
    Ok(Parsed { body: body.context("it has no \"body\" or \"body_base64\"")?, ..parsed })
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Parsed {
    pub body: Vec<u8>,
    pub key: Option<String>,
    pub tag: Option<String>,
    pub headers: Vec<(String, String)>,
    pub delay: Option<Duration>,
    pub dedup_id: Option<String>,
}

/// A string's content, or any other value as it was written.
fn text(value: &RawValue) -> Result<String> {
    if value.get().starts_with('"') {
        serde_json::from_str(value.get()).map_err(without_position)
    } else {
        Ok(value.get().into())
    }
}

fn scalar(value: &RawValue) -> Result<String> {
    let is_scalar =
        value.get().starts_with(|first: char| first.is_ascii_digit() || "\"-".contains(first));
    ensure!(is_scalar, "expected a string or a number");
    text(value)
}

fn duration(value: &RawValue) -> Result<Duration> {
    parse_duration(&text(value)?).map_err(anyhow::Error::msg)
}

fn headers(object: &RawValue) -> Result<Vec<(String, String)>> {
    members(object.get())?.into_iter().map(|(name, value)| Ok((name, scalar(value)?))).collect()
}

/// An object's members in order, repeated names included.
fn members(json: &str) -> Result<Vec<(String, &RawValue)>> {
    struct Members<'a>(Vec<(String, &'a RawValue)>);

    impl<'a> Deserialize<'a> for Members<'a> {
        fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_map(Members(Vec::new()))
        }
    }

    impl<'a> Visitor<'a> for Members<'a> {
        type Value = Self;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a JSON object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
            while let Some(member) = map.next_entry()? {
                self.0.push(member);
            }
            Ok(self)
        }
    }

    serde_json::from_str::<Members<'_>>(json).map(|members| members.0).map_err(without_position)
}

/// The parser would call every line "line 1".
fn without_position(error: serde_json::Error) -> anyhow::Error {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    if error.is_data() {
        anyhow!("{cause}")
    } else {
        anyhow!("bad JSON at column {}: {cause}", error.column())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_their_exact_text() {
        let line = br#"{"body": {"a": 1.50}, "key": 12345678901234567890123, "tag": null, "body_base64": null, "headers": {"b": "1", "a": 2, "b": "3"}}"#;
        let parsed = parse(line).unwrap();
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
            (r#"{"body": "a", "key": "b", "key": "c"}"#, "\"key\" appears twice"),
            (r#"{"body_base64": "!"}"#, "\"body_base64\""),
            (r#"{"body": "a", "key": [1]}"#, "a string or a number"),
            (r#"{"body": "a", "dedup_id": true}"#, "\"dedup_id\": expected a string or a number"),
            (r#"["a"]"#, "expected a JSON object"),
            (r#"{"body": "a"},"#, "bad JSON at column 14"),
        ] {
            let error = format!("{:#}", parse(line.as_bytes()).unwrap_err());
            assert!(error.contains(cause) && !error.contains("line 1"), "{line}: {error}");
        }
    }
}
