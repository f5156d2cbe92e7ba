//! A whole store: opening and closing it, its threads, and appending to its queues.
//!
//! # The order of locks
//!
//! A thread that holds one of these takes only those that come later in the list.
//!
//! 1. the store's session, which is held for reading by whatever opens files;
//! 2. the right to create or delete a topic;
//! 3. a topic's maintenance;
//! 4. a ledger's uncopied messages, and then its log of letters;
//! 5. what retention remembers, the right to write a queue's dedup ids, its window, and then the right
//!    to build a log's tables;
//! 6. the right to make a checkpoint, the journal, and then the right to write a transaction;
//! 7. the right to sync a status index's files, its checkpoint, and then its table;
//! 8. the right to sync a log's files, and then its writer or its manifest;
//! 9. a log's list of segments, and then a segment's own locks;
//! 10. the rest, which take none of the above: the requests for a commit, the reserve, charges, a
//!     quota, a topic's groups, a group's events, a log's ages and the catalog.
//!
//! A commit takes 6 to 10, so whoever waits for one holds none of those.
//!
//! Three hold several locks of one kind. A transaction takes windows in the order of their
//! addresses, and any number of writers, since nothing else holds two. It and a drop of unfinished
//! messages take tables in the order of their groups. Closing the store takes the maintenance of
//! every topic, and nothing else holds two.
//!
//! A waker may run any code, so waiters are taken out from under their own lock before they are
//! woken. The thread may still hold others, such as a topic's maintenance when it wakes those who
//! wait for room. So a waker should only pass the signal on, and not write to the store.

mod append;
mod directory;
mod follower;
mod open;
mod options;
mod owner;
mod recover;
mod snapshot;
mod transact;

pub(crate) use append::{Appender, drafts};
pub(crate) use directory::{OPEN_FLAG, StoreDir};
pub(crate) use follower::Follower;
pub(crate) use open::Engine;
pub use options::StoreOptions;
pub(crate) use owner::Owner;
pub(crate) use recover::replay_journal;
pub(crate) use transact::{Addition, transact};
