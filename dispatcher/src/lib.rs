//! A durable message queue to embed in a Rust program.
//!
//! A [`Producer`] appends messages to the topics of a [`Store`]. A [`Dispatcher`] pushes them to
//! handlers, at least once and in order for each key, with a timeout on every attempt, retries and
//! dead letters. After a crash it carries on where it was.
//!
//! ```
//! use std::time::Duration;
//!
//! use ferrylog::{Delivery, Dispatcher, Message, Producer, Store, Subscription};
//!
//! # fn charge(_: &[u8]) -> std::io::Result<()> { Ok(()) }
//! # let dir = tempfile::tempdir()?;
//! let store = Store::open(dir.path())?;
//! let producer = Producer::new(&store);
//! producer.send("orders", Message::new("paid").key("order-17").tag("payment"))?;
//!
//! let dispatcher = Dispatcher::new(&store);
//! dispatcher.subscribe(Subscription::new("orders", "billing"), |delivery: &Delivery| {
//!     charge(delivery.body())?; // an error is retried with backoff
//!     Ok(())
//! })?;
//! dispatcher.wait_idle(Duration::from_secs(10))?;
//! dispatcher.shutdown(Duration::from_secs(5))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A send that has returned is on the disk. To trade the last moments before a power cut for speed,
//! use [`Producer::send_deferred`], or give the topic [`Durability::Interval`].
//!
//! | To | Start at |
//! |---|---|
//! | set a topic's queues, cap and retention | [`Store::ensure_topic`], [`TopicOptions`] |
//! | send in batches, or without blocking | [`Producer`], [`Message`] |
//! | send to several topics, all or nothing | [`Transaction`] |
//! | set order, timeouts and retries | [`Subscription`], [`Failure`] |
//! | take batches, run async handlers, or pull | [`Dispatcher`] |
//! | forward messages exactly once | [`Delivery::send`] |
//! | see a group's lag, and redrive its dead letters | [`Topic::group`], [`Group`] |
//! | read a queue as a log | [`Queue`], [`Reader`] |
//! | test a handler | the module `testing`, behind the feature of that name |

mod api;
pub mod broker;
mod consumer;
mod delivery;
mod feed;
mod producer;
mod routing;
mod runtime;
mod scheduler;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod types;

pub use api::{
    Dispatcher, Lease, LeaseRef, Producer, Receiver, Shutdown, SubscriptionHandle, Transaction,
};
pub use broker::{list::Brokers, name::BrokerName};
pub use consumer::{AckError, RunningCall};
pub use delivery::{Batch, Delivery};
pub use ferrylog_storage::{
    Appended, AppendedBatch, Body, Bytes, Clock, Damage, DeadLetter, Durability, Error, Found,
    Group, GroupStats, Loss, LossCause, Message, MessageId, Offset, ParseIdError, Pinned, Position,
    Queue, QueueId, QueueRecovery, QueueStats, Reader, Record, Recovery, Repair, Result, Selection,
    Stage, Store, StoreOptions, SystemClock, Topic, TopicOptions, TopicStats, Verdict,
    Verification, WhenFull, check_group_name, check_topic_name,
};
pub use producer::{ProducerOptions, ProducerStats, Receipt, Sending};
pub use routing::{BrokerQueue, BrokerStats, FaultAvoidance, Target};
pub use types::{
    Backoff, Batching, BlockedKey, FailedAttempt, Failure, FailureKind, Idle, Next, OnDamage,
    OnDead, OnTimeout, Order, RecentFailure, Subscription, SubscriptionStats, Tags,
};
