//! A handler that posts each message to a URL.

mod endpoint;
mod signature;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use ferrylog::{Delivery, Failure, Record};
use http_body_util::Full;
use hyper::Request;
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER, USER_AGENT};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::handler::{Call, ahead_of};
use crate::outbound::{self, Miss, Network};
use crate::runtime;
pub use endpoint::Endpoint;
pub use signature::Secret;

/// A shorter reply leaves its connection fit for the next message.
const MAX_REPLY_BYTES: usize = 64 << 10;
/// The status decides, so a body that stalls is not waited for.
const TIME_FOR_REPLY_BODY: Duration = Duration::from_millis(250);
const MAX_QUOTED_BYTES: usize = 200;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

type Lookup = dyn Fn(&str) -> Result<Endpoint, Failure> + Send + Sync;

/// Posts messages, signed as [Standard Webhooks](https://www.standardwebhooks.com) specifies.
///
/// | The endpoint | The message |
/// |---|---|
/// | answers 2xx | is done |
/// | answers 400, 410, 413, 415 or 422 | is rejected |
/// | cannot be connected to | loses no attempt; the group pauses, or with [`Self::by_key`] the key |
/// | does anything else, a redirect included | is retried, no sooner than any `Retry-After` |
///
/// ```
/// use ferrylog::{Dispatcher, Store, Subscription};
/// use ferrylog_net::{Endpoint, Webhook};
///
/// # let dir = tempfile::tempdir()?;
/// let dispatcher = Dispatcher::new(&Store::open(dir.path())?);
/// let shop = Endpoint::new("http://127.0.0.1:8080/hook")?.signed("whsec_c2VjcmV0".parse()?);
/// dispatcher.subscribe(Subscription::new("orders", "shop"), Webhook::to(shop).handler())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Webhook {
    network: Arc<Network>,
    lookup: Arc<Lookup>,
    is_by_key: bool,
    waits_out_outages: bool,
}

impl Webhook {
    /// How long a post may take, unless its subscription or its consumer has been given a timeout.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

    /// Posts every message to one endpoint.
    pub fn to(endpoint: Endpoint) -> Self {
        Self { is_by_key: false, ..Self::by_key(move |_| Ok(endpoint.clone())) }
    }

    /// Posts each message to the endpoint of its key, or of `""` if it has none. `lookup` is asked
    /// at every attempt, and must not block. If your users choose the URLs, it must also refuse
    /// those that lead into your own network.
    pub fn by_key(
        lookup: impl Fn(&str) -> Result<Endpoint, Failure> + Send + Sync + 'static,
    ) -> Self {
        Self {
            network: Arc::new(Network::new()),
            lookup: Arc::new(lookup),
            is_by_key: true,
            waits_out_outages: true,
        }
    }

    /// Whether an endpoint that cannot be connected to is waited for without end, which is the
    /// default. If not, that is a failed attempt like any other, so that the messages of one that is
    /// gone for good become dead letters.
    pub fn wait_out_outages(self, waits_out_outages: bool) -> Self {
        Self { waits_out_outages, ..self }
    }

    /// For [`Dispatcher::subscribe_async`](ferrylog::Dispatcher::subscribe_async), on any runtime.
    pub fn async_handler(self) -> impl Fn(Delivery) -> Call + Send + Sync + 'static {
        move |delivery| {
            let webhook = self.clone();
            Box::pin(async move {
                let (topic, attempt) = (delivery.topic(), delivery.attempt());
                let deadline = deadline_of(delivery.deadline(), delivery.has_default_timeout());
                runtime::within(webhook.call(&delivery, topic, attempt, deadline)).await?
            })
        }
    }

    /// For [`Dispatcher::subscribe`](ferrylog::Dispatcher::subscribe).
    pub fn handler(self) -> impl Fn(&Delivery) -> Result<(), Failure> + Send + Sync + 'static {
        move |delivery| {
            let (topic, attempt) = (delivery.topic(), delivery.attempt());
            let deadline = deadline_of(delivery.deadline(), delivery.has_default_timeout());
            runtime::block_on(self.call(delivery, topic, attempt, deadline))?
        }
    }

    /// For a [`Consumer`](crate::Consumer)'s handler. It blocks until no later than the deadline.
    #[cfg(feature = "api")]
    pub fn post(&self, attempt: &crate::Attempt<'_>) -> Result<(), Failure> {
        let (topic, number) = (attempt.topic(), attempt.attempt());
        let deadline = deadline_of(attempt.deadline(), attempt.has_default_timeout());
        runtime::block_on(self.call(attempt, topic, number, deadline))?
    }

    async fn call(
        &self,
        record: &Record,
        topic: &str,
        attempt: u32,
        deadline: Instant,
    ) -> Result<(), Failure> {
        let (endpoint, deadline) = ((self.lookup)(record.key().unwrap_or(""))?, ahead_of(deadline));
        let (request, host) = (request(&endpoint, record, topic, attempt)?, endpoint.host());
        let response = self.network.send(request, deadline).await.map_err(|miss| match miss {
            Miss::NotSent(cause) => {
                let reason = format!("cannot connect to {host}: {cause}");
                match (self.waits_out_outages, self.is_by_key) {
                    (true, true) => Failure::key_unavailable(reason),
                    (true, false) => Failure::unavailable(reason),
                    (false, _) => Failure::new(reason),
                }
            }
            Miss::NoReply(cause) => Failure::new(format_args!("{host} did not answer: {cause}")),
        })?;
        let ((head, body), mut reply) = (response.into_parts(), Vec::new());
        let deadline = deadline.min(Instant::now() + TIME_FOR_REPLY_BODY);
        let _ = outbound::read(body, &mut reply, MAX_REPLY_BYTES, deadline).await;
        if head.status.is_success() {
            return Ok(());
        }
        let reason =
            match String::from_utf8_lossy(&reply[..reply.len().min(MAX_QUOTED_BYTES)]).trim() {
                "" => format!("{host} answered {}", head.status),
                quoted => format!("{host} answered {}: {quoted:?}", head.status),
            };
        Err(match (head.status.as_u16(), head.headers.get(RETRY_AFTER).and_then(retry_after)) {
            (400 | 410 | 413 | 415 | 422, _) => Failure::reject(reason),
            (_, Some(wait)) => Failure::new(reason).retry_after(wait),
            (_, None) => Failure::new(reason),
        })
    }
}

/// When a post that begins now must end, in an attempt that has this deadline.
fn deadline_of(attempt: Instant, has_default_timeout: bool) -> Instant {
    match has_default_timeout {
        true => attempt.min(Instant::now() + Webhook::DEFAULT_TIMEOUT),
        false => attempt,
    }
}

fn request(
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

/// Seconds or a date. No wait at all would use up the attempts at once, so the backoff stands.
fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until).filter(|wait| !wait.is_zero())
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook").field("is_by_key", &self.is_by_key).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_post_gets_half_a_minute_unless_a_timeout_was_chosen() {
        let (before, second) = (Instant::now(), Duration::from_secs(1));
        let attempt = before + 3600 * second;
        let began = deadline_of(attempt, true) - 30 * second;
        assert!((before..=Instant::now()).contains(&began));
        assert_eq!(deadline_of(attempt, false), attempt);
        assert_eq!(deadline_of(before + second, true), before + second);
    }
}
