//! Leases, which take their keys with them unless they are renewed.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use serde_with::{As, DisplayFromStr};

use super::Gateway;
use super::wire::Streamed;
use crate::Result;

#[derive(Deserialize)]
struct Lease {
    #[serde(rename = "ID", with = "As::<DisplayFromStr>")]
    id: i64,
    /// Absent or negative if it has lapsed.
    #[serde(rename = "TTL", with = "As::<DisplayFromStr>", default)]
    seconds: i64,
}

impl Gateway {
    pub async fn grant(&self, life: Duration) -> Result<i64> {
        let request = json!({"TTL": life.as_secs().to_string()});
        Ok(self.call::<Lease>("lease/grant", request).await?.id)
    }

    /// Returns false if it has lapsed.
    pub async fn renew(&self, lease: i64) -> Result<bool> {
        Ok(self.call::<Streamed<Lease>>("lease/keepalive", of(lease)).await?.result.seconds > 0)
    }

    /// Rounded down to whole seconds.
    pub async fn time_left(&self, lease: i64) -> Result<Duration> {
        let Lease { seconds, .. } = self.call("lease/timetolive", of(lease)).await?;
        Ok(Duration::from_secs(seconds.try_into().unwrap_or(0)))
    }

    pub async fn revoke(&self, lease: i64) -> Result<()> {
        self.call::<Value>("lease/revoke", of(lease)).await.map(drop)
    }
}

fn of(lease: i64) -> Value {
    json!({"ID": lease.to_string()})
}
