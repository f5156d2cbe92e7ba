//! TODO

mod failure;
mod subscription;

pub use failure::{FailedAttempt, Failure, FailureKind, Next};
pub use subscription::{Backoff, Batching, OnDamage, OnDead, OnTimeout, Order, Subscription, Tags};
pub(crate) use subscription::{Hook, Hooks, Policy, Redrive, RetryLimit};
