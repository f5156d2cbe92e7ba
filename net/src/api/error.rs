//! Why a request failed, in a form that crosses a network.

use std::fmt::{self, Display, Write};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Pinned, Receipt};

/// The result of a request.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind of an error, for a program to act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// A name, a setting or the form of the request is wrong.
    Invalid,
    /// A key, tag, header or dedup id holds a NUL character.
    ContainsNul,
    /// The request, or a message, is over its limit.
    TooLarge,
    /// The request did not arrive in time.
    TooSlow,
    /// The token is missing or wrong.
    Unauthorized,
    /// It comes from a web page of another origin, or names a host that is not this one.
    Forbidden,
    /// The API has no such path, or the path no such method.
    PathNotFound,
    /// There is no such topic.
    TopicNotFound,
    /// The offset is past the end of its queue.
    OffsetNotFound,
    /// There is no such group.
    GroupNotFound,
    /// There is no such queue.
    QueueNotFound,
    /// An id matches no dead letter.
    LetterNotFound,
    /// An id matches no message.
    MessageNotFound,
    /// The topic exists with other settings, or a later request has taken this one's place.
    Conflict,
    /// The group has consumers that are in the way.
    GroupInUse,
    /// The topic is at its cap.
    TopicFull,
    /// The broker's disk is full.
    DiskFull,
    /// The broker is at one of its limits. Try again shortly.
    Busy,
    /// The broker is shutting down.
    Closed,
    /// The client could not connect, so nothing was done.
    Unreachable,
    /// The request may or may not have taken effect.
    OutcomeUnknown,
    /// Stored bytes are damaged.
    Damaged,
    /// Any other failure.
    #[serde(other)]
    Failed,
}

/// Why a request failed. Unless the code is `outcome_unknown`, a send stored only the messages that
/// it has receipts for.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Error {
    code: Code,
    /// For people.
    message: String,
    /// Of the messages that were stored before the one that was refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    receipts: Vec<Receipt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) limit: Option<Box<Limit>>,
    /// Of a transaction: the topic that is full or missing, or that lacks the queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) topic: Option<Box<str>>,
    #[serde(skip)]
    is_unanswered: bool,
}

/// The limit that a `too_large` or `topic_full` is about.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Limit {
    /// What it is a limit on: `body`, `key`, `tag`, `dedup_id`, `headers`, `batch`, `transaction`,
    /// `request`, `topic` or `other`.
    pub what: String,
    pub max_bytes: u64,
    /// At least so many were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Pinned>,
}

/// The things that can be too large, in a reply and in the engine's errors.
pub(crate) const LIMITED: [(&str, &str); 8] = [
    ("body", "message body"),
    ("key", "key"),
    ("tag", "tag"),
    ("dedup_id", "dedup id"),
    ("headers", "set of headers"),
    ("batch", "batch"),
    ("transaction", "transaction"),
    ("request", "request"),
];

/// Takes only the start of a message, which may quote a whole request.
struct Start(String);

impl Write for Start {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const MAX_BYTES: usize = 4 << 10;
        let room = text.len().min(MAX_BYTES - self.0.len());
        let start = (0..=room).rev().find_map(|end| text.get(..end)).unwrap_or("");
        self.0.push_str(start);
        if start.len() == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

impl Error {
    pub(crate) fn new(code: Code, message: impl Display) -> Self {
        let mut start = Start(String::new());
        let message = if write!(start, "{message}").is_ok() { start.0 } else { start.0 + "…" };
        Self { code, message, receipts: Vec::new(), limit: None, topic: None, is_unanswered: false }
    }

    #[cfg(feature = "client")]
    pub(crate) fn unanswered(code: Code, message: impl Display) -> Self {
        Self { is_unanswered: true, ..Self::new(code, message) }
    }

    #[cfg(feature = "server")]
    pub(crate) fn with_advice(self, advice: impl Display) -> Self {
        Self { message: format!("{}; {advice}", self.message), ..self }
    }

    /// Its kind.
    pub fn code(&self) -> Code {
        self.code
    }

    /// For a send, those of the messages that were stored before the one that was refused.
    pub fn receipts(&self) -> &[Receipt] {
        &self.receipts
    }

    /// Whether no reply came at all, or only a proxy's 5xx, so that the error is the client's own.
    pub fn is_unanswered(&self) -> bool {
        self.is_unanswered
    }

    /// Whether the broker is gone or going, rather than refusing.
    pub fn is_outage(&self) -> bool {
        matches!(self.code, Code::Unreachable | Code::Closed | Code::Busy | Code::OutcomeUnknown)
    }

    #[cfg(any(feature = "server", feature = "client"))]
    pub(crate) fn after(self, earlier: Vec<Receipt>) -> Self {
        Self { receipts: [earlier, self.receipts].concat(), ..self }
    }
}

impl From<ferrylog::Error> for Error {
    fn from(error: ferrylog::Error) -> Self {
        use ferrylog::Error as Cause;
        let (code, limit) = match &error {
            Cause::InvalidName { .. } | Cause::InvalidSetting { .. } => (Code::Invalid, None),
            Cause::ContainsNul { .. } => (Code::ContainsNul, None),
            &Cause::TooLarge { what, bytes, limit } => {
                let known = LIMITED.iter().find(|(_, words)| *words == what);
                let what = known.map_or("other", |(name, _)| name);
                let (max_bytes, bytes) = (limit as u64, Some(bytes as u64));
                (Code::TooLarge, Some(Limit { what: what.into(), max_bytes, bytes, pinned: None }))
            }
            Cause::TopicNotFound { .. } => (Code::TopicNotFound, None),
            Cause::OffsetNotFound { .. } => (Code::OffsetNotFound, None),
            Cause::GroupNotFound { .. } => (Code::GroupNotFound, None),
            Cause::QueueNotFound { .. } => (Code::QueueNotFound, None),
            Cause::QueueCountFixed { .. } => (Code::Conflict, None),
            Cause::GroupInUse { .. } => (Code::GroupInUse, None),
            &Cause::TopicFull { max_bytes, ref pinned, .. } => {
                let (what, pinned) = ("topic".into(), pinned.as_deref().map(Pinned::from));
                (Code::TopicFull, Some(Limit { what, max_bytes, bytes: None, pinned }))
            }
            Cause::DiskFull { .. } => (Code::DiskFull, None),
            Cause::TimedOut { .. } | Cause::WouldWait { .. } => (Code::Busy, None),
            Cause::Closed { .. } => (Code::Closed, None),
            Cause::OutcomeUnknown { .. } => (Code::OutcomeUnknown, None),
            Cause::Damaged { .. } | Cause::DamagedRecords { .. } => (Code::Damaged, None),
            _ => (Code::Failed, None),
        };
        Self { limit: limit.map(Box::new), ..Self::new(code, error) }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
