//! A whole store: opening and closing it, its threads, and appending to its queues.
//!
//! # The order of locks
//!
//! A thread that holds one of these takes only those that come later in the list.
//!
//! 1. the store's session, which is held for reading by whatever opens files;
//! 2. the right to evict, either for the disk or for one topic's cap;
//! 3. the right to create or delete a topic;
//! 4. a topic's maintenance;
//! 5. a ledger's uncopied messages, its unmarked originals, and then its log of letters;
//! 6. the right to sync a status index, its checkpoint, and then its table;
//! 7. a queue's dedup window;
//! 8. the right to sync a log, and then its writer or its manifest;
//! 9. a log's list of segments, and then a segment's own locks;
//! 10. the rest, which take none of the above: the reserve, charges, a quota, a topic's groups, a
//!     group's events, a log's ages and the catalog.
//!
//! There are two exceptions. A drop of unfinished messages takes 5 and 6 of one group while it holds
//! those of another, which is safe because it holds the topic's maintenance. Closing the store takes
//! the maintenance of every topic, and nothing else holds two.
//!
//! A waker may run any code, so waiters are taken out from under their own lock before they are
//! woken. The thread may still hold others, such as a topic's maintenance when it wakes those who
//! wait for room. So a waker should only pass the signal on, and not write to the store.

mod append;
mod directory;
mod open;
mod options;
mod owner;
mod recover;
mod transact;

pub(crate) use append::{Appender, drafts};
pub(crate) use directory::{OPEN_FLAG, StoreDir};
pub(crate) use open::Engine;
pub use options::StoreOptions;
pub(crate) use owner::Owner;
pub(crate) use recover::replay_journal;
pub(crate) use transact::{Addition, transact};
