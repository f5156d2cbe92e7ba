//! The lines that the child process prints. They pass through a pipe, so no crash can lose one.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, bail};
use ferrylog::{MessageId, Offset, QueueId};

use crate::workload::Name;

/// Something that happened in the child.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "the fields are named as in ferrylog")]
pub enum Report {
    /// A send has returned.
    Sent { name: Name, id: MessageId, queue: QueueId, offset: Offset },
    /// The handler has been called.
    Called { name: Name, id: MessageId, attempt: u32, thread: String },
    /// `Store::flush` is about to be called, so it covers all that was reported before.
    Flushing,
    /// That call has returned.
    Flushed,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sent { name, id, queue, offset } => {
                write!(f, "sent {name} {id} {queue} {offset}")
            }
            Self::Called { name, id, attempt, thread } => {
                write!(f, "called {name} {id} {attempt} {thread}")
            }
            Self::Flushing => f.write_str("flushing"),
            Self::Flushed => f.write_str("flushed"),
        }
    }
}

impl FromStr for Report {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self, Error> {
        Ok(match line.split(' ').collect::<Vec<_>>()[..] {
            ["sent", name, id, queue, offset] => Self::Sent {
                name: name.parse()?,
                id: id.parse()?,
                queue: QueueId(queue.parse()?),
                offset: Offset(offset.parse()?),
            },
            ["called", name, id, attempt, thread] => Self::Called {
                name: name.parse()?,
                id: id.parse()?,
                attempt: attempt.parse()?,
                thread: thread.to_owned(),
            },
            ["flushing"] => Self::Flushing,
            ["flushed"] => Self::Flushed,
            _ => bail!("the child said {line:?}"),
        })
    }
}
