//! The lines that have arrived together, and what is said of them once they are sent.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use ferrylog::Message;
use ferrylog_net::api::{Receipt, SendBatch};
use serde::Serialize;

use crate::input::Position;
use crate::output::print_json;

const FULL_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Gathered {
    pub batch: SendBatch,
    /// Where each of the batch's messages starts.
    pub positions: Vec<Position>,
    bytes: usize,
}

impl Gathered {
    pub fn push(&mut self, position: Position, message: Message<'static>) {
        self.bytes += message.stored_bytes();
        self.batch.messages.push(message);
        self.positions.push(position);
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    pub fn clear(&mut self) {
        self.batch.messages.clear();
        self.positions.clear();
        self.bytes = 0;
    }
}

#[derive(Serialize)]
pub struct Sent<'a> {
    pub line: u64,
    #[serde(flatten)]
    pub receipt: Receipt,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker: Option<&'a str>,
}

pub struct Receipts {
    pub are_printed: bool,
    pub duplicates: u64,
}

impl Receipts {
    pub fn take(&mut self, sent: &[Sent<'_>]) -> Result<()> {
        self.duplicates += sent.iter().filter(|one| one.receipt.duplicate).count() as u64;
        let (true, Some(last)) = (self.are_printed, sent.last()) else { return Ok(()) };
        let mut out = BufWriter::new(io::stdout().lock());
        (sent.iter().try_for_each(|one| print_json(&mut out, one)).and_then(|()| out.flush()))
            .with_context(|| format!("stopped after line {}: cannot print receipts", last.line))
    }
}

pub fn not_sent(at: Position) -> String {
    format!("{at} was not sent (the {} before it are stored)", at.predecessors())
}
