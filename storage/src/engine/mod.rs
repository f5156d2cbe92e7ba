//! A whole store: opening and closing it, its threads, and appending to its queues.
//!
//! # The order of locks
//!
//! A thread that holds one of these takes only those that come later in the list.
//!
//! 1. the store's session, which is held for reading by whatever opens files;
//! 2. the reclaimer's right to evict;
//! 3. the right to create or delete a topic;
//! 4. a topic's maintenance;
//! 5. a ledger's uncopied messages, its unmarked originals, and then its log of letters;
//! 6. a status index's turn to sync, its checkpoint, and then its table;
//! 7. a queue's dedup window;
//! 8. a log's turn to sync, and then its writer or its manifest;
//! 9. a log's list of segments, and then a segment's own locks;
//! 10. the rest, under which nothing but accounting happens: the reserve, charges, a quota, a
//!     topic's groups, a group's events and the catalog.
//!
//! A waker may run any code, so waiters are taken out from under their lock before they are woken.

mod append;
mod directory;
mod open;
mod options;
mod owner;

pub(crate) use append::{Appender, drafts};
pub(crate) use directory::{
    MARKER_FILE, Marker, OPEN_FLAG_FILE, StoreDir, read_marker, write_marker,
};
pub(crate) use open::Engine;
pub use options::StoreOptions;
pub(crate) use owner::Owner;
