//! What a broker's error means for the send that met it.

use ferrylog_storage::{Error, Result};

use crate::runtime::caught;

/// Where another attempt could succeed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Remedy {
    /// The send itself is at fault, and the broker is not.
    Nowhere,
    /// The broker will say the same again.
    Elsewhere,
    /// The topic is not what the route said.
    NewRoute,
    Anywhere,
}

impl Remedy {
    pub fn of(error: &Error) -> Self {
        match error {
            Error::InvalidName { .. }
            | Error::InvalidSetting { .. }
            | Error::ContainsNul { .. }
            | Error::TooLarge { .. } => Self::Nowhere,
            // A full topic has waited already, for as long as its settings say.
            Error::TopicFull { .. }
            | Error::DiskFull { .. }
            | Error::SyncFailed { .. }
            | Error::NewerFormat { .. }
            | Error::ReadOnly
            | Error::Closed { .. } => Self::Elsewhere,
            Error::TopicNotFound { .. } | Error::QueueNotFound { .. } => Self::NewRoute,
            _ => Self::Anywhere,
        }
    }
}

pub(crate) fn is_unknown(error: &Error) -> bool {
    matches!(error, Error::OutcomeUnknown { .. })
}

pub(crate) fn unavailable(what: &str, detail: &str) -> Error {
    Error::Unavailable { what: what.to_owned(), detail: detail.to_owned() }
}

/// Runs the user's code, and turns a panic into an error.
pub(crate) fn guarded<T>(what: &str, code: impl FnOnce() -> T) -> Result<T> {
    caught(code).map_err(|panic| unavailable(what, panic.reason()))
}
