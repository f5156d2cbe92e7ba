//! Queues and offsets are plain numbers in JSON.

use ferrylog::{Offset, QueueId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::{DeserializeAs, SerializeAs};

pub(super) struct Number;

macro_rules! as_number {
    ($type:ident) => {
        impl SerializeAs<$type> for Number {
            fn serialize_as<S: Serializer>(value: &$type, to: S) -> Result<S::Ok, S::Error> {
                value.0.serialize(to)
            }
        }

        impl<'de> DeserializeAs<'de, $type> for Number {
            fn deserialize_as<D: Deserializer<'de>>(from: D) -> Result<$type, D::Error> {
                Deserialize::deserialize(from).map($type)
            }
        }
    };
}

as_number!(Offset);
as_number!(QueueId);
