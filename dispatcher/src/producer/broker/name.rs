//! What a broker is called.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use arrayvec::ArrayString;

use crate::{Error, Result, check_topic_name};

/// A broker's name: 1 to 60 letters, digits, `.`, `_` or `-`, with no leading dot.
///
/// It dereferences to `str`, and is `Copy`, so that a [`Receipt`](crate::Receipt) costs no allocation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BrokerName(ArrayString<60>);

impl BrokerName {
    /// That of the store given to [`Producer::new`](crate::Producer::new).
    pub(crate) fn local() -> Self {
        Self(ArrayString::from("local").unwrap_or_default())
    }
}

impl FromStr for BrokerName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let valid = ArrayString::from(name).ok().filter(|_| check_topic_name(name).is_ok());
        valid.map(Self).ok_or_else(|| Error::InvalidSetting {
            setting: "broker name",
            rule: format!(
                "{name:?} is not 1 to 60 letters, digits, '.', '_' or '-' with no leading dot"
            ),
        })
    }
}

impl Deref for BrokerName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl PartialEq<&str> for BrokerName {
    fn eq(&self, other: &&str) -> bool {
        **self == **other
    }
}

impl fmt::Display for BrokerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for BrokerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
