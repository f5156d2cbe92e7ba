//! The name of a lease.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::{As, DisplayFromStr};
use utoipa::ToSchema;

/// Names one attempt at one message. It means nothing once that has ended, or to a broker that has
/// restarted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, ToSchema)]
#[schema(value_type = String, pattern = "^[0-9a-f]{32}$")]
pub struct LeaseToken(pub(crate) u128);

impl Display for LeaseToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl Serialize for LeaseToken {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for LeaseToken {
    type Err = crate::Error;

    fn from_str(text: &str) -> crate::Result<Self> {
        let number = u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32);
        let invalid =
            || crate::Error::new(crate::Code::Invalid, "a lease is 32 hexadecimal digits");
        number.map(Self).ok_or_else(invalid)
    }
}

impl<'de> Deserialize<'de> for LeaseToken {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        As::<DisplayFromStr>::deserialize(deserializer)
    }
}
