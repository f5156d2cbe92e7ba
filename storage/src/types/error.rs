//! Everything that can go wrong, by cause.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::id::Offset;
use super::loss::OffsetsText;
use super::stats::Pinned;

/// Why a topic is full when no unfinished message is to blame.
const NOT_PINNED: &str = "it keeps every message, or has messages that no group is to finish, dead \
                          letters or dedup ids; truncate it, purge the letters, or shorten its \
                          dedup window";

/// An error with this action says that the call did nothing at all.
pub const OPEN: &str = "open";
/// An error with this action says that a sector may be bad.
pub const READ: &str = "read";
/// An error with this action says that system calls must do instead of a mapping.
pub(crate) const MAP: &str = "map";

/// The result of a ferrylog call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. After any error but [`Error::OutcomeUnknown`], an append stored nothing.
///
/// There may be more variants in a later release, and more fields in those that only a store makes.
/// A `what`, an `action` or a `detail` is for people, and may be reworded.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    /// A topic or group name breaks the rules.
    #[error(
        "invalid {what} name {name:?}: use 1 to 127 letters, digits, '.', '_' or '-', \
         and no leading dot"
    )]
    #[non_exhaustive]
    InvalidName { what: &'static str, name: String },

    /// An option has a value that cannot work.
    #[error("invalid {setting}: {rule}")]
    InvalidSetting { setting: &'static str, rule: String },

    /// A key, tag, header or dedup id holds a NUL character.
    #[error("the {what} contains a NUL character")]
    ContainsNul { what: &'static str },

    /// A message, a part of one, or a batch is over its limit.
    #[error("the {what} is too large: {bytes} bytes, and the limit is {limit}")]
    TooLarge { what: &'static str, bytes: usize, limit: usize },

    /// There is no store to open read-only, or to open without creating one.
    #[error("there is no store at {path}")]
    #[non_exhaustive]
    StoreNotFound { path: PathBuf },

    /// A backup needs a new or empty directory outside the store.
    #[error("cannot back up to {path}: a backup needs a new or empty directory outside the store")]
    #[non_exhaustive]
    InvalidDestination { path: PathBuf },

    /// A backup found no moment at which it could copy this part of the store whole.
    #[error("cannot back up {path}: it changed during every try; back up when it is less busy")]
    #[non_exhaustive]
    KeptChanging { path: PathBuf },

    /// The path holds something else.
    #[error("{path} is not a ferrylog store; a new store needs a new or empty directory")]
    #[non_exhaustive]
    NotAStore { path: PathBuf },

    /// A later release wrote this file.
    #[error("{path} needs a newer ferrylog: it uses {feature}")]
    #[non_exhaustive]
    NewerFormat { path: PathBuf, feature: String },

    /// Another owner has the store open.
    #[error(
        "the store at {path} is in use by {}; stop that owner, or open the store read-only",
        pid.map_or("another process".into(), |pid| format!("process {pid}"))
    )]
    #[non_exhaustive]
    Locked { path: PathBuf, pid: Option<u32> },

    /// The directory is on NFS, SMB or the like, and
    /// [`allow_network_fs`](crate::StoreOptions::allow_network_fs) is not set.
    #[error(
        "{path} is on a network file system ({file_system}), where locks and syncs may not hold; \
         use a local disk, or allow it"
    )]
    #[non_exhaustive]
    NetworkFileSystem { path: PathBuf, file_system: String },

    /// The store has no such topic.
    #[error("there is no topic {topic:?}")]
    TopicNotFound { topic: String },

    /// The topic has no such group.
    #[error("topic {topic:?} has no group {group:?}")]
    #[non_exhaustive]
    GroupNotFound { topic: String, group: String },

    /// A topic's number of queues is fixed for its life.
    #[error(
        "the number of queues of topic {topic:?} is {actual}, and cannot be changed to {requested}"
    )]
    #[non_exhaustive]
    QueueCountFixed { topic: String, actual: u32, requested: u32 },

    /// A send named a queue that the topic does not have, or its selector picked none.
    #[error("cannot pick a queue of topic {topic:?}: {detail}")]
    QueueNotFound { topic: String, detail: String },

    /// The group is subscribed already, or one of its calls is still running.
    #[error("group {group:?} of topic {topic:?} is already in use in this process")]
    #[non_exhaustive]
    GroupInUse { topic: String, group: String },

    /// The queue holds no message at this offset.
    #[error("the queue has no message at offset {offset}")]
    #[non_exhaustive]
    OffsetNotFound { offset: Offset },

    /// A transaction would complete a message that is finished, or lost, so none of it is stored.
    #[error("the message at offset {offset} is finished already")]
    #[non_exhaustive]
    AlreadyFinished { offset: Offset },

    /// Retention, a cap or a truncation removed these messages before a [`Reader`](crate::Reader)
    /// got to them. The reader has moved on to `offsets.end`.
    #[error("retention, a cap or a truncation has removed {} from the queue", OffsetsText(offsets))]
    #[non_exhaustive]
    Removed { offsets: Range<Offset> },

    /// The records at these offsets are missing or fail their checksums. The next good one, if
    /// there is any, is at `offsets.end` or in a later segment.
    #[error("{path} is damaged: {} cannot be read", OffsetsText(offsets))]
    #[non_exhaustive]
    DamagedRecords { path: PathBuf, offsets: Range<Offset> },

    /// Stored bytes other than records are missing or fail their checksum.
    #[error("{path} is damaged: {detail}")]
    #[non_exhaustive]
    Damaged { path: PathBuf, detail: String },

    /// The topic has reached its [`max_bytes`](crate::TopicOptions::max_bytes).
    #[error(
        "topic {topic:?} is full at its limit of {max_bytes} bytes: {}",
        pinned.as_ref().map_or(NOT_PINNED.into(), ToString::to_string)
    )]
    TopicFull { topic: String, max_bytes: u64, pinned: Option<Box<Pinned>> },

    /// The file system, or the user's quota on it, is full, or is down to the store's
    /// [`min_free_bytes`](crate::StoreOptions::min_free_bytes).
    #[error("cannot {action} {path}: the disk is full")]
    DiskFull { action: &'static str, path: PathBuf },

    /// The operating system refused a call.
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },

    /// A sync failed. A second try could report success for data that is gone, so the log or
    /// index refuses writes with this error until the store is opened again. If the file is the
    /// journal's, the whole store does.
    #[error("syncing {path} failed: {cause}; check the disk and reopen the store")]
    #[non_exhaustive]
    SyncFailed { path: PathBuf, cause: Arc<io::Error> },

    /// A broker or a name server could not be reached, or did not do what it was asked.
    #[error("{what} is unavailable: {detail}")]
    Unavailable { what: String, detail: String },

    /// The message was written but not synced, or its broker did not answer. It may be delivered,
    /// and it may be gone after a restart.
    #[error("the message may or may not be stored: {cause}")]
    OutcomeUnknown { cause: Box<Error> },

    /// Sends have failed whose futures were dropped, so that nothing else could say so.
    #[error("{count} of the sends whose futures were dropped failed; the first: {cause}")]
    DroppedSends { count: u64, cause: Box<Error> },

    /// A thread could not be started.
    #[error("cannot start a thread: {cause}")]
    Thread { cause: Arc<io::Error> },

    /// A wait ran out.
    #[error("timed out after {after:?} waiting for {what}")]
    TimedOut { what: &'static str, after: Duration },

    /// The call was told not to wait, and could not go on without.
    #[error("the message would have to wait for {what}")]
    WouldWait { what: &'static str },

    /// A lease ran out before it was answered or extended, and its message is tried again.
    #[error("the lease has expired")]
    LeaseExpired,

    /// The store was opened read-only.
    #[error("the store is open read-only")]
    ReadOnly,

    /// The store was closed, or the dispatcher shut down.
    #[error("the {what} is closed")]
    Closed { what: &'static str },
}

impl Error {
    pub(crate) const STORE_CLOSED: Self = Self::Closed { what: "store" };

    /// Makes this the cause of an [`Error::OutcomeUnknown`], unless it is one.
    #[doc(hidden)]
    #[must_use]
    pub fn into_unknown(self) -> Self {
        match self {
            Self::OutcomeUnknown { .. } => self,
            cause => Self::OutcomeUnknown { cause: Box::new(cause) },
        }
    }

    pub(crate) fn io(action: &'static str, path: &Path, cause: io::Error) -> Self {
        let path = path.to_owned();
        match cause.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::DiskFull { action, path },
            _ => Self::Io { action, path, cause: Arc::new(cause) },
        }
    }

    pub(crate) fn sync_failed(path: &Path, cause: io::Error) -> Self {
        Self::SyncFailed { path: path.to_owned(), cause: Arc::new(cause) }
    }

    pub(crate) fn damaged(path: &Path, detail: impl Into<String>) -> Self {
        Self::Damaged { path: path.to_owned(), detail: detail.into() }
    }

    pub(crate) fn is_failure_to_open(&self) -> bool {
        matches!(self, Self::Io { action: OPEN, .. })
    }

    pub(crate) fn is_failure_to_read(&self) -> bool {
        matches!(self, Self::Io { action: READ, .. })
    }

    pub(crate) fn is_failed_sync(&self) -> bool {
        matches!(self, Self::SyncFailed { .. })
    }

    pub(crate) fn is_lack_of_room(&self) -> bool {
        matches!(self, Self::DiskFull { .. } | Self::TopicFull { .. })
    }

    pub(crate) fn is_io(&self, kind: ErrorKind) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == kind)
    }
}

/// Turns "no such file" into `None`.
pub(crate) fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_io(ErrorKind::NotFound) => Ok(None),
        other => other.map(Some),
    }
}

/// Turns damage to a file's metadata into `None`.
pub(crate) fn if_intact<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Damaged { .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// Looks again if a file vanished, as when the owner removes one between its listing and opening.
pub(crate) fn beside_owner<T>(look: impl Fn() -> Result<T>) -> Result<T> {
    const MAX_TRIES: usize = 100;
    (1..MAX_TRIES).find_map(|_| if_found(look()).transpose()).unwrap_or_else(look)
}

/// Runs `copy` until it says that what it read of `path` belongs together.
pub(crate) fn until_steady(path: &Path, mut copy: impl FnMut() -> Result<bool>) -> Result<()> {
    const MAX_TRIES: usize = 200;
    for _ in 0..MAX_TRIES {
        if copy()? {
            return Ok(());
        }
    }
    Err(Error::KeptChanging { path: path.to_owned() })
}

/// Reports the failure of work that only saves time or space, and that nothing depends on.
pub(crate) fn best_effort(result: Result<()>) {
    if let Err(error) = result {
        tracing::debug!(%error, "skipped housekeeping");
    }
}
