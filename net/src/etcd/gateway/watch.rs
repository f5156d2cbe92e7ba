//! The changes under the prefix, as they are made.

use std::time::Instant;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout_at;

use super::Gateway;
use super::transport::{Failure, MAX_REPLY_BYTES, TIMEOUT, parse};
use crate::Result;
use crate::etcd::wire::{Entry, Header, Streamed};

struct Watch {
    body: Incoming,
    unread: Vec<u8>,
    /// Its member's, when it began.
    revision: i64,
}

pub(in crate::etcd) struct Change {
    pub key: String,
    pub revision: i64,
    /// `None` if it has been deleted.
    pub entry: Option<Entry>,
}

#[derive(Deserialize)]
struct Report {
    header: Header,
    /// As when the revision has been compacted, or the token is old.
    #[serde(default)]
    canceled: bool,
    #[serde(default)]
    events: Vec<Event>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: Option<String>,
    kv: Entry,
}

impl Gateway {
    /// Passes on the changes after `revision`, those of one revision always together, until the
    /// time has come. Returns false if some may have been missed.
    pub async fn watch(
        &self,
        revision: i64,
        until: Instant,
        mut apply: impl FnMut(Vec<Change>),
    ) -> bool {
        // Not from the next revision: a compaction at that very one would drop its deletions unsaid.
        let mut request = self.range("");
        request["start_revision"] = revision.to_string().into();
        let begun =
            self.transport.open("watch", json!({"create_request": request}), Watch::begin).await;
        // An etcd that has been restored from a backup would wait for the revision to come again.
        let Some(mut watch) = begun.ok().flatten().filter(|watch| watch.revision >= revision)
        else {
            return false;
        };
        let change = |Event { kind, kv }: Event| {
            let (key, entry) = self.named(kv).filter(|(_, entry)| entry.revision > revision)?;
            let is_put = kind.as_deref() != Some("DELETE");
            Some(Change { key, revision: entry.revision, entry: is_put.then_some(entry) })
        };
        loop {
            match timeout_at(until.into(), watch.next()).await {
                Ok(Ok(Report { canceled: false, events, .. })) => {
                    apply(events.into_iter().filter_map(change).collect());
                }
                ending => return ending.is_err(),
            }
        }
    }
}

impl Watch {
    /// `None` if it is refused.
    async fn begin(body: Incoming) -> Result<Option<Self>, Failure> {
        let mut watch = Self { body, unread: Vec::new(), revision: 0 };
        let first = tokio::time::timeout(TIMEOUT, watch.next()).await;
        let Report { header, canceled, .. } =
            first.map_err(|_| Failure::Away("timed out".into()))??;
        Ok((!canceled).then_some(Self { revision: header.revision, ..watch }))
    }

    async fn next(&mut self) -> Result<Report, Failure> {
        let mut searched = 0;
        loop {
            if let Some(at) = self.unread[searched..].iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=searched + at).collect();
                return parse(&line).map(|Streamed { result }| result);
            }
            searched = self.unread.len();
            let frame = self.body.frame().await.and_then(Result::ok);
            let frame = frame.filter(|_| searched <= MAX_REPLY_BYTES);
            let frame = frame.ok_or_else(|| Failure::Away("its watch has ended".into()))?;
            self.unread.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }
}
