//! What a store and a cluster have in common for `send`.

use std::time::Duration;

use anyhow::Result;
use ferrylog::TopicOptions;

use super::Args;
use super::gathered::{Gathered, Receipts};

/// A broker that is restarting is waited for this long.
pub const WAIT_FOR_BROKER: Duration = Duration::from_secs(10);

/// Where the lines go.
pub trait Destination: Send {
    fn has_topic(&mut self, args: &Args) -> Result<bool>;

    /// Creates whatever is missing, and returns the topic's options.
    fn open_topic(&mut self, args: &Args) -> Result<TopicOptions>;

    /// Its error says which lines are stored.
    fn send(&mut self, args: &Args, lines: &mut Gathered, receipts: &mut Receipts) -> Result<()>;

    /// Puts all that has been sent on the disk.
    fn finish(&mut self, args: &Args) -> Result<()>;
}
