//! An etcd that has lost its data, or has been restored from a backup.

use std::collections::BTreeSet;

use super::gateway::{Gateway, Write};
use super::view::{HOLDINGS, LAYOUTS, Layout, MEMBERS, SETTINGS, View, decode};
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
pub(super) async fn put_back(gateway: &Gateway, remembered: &View, found: &View) -> Result<()> {
    tracing::warn!("{gateway} has lost data; putting back what this process remembers");
    for folder in [LAYOUTS, SETTINGS, MEMBERS, HOLDINGS] {
        for (name, entry) in remembered.under(folder) {
            let key = format!("{folder}{name}");
            let keys = |value: &[u8]| decode(value).ok().map(|layout: Layout| layout.keys);
            match found.entries.get(&key) {
                None => {
                    let write = Write::put(key.clone(), entry.value.clone());
                    gateway.write_if(found, &key, &[write]).await?;
                }
                Some(other) if folder == LAYOUTS && keys(&other.value) != keys(&entry.value) => {
                    let old = String::from_utf8_lossy(&entry.value);
                    tracing::error!(
                        "the keys of topic {name:?} have moved; its layout was {old:?}"
                    );
                }
                Some(_) => {}
            }
        }
    }
    Ok(())
}
