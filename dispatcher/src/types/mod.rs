//! TODO

mod failure;
mod stats;
mod subscription;

pub use failure::{FailedAttempt, Failure, FailureKind, Next};
pub use stats::{BlockedKey, Idle, RecentFailure, SubscriptionStats};
pub use subscription::{Backoff, Batching, OnDamage, OnDead, OnTimeout, Order, Subscription, Tags};
pub(crate) use subscription::{Hook, Hooks, Policy, Redrive, RetryLimit};
