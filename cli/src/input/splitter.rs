//! What the formats of input have in common.

use anyhow::Result;
use ferrylog_net::api::MessageFields;

use super::Position;

/// Finds the messages of one format in input that comes in pieces of any size.
pub(super) trait Splitter {
    /// Takes bytes from the front of `input` until they complete a message, or none are left.
    fn feed(&mut self, input: &mut &[u8]) -> Result<Option<(Position, MessageFields)>>;

    /// Returns the message that the end of the input completes.
    fn finish(&mut self) -> Result<Option<(Position, MessageFields)>>;

    /// The start of the first message that has not been returned.
    fn position(&self) -> Position;
}
