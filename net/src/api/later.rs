//! Reading what a later release has written.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// Settings from a reply, without any whose name or value this release does not know.
pub(super) fn known_settings<'de, D, T>(from: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned,
{
    let mut settings: Map<String, Value> = Deserialize::deserialize(from)?;
    settings.retain(|name, value| {
        T::deserialize(Map::from_iter([(name.clone(), value.clone())])).is_ok()
    });
    T::deserialize(settings).map_err(serde::de::Error::custom)
}
