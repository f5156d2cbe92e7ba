//! Test tools for ferrylog's storage. [`SimulatedDisk`] is a disk in memory that loses power, fills
//! up and fails, and [`fuzzing`] damages stores on it. This crate is not published, and reaches the
//! engine's internals only through `ferrylog_storage::seams`.
//!
//! The engine runs on the disk unchanged, but without threads: [`step_background`] does their work.
//! The same seed and the same calls give the same results, if the store is given a
//! [`Clock`](ferrylog_storage::Clock) that repeats too.
//!
//! A [`GroupClaim`](ferrylog_storage::GroupClaim) belongs to the real process and goes by the
//! store's path. So tests that run at once need different paths, and a killed store's claims last
//! until they are dropped.
//!
//! ```
//! use ferrylog_simulation::SimulatedDisk;
//! use ferrylog_storage::{Message, TopicOptions};
//!
//! let disk = SimulatedDisk::new(7);
//! let store = disk.options().open("/store")?;
//! let topic = store.ensure_topic("readings", TopicOptions::new())?;
//! topic.queues()[0].append(Message::new("synced"))?;
//! topic.queues()[0].append_deferred(Message::new("may be lost"))?;
//!
//! disk.cut_power();
//!
//! let store = disk.options().open("/store")?;
//! let queue = store.topic("readings")?.queues()[0].clone();
//! let first = queue.reader(queue.first()).read()?;
//! assert!(first.is_some_and(|record| record.body() == b"synced"));
//! assert_eq!(disk.signals(), 0);
//! # Ok::<(), ferrylog_storage::Error>(())
//! ```

mod disk;
pub mod fuzzing;

pub use disk::{Call, Fault, NO_DESCRIPTOR, SimulatedDisk};
pub use ferrylog_storage::seams::step_background;
