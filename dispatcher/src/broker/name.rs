//! What a broker is called.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use ferrylog_storage::{Error, Result, check_topic_name};
use parking_lot::Mutex;

const MAX_BYTES: usize = 60;
const MAX_NAMES: usize = 1 << 16;

static KNOWN: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());

/// A broker's name: 1 to 60 letters, digits, `.`, `_` or `-`, with no leading dot.
///
/// It dereferences to `str`. The process keeps one copy of each name for good, so that a
/// [`Receipt`](crate::Receipt) is small and costs no allocation. It takes up to 65,536 of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BrokerName(&'static str);

impl BrokerName {
    /// The name of the store given to [`Producer::new`](crate::Producer::new).
    pub(crate) const LOCAL: Self = Self("local");
}

impl FromStr for BrokerName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let invalid = |rule| Err(Error::InvalidSetting { setting: "broker name", rule });
        if name.len() > MAX_BYTES || check_topic_name(name).is_err() {
            let form = "1 to 60 letters, digits, '.', '_' or '-' with no leading dot";
            return invalid(format!("{name:?} is not {form}"));
        }
        let mut known = KNOWN.lock();
        if known.len() == MAX_NAMES && !known.contains(name) {
            return invalid(format!("this process has used {MAX_NAMES} others"));
        }
        let name = known.get(name).copied().unwrap_or_else(|| Box::leak(name.into()));
        known.insert(name);
        Ok(Self(name))
    }
}

impl Deref for BrokerName {
    type Target = str;

    fn deref(&self) -> &str {
        self.0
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
