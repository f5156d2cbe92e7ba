//! The status index: how far each message of one log has got with one group.
//!
//! It is a mapped word for each message, so an update is one store, and any pattern of holes is
//! free. A [`StatusView`] reads the files, beside a running group or another process. The group's
//! owner has a [`StatusIndex`], which writes them.

mod changes;
mod checkpoint;
mod completions;
mod dropping;
mod events;
mod files;
mod index;
mod recorder;
mod recovery;
mod shrinking;
mod staged;
mod table;
mod tallies;
mod view;

pub(crate) use checkpoint::{durable_offset_of, restart_at};
pub(crate) use dropping::PreparedDrop;
pub(crate) use events::EventQueue;
pub use events::GroupEvents;
pub(crate) use index::StatusIndex;
pub(crate) use shrinking::Shrinking;
pub(crate) use staged::StagedCompletions;
pub(crate) use view::{Basis, Counts, StatusView};
