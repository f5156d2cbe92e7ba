//! Leaving out the messages whose dedup id a queue has seen lately.
//!
//! A queue's *window* has its latest ids on the heap, and the older ones in tables. Each table has
//! all the ids of a range of offsets, and stays until none of them counts, with or without their
//! records. Tables are merged, so that a new id is looked for in few.
//!
//! An id is stored first in its record, and a table is written only of records that are durable. So
//! no crash can leave an id without its message. A table is synced before it gets its name, and
//! that name is durable before a record or a table that it stands in for is removed.
//!
//! Offsets that no table covers are read back from the log when the window is first needed, when
//! it is made wider, and when a table proves damaged.

mod bounds;
mod files;
mod filter;
mod giving_way;
mod merge;
mod read_back;
mod recent;
mod sifted;
mod tables;
mod window;
mod writer;

pub(crate) use filter::{DedupFilter, Deduplicated};
pub(crate) use giving_way::give_up_ids;
