//! The figures, for Prometheus. No label comes from a message.

use std::collections::BTreeMap;

use axum::extract::MatchedPath;
use axum::http::StatusCode;
use parking_lot::Mutex;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use crate::api::{GroupStats, TopicStats};
use crate::{Code, Error, Result};

/// A name that ends in `_total` is a counter's.
type Figure<T> = (&'static str, &'static str, fn(&T) -> f64);

const OF_TOPICS: [Figure<TopicStats>; 7] = [
    ("messages", "Messages stored.", |topic| topic.messages as f64),
    ("bytes", "Bytes of the stored messages, uncompressed.", |topic| topic.bytes as f64),
    ("file_bytes", "Bytes of all its files, as a cap counts them.", |topic| {
        topic.file_bytes as f64
    }),
    (
        "reclaimable_bytes",
        "Bytes of finished or truncated messages that are still kept.",
        |topic| topic.reclaimable_bytes as f64,
    ),
    ("compression_saved_bytes", "Bytes that compression saves in its files.", |topic| {
        topic.compression_saved_bytes as f64
    }),
    ("sent_total", "Messages ever stored.", |topic| {
        topic.queues.iter().map(|queue| queue.end.0 as f64).sum()
    }),
    (
        "dropped_total",
        "Unfinished messages that a cap, a truncation or a repair removed.",
        |topic| topic.dropped as f64,
    ),
];

const OF_GROUPS: [Figure<GroupStats>; 6] = [
    ("pending", "Messages that are neither done nor dead.", |group| group.pending as f64),
    ("in_flight", "Messages with an attempt running.", |group| group.in_flight as f64),
    ("retrying", "Messages that wait for another attempt.", |group| group.retrying as f64),
    ("dead", "Dead letters.", |group| group.dead as f64),
    ("lost_total", "Messages lost to a cap, a truncation or damage.", |group| group.lost as f64),
    ("oldest_age_seconds", "Age of the oldest unfinished message.", |group| {
        group.oldest_age_ms.unwrap_or(0) as f64 / 1000.0
    }),
];

/// What is counted as it happens. The rest is read from the store when it is asked for.
#[derive(Default)]
pub(crate) struct Metrics {
    requests: Mutex<BTreeMap<(String, StatusCode), u64>>,
}

impl Metrics {
    pub(crate) fn count_request(&self, route: Option<MatchedPath>, status: StatusCode) {
        let route = route.as_ref().map_or("none", MatchedPath::as_str).to_owned();
        *self.requests.lock().entry((route, status)).or_default() += 1;
    }

    pub(crate) fn render(&self, topics: &[TopicStats], connections: usize) -> Result<String> {
        self.gather(topics, connections).map_err(|cause| Error::new(Code::Failed, cause))
    }

    fn gather(&self, topics: &[TopicStats], connections: usize) -> prometheus::Result<String> {
        let registry = Registry::new_custom(Some("ferrylog".into()), None)?;
        for (name, help, of) in OF_TOPICS {
            let values = topics.iter().map(|topic| ([&*topic.name], of(topic)));
            add(&registry, Opts::new(format!("topic_{name}"), help), ["topic"], values)?;
        }
        for (name, help, of) in OF_GROUPS {
            let values = topics.iter().flat_map(|topic| {
                topic.groups.iter().map(|group| ([&*topic.name, &*group.name], of(group)))
            });
            add(&registry, Opts::new(format!("group_{name}"), help), ["topic", "group"], values)?;
        }
        let requests = self.requests.lock().clone();
        let values = (requests.iter())
            .map(|((route, status), &count)| ([route.as_str(), status.as_str()], count as f64));
        let opts = Opts::new("http_requests_total", "Requests answered.");
        add(&registry, opts, ["route", "status"], values)?;
        let opts = Opts::new("http_connections", "Connections to the broker's own listeners.");
        add(&registry, opts, [], [([], connections as f64)].into_iter())?;
        TextEncoder::new().encode_to_string(&registry.gather())
    }
}

fn add<'a, const LABELS: usize>(
    registry: &Registry,
    opts: Opts,
    labels: [&str; LABELS],
    values: impl Iterator<Item = ([&'a str; LABELS], f64)>,
) -> prometheus::Result<()> {
    if opts.name.ends_with("_total") {
        let counters = CounterVec::new(opts, &labels)?;
        values.for_each(|(labels, value)| counters.with_label_values(&labels).inc_by(value));
        registry.register(Box::new(counters))
    } else {
        let gauges = GaugeVec::new(opts, &labels)?;
        values.for_each(|(labels, value)| gauges.with_label_values(&labels).set(value));
        registry.register(Box::new(gauges))
    }
}
