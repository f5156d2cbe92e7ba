//! The settings of a subscription that pick one of a few behaviours.

/// Which messages are handled one at a time, in the order they were appended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// The messages of one queue that share a key are ordered. All others run in parallel.
    #[default]
    Key,
    /// All the messages of one queue are ordered.
    Queue,
    /// Any messages may run in parallel.
    None,
}

/// What a message that has run out of attempts does to those ordered after it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnDead {
    /// They wait, so that a refund never overtakes its payment. A message that the handler
    /// [rejects](crate::Failure::reject) holds nothing back even so.
    #[default]
    Hold,
    /// They go on without it.
    Continue,
}

/// Whose fault it is when a call runs out of time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnTimeout {
    /// The message is at fault, so the attempt has failed.
    #[default]
    Fail,
    /// The destination is at fault, as with [`Failure::unavailable`](crate::Failure::unavailable).
    /// So a link that hangs costs no attempts, but nor does a message that always hangs.
    Unavailable,
}

/// What a group does at messages that it has not finished, and whose records are damaged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnDamage {
    /// It durably records them as a [`Loss`](crate::Loss), reports that, and goes on.
    #[default]
    Skip,
    /// It records nothing, and stops with [`Error::DamagedRecords`](crate::Error::DamagedRecords).
    Stop,
}
