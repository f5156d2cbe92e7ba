//! The settings, answers and reports that pass between a program and its subscriptions.
//!
//! A new setting goes in `subscription/`, and in its `Policy` if the scheduler goes by it.

mod backoff;
mod failure;
mod sends;
mod stats;
mod subscription;

pub use backoff::Backoff;
pub use failure::{FailedAttempt, Failure, FailureKind, Next};
pub(crate) use sends::{Outgoing, Sends};
pub use stats::{BlockedKey, Idle, RecentFailure, SubscriptionStats};
pub use subscription::{Batching, OnDamage, OnDead, OnTimeout, Order, Subscription, Tags};
pub(crate) use subscription::{Hook, Hooks, Policy, Redrive, RetryLimit};
