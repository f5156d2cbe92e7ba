//! What an endpoint's reply means, and what of it may be repeated.

use std::time::{Duration, Instant, SystemTime};

use hyper::body::Incoming;
use hyper::header::{DATE, RETRY_AFTER};
use hyper::{HeaderMap, Response};

use super::Endpoint;
use super::health::Outcome;
use crate::outbound;

const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// A shorter reply leaves its connection fit for the next message.
const MAX_BODY_BYTES: usize = 64 << 10;
/// The status decides, so a body that stalls is not waited for.
const TIME_FOR_BODY: Duration = Duration::from_millis(250);
const MAX_QUOTED_BYTES: usize = 200;
/// A word that has so many letters in a row in common with a secret is taken for a part of it.
const TELLING_LETTERS: usize = 4;

pub(super) fn outcome(reply: &Response<Incoming>) -> Outcome {
    match reply.status().as_u16() {
        200..300 => Outcome::Done,
        // By RFC 9110, the header says that the body is too large only for now.
        413 if reply.headers().contains_key(RETRY_AFTER) => Outcome::Failed,
        400 | 413 | 415 | 422 => Outcome::Rejected,
        410 => Outcome::Gone,
        429 | 502 | 503 | 504 => Outcome::Overloaded,
        _ => Outcome::Failed,
    }
}

/// The header has seconds or a date. A date goes by the endpoint's clock, where the reply gives that.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let value = text(RETRY_AFTER).filter(|value| !value.is_empty())?;
    let wait = match value.bytes().all(|byte| byte.is_ascii_digit()) {
        true => Duration::from_secs(value.parse().unwrap_or(u64::MAX)),
        false => {
            date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok()?
        }
    };
    (!wait.is_zero()).then_some(wait.min(MAX_RETRY_AFTER))
}

/// Returns as much of the body as comes soon.
pub(super) async fn read(reply: Response<Incoming>, deadline: Instant) -> Vec<u8> {
    let (mut body, deadline) = (Vec::new(), deadline.min(Instant::now() + TIME_FOR_BODY));
    let _ = outbound::read(reply.into_body(), &mut body, MAX_BODY_BYTES, deadline).await;
    body
}

/// The start of a body. Many servers repeat a request's path or headers in an error, escaped in
/// their own ways, so each word that may come from those is masked.
pub(super) fn quote(body: &[u8], endpoint: &Endpoint) -> String {
    let is_separator = |letter: char| !letter.is_alphanumeric();
    let secrets = endpoint.secret_text().to_lowercase();
    let is_secret = |word: &str| {
        let letters = Vec::from_iter(word.chars());
        secrets.split(is_separator).any(|secret| secret == word)
            || letters.windows(TELLING_LETTERS).any(|run| secrets.contains(&String::from_iter(run)))
    };
    let text = String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTED_BYTES)]);
    let mask = |piece: &str| match piece.trim_end_matches(is_separator) {
        word if !word.is_empty() && is_secret(&word.to_lowercase()) => piece.replacen(word, "*", 1),
        _ => piece.to_owned(),
    };
    // Decoded first, or the digits of an escape would become part of the word after it.
    let text = percent_encoding::percent_decode_str(text.trim()).decode_utf8_lossy();
    text.split_inclusive(is_separator).map(mask).collect()
}
