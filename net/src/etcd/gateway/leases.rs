//! Leases, which take their keys with them unless they are renewed.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use serde_with::{As, DisplayFromStr};

use super::transport::Transport;
use crate::Result;
use crate::etcd::wire::{Header, Streamed};

#[derive(Deserialize)]
pub(in crate::etcd) struct Lease {
    header: Header,
    #[serde(rename = "ID", with = "As::<DisplayFromStr>")]
    id: i64,
    /// Absent or negative if it has lapsed.
    #[serde(rename = "TTL", with = "As::<DisplayFromStr>", default)]
    seconds: i64,
}

impl Lease {
    /// Rounded down to whole seconds.
    pub fn time_left(&self) -> Duration {
        Duration::from_secs(self.seconds.try_into().unwrap_or(0))
    }

    /// It changes with etcd's leader.
    pub fn term(&self) -> u64 {
        self.header.raft_term
    }
}

pub(in crate::etcd) struct Leases<'a>(pub(super) &'a Transport);

impl Leases<'_> {
    pub async fn grant(&self, life: Duration) -> Result<i64> {
        let request = json!({"TTL": life.as_secs().to_string()});
        Ok(self.0.call::<Lease>("lease/grant", request).await?.id)
    }

    /// Returns false if it has lapsed.
    pub async fn renew(&self, lease: i64) -> Result<bool> {
        Ok(self.0.call::<Streamed<Lease>>("lease/keepalive", of(lease)).await?.result.seconds > 0)
    }

    pub async fn look_at(&self, lease: i64) -> Result<Lease> {
        self.0.call("lease/timetolive", of(lease)).await
    }

    pub async fn revoke(&self, lease: i64) -> Result<()> {
        self.0.call::<Value>("lease/revoke", of(lease)).await.map(drop)
    }
}

fn of(lease: i64) -> Value {
    json!({"ID": lease.to_string()})
}
