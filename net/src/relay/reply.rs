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
struct Answer {
    #[serde(default)]
    stream: String,
    seq: Option<u64>,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Refusal {
    err_code: u32,
    #[serde(default)]
    description: String,
}

impl Reply {
    /// `None` if it is not from a stream. Any other subscriber to the subject can answer too.
    pub fn read(payload: &[u8]) -> Option<Self> {
        // Serde would take a list for a struct as well.
        let answer = serde_json::from_slice(payload).ok().filter(|_| payload.starts_with(b"{"));
        let Answer { stream, seq, error } = answer?;
        if let Some(Refusal { err_code, description }) = error {
            return Some(match err_code {
                MESSAGE_TOO_LARGE | HEADERS_TOO_LARGE => Self::TooLarge(description),
                // Older servers spell it "to large".
                STORE_FAILED if description.ends_with("o large") => Self::TooLarge(description),
                DUPLICATE_IN_PROCESS => Self::InDoubt,
                _ => Self::Outage(format!("{description:?} (error {err_code})")),
            });
        }
        Some(match seq.filter(|_| !stream.is_empty())? {
            // Version 2.10 calls that a duplicate, with no error and no place in the stream.
            0 => Self::InDoubt,
            _ => Self::Stored,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Reply;

    fn refusal(code: u32, words: &str) -> Reply {
        let error = format!(r#"{{"code":503,"err_code":{code},"description":"{words}"}}"#);
        Reply::read(format!(r#"{{"error":{error},"stream":"s","seq":0}}"#).as_bytes()).unwrap()
    }

    #[test]
    fn only_a_place_in_a_stream_is_an_acknowledgement() {
        let read = |text: &str| Reply::read(text.as_bytes());
        assert_eq!(read(r#"{"stream":"s","domain":"hub","seq":7}"#), Some(Reply::Stored));
        assert_eq!(read(r#"{"stream":"s","seq":7,"duplicate": true}"#), Some(Reply::Stored));
        assert_eq!(read(r#"{"stream":"s","seq":0,"duplicate":true}"#), Some(Reply::InDoubt));
        assert_eq!(refusal(10158, "duplicate message id is in process"), Reply::InDoubt);
        for other in ["", "+OK", "{}", r#"{"seq":7}"#, r#"{"stream":"s","seq":-1}"#] {
            assert_eq!(read(other), None, "{other}");
        }
    }

    #[test]
    fn a_failure_to_store_is_the_fault_of_the_message_only_if_it_is_too_large() {
        assert!(matches!(refusal(10077, "message to large"), Reply::TooLarge(_)));
        assert!(matches!(refusal(10077, "message too large"), Reply::TooLarge(_)));
        assert!(matches!(refusal(10077, "maximum bytes exceeded"), Reply::Outage(_)));
    }
}
