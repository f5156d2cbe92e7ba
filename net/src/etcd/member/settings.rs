//! Following the groups' settings.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::broker::Broker;
use crate::api::GroupSettings;
use crate::etcd::view::{SETTINGS, View, decode};

/// The values that have been dealt with, good or bad, by topic and group.
#[derive(Default)]
pub(super) struct Settings(BTreeMap<String, Bytes>);

impl Settings {
    pub fn follow(&mut self, broker: &Broker, view: &View) {
        let now: BTreeMap<String, Bytes> =
            view.under(SETTINGS).map(|(name, entry)| (name.into(), entry.value.clone())).collect();
        let full_name = |name: &str| broker.etcd.gateway.full_name(&format!("{SETTINGS}{name}"));
        for name in self.0.keys().filter(|name| !now.contains_key(*name)) {
            if apply(broker, name, GroupSettings::default()).is_ok() {
                tracing::info!("the settings in {:?} are gone", full_name(name));
            }
        }
        for (name, value) in now.iter().filter(|(name, value)| self.0.get(*name) != Some(value)) {
            match decode(value).and_then(|settings| apply(broker, name, settings)) {
                Ok(()) => tracing::info!("took up the settings in {:?}", full_name(name)),
                Err(cause) => {
                    tracing::warn!(
                        "ignored {:?}, and any old settings stay: {cause:?}",
                        full_name(name)
                    );
                }
            }
        }
        self.0 = now;
    }
}

fn apply(broker: &Broker, name: &str, settings: GroupSettings) -> Result<(), String> {
    let (topic, group) = name.split_once('/').ok_or("the key must end in TOPIC/GROUP")?;
    broker.service.0.groups.share_settings(topic, group, settings).map_err(|bad| bad.to_string())
}
