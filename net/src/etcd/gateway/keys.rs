//! Reading and writing keys. Each is named without the prefix, and one that is empty or ends in a
//! slash stands for all below it.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Gateway;
use crate::Result;
use crate::etcd::view::View;
use crate::etcd::wire::{Entry, Header, encode};

const PAGE_KEYS: usize = 1000;

/// A change to one key.
pub(in crate::etcd) struct Write {
    pub key: String,
    /// `None` deletes it.
    pub value: Option<Bytes>,
    /// The key ends with this, unless it is 0.
    pub lease: i64,
}

impl Write {
    pub fn put(key: String, value: impl Into<Bytes>) -> Self {
        Self { key, value: Some(value.into()), lease: 0 }
    }

    pub fn delete(key: String) -> Self {
        Self { key, value: None, lease: 0 }
    }
}

#[derive(Deserialize)]
struct Page {
    header: Header,
    #[serde(default)]
    kvs: Vec<Entry>,
    #[serde(default)]
    more: bool,
}

#[derive(Deserialize)]
struct Transaction {
    header: Header,
    #[serde(default)]
    succeeded: bool,
    #[serde(default)]
    responses: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    response_range: Option<Page>,
}

impl Gateway {
    /// All under the prefix, as of now.
    pub async fn snapshot(&self) -> Result<View> {
        let (mut view, mut range) = (View::default(), self.range(""));
        range["limit"] = PAGE_KEYS.into();
        loop {
            let Page { header, kvs, more } = self.transport.call("kv/range", range.clone()).await?;
            if view.revision == 0 {
                (view.revision, range["revision"]) =
                    (header.revision, header.revision.to_string().into());
            }
            let next = kvs.last().filter(|_| more).map(|last| [&last.key[..], &[0]].concat());
            view.entries.extend(kvs.into_iter().filter_map(|entry| self.named(entry)));
            let Some(next) = next else { return Ok(view) };
            range["key"] = encode(next).into();
        }
    }

    /// Only these, as of one moment.
    pub async fn read(&self, keys: &[&str]) -> Result<View> {
        let steps = keys.iter().map(|key| json!({"request_range": self.range(key)}));
        let Transaction { header, responses, .. } =
            self.transport.call("kv/txn", json!({"success": Vec::from_iter(steps)})).await?;
        let pages = responses.into_iter().filter_map(|step| step.response_range);
        let entries = pages.flat_map(|page| page.kvs).filter_map(|entry| self.named(entry));
        Ok(View { revision: header.revision, entries: entries.collect() })
    }

    /// Whether this write is part of etcd's history, or `None` if that has been compacted.
    pub async fn has_had(&self, key: &str, entry: &Entry) -> Result<Option<bool>> {
        let mut range = self.range(key);
        range["revision"] = entry.revision.to_string().into();
        match self.transport.call::<Page>("kv/range", range).await {
            Err(refusal) if refusal.to_string().contains("has been compacted") => Ok(None),
            page => Ok(Some(page?.kvs.contains(entry))),
        }
    }

    /// Makes all the writes if `guard` is still as `seen` has it, and otherwise none. It also
    /// returns false if it has made them, but lost the reply.
    pub async fn write_if(&self, seen: &View, guard: &str, writes: &[Write]) -> Result<bool> {
        let revision = seen.entries.get(guard).map_or(0, |entry| entry.revision).to_string();
        let key = self.range(guard)["key"].take();
        let same =
            json!({"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": revision});
        let step = |Write { key, value, lease }: &Write| match (self.range(key), value) {
            (range, None) => json!({"request_delete_range": range}),
            (mut put, Some(value)) => {
                (put["value"], put["lease"]) = (encode(value).into(), lease.to_string().into());
                json!({"request_put": put})
            }
        };
        let steps = Vec::from_iter(writes.iter().map(step));
        let request = json!({"compare": [same], "success": steps});
        Ok(self.transport.call::<Transaction>("kv/txn", request).await?.succeeded)
    }

    pub(super) fn range(&self, key: &str) -> Value {
        let key = format!("{}{key}", self.prefix);
        match key.strip_suffix('/') {
            // The character that follows the slash.
            Some(stem) => json!({"key": encode(&key), "range_end": encode(format!("{stem}0"))}),
            None => json!({"key": encode(&key)}),
        }
    }

    pub(super) fn named(&self, entry: Entry) -> Option<(String, Entry)> {
        let key = str::from_utf8(&entry.key).ok()?.strip_prefix(&self.prefix)?;
        Some((key.to_owned(), entry))
    }

    /// As `etcdctl` would name it.
    pub fn full_name(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}
