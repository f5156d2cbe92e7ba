//! The generated messages of the crash tests.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error};
use ferrylog::{Message, Record};

/// The threads that send at once.
pub const SENDERS: u32 = 3;
/// The handler calls that run at once.
pub const WORKERS: usize = 8;
/// The topics that `transacting-child` passes each message through.
pub const PIPELINE: [&str; 3] = ["orders", "invoices", "receipts"];
/// The topic that gets a copy of each message, in the transaction that first sends it.
pub const COPIES: &str = "copies";
const KEYS_PER_SENDER: u32 = 8;
const BATCH: u32 = 4;

/// A message's name: the run and the thread that sent it, and its number there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    /// Which child process sent it.
    pub run: u32,
    /// Which of its threads.
    pub sender: u32,
    /// How many that thread had sent before.
    pub number: u32,
}

impl Name {
    /// The messages that are sent in one call with this one, itself included.
    pub fn batch(self) -> Vec<Self> {
        let first = self.number / BATCH * BATCH;
        let numbers = if first.is_multiple_of(3) {
            first..first + BATCH
        } else {
            self.number..self.number + 1
        };
        numbers.map(|number| Self { number, ..self }).collect()
    }

    /// Its key. A key's messages are sent in the order of their names.
    pub fn key(self) -> String {
        format!("{}-{}", self.sender, self.number / BATCH % KEYS_PER_SENDER)
    }

    /// The message: mostly small, at times larger than a segment.
    pub fn message(self) -> Message<'static> {
        let len = if self.number % 200 == 77 { 70_000 } else { self.number as usize * 37 % 900 };
        Message::new(format!("{self} {}", "x".repeat(len))).key(self.key())
    }

    /// The name of a record, which must be that name's message exactly.
    pub fn of(record: &Record) -> Self {
        let name: Self =
            str::from_utf8(record.body()).unwrap().split(' ').next().unwrap().parse().unwrap();
        assert_eq!((record.body(), record.key()), (name.message().get_body(), Some(&*name.key())));
        name
    }

    /// How many attempts at it fail. About one call in ten does.
    pub fn failures(self) -> u32 {
        [11, 77].iter().map(|period| u32::from(self.number % period == 3)).sum()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.run, self.sender, self.number)
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut parts = text.split('/').map(str::parse::<u32>);
        let mut part = || Ok::<u32, Error>(parts.next().context("a name has three parts")??);
        Ok(Self { run: part()?, sender: part()?, number: part()? })
    }
}
