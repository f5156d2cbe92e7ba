//! What JetStream's answer to a publish means.

use serde::Deserialize;

const MESSAGE_TOO_LARGE: u32 = 10054;
const HEADERS_TOO_LARGE: u32 = 10097;
/// For a stream that is full, and for a message that no block of its files could hold.
const STORE_FAILED: u32 = 10077;
const DUPLICATE_IN_PROCESS: u32 = 10158;

#[derive(Debug, PartialEq)]
pub(super) enum Reply {
    Stored,
    TooLarge(String),
    /// An earlier attempt has been proposed to the cluster, and may yet be lost.
    InDoubt,
    NoStream,
    /// Only its size can be a message's own fault, since it has no say in the server's headers.
    Outage(String),
}

#[derive(Deserialize)]
struct Answer<'a> {
    stream: Option<&'a str>,
    #[serde(default)]
    seq: u64,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Refusal {
    #[serde(default)]
    err_code: u32,
    #[serde(default)]
    description: String,
}

impl Reply {
    pub fn read(payload: &[u8]) -> Self {
        match serde_json::from_slice(payload) {
            Ok(Answer { error: Some(Refusal { err_code, description }), .. }) => match err_code {
                MESSAGE_TOO_LARGE | HEADERS_TOO_LARGE => Self::TooLarge(description),
                // Older servers spell it "to large".
                STORE_FAILED if description.ends_with("o large") => Self::TooLarge(description),
                DUPLICATE_IN_PROCESS => Self::InDoubt,
                _ => Self::Outage(format!("{description:?} (error {err_code})")),
            },
            // Version 2.10 calls that a duplicate, with no error and no place in the stream.
            Ok(Answer { stream: Some(_), seq: 0, .. }) => Self::InDoubt,
            Ok(Answer { stream: Some(_), .. }) => Self::Stored,
            _ => Self::Outage("something other than a stream has answered".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Reply;

    fn refusal(code: u32, words: &str) -> Reply {
        let error = format!(r#"{{"code":503,"err_code":{code},"description":"{words}"}}"#);
        Reply::read(format!(r#"{{"error":{error},"stream":"s","seq":0}}"#).as_bytes())
    }

    #[test]
    fn only_a_place_in_a_stream_is_an_acknowledgement() {
        let read = |text: &str| Reply::read(text.as_bytes());
        assert_eq!(read(r#"{"stream":"s","domain":"hub","seq":7}"#), Reply::Stored);
        assert_eq!(read(r#"{"stream":"s","seq":7,"duplicate": true}"#), Reply::Stored);
        assert_eq!(read(r#"{"stream":"s","seq":0,"duplicate":true}"#), Reply::InDoubt);
        assert_eq!(refusal(10158, "duplicate message id is in process"), Reply::InDoubt);
        for other in ["", "+OK", "{}", r#"{"seq":7}"#, r#"{"stream":"s","seq":-1}"#] {
            assert!(matches!(read(other), Reply::Outage(_)), "{other}");
        }
    }

    #[test]
    fn a_failure_to_store_is_the_fault_of_the_message_only_if_it_is_too_large() {
        assert!(matches!(refusal(10077, "message to large"), Reply::TooLarge(_)));
        assert!(matches!(refusal(10077, "message too large"), Reply::TooLarge(_)));
        assert!(matches!(refusal(10077, "maximum bytes exceeded"), Reply::Outage(_)));
    }
}
