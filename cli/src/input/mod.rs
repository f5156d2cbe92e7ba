//! Messages as text, on the way in.

mod lines;
mod objects;
mod position;
mod splitter;
pub mod text;

use std::io::{BufRead, BufReader, Read};

use anyhow::Result;
use ferrylog_net::api::MessageFields;

use crate::output::Format;
use lines::Lines;
use objects::Objects;
pub use position::Position;
use splitter::Splitter;

/// Messages that arrive within one read of this size can share a sync.
const BUFFER_BYTES: usize = 256 << 10;

/// What the input has next.
pub enum Next {
    Message(Position, MessageFields),
    /// All that has arrived is used up, so the next call may wait for more.
    Pause,
    End,
}

pub struct Input {
    bytes: BufReader<Box<dyn Read>>,
    splitter: Box<dyn Splitter>,
    is_paused: bool,
    has_ended: bool,
}

impl Input {
    pub fn new(bytes: impl Read + 'static, format: Format, max_body_bytes: usize) -> Result<Self> {
        let bytes = text::decode(BufReader::with_capacity(BUFFER_BYTES, bytes))?;
        let splitter: Box<dyn Splitter> = match format {
            Format::Lines => Box::new(Lines::new(max_body_bytes)),
            Format::Json => Box::new(Objects::new(MessageFields::max_line_bytes(max_body_bytes))),
        };
        Ok(Self {
            bytes: BufReader::with_capacity(BUFFER_BYTES, bytes),
            splitter,
            is_paused: true,
            has_ended: false,
        })
    }

    /// It waits only on its first call, and on one that follows a [`Next::Pause`].
    pub fn next(&mut self) -> Result<Next> {
        if self.has_ended {
            return Ok(Next::End);
        }
        let arrived = if self.is_paused { self.bytes.fill_buf()? } else { self.bytes.buffer() };
        self.has_ended = self.is_paused && arrived.is_empty();
        let mut rest = arrived;
        let found =
            if self.has_ended { self.splitter.finish() } else { self.splitter.feed(&mut rest) }?;
        let used = arrived.len() - rest.len();
        self.bytes.consume(used);
        self.is_paused = found.is_none();
        Ok(found.map_or(Next::Pause, |(position, fields)| Next::Message(position, fields)))
    }

    /// The start of the first message that has not been returned.
    pub fn position(&self) -> Position {
        self.splitter.position()
    }
}

#[cfg(test)]
mod tests;
