//! An etcd that has lost its data, or has been restored from a backup.

use std::collections::BTreeSet;

use super::gateway::{Gateway, Write};
use super::view::{HOLDINGS, LAYOUTS, Layout, MEMBERS, SETTINGS, View};
use crate::Result;

/// A key that is missing may have been deleted, and the revision may have caught up. But if any
/// write that is remembered has been undone, the latest has.
///
/// A restore can also mark all history as compacted. A broker can still tell by `own_topics`, since a
/// deletion takes a topic from the brokers before it takes its layout.
pub(super) async fn is_needed(
    gateway: &Gateway,
    remembered: &View,
    found: &View,
    own_topics: &BTreeSet<String>,
) -> Result<bool> {
    let is_lost = |topic: &String| has_lost_layout(remembered, found, topic);
    match remembered.latest() {
        _ if found.revision < remembered.revision => Ok(true),
        Some((key, latest)) if found.entries.get(key) != Some(latest) => {
            let was_written = gateway.has_had(key, latest).await?;
            Ok(was_written.map_or_else(|| own_topics.iter().any(is_lost), |was| !was))
        }
        _ => Ok(false),
    }
}

/// The layout is missing, or has other keys, as that of an earlier topic of the same name does.
fn has_lost_layout(remembered: &View, found: &View, topic: &str) -> bool {
    let keys = found.get(LAYOUTS, topic).map(|layout: Layout| layout.keys);
    remembered
        .get(LAYOUTS, topic)
        .is_some_and(|own: Layout| !own.deleting && Some(own.keys) != keys)
}

/// Writes each lasting key that `found` lacks, as it is `remembered`. The layouts go first, since a
/// producer that met a topic without one would spread its keys afresh.
///
/// Only a broker that has the topic replaces a layout with other keys, since no topic is made again
/// without the knowledge of those that have it.
pub(super) async fn put_back(
    gateway: &Gateway,
    remembered: &View,
    found: &View,
    own_topics: &BTreeSet<String>,
) -> Result<()> {
    tracing::warn!("{gateway} has lost data; putting back what this process remembers");
    for folder in [LAYOUTS, SETTINGS, MEMBERS, HOLDINGS] {
        for (name, entry) in remembered.under(folder) {
            let key = format!("{folder}{name}");
            let is_missing = !found.entries.contains_key(&key);
            let has_moved =
                folder == LAYOUTS && !is_missing && has_lost_layout(remembered, found, name);
            if has_moved {
                let layout = String::from_utf8_lossy(&entry.value);
                tracing::error!(
                    "etcd has other keys for topic {name:?}; its layout was {layout:?}"
                );
            }
            if is_missing || (has_moved && own_topics.contains(name)) {
                gateway
                    .write_if(found, &key, &[Write::put(key.clone(), entry.value.clone())])
                    .await?;
            }
        }
    }
    Ok(())
}
