//! `--format lines`: each line that is not empty is a body.

use std::mem;

use anyhow::{Result, bail, ensure};
use ferrylog_net::api::MessageFields;

use super::Position;
use super::splitter::Splitter;

const CR_ALONE: &str = r"the lines end in CR alone; convert them with `tr '\r' '\n'`";

pub struct Lines {
    max_bytes: usize,
    /// As much of the current line as has arrived.
    line: Vec<u8>,
    position: Position,
}

impl Lines {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, line: Vec::new(), position: Position::FIRST }
    }

    fn take_line(&mut self) -> Result<Option<(Position, MessageFields)>> {
        self.check_size(0)?;
        let mut fields = MessageFields::default();
        fields.body = mem::take(&mut self.line);
        let position = self.position;
        self.position = position.next_line();
        Ok((!fields.body.is_empty()).then_some((position, fields)))
    }

    /// `spare` is how many of its bytes may yet turn out to be its line end.
    fn check_size(&self, spare: usize) -> Result<()> {
        if self.line.len() > self.max_bytes + spare {
            ensure!(!self.has_only_met_crs(), CR_ALONE);
            bail!("it is too large: the limit is {} bytes", self.max_bytes);
        }
        Ok(())
    }

    /// Such a file would be stored as one message.
    fn has_only_met_crs(&self) -> bool {
        self.position == Position::FIRST && self.line.trim_ascii_end().contains(&b'\r')
    }
}

impl Splitter for Lines {
    fn feed(&mut self, input: &mut &[u8]) -> Result<Option<(Position, MessageFields)>> {
        while let Some(end) = memchr::memchr(b'\n', input) {
            self.line.extend(&input[..end]);
            self.line.pop_if(|last| *last == b'\r');
            *input = &input[end + 1..];
            if let Some(message) = self.take_line()? {
                return Ok(Some(message));
            }
        }
        self.line.extend(mem::take(input));
        self.check_size(1).map(|()| None)
    }

    fn finish(&mut self) -> Result<Option<(Position, MessageFields)>> {
        ensure!(!self.has_only_met_crs(), CR_ALONE);
        if self.line.is_empty() { Ok(None) } else { self.take_line() }
    }

    fn position(&self) -> Position {
        self.position
    }
}
