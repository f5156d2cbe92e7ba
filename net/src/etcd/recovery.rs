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
    let has_lost_layout = |topic: &String| {
        remembered.get(LAYOUTS, topic).is_some_and(|layout: Layout| !layout.deleting)
            && found.get::<Layout>(LAYOUTS, topic).is_none()
    };
    match remembered.latest() {
        _ if found.revision < remembered.revision => Ok(true),
        Some((key, latest)) if found.entries.get(key) != Some(latest) => {
            let was_written = gateway.has_had(key, latest).await?;
            Ok(was_written.map_or_else(|| own_topics.iter().any(has_lost_layout), |was| !was))
        }
        _ => Ok(false),
    }
}

/// Writes each lasting key that `found` lacks, as it is `remembered`. The layouts go first, since a
/// producer that met a topic without one would spread its keys afresh.
///
/// A layout with other keys is of an earlier topic of that name. Only a broker that has the topic
/// replaces it, since no topic is made again without the knowledge of those that have it.
pub(super) async fn put_back(
    gateway: &Gateway,
    remembered: &View,
    found: &View,
    own_topics: &BTreeSet<String>,
) -> Result<()> {
    tracing::warn!("{gateway} has lost data; putting back what this process remembers");
    let keys = |view: &View, topic: &str| view.get(LAYOUTS, topic).map(|all: Layout| all.keys);
    for folder in [LAYOUTS, SETTINGS, MEMBERS, HOLDINGS] {
        for (name, entry) in remembered.under(folder) {
            let key = format!("{folder}{name}");
            let is_missing = !found.entries.contains_key(&key);
            let has_moved =
                folder == LAYOUTS && !is_missing && keys(found, name) != keys(remembered, name);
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
