//! The request that carries a message.

use std::time::SystemTime;

use bytes::Bytes;
use ferrylog::Record;
use http_body_util::Full;
use hyper::Request;
use hyper::header::{CONTENT_TYPE, HeaderValue, USER_AGENT};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Endpoint;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) fn request(
    endpoint: &Endpoint,
    record: &Record,
    topic: &str,
    attempt: u32,
) -> hyper::http::Result<Request<Full<Bytes>>> {
    let id = record.id().to_string();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let content_type = (record.headers())
        .find(|(name, _)| name.eq_ignore_ascii_case(CONTENT_TYPE.as_str()))
        .and_then(|(_, value)| HeaderValue::from_str(value).ok());
    let mut request = Request::post(endpoint.url.clone())
        .header(CONTENT_TYPE, content_type.unwrap_or(HeaderValue::from_static("application/json")))
        .header(USER_AGENT, concat!("ferrylog/", env!("CARGO_PKG_VERSION")))
        .header("webhook-id", &id)
        .header("webhook-timestamp", now)
        .header("ferrylog-attempt", attempt);
    if let Some(secret) = &endpoint.secret {
        request = request.header("webhook-signature", secret.sign(&id, now, record.body()));
    }
    let labels = [
        ("ferrylog-topic", Some(topic)),
        ("ferrylog-key", record.key()),
        ("ferrylog-tag", record.tag()),
    ];
    for (name, text) in labels.into_iter().filter_map(|(name, text)| Some((name, text?))) {
        request = request.header(name, utf8_percent_encode(text, ESCAPED).to_string());
    }
    let mut request = request.body(Full::new(record.body_bytes()))?;
    request.headers_mut().extend(endpoint.headers.clone());
    Ok(request)
}
